//! Checks each consumer, by the agents' metrics and by their notes on the pods that wait for it.

use std::collections::BTreeSet;

use super::finding::{Check, Finding};
use super::holds::ConsumerNotes;
use crate::pod::{ConsumerState, sanitize};
use crate::{cli::console::examples, cli::install::OwnPod, cli::scrape::Scrape, config::Config};

const CHECK: Check = Check("consumers");
const FIX_TOKEN: &str =
    "Give it a token from its tokenFile, and its name as configured. The agent's log has each refusal.";
const FIX_CHECKPOINT: &str =
    "Correct its checkpoint's path and format. The path is on the host, and the agent's log has the error.";
const FIX_SILENCE: &str =
    "Check that it runs on that node and can reach the agent. The pods' HoldExpired Events give the cause.";

pub fn check(config: Option<&Config>, scrapes: &[(&OwnPod, Scrape)], notes: &ConsumerNotes) -> Vec<Finding> {
    let configured = config.iter().flat_map(|config| config.consumers.keys()).map(|name| &**name);
    // With the configuration at hand, a note about any other consumer is from before, or is a tenant's own.
    let names: BTreeSet<_> = configured.chain(notes.keys().map(|name| &**name).filter(|_| config.is_none())).collect();
    if names.is_empty() {
        return vec![CHECK.ok(if config.is_some() {
            "none is declared"
        } else {
            "no held pod shows trouble with one"
        })];
    }
    names.into_iter().map(|name| one(name, scrapes, notes)).collect()
}

fn one(name: &str, scrapes: &[(&OwnPod, Scrape)], notes: &ConsumerNotes) -> Finding {
    let nodes = |metric, value| {
        let agents =
            scrapes.iter().filter(|(own, scrape)| own.is_agent && scrape.is_on_for(metric, name) == Some(value));
        agents.filter_map(|(own, _)| own.pod.node.as_deref()).collect::<Vec<_>>()
    };
    let (refused, unreadable) = (nodes("consumer_refused", true), nodes("checkpoint_readable", false));
    let (missed, acknowledged) = (nodes("consumer_missed", true), nodes("consumer_missed", false));
    let shown = sanitize(name, 63);
    if let Some((note, pod)) = notes.get(name) {
        let fix = match note.why {
            ConsumerState::Refused => FIX_TOKEN,
            ConsumerState::CheckpointUnreadable => FIX_CHECKPOINT,
            _ if note.detail.is_some() => FIX_TOKEN,
            _ => FIX_SILENCE,
        };
        CHECK.failed(format!("for pod {pod}, {}", sanitize(&note.to_string(), 600)), fix)
    } else if !refused.is_empty() {
        CHECK.failed(format!("the requests of {shown} are refused on {}", examples(&refused)), FIX_TOKEN)
    } else if !unreadable.is_empty() {
        CHECK.failed(format!("the checkpoint of {shown} cannot be read on {}", examples(&unreadable)), FIX_CHECKPOINT)
    } else if !missed.is_empty() {
        let message = format!("the latest hold for {shown} ended without its acknowledgement on {}", examples(&missed));
        // Some consumers miss a pod now and then, as Kubeflow's cache-server does.
        if missed.len() >= acknowledged.len() {
            CHECK.failed(message, FIX_SILENCE)
        } else {
            CHECK.warning(message, FIX_SILENCE)
        }
    } else if acknowledged.is_empty() {
        CHECK.ok(format!("no trouble with {shown} is in sight, and no acknowledgement yet"))
    } else {
        CHECK.ok(format!("{shown} acknowledges"))
    }
}
