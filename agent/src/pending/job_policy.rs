//! Whether a Job's `podFailurePolicy` would ignore a pod that podhold fails, and so replace it without limit.

use serde::Deserialize;

use super::flag::STUCK_CONDITION;
use crate::pod::{WireContainerStatus, WirePod};

/// The kubelet also gives this code to a container that never started.
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

/// What is known of the policy of a pod's Job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum JobVerdict {
    #[default]
    Counts,
    Ignores,
    Unreadable,
}

/// What the Job would see once podhold has failed the pod.
#[derive(Default)]
pub struct FailedPod {
    /// Each container's name, with the exit codes that it may end with.
    exit_codes: Vec<(String, Vec<i32>)>,
    /// Each type with its status.
    conditions: Vec<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodFailurePolicy {
    rules: Option<Vec<FailureRule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FailureRule {
    action: String,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Option<Vec<ConditionPattern>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: String,
    values: Vec<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConditionPattern {
    r#type: String,
    status: String,
}

impl PodFailurePolicy {
    /// The first rule that matches decides. Where an exit code is in doubt, the failure counts as ignored.
    pub fn verdict(&self, pod: &FailedPod) -> JobVerdict {
        match self.rules.iter().flatten().find(|rule| rule.decides(pod)) {
            Some(rule) if rule.ignores() => JobVerdict::Ignores,
            _ => JobVerdict::Counts,
        }
    }
}

impl FailureRule {
    fn ignores(&self) -> bool {
        self.action == "Ignore"
    }

    fn decides(&self, pod: &FailedPod) -> bool {
        let Some(wanted) = &self.on_exit_codes else {
            let mut patterns = self.on_pod_conditions.iter().flatten();
            return patterns.any(|pattern| {
                pod.conditions
                    .contains(&(pattern.r#type.clone(), pattern.status.clone()))
            });
        };
        let matches =
            |code: &i32| *code != 0 && wanted.values.contains(code) == (wanted.operator == "In");
        pod.exit_codes
            .iter()
            .filter(|(name, _)| {
                wanted
                    .container_name
                    .as_ref()
                    .is_none_or(|wanted| wanted == name)
            })
            .any(|(_, codes)| {
                if self.ignores() {
                    codes.iter().any(matches)
                } else {
                    codes.iter().all(matches)
                }
            })
    }
}

pub fn once_failed(pod: &WirePod) -> FailedPod {
    let mut failed = FailedPod::default();
    failed.conditions.extend(
        pod.status
            .conditions
            .iter()
            .map(|shown| (shown.r#type.clone(), shown.status.clone())),
    );
    failed
        .conditions
        .push((STUCK_CONDITION.into(), "True".into()));
    // With no node, no kubelet writes anything more.
    if pod.spec.node_name.is_empty() {
        return failed;
    }
    let lost = ["Ready", "ContainersReady", "PodReadyToStartContainers"];
    failed
        .conditions
        .extend(lost.map(|kind| (kind.into(), "False".into())));
    for container in pod.spec.init_containers.iter().chain(&pod.spec.containers) {
        let status = pod
            .status
            .all_containers()
            .find(|status| status.name == container.name);
        failed.exit_codes.push((
            container.name.clone(),
            status.map_or(vec![KILLED], exit_codes),
        ));
    }
    failed
}

fn exit_codes(container: &WireContainerStatus) -> Vec<i32> {
    if let Some(ended) = &container.state.terminated {
        return vec![ended.exit_code];
    }
    let mut codes = if container.state.running.is_some() {
        vec![KILLED, TERMINATED]
    } else {
        vec![KILLED]
    };
    codes.extend(
        container
            .last_state
            .terminated
            .as_ref()
            .map(|ended| ended.exit_code),
    );
    codes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_first_rule_that_the_failure_meets_decides() {
        let codes = |action, operator, code| json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}});
        let condition = |kind| json!({"action": "Ignore", "onPodConditions": [{"type": kind, "status": "True"}]});
        let mut other_container = codes("Ignore", "In", 137);
        other_container["onExitCodes"]["containerName"] = "other".into();
        let cases: [(Value, &[i32], bool); 9] = [
            (json!([codes("Ignore", "In", 137)]), &[137], true),
            (json!([codes("Ignore", "In", 143)]), &[137], false),
            (json!([codes("Ignore", "NotIn", 1)]), &[137], true),
            (json!([codes("Ignore", "NotIn", 1)]), &[0], false),
            (json!([other_container]), &[137], false),
            (
                json!([codes("FailJob", "In", 137), codes("Ignore", "NotIn", 1)]),
                &[137],
                false,
            ),
            (
                json!([codes("Count", "In", 137), codes("Ignore", "In", 143)]),
                &[137, 143],
                true,
            ),
            (json!([condition("DisruptionTarget")]), &[137], false),
            (json!([condition("podhold.io/Stuck")]), &[137], true),
        ];
        for (rules, codes, is_ignored) in cases {
            let policy: PodFailurePolicy = serde_json::from_value(json!({"rules": rules})).unwrap();
            let pod = FailedPod {
                exit_codes: vec![("main".into(), codes.into())],
                conditions: vec![("podhold.io/Stuck".into(), "True".into())],
            };
            assert_eq!(
                policy.verdict(&pod) == JobVerdict::Ignores,
                is_ignored,
                "{rules} {codes:?}"
            );
        }
    }
}
