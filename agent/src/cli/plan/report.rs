//! Sums up a plan. Its fields are the JSON output.

use std::collections::BTreeMap;

use serde::Serialize;

use super::items::{self, PlanItem, PlannedAction};
use crate::{
    cli::console::counted,
    config::{
        schema::{Config, Feature},
        selection::{Exclusion, unknown_owner},
    },
    decide::outlook::Outlook,
    model::{pod::Pod, time::Time},
};

const MAX_WARNED_KINDS: usize = 20;

#[derive(Serialize)]
pub struct PlanReport {
    pub cluster: String,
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
    /// The pods for which it is the first rule that matches.
    pub pods: usize,
}

impl PlanReport {
    pub fn new(cluster: String, config: &Config) -> Self {
        let rule = |feature: Feature, name: &String, skip| RuleMatches {
            list: feature.into_str(),
            name: name.clone(),
            skip,
            pods: 0,
        };
        let rules = (config.hold.iter().map(|hold| rule(Feature::Hold, &hold.name, hold.skip)))
            .chain(config.ttl.iter().map(|ttl| rule(Feature::Ttl, &ttl.name, ttl.skip)))
            .chain(config.pending.iter().map(|pending| rule(Feature::Pending, &pending.name, pending.skip)));
        let (concerns, backlog) = Default::default();
        Self {
            cluster,
            summary: PlanSummary::default(),
            rules: rules.collect(),
            warnings: vec![],
            items: vec![],
            concerns,
            backlog,
        }
    }

    pub fn add(&mut self, pod: &Pod, outlook: &Outlook, owner_has_finished: Option<bool>, now: Time) {
        self.summary.pods += 1;
        let selections = outlook.policy.selections;
        for (feature, selection) in
            [(Feature::Hold, selections.hold), (Feature::Ttl, selections.ttl), (Feature::Pending, selections.pending)]
        {
            let mut rules = self.rules.iter_mut().filter(|rule| rule.list == feature.into_str());
            selection.rule.and_then(|(index, _)| rules.nth(index)).into_iter().for_each(|rule| rule.pods += 1);
        }
        let items = items::of(pod, outlook, owner_has_finished, now);
        let removals = items.iter().filter(|item| item.action <= PlannedAction::Fail && !item.dry_run);
        *self.backlog.entry(pod.node.clone()).or_default() += removals.filter(|item| item.at == Some(now)).count();
        self.note_concerns(pod, outlook);
        self.items.extend(items);
    }

    fn note_concerns(&mut self, pod: &Pod, outlook: &Outlook) {
        let keeps_ttl_off = outlook.policy.selections.ttl.excluded == Some(Exclusion::UnknownOwner);
        let concerns = [
            pod.owner.as_ref().filter(|_| keeps_ttl_off).map(unknown_owner),
            outlook.pending.spared.as_ref().map(|why| format!("Some stuck pods are only flagged {why}")),
            outlook
                .policy
                .ignored
                .first()
                .map(|ignored| format!("The annotation {} is ignored; podhold status POD says why", ignored.key)),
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
        self.items.sort_by(|a, b| (order(a), &a.namespace, &a.name).cmp(&(order(b), &b.namespace, &b.name)));

        let unmatched = self.rules.iter().filter(|rule| rule.pods == 0);
        self.warnings.extend(unmatched.map(|rule| format!("The {} rule {} matches no pod.", rule.list, rule.name)));
        self.warnings
            .extend(self.concerns.iter().map(|(concern, pods)| format!("{concern} ({}).", counted(*pods, "pod"))));
        let (limit, most) = (config.limits.removals_per_minute, self.backlog.values().copied().max().unwrap_or(0));
        if most > limit {
            let time = if limit == 0 {
                "none is made".into()
            } else {
                format!("they take about {}", counted(most.div_ceil(limit), "minute"))
            };
            self.warnings.push(format!(
                "{most} removals are due on one node. With limits.removalsPerMinute at {limit}, {time}."
            ));
        }
    }
}
