//! An entry of `ownerKinds`: `KIND`, or `KIND.GROUP` as kubectl writes it.

use serde::Deserialize;

use super::owner::{KNOWN_OWNERS, KnownOwner, Owner};
use super::{labels, text::quoted};

/// Kinds that own their pods only through another: the kind, its group, and the kind to name instead.
const INDIRECT: [(&str, &str, &str); 7] = [
    ("CronJob", "batch", "Job"),
    ("JobSet", "jobset.x-k8s.io", "Job"),
    ("Deployment", "apps", "ReplicaSet"),
    ("Rollout", "argoproj.io", "ReplicaSet"),
    ("CronWorkflow", "argoproj.io", "Workflow"),
    ("WorkflowTemplate", "argoproj.io", "Workflow"),
    ("PipelineRun", "tekton.dev", "TaskRun"),
];
const NO_OWNER: [&str; 7] = [
    "None",
    "Nil",
    "Null",
    "NoOwner",
    "Bare",
    "Orphan",
    "Standalone",
];
const EVERY_OWNER: [&str; 2] = ["All", "Any"];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct OwnerKind {
    pub kind: String,
    /// `None` is any group.
    group: Option<String>,
}

impl TryFrom<String> for OwnerKind {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let (kind, group) = text
            .split_once('.')
            .map_or((&*text, None), |(kind, group)| (kind, Some(group)));
        for (indirect, its_group, direct) in INDIRECT {
            if indirect.eq_ignore_ascii_case(kind) && group.is_none_or(|group| group == its_group) {
                return Err(format!(
                    "a {indirect} does not own its pods directly; use {direct}"
                ));
            }
        }
        // With a group of its own, it is someone's custom kind.
        if group.is_none_or(|group| KNOWN_OWNERS.iter().any(|known| known.group == group)) {
            refuse_near_miss(kind)?;
        }
        let is_kind = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && kind.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_kind || !group.is_none_or(is_group) {
            return Err(format!(
                "{} is not a kind; write it as in ownerReferences, such as Job, or with its API group and no version, \
                 such as Job.batch.volcano.sh",
                quoted(&text)
            ));
        }
        Ok(Self {
            kind: kind.into(),
            group: group.or(KnownOwner::default_group(kind)).map(Into::into),
        })
    }
}

impl OwnerKind {
    pub fn matches(&self, owner: &Owner) -> bool {
        let (group, kind) = owner.group_and_kind();
        self.kind == kind && self.group.as_ref().is_none_or(|own| own == group)
    }

    /// Returns true if this entry matches every owner that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.kind == other.kind && (self.group.is_none() || self.group == other.group)
    }
}

/// Any word could be a custom kind. But these are far more likely a slip, and would match no pod.
fn refuse_near_miss(kind: &str) -> Result<(), String> {
    let is = |word: &str| word.eq_ignore_ascii_case(kind);
    if NO_OWNER.into_iter().any(is) {
        return Err(format!(
            "{} is not a kind; select pods that have no owner with labelSelector or namespaces",
            quoted(kind)
        ));
    }
    if EVERY_OWNER.into_iter().any(is) {
        return Err(format!(
            "{} is not a kind; to select every pod, leave ownerKinds out",
            quoted(kind)
        ));
    }
    let direct = KNOWN_OWNERS.iter().map(|known| (known.kind, known.kind));
    let indirect = INDIRECT
        .into_iter()
        .map(|(outer, _, direct)| (outer, direct));
    for (known, to_write) in direct.chain(indirect).chain([("Pod", "Pod")]) {
        if kind != known && (is(known) || is(&format!("{known}s"))) {
            return Err(format!(
                "{} is not a kind; write it as in ownerReferences: {to_write}",
                quoted(kind)
            ));
        }
    }
    Ok(())
}

/// kubectl also takes `Job.v1.batch`, which here would match nothing.
fn is_group(text: &str) -> bool {
    let is_version = |part: &str| {
        let numbers = part
            .strip_prefix('v')
            .map(|rest| rest.replacen("alpha", "", 1).replacen("beta", "", 1));
        numbers.is_some_and(|numbers| numbers.parse::<u32>().is_ok())
    };
    labels::is_dns_name(text) && !text.split('.').next().is_some_and(is_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_kind_has_its_group_and_an_unknown_one_any() {
        for (entry, api_version, kind, expected) in [
            ("Job", "batch/v1", "Job", true),
            ("Job.batch", "batch/v1", "Job", true),
            ("Job", "batch.volcano.sh/v1alpha1", "Job", false),
            (
                "Job.batch.volcano.sh",
                "batch.volcano.sh/v1alpha1",
                "Job",
                true,
            ),
            ("Job.batch.volcano.sh", "batch/v1", "Job", false),
            ("Workflow", "example.com/v1", "Workflow", false),
            (
                "SparkApplication",
                "spark.apache.org/v1",
                "SparkApplication",
                false,
            ),
            ("ReplicationController", "v1", "ReplicationController", true),
            ("Widget", "example.com/v1", "Widget", true),
            ("Widget.example.org", "example.com/v1", "Widget", false),
            (
                "Deployment.example.com",
                "example.com/v1",
                "Deployment",
                true,
            ),
            ("Pod", "v1", "Pod", true),
        ] {
            let owner = Owner::new(api_version, kind);
            assert_eq!(
                OwnerKind::try_from(entry.to_owned())
                    .unwrap()
                    .matches(&owner),
                expected,
                "{entry} {api_version}"
            );
            assert!(
                OwnerKind::try_from(owner.to_string())
                    .unwrap()
                    .matches(&owner),
                "podhold tells users to write this"
            );
        }
    }

    #[test]
    fn an_entry_that_could_match_nothing_is_refused() {
        for entry in [
            "job",
            "Job.",
            "Job.v1.batch",
            "Job.v1",
            "Job.batch/v1",
            "batch/Job",
            "Job.Batch",
            "CronJob.batch",
            "None",
            "Any",
            "Jobs",
            "Jobs.batch",
            "JOB",
            "Taskrun",
            "Deployments",
        ] {
            assert!(OwnerKind::try_from(entry.to_owned()).is_err(), "{entry}");
        }
    }
}
