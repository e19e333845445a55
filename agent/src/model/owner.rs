//! What each known owner needs. Deleting or failing a pod is a message to its owner.
//!
//! docs/ttl.md shows the same table, and the chart grants the right to read each owner that is awaited.

use super::labels;

/// Argo Workflows has not read the pod's outcome while this label is `false`.
pub const ARGO_COMPLETED: &str = "workflows.argoproj.io/completed";

#[derive(Debug, PartialEq, Hash)]
pub struct KnownOwner {
    pub group: &'static str,
    pub kind: &'static str,
    pub need: OwnerNeed,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum OwnerNeed {
    Nothing,
    /// It replaces a Failed pod at once and never deletes it, so failing its pods piles them up.
    NoFail,
    /// It shows by [`ARGO_COMPLETED`] that it has read the pod.
    ArgoLabel,
    /// Until it has finished, it takes a missing pod for one that never ran.
    Finish {
        resource: &'static str,
        shown_by: FinishSign,
    },
}

/// Where an owner's status shows that it has finished for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FinishSign {
    /// The condition `Succeeded` is `True` or `False`.
    Tekton,
    /// The condition `Succeeded` or `Failed` is `True`.
    Kubeflow,
    /// `applicationState.state` is `COMPLETED` or `FAILED`.
    Spark,
}

const fn owner(group: &'static str, kind: &'static str, need: OwnerNeed) -> KnownOwner {
    KnownOwner { group, kind, need }
}

const fn training_job(kind: &'static str, resource: &'static str) -> KnownOwner {
    owner("kubeflow.org", kind, OwnerNeed::Finish { resource, shown_by: FinishSign::Kubeflow })
}

pub const KNOWN_OWNERS: &[KnownOwner] = &[
    owner("batch", "Job", OwnerNeed::Nothing),
    owner("apps", "StatefulSet", OwnerNeed::Nothing),
    owner("apps", "DaemonSet", OwnerNeed::Nothing),
    owner("apps", "ReplicaSet", OwnerNeed::NoFail),
    owner("", "ReplicationController", OwnerNeed::NoFail),
    owner("argoproj.io", "Workflow", OwnerNeed::ArgoLabel),
    owner("tekton.dev", "TaskRun", OwnerNeed::Finish { resource: "taskruns", shown_by: FinishSign::Tekton }),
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
        OwnerNeed::Finish { resource: "sparkapplications", shown_by: FinishSign::Spark },
    ),
];

impl KnownOwner {
    pub fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        KNOWN_OWNERS.iter().find(|known| known.group == group && known.kind == kind)
    }
}

/// An owner that must finish before a TTL deletes its pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AwaitedOwner {
    pub kind: &'static str,
    pub api_version: Box<str>,
    pub resource: &'static str,
    pub shown_by: FinishSign,
    pub name: Box<str>,
    pub uid: Box<str>,
}

impl AwaitedOwner {
    /// The version and the name become a URL, and anyone can write them. No object has a malformed one.
    pub fn new(api_version: &str, kind: &str, name: &str, uid: &str) -> Option<Self> {
        const MAX_UID: usize = 128;
        let known = KnownOwner::find(api_version, kind)?;
        let OwnerNeed::Finish { resource, shown_by } = known.need else { return None };
        let (_, version) = api_version.split_once('/')?;
        (labels::is_dns_label(version) && labels::is_dns_name(name) && uid.len() <= MAX_UID).then(|| Self {
            kind: known.kind,
            api_version: api_version.into(),
            resource,
            shown_by,
            name: name.into(),
            uid: uid.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_reference_to_a_known_kind_is_awaited() {
        let is_awaited = |api_version, kind, name| AwaitedOwner::new(api_version, kind, name, "u").is_some();
        assert!(is_awaited("tekton.dev/v1", "TaskRun", "build") && is_awaited("kubeflow.org/v2beta1", "MPIJob", "a.b"));
        assert!(!is_awaited("example.com/v1", "TaskRun", "build") && !is_awaited("batch/v1", "Job", "build"));
        assert!(
            !is_awaited("tekton.dev/v1", "TaskRun", "../../secrets/a") && !is_awaited("tekton.dev/..", "TaskRun", "a")
        );
    }

    #[test]
    fn the_manual_and_the_chart_name_every_owner() {
        let read = |path| std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (manual, chart) = (read("docs/ttl.md"), read("daemonset/chart/templates/rbac.yaml"));
        for KnownOwner { group, kind, need } in KNOWN_OWNERS {
            assert!(manual.lines().any(|row| row.starts_with('|') && row.contains(kind)), "{kind}");
            if let OwnerNeed::Finish { resource, .. } = need {
                assert!(chart.lines().any(|rule| rule.contains(group) && rule.contains(resource)), "{resource}");
            }
        }
    }
}
