{{- define "podhold.rules" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, list]}
{{- end }}
{{ include "podhold.account" (list . "agent" "" (include "podhold.rules" .)) }}
---
{{ include "podhold.account" (list . "sweeper" "" (include "podhold.rules" .)) }}
