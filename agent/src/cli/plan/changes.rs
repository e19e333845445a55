//! What a configuration changes against the installed one. Its fields are the JSON output.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use strum::VariantArray;

use crate::config::{Config, Feature, MatchedRule, Policy, SettingsList};
use crate::engine::Snapshot;
use crate::pod::{ANNOTATION, Time};

#[derive(Serialize)]
pub struct Changes {
    /// Where the other configuration is from.
    pub against: String,
    pub settings: Vec<SettingChange>,
    /// How many pods go from one rule to another.
    #[serde(serialize_with = "with_counts")]
    pub pods: BTreeMap<RuleChange, usize>,
    #[serde(skip)]
    installed: Config,
    /// The pods that would lose their flag to a longer timeout.
    #[serde(skip)]
    unflagged: usize,
}

#[derive(Serialize)]
pub struct SettingChange {
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// `None` stands for no rule, or one that leaves the pod alone.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RuleChange {
    pub list: &'static str,
    pub from: Option<String>,
    pub to: Option<String>,
}

fn with_counts<S: Serializer>(
    pods: &BTreeMap<RuleChange, usize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Counted<'a> {
        #[serde(flatten)]
        change: &'a RuleChange,
        pods: usize,
    }
    serializer.collect_seq(pods.iter().map(|(change, pods)| Counted {
        change,
        pods: *pods,
    }))
}

impl Changes {
    pub fn new(against: String, installed: Config, old: &SettingsList, new: &SettingsList) -> Self {
        let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let change = |path: &String| SettingChange {
            path: path.clone(),
            from: old.get(path).cloned(),
            to: new.get(path).cloned(),
        };
        let settings = paths
            .into_iter()
            .map(change)
            .filter(|change| change.from != change.to)
            .collect();
        Self {
            against,
            settings,
            pods: BTreeMap::new(),
            installed,
            unflagged: 0,
        }
    }

    pub fn add(&mut self, pod: &Snapshot, new: &Policy, now: Time) {
        if let (Some(cause), Some(startup), Some(policy)) =
            (pod.pending.flagged_as(), &pod.pending.startup, &new.pending)
        {
            let is_due = policy
                .timeout(cause)
                .is_some_and(|timeout| startup.since + timeout <= now);
            self.unflagged += usize::from(pod.is_pending() && !is_due);
        }
        let old = Policy::of(pod, &self.installed);
        let name = |matched: MatchedRule| {
            matched
                .excluded
                .is_none()
                .then(|| matched.rule.map_or(ANNOTATION, |(_, name)| name).to_owned())
        };
        for feature in Feature::VARIANTS {
            let from = name(old.matched(*feature));
            let to = name(new.matched(*feature));
            if from != to {
                *self
                    .pods
                    .entry(RuleChange {
                        list: feature.into_str(),
                        from,
                        to,
                    })
                    .or_default() += 1;
            }
        }
    }

    /// A list of rules replaces the whole list before it, which is easy to overlook.
    pub fn warnings(&self, config: &Config) -> Vec<String> {
        let losing = |list: &str| -> usize {
            let has_lost = |change: &RuleChange| change.list == list && change.to.is_none();
            self.pods
                .iter()
                .filter(|(change, _)| has_lost(change))
                .map(|(_, pods)| pods)
                .sum()
        };
        let flags_all = |config: &Config| {
            config
                .pending
                .iter()
                .any(|rule| rule.matcher == Default::default())
        };
        let mut warnings = vec![];
        if losing("pending") > 0 || flags_all(&self.installed) && !flags_all(config) {
            warnings.push(format!(
                "Pods that these pending rules leave out will no longer be flagged ({} of today's). To go on flagging \
                 them, end the list with a rule that has no match.",
                losing("pending")
            ));
        }
        if self.unflagged > 0 {
            warnings.push(format!(
                "With these timeouts, {} of the flagged pods will lose their flag.",
                self.unflagged
            ));
        }
        if losing("hold") > 0 {
            let count = losing("hold");
            warnings.push(format!("Pods that these hold rules leave out will no longer be held ({count} of today's). One that has stopped keeps its hold."));
        }
        warnings
    }
}
