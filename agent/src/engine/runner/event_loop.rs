//! The one loop: messages into the engine, its actions out.

use std::{collections::BTreeMap, pin::pin, rc::Rc, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use super::{handle::LoopMessage, report::report, requests::RequestRunner};
use crate::engine::messages::{AckResult, Action, CallId, Input};
use crate::kube::{Clock, Recorder};
use crate::{config::Config, engine::state::Engine, hold, shipping::LogJob, telemetry::Metrics};

/// How long an exit waits for requests in flight. Nothing depends on it: all state is on the pods.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// So that a timer follows a correction of the clock.
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub struct EventLoop {
    pub engine: Engine,
    pub clock: Rc<Clock>,
    pub requests: Rc<RequestRunner>,
    pub recorder: Rc<Recorder>,
    /// The sweeper has no jobs on logs.
    pub log_jobs: Option<mpsc::Sender<Box<LogJob>>>,
    pub positions: watch::Sender<u64>,
    /// The hook's callers that wait for the engine's answer.
    pub callers: BTreeMap<CallId, oneshot::Sender<AckResult>>,
}

impl EventLoop {
    pub async fn run(
        mut self,
        mut messages: mpsc::Receiver<LoopMessage>,
        mut configs: watch::Receiver<Arc<Config>>,
        stop: impl Future,
    ) {
        let mut stop = pin!(stop);
        let mut exit_by = None;
        let recorder = self.recorder.clone();
        hold::init_metrics(&recorder.metrics);
        set_labels(&recorder.metrics, &self.engine.config);
        while exit_by.is_none() || self.engine.scheduler.in_flight() > 0 {
            let idle_for = self.engine.poll_timeout().map_or(MAX_SLEEP, |wake| {
                wake.since(self.clock.now()).min(MAX_SLEEP)
            });
            tokio::select! {
                Some(message) = messages.recv() => self.receive(message),
                Ok(()) = configs.changed() => {
                    let config = configs.borrow_and_update().clone();
                    set_labels(&recorder.metrics, &config);
                    self.receive(LoopMessage::Input(Input::Config(config)));
                }
                () = recorder.progress.notified() => {}
                () = sleep(idle_for) => {}
                _ = &mut stop, if exit_by.is_none() => exit_by = Some(Instant::now() + SHUTDOWN_TIMEOUT),
                () = sleep_until(exit_by.unwrap_or_else(Instant::now)), if exit_by.is_some() => break,
            }
            self.act();
        }
        // Lets the hook send the answers that it has just been given.
        sleep(Duration::from_millis(10)).await;
    }

    fn receive(&mut self, message: LoopMessage) {
        let now = self.clock.now();
        let was_ready = self.engine.is_ready();
        self.engine.handle(
            Input::NodeClockIsWrong(self.clock.is_node_clock_wrong()),
            now,
        );
        match message {
            LoopMessage::Input(input) => self.engine.handle(input, now),
            LoopMessage::Query(query) => query(&self.engine, now),
            LoopMessage::Ack {
                consumer,
                uid,
                answer,
            } => {
                // The engine answers each call once, so a number is free again after that.
                let call = self
                    .callers
                    .last_key_value()
                    .map_or(0, |(last, _)| last + 1);
                self.callers.insert(call, answer);
                self.engine.handle(Input::Ack(call, consumer, uid), now);
            }
        }
        if self.engine.is_ready() && !was_ready {
            info!(pods = self.engine.pod_count(), "ready");
        }
    }

    fn act(&mut self) {
        let now = self.clock.now();
        loop {
            self.engine
                .handle(Input::EventBacklog(self.recorder.backlog()), now);
            match self.engine.poll_action(now) {
                Some(Action::Send(pod, request)) => {
                    spawn_local(self.requests.clone().perform(pod, request));
                }
                Some(Action::Report(pod, what)) => report(&self.recorder, &pod, what),
                Some(Action::Logs(job)) => {
                    // Shipping has one job at a time, so the queue has room.
                    if let Some(jobs) = &self.log_jobs {
                        let _ = jobs.try_send(job);
                    }
                }
                Some(Action::Answer(call, result)) => {
                    if let Some(caller) = self.callers.remove(&call) {
                        // The caller may have hung up.
                        let _ = caller.send(result);
                    }
                }
                None => break,
            }
        }
        let last = self.engine.last_position;
        self.positions
            .send_if_modified(|position| std::mem::replace(position, last) != last);
    }
}

fn set_labels(metrics: &Metrics, config: &Config) {
    metrics.set_consumers(config.consumers.keys());
    metrics.set_rules(
        config
            .rules()
            .filter(|(.., skip)| !skip)
            .map(|(list, name, ..)| (list.into_str(), name)),
    );
}
