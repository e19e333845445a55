//! What each known owner needs. Holding, deleting or failing a pod is a message to its owner.
//!
//! docs/configuration.md shows the same table, and the chart grants the right to read each owner that is awaited.

use std::hash::Hash;

use super::{labels, text::sanitize};

/// Argo Workflows watches a pod only while this label is `false`, and sets it to `true` once it has read the outcome.
pub const ARGO_COMPLETED: &str = "workflows.argoproj.io/completed";
/// Longer than the kind or the group of any real owner.
const MAX_KIND: usize = 63;
const MAX_GROUP: usize = 253;
pub const MAX_UID: usize = 128;

#[derive(Debug, PartialEq)]
pub struct KnownOwner {
    pub group: &'static str,
    pub kind: &'static str,
    pub on_failure: OnFailure,
    /// Until the owner has finished, it takes a missing pod for one that never ran.
    pub awaited: Option<Awaited>,
    pub relabel: Option<Relabel>,
    /// The owner reuses a pod's name, so a hold delays the replacement. Only a rule that names the kind holds its pods.
    pub waits_for_name: bool,
}

/// What an owner does about a pod that has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnFailure {
    /// The owner counts the pod against a limit of retries.
    Counts,
    /// The owner counts the pod, unless its `podFailurePolicy` ignores the failure.
    AsksJobPolicy,
    ReplacesWithoutLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Awaited {
    pub resource: &'static str,
    pub shown_by: FinishSign,
}

/// Where an owner's status shows that it has finished for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FinishSign {
    /// The status has a condition with one of these types and statuses.
    Condition(&'static [(&'static str, &'static str)]),
    /// The field at this JSON pointer has one of these values.
    State(&'static str, &'static [&'static str]),
}

/// The change of a label that takes a pod out of its owner's sight.
#[derive(Debug, PartialEq, Hash)]
pub struct Relabel {
    /// A label that tells the owner's pods where no reference does, as after a deletion that orphaned them.
    pub marker: &'static str,
    pub key: &'static str,
    /// `None` removes the label.
    pub value: Option<&'static str>,
}

const fn owner(group: &'static str, kind: &'static str, on_failure: OnFailure) -> KnownOwner {
    KnownOwner {
        group,
        kind,
        on_failure,
        awaited: None,
        relabel: None,
        waits_for_name: false,
    }
}

const fn training_job(kind: &'static str, resource: &'static str) -> KnownOwner {
    owner("kubeflow.org", kind, OnFailure::ReplacesWithoutLimit).awaited(
        resource,
        FinishSign::Condition(&[("Succeeded", "True"), ("Failed", "True")]),
    )
}

/// Where two rows share a kind, the first is what a rule means by that kind alone.
pub const KNOWN_OWNERS: &[KnownOwner] = &[
    owner("batch", "Job", OnFailure::AsksJobPolicy),
    KnownOwner {
        waits_for_name: true,
        ..owner("apps", "StatefulSet", OnFailure::ReplacesWithoutLimit)
    },
    owner("apps", "DaemonSet", OnFailure::ReplacesWithoutLimit),
    owner("apps", "ReplicaSet", OnFailure::ReplacesWithoutLimit),
    owner("", "ReplicationController", OnFailure::ReplacesWithoutLimit),
    owner("argoproj.io", "Workflow", OnFailure::Counts).relabelled(ARGO),
    owner("tekton.dev", "TaskRun", OnFailure::Counts)
        .awaited(
            "taskruns",
            FinishSign::Condition(&[("Succeeded", "True"), ("Succeeded", "False")]),
        )
        .relabelled(Relabel {
            marker: "tekton.dev/taskRun",
            key: "app.kubernetes.io/managed-by",
            value: None,
        }),
    training_job("JAXJob", "jaxjobs"),
    training_job("MPIJob", "mpijobs"),
    training_job("MXJob", "mxjobs"),
    training_job("PaddleJob", "paddlejobs"),
    training_job("PyTorchJob", "pytorchjobs"),
    training_job("TFJob", "tfjobs"),
    training_job("XGBoostJob", "xgboostjobs"),
    owner(
        "sparkoperator.k8s.io",
        "SparkApplication",
        OnFailure::Counts,
    )
    .awaited(
        "sparkapplications",
        FinishSign::State("/applicationState/state", &["COMPLETED", "FAILED"]),
    ),
    owner("spark.apache.org", "SparkApplication", OnFailure::Counts).awaited(
        "sparkapplications",
        FinishSign::State(
            "/currentState/currentStateSummary",
            &["ResourceReleased", "TerminatedWithoutReleaseResources"],
        ),
    ),
    // An aborted one can be resumed.
    owner("batch.volcano.sh", "Job", OnFailure::Counts).awaited(
        "jobs",
        FinishSign::State("/state/phase", &["Completed", "Failed", "Terminated"]),
    ),
];

pub const ARGO: Relabel = Relabel {
    marker: ARGO_COMPLETED,
    key: ARGO_COMPLETED,
    value: Some("true"),
};
/// These go by the marker alone, since what watches such a pod is not among its owners, or is only another pod.
pub const BY_MARKER: &[Relabel] = &[
    // Airflow's pod operator would take the pod for its task's next try.
    Relabel {
        marker: "kubernetes_pod_operator",
        key: "already_checked",
        value: Some("True"),
    },
    // Airflow's executor would fail the task's next try for it, and adopt it, and look in it for the task's log.
    Relabel {
        marker: "kubernetes_executor",
        key: "airflow_executor_done",
        value: Some("True"),
    },
    Relabel {
        marker: "kubernetes_executor",
        key: "airflow-worker",
        value: None,
    },
    // A Spark driver would count the executor's volume as in use.
    Relabel {
        marker: "spark-exec-id",
        key: "spark-exec-inactive",
        value: Some("true"),
    },
];

impl KnownOwner {
    const fn awaited(self, resource: &'static str, shown_by: FinishSign) -> Self {
        Self {
            awaited: Some(Awaited { resource, shown_by }),
            ..self
        }
    }

    const fn relabelled(self, relabel: Relabel) -> Self {
        Self {
            relabel: Some(relabel),
            ..self
        }
    }

    pub fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        KNOWN_OWNERS
            .iter()
            .find(|known| known.group == group_of(api_version) && known.kind == kind)
    }

    /// Goes by the kind alone, since other groups have StatefulSets too.
    pub fn waits_for_name(kind: &str) -> bool {
        KNOWN_OWNERS
            .iter()
            .any(|known| known.kind == kind && known.waits_for_name)
    }

    /// Returns the group that a kind means where a rule gives none.
    pub fn default_group(kind: &str) -> Option<&'static str> {
        KNOWN_OWNERS
            .iter()
            .find(|known| known.kind == kind)
            .map(|known| known.group)
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The kind of a pod's controller, or else of its first owner.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Known(&'static KnownOwner),
    /// With its group and its kind.
    Unknown(Box<(String, String)>),
}

