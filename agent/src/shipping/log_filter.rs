//! Which logs `podhold logs` is asked for.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::listed_log::{ListedLog, ListedResult};
use super::names::PodName;
use crate::pod::{Time, labels};

/// A log that can't be had any more is listed for this long, unless it is asked for.
pub const LISTED_FOR: Duration = Duration::from_secs(3600);

/// kubectl's short names.
const SHORT_NAMES: [(&str, &str); 7] = [
    ("po", "pod"),
    ("cj", "cronjob"),
    ("deploy", "deployment"),
    ("ds", "daemonset"),
    ("rs", "replicaset"),
    ("sts", "statefulset"),
    ("wf", "workflow"),
];
/// These own their pods through another kind, whose objects have their name and one more part.
const INDIRECT: [(&str, &str); 2] = [("cronjob", "job"), ("deployment", "replicaset")];

/// A pod, or the pods of an owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// In lower case.
    pub kind: String,
    pub name: String,
}

impl Target {
    pub fn pod(name: &str) -> Self {
        Self {
            kind: "pod".into(),
            name: name.into(),
        }
    }

    /// Takes `NAME` or `KIND/NAME`, in any of kubectl's ways to write a kind.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (resource, name) = text.split_once('/').unwrap_or(("pod", text));
        let resource = resource.to_ascii_lowercase();
        if !labels::is_dns_name(&resource) || !labels::is_dns_name(name) {
            return Err(
                "expected a pod's name, or its owner as in job/NAME; the namespace goes with -n",
            );
        }
        let kind = resource.split('.').next().unwrap_or_default();
        let kind = match SHORT_NAMES.iter().find(|(short, _)| *short == kind) {
            Some((_, long)) => long,
            None if kind == "pods" => "pod",
            None => kind,
        };
        Ok(Self {
            kind: kind.into(),
            name: name.into(),
        })
    }

    pub fn is_pod(&self) -> bool {
        self.kind == "pod"
    }

    fn is_kind(&self, kind: &str) -> bool {
        let singular = self.kind.strip_suffix('s').unwrap_or_default();
        kind.eq_ignore_ascii_case(&self.kind) || kind.eq_ignore_ascii_case(singular)
    }

    fn is_owner(&self, owner: &str) -> bool {
        let Some((kind, name)) = owner.split_once('/') else {
            return false;
        };
        match INDIRECT.iter().find(|(outer, _)| self.is_kind(outer)) {
            Some((_, direct)) => {
                let stem = name.rsplit_once('-').map(|(stem, _)| stem);
                kind.eq_ignore_ascii_case(direct) && stem == Some(&self.name)
            }
            None => self.is_kind(kind) && name == self.name,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// What is left empty selects all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogFilter {
    pub namespace: Option<String>,
    pub target: Option<Target>,
    /// The beginning of the pod's UID.
    pub uid: Option<String>,
    pub container: Option<String>,
    pub results: Vec<ListedResult>,
    /// Only logs that were still running at this time, or were lost after it.
    pub since: Option<Time>,
    pub asked_at: Time,
}

impl LogFilter {
    /// Returns false if the pod's name is enough to leave it out.
    pub fn may_select(&self, pod: &PodName) -> bool {
        let is_other_pod = |target: &Target| target.is_pod() && *target.name != *pod.name;
        self.namespace
            .as_deref()
            .is_none_or(|name| *name == *pod.namespace)
            && self
                .uid
                .as_deref()
                .is_none_or(|start| pod.uid.starts_with(start))
            && !self.target.as_ref().is_some_and(is_other_pod)
    }

    pub fn selects_pod(&self, pod: &PodName, owner: Option<&str>) -> bool {
        let has_owner = match &self.target {
            Some(target) if !target.is_pod() => owner.is_some_and(|owner| target.is_owner(owner)),
            _ => true,
        };
        has_owner && self.may_select(pod)
    }

    pub fn selects_log(&self, log: &ListedLog, lost_at: Option<Time>) -> bool {
        let since = match self.since {
            Some(since) => since,
            None if log.kept || self.target.is_some() => Time::default(),
            None => self.asked_at - LISTED_FOR,
        };
        let is_recent = log.ended_at.is_none_or(|at| at >= since) || lost_at >= Some(since);
        is_recent
            && self
                .container
                .as_deref()
                .is_none_or(|name| *name == *log.container)
            && (self.results.is_empty() || self.results.contains(&log.result))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn an_owner_is_named_as_for_kubectl() {
        for (given, owner, expected) in [
            ("job/train", "Job/train", true),
            ("Jobs/train", "Job/train", true),
            ("job.v1.batch/train", "Job/train", true),
            ("job/train", "Job/train-2", false),
            ("job/train", "Workflow/train", false),
            ("wf/train", "Workflow/train", true),
            ("cronjob/train", "Job/train-29801234", true),
            ("deploy/web", "ReplicaSet/web-5d9c7b", true),
            ("deployments/web", "ReplicaSet/web-api-5d9c7b", false),
        ] {
            let target = Target::parse(given).unwrap();
            assert_eq!(target.is_owner(owner), expected, "{given} {owner}");
        }
        for pod in ["a.b", "pod/a.b", "pods/a.b", "po/a.b"] {
            assert_eq!(Target::parse(pod), Ok(Target::pod("a.b")));
        }
        for wrong in ["", "job/", "/a", "job/../a", "A", "a\x1b[2J"] {
            assert!(Target::parse(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn a_log_that_has_gone_is_listed_for_an_hour_after_its_end_or_its_loss() {
        let pod = PodName {
            uid: "u".into(),
            namespace: "n".into(),
            name: "p".into(),
        };
        let mut log = ListedLog::new(&pod, None, "main", 0);
        log.ended_at = Some(at(0));
        let asked_at = |second| LogFilter {
            asked_at: at(second),
            ..LogFilter::default()
        };
        assert!(asked_at(3600).selects_log(&log, None));
        assert!(!asked_at(3601).selects_log(&log, None));
        assert!(asked_at(7200).selects_log(&log, Some(at(3600))));
        log.kept = true;
        assert!(asked_at(7200).selects_log(&log, None));
        let since = LogFilter {
            since: Some(at(1)),
            ..asked_at(10)
        };
        assert!(!since.selects_log(&log, None));
    }
}
