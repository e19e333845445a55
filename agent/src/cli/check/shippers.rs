//! Checks by the agents' metrics that each node has a shipper, and that this keeps up. A shipper on a node gets one line.

use std::collections::BTreeMap;

use super::consumers::recent;
use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};
use crate::cli::install::OwnPod;
use crate::cli::scrape::Scrape;
use crate::config::Config;
use crate::pod::LOG_SHIPPERS;

const SHIPPERS: Check = Check("shippers");
const MAX_SHIPPERS: usize = 8;
/// Several times the slowest shipper's scan.
const MAX_UNREAD_SECONDS: u64 = 300;
/// For a node on which logs wait for a declared shipper that podhold has not seen.
const UNSEEN: &str = "the shipper";

/// In the order in which they are shown. Those from `Checkpoint` on are ok.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ShipperState {
    Behind,
    Stopped,
    Absent,
    Checkpoint,
    NoCheckpoint,
    Candidate,
}

/// Returns a finding for each shipper and state.
pub fn check(agents: &[&(&OwnPod, Scrape)], config: Option<&Config>) -> Vec<Finding> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (own, scrape) in agents {
        for shipper in on_node(scrape, config) {
            found.entry(shipper).or_default().push(own.place());
        }
    }
    let first = found.iter().take(MAX_SHIPPERS);
    first
        .map(|((state, shipper), nodes)| describe(shipper, *state, nodes))
        .collect()
}

fn on_node(scrape: &Scrape, config: Option<&Config>) -> Vec<(ShipperState, String)> {
    let is_behind = scrape.sum("oldest_unread_log_seconds", "") > MAX_UNREAD_SECONDS;
    let mut shippers = vec![];
    for labels in scrape.labels("log_shipper_info") {
        let Ok([shipper, evidence]) = <[String; 2]>::try_from(labels) else {
            continue;
        };
        let state = match evidence.as_str() {
            _ if is_behind => ShipperState::Behind,
            "stopped" => ShipperState::Stopped,
            "checkpoint" => ShipperState::Checkpoint,
            "candidate" => ShipperState::Candidate,
            _ => ShipperState::NoCheckpoint,
        };
        shippers.push((state, shipper));
    }
    if shippers.is_empty() {
        let state = if is_behind {
            ShipperState::Behind
        } else {
            ShipperState::Absent
        };
        shippers.push((state, UNSEEN.into()));
    }
    if has_consumer_finding(scrape, config) {
        shippers.retain(|(state, _)| *state < ShipperState::Checkpoint);
    }
    shippers
}

/// Returns true if the check of consumers reports trouble with this node's shipper.
fn has_consumer_finding(scrape: &Scrape, config: Option<&Config>) -> bool {
    let consumers = config.iter().flat_map(|config| &config.consumers);
    let declared =
        consumers.filter(|(_, spec)| spec.checkpoint.is_some() || spec.record_format.is_some());
    let mut names = declared.map(|(name, _)| &**name).chain([LOG_SHIPPERS]);
    names.any(|name| {
        recent(scrape, name, "missed") > 0
            || scrape.is_on_for("checkpoint_readable", name) == Some(false)
            || scrape.is_on_for("consumer_refused", name) == Some(true)
    })
}

fn describe(shipper: &str, state: ShipperState, nodes: &[&str]) -> Finding {
    let named = examples(nodes);
    let ok = |words| {
        SHIPPERS.ok(format!(
            "{shipper} on {}: {words}",
            counted(nodes.len(), "node")
        ))
    };
    match state {
        ShipperState::Behind => SHIPPERS.failed(
            format!("finished logs have waited over five minutes for {shipper} on {named}"),
            "See that it runs there, and read its log. podhold keeps the logs for limits.keepLogsFor.",
        ),
        ShipperState::Stopped => SHIPPERS.warning(
            format!("{shipper} is not running on {named}, so logs wait for it"),
            "Start it again. If you have removed it, the wait ends in ten minutes.",
        ),
        ShipperState::Absent => SHIPPERS.warning(
            format!("no log shipper on {named}, so logs there are kept, and no hold waits for them"),
            "Install a shipper that tails /var/log. For one that reads through the API, give the rule a delay.",
        ),
        ShipperState::Checkpoint => ok("a checkpoint shows how far it has read"),
        ShipperState::NoCheckpoint => {
            ok("it has no checkpoint that podhold can read, so podhold goes by what the kernel shows")
        }
        ShipperState::Candidate => ok("it mounts the log folders, and has not been seen to read a log yet"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPER: &str =
        "podhold_log_shipper_info{shipper=\"logging/fluent-bit\",evidence=\"checkpoint\"} 1";

    #[test]
    fn a_shipper_that_is_behind_is_not_also_ok() {
        let states = |seconds: u64| {
            let scrape = Scrape::parse(&format!(
                "{SHIPPER}\npodhold_oldest_unread_log_seconds {seconds}"
            ));
            Vec::from_iter(on_node(&scrape, None).into_iter().map(|(state, _)| state))
        };
        assert_eq!(states(300), [ShipperState::Checkpoint]);
        assert_eq!(states(301), [ShipperState::Behind]);
    }

    #[test]
    fn a_shipper_that_has_missed_holds_is_left_to_the_check_of_consumers() {
        let missed = "podhold_recent_holds{consumer=\"log-shippers\",result=\"missed\"} 1";
        assert_eq!(
            on_node(&Scrape::parse(&format!("{SHIPPER}\n{missed}")), None),
            []
        );
    }
}
