//! Checks that no hold has outlasted its deadline, and gathers the agents' notes on the held pods.

use std::{collections::BTreeMap, time::Duration};

use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};
use crate::cli::find_pods::{self, PodScope};
use crate::cli::wait_reasons;
use crate::engine::{Attempt, Refusal, Snapshot};
use crate::pod::{ConsumerProblem, ConsumerState, MAX_CONSUMERS};
use crate::{
    cli::install::Install,
    config::Config,
    hold::HoldInputs,
    kube::{Api, ApiError},
};

const CHECK: Check = Check("holds");
const DEFAULT_SLACK: Duration = Duration::from_secs(30);
/// A release that is on its way gets this long to arrive.
const MARGIN: Duration = Duration::from_secs(10);

/// For each consumer that some held pod has a note about: one such note, and that pod.
pub type ConsumerNotes = BTreeMap<Box<str>, (ConsumerProblem, String)>;

/// For each kind of change that is being refused: one refusal, and all its pods.
pub type RefusedPods = BTreeMap<Attempt, (Refusal, Vec<String>)>;

#[derive(Default)]
pub struct ShownOnPods {
    pub notes: ConsumerNotes,
    pub refusals: RefusedPods,
    /// Why the Events that have the notes could not be read.
    pub events_error: Option<ApiError>,
}

pub async fn check(
    api: &Api,
    install: Option<&Install>,
    config: Option<&Config>,
) -> (Finding, ShownOnPods) {
    let max_hold = config.map_or(Duration::MAX, |config| config.limits.max_hold);
    let slack = install
        .and_then(|install| install.pods.iter().find_map(|own| own.slack))
        .unwrap_or(DEFAULT_SLACK);
    let mut held = 0;
    let mut shown = ShownOnPods::default();
    let from_events = match wait_reasons::of_waiting_pods(api, None).await {
        Ok(by_pod) => by_pod,
        Err(error) => {
            shown.events_error = Some(error);
            Default::default()
        }
    };
    let ShownOnPods {
        notes, refusals, ..
    } = &mut shown;
    let pick = |pod: Snapshot| {
        if let Some(refusal) = pod.refusal.as_deref() {
            let (_, pods) = refusals
                .entry(refusal.attempt)
                .or_insert_with(|| (refusal.clone(), vec![]));
            pods.push(pod.id.to_string());
        }
        if !pod.hold.finalizer {
            return None;
        }
        held += 1;
        let is_trouble = |note: &&ConsumerProblem| {
            note.why != ConsumerState::Behind && !pod.hold.acks.contains(&note.consumer)
        };
        let latest = from_events.get(&pod.id.uid).unwrap_or(&pod.hold.reasons);
        let room = MAX_CONSUMERS.saturating_sub(notes.len());
        for note in latest.problems.iter().filter(is_trouble).take(room) {
            notes
                .entry(note.consumer.clone())
                .or_insert_with(|| (note.clone(), pod.id.to_string()));
        }
        let now = api.clock.now();
        let inputs = HoldInputs::at_first_sight(&pod, &pod.hold, max_hold, now);
        let end = inputs
            .stored_hold()
            .map_or(inputs.stop.time().map(|stop| stop + max_hold), |hold| {
                hold.end
            })?;
        let has_agent = install.is_some_and(|install| {
            pod.node.is_some() && install.in_charge_of(pod.node.as_deref()).is_some()
        });
        // With no agent, the finalizer of a pod that nobody has deleted stays on, and blocks nothing.
        let due = if has_agent {
            end
        } else {
            end.max(pod.deletion?) + slack
        };
        (due + MARGIN < now).then(|| pod.id.to_string())
    };
    let finding = match find_pods::all(api, &PodScope::default(), pick).await {
        Err(error) => CHECK.unchecked("for overdue holds", &error),
        Ok(overdue) if overdue.is_empty() => {
            CHECK.ok(format!("{} held, none overdue", counted(held, "pod")))
        }
        Ok(overdue) => {
            let fix = "podhold status -n NAMESPACE POD says why, and podhold release ends a hold.";
            CHECK.failed(
                format!(
                    "{} overdue: {}",
                    counted(overdue.len(), "hold"),
                    examples(&overdue)
                ),
                fix,
            )
        }
    };
    (finding, shown)
}
