#!/bin/sh
# A small consumer: prints the name of each stopped pod that waits for it, then acknowledges the pod.
# Needs curl and jq. HOOK is the agent's URL, CONSUMER this consumer's name, TOKEN its token.
set -eu

hook() {
  path=$1
  shift
  printf 'Authorization: Bearer %s' "$TOKEN" | curl --silent --show-error --fail --max-time 60 --retry 5 --header @- "$HOOK$path" "$@"
}

cursor=
while true; do
  page=$(hook "/v1/holds?consumer=$CONSUMER&after=$cursor&wait=30s") || { sleep 1; continue; }

  # Your work goes here. Acknowledge a pod only once that work is safe.
  printf %s "$page" | jq --raw-output '.items[] | "\(.namespace)/\(.name) \(.phase)"'

  acks=$(printf %s "$page" | jq --arg consumer "$CONSUMER" '[.items[] | {consumer: $consumer, uid}]')
  # If any must be retried, stay on this page: it then lists only the pods that still wait.
  if hook /v1/acks --data "$acks" | jq --exit-status --null-input 'input | all(.status != 503)' >/dev/null; then
    cursor=$(printf %s "$page" | jq --raw-output .next)
  else
    sleep 1
  fi
done
