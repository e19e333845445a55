//! The lines of a plan: one for each thing that would be done to a pod.

use serde::Serialize;

use crate::{
    cli::console::countdown,
    config::selection::Selection,
    decide::{
        hold::{Hold, HoldStatus},
        outlook::{Outlook, TtlBound},
        ttl::NotDue,
    },
    model::{duration, pending::PendingAction, pod::Pod, request::RemovalReason, text::sanitize, time::Time},
};

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum PlannedAction {
    Delete,
    Fail,
    /// Of a hold that the pod has, and that this configuration would end.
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
    /// `None` if it waits for something that has no time, which `detail` names.
    pub at: Option<Time>,
    pub rule: Box<str>,
    pub dry_run: bool,
    pub detail: Box<str>,
}

/// `owner_has_finished` is `None` if the owner was not read.
pub fn of(pod: &Pod, outlook: &Outlook, owner_has_finished: Option<bool>, now: Time) -> Vec<PlanItem> {
    let item = |action, at: Option<Time>, rule: &str, detail: String| PlanItem {
        namespace: pod.id.namespace.clone(),
        name: pod.id.name.clone(),
        action,
        at: at.map(|at| at.max(now)),
        rule: rule.into(),
        dry_run: false,
        detail: detail.into(),
    };
    let (selections, mut items) = (outlook.policy.selections, vec![]);
    match &outlook.hold {
        HoldStatus::Held(hold) => {
            items.push(item(PlannedAction::Hold, Some(now), rule_of(selections.hold), terms(hold, now)))
        }
        status if pod.hold.finalizer => {
            let why =
                if *status == HoldStatus::Free { "this configuration does not hold it" } else { "its hold is over" };
            items.push(item(PlannedAction::Release, Some(now), "-", why.into()));
        }
        _ => {}
    }
    if let Some((at, detail)) = deletion(pod, outlook, owner_has_finished) {
        let rule = if let Some(Ok(due)) = outlook.ttl { due.rule } else { rule_of(selections.ttl) };
        let dry_run = outlook.policy.ttl.as_ref().is_some_and(|ttl| ttl.is_dry_run());
        items.push(PlanItem { dry_run, ..item(PlannedAction::Delete, at, rule, detail) });
    }
    if let Some((at, diagnosis)) = &outlook.pending.flag {
        let detail = format!("{}: {}", diagnosis.cause.into_str(), diagnosis.message);
        items.push(item(PlannedAction::Flag, Some(*at), rule_of(selections.pending), detail));
    }
    if let Some((at, removal)) = &outlook.pending.removal
        && let RemovalReason::Stuck(diagnosis) = &removal.reason
    {
        let action = if removal.action() == PendingAction::Fail { PlannedAction::Fail } else { PlannedAction::Delete };
        let detail = format!("stuck: {}", diagnosis.cause.into_str());
        items.push(PlanItem { dry_run: removal.dry_run, ..item(action, Some(*at), &removal.rule, detail) });
    }
    items
}

fn rule_of(selection: Selection<'_>) -> &str {
    match selection.rule {
        Some((_, name)) if selection.excluded.is_none() => name,
        _ if selection.is_annotated => "annotation",
        // Terms that an earlier configuration stored.
        _ => "-",
    }
}

fn terms(hold: &Hold, now: Time) -> String {
    let missing = sanitize(&hold.missing.join(","), 200);
    let wait = if missing.is_empty() { hold.terms.delay } else { hold.terms.delay.max(hold.terms.ack_timeout) };
    let end = match hold.end {
        Some(end) => format!("ends {}", countdown(end, now)),
        None => format!("ends {} after it stops", duration::format(wait)),
    };
    if missing.is_empty() { end } else { format!("waits for {missing}; {end} at the latest") }
}

fn deletion(pod: &Pod, outlook: &Outlook, owner_has_finished: Option<bool>) -> Option<(Option<Time>, String)> {
    Some(match (outlook.ttl?, &pod.awaited_owner) {
        (Ok(_), Some(owner)) if owner_has_finished != Some(true) => {
            (None, format!("after its TTL, once {} {} has finished", owner.kind, owner.name))
        }
        (Ok(due), _) => {
            let detail = match due.set_by {
                TtlBound::Ttl => "its TTL",
                TtlBound::Hold if matches!(&outlook.hold, HoldStatus::Held(hold) if !hold.missing.is_empty()) => {
                    "after its hold and afterMissedAck; sooner if it is acknowledged"
                }
                TtlBound::Hold => "after its hold",
                TtlBound::MissedAck => "afterMissedAck",
            };
            (Some(due.at), detail.into())
        }
        (Err(NotDue::UnreadByArgo), _) => (None, "after its TTL, once Argo has read it".into()),
        (Err(NotDue::Unfinished), _) => {
            let ttls = outlook.ttls().into_iter().zip(["succeeds", "fails"]);
            let cases: Vec<_> =
                ttls.filter_map(|(ttl, end)| Some(format!("{} after it {end}", duration::format(ttl?)))).collect();
            (None, Some(cases.join(", ")).filter(|cases| !cases.is_empty())?)
        }
        (Err(NotDue::Deleting | NotDue::Never), _) => return None,
    })
}
