//! Tells at an uninstall which nodes may be left with unread logs.
//!
//! By then the agents have lost their rights, and are gone before `podhold cleanup` could ask them. So each says
//! beforehand when its shipper is behind, in an Event about its node.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::console::print;
use super::events::{self, BY_PODHOLD};
use super::find_pods::{self, PodScope};
use crate::engine::{EngineHandle, Snapshot};
use crate::kube::{Api, ApiError, Event, InvolvedObject, Recorder};
use crate::pod::{LOG_SHIPPERS, labels, sanitize};
use crate::shipping::removal_command;

const LOGS_WAITING: &str = "LogsWaiting";
const LOGS_LEFT: &str = "LogsLeft";
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// The API server keeps an Event for an hour.
const REPEAT_AFTER_SECONDS: i64 = 1800;

/// The agent's part. It never returns.
pub async fn announce(node: String, engine: EngineHandle, recorder: Rc<Recorder>) {
    let mut announced = None;
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let behind = engine.query(|engine, now| engine.is_shipper_behind(now).then_some(now));
        let Some(now) = behind.await.flatten() else {
            continue;
        };
        let period = now.timestamp().as_second() / REPEAT_AFTER_SECONDS;
        if announced.replace(period) != Some(period) {
            let message = "Finished logs wait for this node's shipper, which has stopped or is behind. \
                           podhold logs --list -A --result waiting names them.";
            let about = InvolvedObject::node(&node);
            recorder.send(Event::normal(
                about,
                LOGS_WAITING,
                &period.to_string(),
                message,
            ));
        }
    }
}

/// Call before the holds are ended, since those that wait for a shipper tell too.
pub async fn nodes(api: &Api) -> Result<BTreeSet<String>, ApiError> {
    let waits = |pod: Snapshot| {
        let hold = &pod.hold;
        let shipper = LOG_SHIPPERS.into();
        let is_unread =
            hold.terms.known()?.wait_for.contains(&shipper) && !hold.acks.contains(&shipper);
        if !is_unread || !hold.finalizer || pod.deletion.is_none() {
            return None;
        }
        pod.node.as_deref().map(String::from)
    };
    let mut nodes = BTreeSet::from_iter(find_pods::all(api, &PodScope::default(), waits).await?);
    let fields = format!("involvedObject.kind=Node,reason={LOGS_WAITING},{BY_PODHOLD}");
    let announced = events::list(api, Some(InvolvedObject::NODE_NAMESPACE), &fields).await?;
    nodes.extend(
        announced
            .into_iter()
            .map(|event| event.involved_object.name),
    );
    nodes.retain(|node| labels::is_dns_name(node));
    Ok(nodes)
}

/// Prints the nodes, and gives each an Event.
pub async fn report(api: &Api, nodes: &BTreeSet<String>, log_root: &str) {
    if nodes.is_empty() {
        return;
    }
    let command = removal_command(&sanitize(log_root, 200));
    let message = |nodes: &str| {
        format!(
            "podhold is uninstalled, and may have left unread logs on offer on {nodes}. \
             Once the shipper has read them, run this there: {command}"
        )
    };
    print(&message(
        &Vec::from_iter(nodes.iter().map(String::as_str)).join(", "),
    ));
    for node in nodes {
        let topic = api.clock.now().to_string();
        let event = Event::warning(
            InvolvedObject::node(node),
            LOGS_LEFT,
            &topic,
            &message(node),
        );
        if let Err(error) = event.deliver(api, None).await {
            eprintln!("podhold: warning: cannot send an Event: {error}");
            return;
        }
    }
}
