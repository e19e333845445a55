//! Checks that no hold has outlasted its deadline, and gathers what the other checks need of the pods.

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

/// For each consumer that some held pod waits for in vain: why, and one such pod.
pub type ConsumerProblems = BTreeMap<Box<str>, (ConsumerProblem, String)>;

/// For each kind of change that is being refused: one refusal, and all its pods.
pub type RefusedPods = BTreeMap<Attempt, (Refusal, Vec<String>)>;

#[derive(Default)]
pub struct ShownOnPods {
    pub problems: ConsumerProblems,
    /// Each with its cause. `None` if the pods could not be listed.
    pub stuck: Option<Vec<String>>,
    pub refusals: RefusedPods,
    /// Why the Events that name the problems could not be read.
    pub events_error: Option<ApiError>,
}

pub async fn check(
    api: &Api,
    namespace: Option<&str>,
    install: Option<&Install>,
    config: Option<&Config>,
) -> (Finding, ShownOnPods) {
    let max_hold = config.map_or(Duration::MAX, |config| config.limits.max_hold);
    let slack = install
        .and_then(|install| install.pods.iter().find_map(|own| own.slack))
        .unwrap_or(DEFAULT_SLACK);
    let mut held = 0;
    let mut shown = ShownOnPods::default();
    let from_events = match wait_reasons::of_waiting_pods(api, namespace).await {
        Ok(by_pod) => by_pod,
        Err(error) => {
            shown.events_error = Some(error);
            Default::default()
        }
    };
    let ShownOnPods {
        problems, refusals, ..
    } = &mut shown;
    let mut stuck = vec![];
    let pick = |pod: Snapshot| {
        if let Some(cause) = pod.pending.flagged_as()
            && pod.is_pending()
        {
            stuck.push(format!("{} ({})", pod.id, cause.into_str()));
        }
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
        let is_trouble = |problem: &&ConsumerProblem| {
            problem.why != ConsumerState::Behind && !pod.hold.acks.contains(&problem.consumer)
        };
        let latest = from_events.get(&pod.id.uid).unwrap_or(&pod.hold.reasons);
        let room = MAX_CONSUMERS.saturating_sub(problems.len());
        for problem in latest.problems.iter().filter(is_trouble).take(room) {
            problems
                .entry(problem.consumer.clone())
                .or_insert_with(|| (problem.clone(), pod.id.to_string()));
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
    let scope = PodScope {
        namespace,
        ..PodScope::default()
    };
    let overdue = find_pods::all(api, &scope, pick).await;
    shown.stuck = overdue.is_ok().then_some(stuck);
    let finding = match overdue {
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
