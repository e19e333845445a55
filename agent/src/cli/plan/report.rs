//! Sums up a plan. Its fields are the JSON output.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::VariantArray;

use super::changes::Changes;
use super::items::{self, PlanItem, PlannedAction};
use crate::config::{Config, Exclusion, Feature};
use crate::engine::{Outlook, Snapshot};
use crate::pod::{Pod, Time};
use crate::{cli::console::counted, ttl::explain_unknown_owner};

const MAX_WARNED_KINDS: usize = 20;

#[derive(Default, Serialize)]
pub struct PlanReport {
    pub cluster: String,
    /// `None` if there is nothing to compare with.
    pub changes: Option<Changes>,
    pub summary: PlanSummary,
    pub rules: Vec<RuleMatches>,
    pub warnings: Vec<String>,
    pub items: Vec<PlanItem>,
    /// How many pods each warning is about.
    #[serde(skip)]
    concerns: BTreeMap<String, usize>,
    /// The removals that are due, for each node.
    #[serde(skip)]
    backlog: BTreeMap<Option<Box<str>>, usize>,
}

#[derive(Default, Serialize)]
pub struct PlanSummary {
    pub pods: usize,
    pub actions: BTreeMap<PlannedAction, ActionCounts>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionCounts {
    pub now: usize,
    pub later: usize,
    /// Counted in neither of the others.
    pub dry_run: usize,
}

#[derive(Serialize)]
pub struct RuleMatches {
    pub list: &'static str,
    pub name: String,
    pub skip: bool,
    /// The pods for which this is the first rule that matches.
    pub pods: usize,
}

impl PlanReport {
    pub fn new(cluster: String, config: &Config) -> Self {
        let rule = |(list, name, _, skip): (Feature, &str, _, _)| RuleMatches {
            list: list.into(),
            name: name.into(),
            skip,
            pods: 0,
        };
        Self {
            cluster,
            rules: config.rules().map(rule).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, pod: &Snapshot, outlook: &Outlook, owner_has_finished: bool, now: Time) {
        self.summary.pods += 1;
        if let Some(changes) = &mut self.changes {
            changes.add(pod, &outlook.policy, now);
        }
        for feature in Feature::VARIANTS {
            let mut rules = self
                .rules
                .iter_mut()
                .filter(|rule| rule.list == feature.into_str());
            if let Some(rule) = outlook
                .policy
                .matched(*feature)
                .rule
                .and_then(|(index, _)| rules.nth(index))
            {
                rule.pods += 1;
            }
        }
        let items = items::of(pod, outlook, owner_has_finished, now);
        let removals = items
            .iter()
            .filter(|item| item.action <= PlannedAction::Fail && !item.dry_run);
        *self.backlog.entry(pod.node.clone()).or_default() +=
            removals.filter(|item| item.at == Some(now)).count();
        self.count_concerns(pod, outlook);
        self.items.extend(items);
    }

    fn count_concerns(&mut self, pod: &Pod, outlook: &Outlook) {
        let keeps_ttl_off =
            outlook.policy.matched(Feature::Ttl).excluded == Some(Exclusion::UnknownOwner);
        let ignored = outlook.policy.ignored.first();
        let concerns = [
            match &pod.owner {
                Some(owner) if keeps_ttl_off => Some(explain_unknown_owner(owner)),
                _ => None,
            },
            outlook
                .pending
                .spared
                .as_ref()
                .map(|why| format!("Some stuck pods are only flagged {why}")),
            ignored.map(|ignored| {
                format!(
                    "The annotation {} is ignored; podhold status POD says why",
                    ignored.key
                )
            }),
        ];
        for concern in concerns.into_iter().flatten() {
            if self.concerns.len() < MAX_WARNED_KINDS || self.concerns.contains_key(&concern) {
                *self.concerns.entry(concern).or_default() += 1;
            }
        }
    }

    pub fn finish(&mut self, config: &Config, now: Time) {
        for item in &self.items {
            let counts = self.summary.actions.entry(item.action).or_default();
            *match item.at {
                _ if item.dry_run => &mut counts.dry_run,
                Some(at) if at <= now => &mut counts.now,
                _ => &mut counts.later,
            } += 1;
        }
        let order = |item: &PlanItem| (item.action, item.at.map_or(Time::MAX, |at| at.max(now)));
        self.items.sort_unstable_by(|a, b| {
            (order(a), &a.namespace, &a.name).cmp(&(order(b), &b.namespace, &b.name))
        });

        self.warnings.extend(
            self.changes
                .iter()
                .flat_map(|changes| changes.warnings(config)),
        );
        let unmatched = self.rules.iter().filter(|rule| rule.pods == 0);
        self.warnings.extend(
            unmatched.map(|rule| format!("The {} rule {} matches no pod.", rule.list, rule.name)),
        );
        self.warnings.extend(
            self.concerns
                .iter()
                .map(|(concern, pods)| format!("{concern} ({}).", counted(*pods, "pod"))),
        );
        let limit = config.limits.removals_per_minute;
        let most = self.backlog.values().copied().max().unwrap_or(0);
        if most > limit {
            let time = if limit == 0 {
                "none is made".into()
            } else {
                format!(
                    "they take about {}",
                    counted(most.div_ceil(limit), "minute")
                )
            };
            self.warnings.push(format!(
                "{most} removals are due on one node. With limits.removalsPerMinute at {limit}, {time}."
            ));
        }
    }
}
