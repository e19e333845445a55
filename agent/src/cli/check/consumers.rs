//! Checks each consumer, by the processes' metrics and by the Events about the pods that wait for it.

use std::collections::BTreeSet;

use super::finding::{Check, Finding};
use super::holds::{ConsumerProblems, ShownOnPods};
use crate::cli::console::{counted, examples};
use crate::cli::{install::OwnPod, scrape::Scrape};
use crate::config::{Config, ConsumerSpec};
use crate::pod::{ConsumerState, LOG_SHIPPERS, sanitize, sanitize_path};

const CHECK: Check = Check("consumers");
const FIX_TOKEN: &str = "See that it sends its configured name and a valid token, and that its tokenFile is a key of \
                         tokens.existingSecret. podhold's log has the reason.";
const FIX_CHECKPOINT: &str = "Correct its checkpoint's path and format. The path is on the host, and the agent's log has the error.";

pub fn check(
    config: Option<&Config>,
    scrapes: &[(&OwnPod, Scrape)],
    shown: &ShownOnPods,
) -> Vec<Finding> {
    // The metrics show the same trouble, so either will do.
    if scrapes.is_empty()
        && let Some(error) = &shown.events_error
    {
        return vec![CHECK.unchecked("why holds wait, by their Events", error)];
    }
    let problems = &shown.problems;
    let configured = config
        .iter()
        .flat_map(|config| config.consumers.keys())
        .map(|name| &**name);
    // With the configuration at hand, a problem with any other consumer is from before.
    let from_events = match config {
        Some(_) => vec![],
        None => problems.keys().map(|name| &**name).collect(),
    };
    let built_in = scrapes
        .iter()
        .any(|(_, scrape)| recent(scrape, LOG_SHIPPERS, "missed") > 0)
        .then_some(LOG_SHIPPERS);
    let names: BTreeSet<_> = configured.chain(from_events).chain(built_in).collect();
    if names.is_empty() {
        return vec![CHECK.ok(if config.is_some() {
            "none is declared"
        } else {
            "no held pod shows trouble with one"
        })];
    }
    let spec_of = |name| config.and_then(|config| config.consumers.get(name));
    names
        .into_iter()
        .map(|name| one(name, spec_of(name), scrapes, problems))
        .collect()
}

pub fn recent(scrape: &Scrape, consumer: &str, result: &str) -> u64 {
    scrape.sum(
        "recent_holds",
        &format!("consumer=\"{consumer}\",result=\"{result}\""),
    )
}

fn one(
    name: &str,
    spec: Option<&ConsumerSpec>,
    scrapes: &[(&OwnPod, Scrape)],
    problems: &ConsumerProblems,
) -> Finding {
    let places = |is_wanted: &dyn Fn(&Scrape) -> bool| -> Vec<&str> {
        scrapes
            .iter()
            .filter(|(_, scrape)| is_wanted(scrape))
            .map(|(own, _)| own.place())
            .collect()
    };
    let refused = places(&|scrape| scrape.is_on_for("consumer_refused", name) == Some(true));
    let unreadable = places(&|scrape| scrape.is_on_for("checkpoint_readable", name) == Some(false));
    let [acked, missed] = ["acked", "missed"].map(|result| {
        scrapes
            .iter()
            .map(|(_, scrape)| recent(scrape, name, result))
            .sum::<u64>()
    });
    let shown = sanitize(name, 63);
    let holds = counted((acked + missed) as usize, "hold");
    if let Some((problem, pod)) = problems.get(name) {
        let fix = match problem.why {
            ConsumerState::CheckpointUnreadable => FIX_CHECKPOINT.into(),
            _ if problem.why == ConsumerState::Refused || problem.detail.is_some() => {
                FIX_TOKEN.into()
            }
            _ => fix_for_misses(name, spec),
        };
        CHECK.failed(
            format!("for pod {pod}, {}", sanitize(&problem.to_string(), 600)),
            fix,
        )
    } else if !refused.is_empty() {
        CHECK.failed(
            format!(
                "the requests of {shown} are refused on {}",
                examples(&refused)
            ),
            FIX_TOKEN,
        )
    } else if !unreadable.is_empty() {
        CHECK.failed(
            format!(
                "the checkpoint of {shown} cannot be read on {}",
                examples(&unreadable)
            ),
            FIX_CHECKPOINT,
        )
    } else if missed > 0 {
        let nodes = examples(&places(&|scrape| recent(scrape, name, "missed") > 0));
        let message =
            format!("{shown} missed {missed} of {holds} in the last 15 minutes, on {nodes}");
        // Some consumers miss a pod now and then, as Kubeflow's cache-server does.
        if missed >= acked {
            CHECK.failed(message, fix_for_misses(name, spec))
        } else {
            CHECK.warning(message, fix_for_misses(name, spec))
        }
    } else if acked == 0 {
        CHECK.ok(format!(
            "{shown} has had no hold to acknowledge in the last 15 minutes"
        ))
    } else {
        CHECK.ok(format!(
            "{shown} acknowledged {acked} of {holds} in the last 15 minutes"
        ))
    }
}

fn fix_for_misses(name: &str, spec: Option<&ConsumerSpec>) -> String {
    let what = match spec {
        _ if name == LOG_SHIPPERS => {
            "the shipper runs there, tails these pods' logs, and can reach its backend".into()
        }
        Some(ConsumerSpec {
            checkpoint: Some(checkpoint),
            ..
        }) => {
            let path = sanitize_path(&checkpoint.path);
            format!(
                "the shipper runs there, tails these pods' logs, and saves its offsets in {path}"
            )
        }
        Some(ConsumerSpec {
            label: Some(label), ..
        }) => format!("it runs, and gives these pods the label {label}"),
        Some(ConsumerSpec {
            record_format: Some(_),
            ..
        }) => "the shipper runs there, and sends the agent a copy of these pods' records".into(),
        _ => "it runs, and can reach the agent of that node or podhold's Service".to_owned(),
    };
    format!("Check that {what}. The pods' HoldExpired Events give the cause.")
}
