//! The lines of a plan: one for each thing that would be done to a pod.

use serde::Serialize;

use crate::config::{Feature, MatchedRule};
use crate::engine::{Outlook, Snapshot};
use crate::pod::{ANNOTATION, Time};
use crate::{hold::HoldStatus, pending::PendingAction};

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum PlannedAction {
    Delete,
    Fail,
    /// The pod has a hold that this configuration would end.
    Release,
    Flag,
    Hold,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanItem {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub action: PlannedAction,
    /// `None` if the action waits for something that has no time, which `detail` names.
    pub at: Option<Time>,
    pub rule: Box<str>,
    pub dry_run: bool,
    pub detail: Box<str>,
}

pub fn of(pod: &Snapshot, outlook: &Outlook, owner_has_finished: bool, now: Time) -> Vec<PlanItem> {
    let item = |action, at: Option<Time>, rule: &str, detail: String| PlanItem {
        namespace: pod.id.namespace.clone(),
        name: pod.id.name.clone(),
        action,
        at: at.map(|at| at.max(now)),
        rule: rule.into(),
        dry_run: false,
        detail: detail.into(),
    };
    let rule_of = |feature| match outlook.policy.matched(feature) {
        MatchedRule {
            rule: Some((_, name)),
            excluded: None,
            ..
        } => name,
        MatchedRule {
            is_annotated: true, ..
        } => ANNOTATION,
        // An earlier configuration stored the terms.
        _ => "-",
    };
    let release = |why: &str| item(PlannedAction::Release, Some(now), "-", why.into());
    let mut items = Vec::from_iter(match &outlook.hold {
        HoldStatus::Held(hold) => Some(item(
            PlannedAction::Hold,
            Some(now),
            rule_of(Feature::Hold),
            hold.describe(now),
        )),
        _ if !pod.hold.finalizer => None,
        HoldStatus::Free => Some(release("this configuration does not hold it")),
        HoldStatus::Missed | HoldStatus::Ended { .. } => Some(release("its hold is over")),
    });
    if let Some(ttl) = &outlook.ttl
        && let Some((at, detail)) = ttl.describe(pod, owner_has_finished)
    {
        let rule = ttl.due.map_or(rule_of(Feature::Ttl), |(_, rule)| rule);
        items.push(PlanItem {
            dry_run: ttl.is_dry_run,
            ..item(PlannedAction::Delete, at, rule, detail)
        });
    }
    if let Some((at, diagnosis)) = &outlook.pending.flag {
        items.push(item(
            PlannedAction::Flag,
            Some(*at),
            rule_of(Feature::Pending),
            diagnosis.to_string(),
        ));
    }
    if let Some((at, removal)) = &outlook.pending.removal {
        let action = if removal.action() == PendingAction::Fail {
            PlannedAction::Fail
        } else {
            PlannedAction::Delete
        };
        let detail = format!("stuck: {}", removal.diagnosis.cause.into_str());
        items.push(PlanItem {
            dry_run: removal.dry_run,
            ..item(action, Some(*at), &removal.rule, detail)
        });
    }
    items
}