impl Owner {
    pub fn new(api_version: &str, kind: &str) -> Self {
        match KnownOwner::find(api_version, kind) {
            Some(known) => Self::Known(known),
            None => Self::Unknown(Box::new((
                sanitize(group_of(api_version), MAX_GROUP),
                sanitize(kind, MAX_KIND),
            ))),
        }
    }

    pub fn kind(&self) -> &str {
        let (_, kind) = self.group_and_kind();
        kind
    }

    pub fn group_and_kind(&self) -> (&str, &str) {
        match self {
            Self::Known(known) => (known.group, known.kind),
            Self::Unknown(names) => (&names.0, &names.1),
        }
    }

    pub fn on_failure(&self) -> OnFailure {
        match self {
            Self::Known(known) => known.on_failure,
            Self::Unknown(_) => OnFailure::ReplacesWithoutLimit,
        }
    }
}

/// As a rule names it under `ownerKinds`.
impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (group, kind) = self.group_and_kind();
        if group.is_empty() || KnownOwner::default_group(kind) == Some(group) {
            f.write_str(kind)
        } else {
            write!(f, "{kind}.{group}")
        }
    }
}

/// An owner that must finish before a TTL deletes its pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AwaitedOwner {
    pub kind: &'static str,
    pub api_version: Box<str>,
    pub awaited: Awaited,
    pub name: Box<str>,
    pub uid: Box<str>,
}

impl AwaitedOwner {
    /// The version and the name become a URL, and anyone can write them. No object has a malformed one.
    pub fn new(api_version: &str, kind: &str, name: &str, uid: &str) -> Option<Self> {
        let known = KnownOwner::find(api_version, kind)?;
        let awaited = known.awaited?;
        let (_, version) = api_version.split_once('/')?;
        (labels::is_dns_label(version) && labels::is_dns_name(name) && uid.len() <= MAX_UID).then(
            || Self {
                kind: known.kind,
                api_version: api_version.into(),
                awaited,
                name: name.into(),
                uid: uid.into(),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_reference_to_a_known_kind_is_awaited() {
        let is_awaited =
            |api_version, kind, name| AwaitedOwner::new(api_version, kind, name, "u").is_some();
        assert!(
            is_awaited("tekton.dev/v1", "TaskRun", "build")
                && is_awaited("kubeflow.org/v2beta1", "MPIJob", "a.b")
        );
        assert!(
            !is_awaited("example.com/v1", "TaskRun", "build")
                && !is_awaited("batch/v1", "Job", "build")
        );
        assert!(
            !is_awaited("tekton.dev/v1", "TaskRun", "../../secrets/a")
                && !is_awaited("tekton.dev/..", "TaskRun", "a")
        );
    }

    #[test]
    fn the_manual_and_the_chart_name_every_owner() {
        let read = |path: &str| {
            std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
        };
        let template = |name| read(&format!("daemonset/chart/templates/{name}"));
        let manual = read("docs/configuration.md");
        let rights = template("rbac.yaml");
        let matcher = template("_match.tpl");
        for known @ KnownOwner {
            group,
            kind,
            awaited,
            relabel,
            ..
        } in KNOWN_OWNERS
        {
            let name = format!("`{}`", Owner::Known(known));
            assert!(
                manual
                    .lines()
                    .any(|row| row.starts_with('|') && row.contains(&name)),
                "{name}"
            );
            assert!(
                matcher.contains(&format!(
                    "{kind:?} {:?}",
                    KnownOwner::default_group(kind).unwrap()
                )),
                "{kind}"
            );
            if let Some(Awaited { resource, .. }) = awaited {
                assert!(
                    rights
                        .lines()
                        .any(|rule| rule.contains(group) && rule.contains(resource)),
                    "{resource}"
                );
            }
            if let Some(Relabel { marker, key, .. }) = relabel {
                assert!(
                    [marker, key]
                        .iter()
                        .all(|label| template("admission-policy.yaml").contains(*label)),
                    "{key}"
                );
            }
        }
        for Relabel { marker, key, .. } in BY_MARKER {
            let policy = template("admission-policy.yaml");
            assert!(
                policy.contains(marker) && policy.contains(key) && manual.contains(key),
                "{key}"
            );
        }
    }
}
