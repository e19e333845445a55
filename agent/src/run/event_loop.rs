//! The one loop: messages into the engine, its actions out.

use std::{collections::HashMap, pin::pin, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::{log_worker::LogWorker, requests::RequestRunner};
use crate::{
    api::clock::Clock,
    config::schema::Config,
    decide::engine::{AckResult, Action, AnnotationsResult, CallId, Engine, Input},
    input::engine_handle::LoopMessage,
    output::{events::EventSender, report::Reporter},
};

/// How long an exit waits for requests in flight. Nothing depends on it: all state is on the pods.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// So that a timer follows a correction of the clock.
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub struct EventLoop {
    pub engine: Engine,
    pub clock: Rc<Clock>,
    pub requests: RequestRunner,
    /// The sweeper has none.
    pub log_worker: Option<LogWorker>,
    pub reporter: Reporter,
    pub positions: watch::Sender<u64>,
    pub acks: OpenCalls<AckResult>,
    pub annotation_reads: OpenCalls<AnnotationsResult>,
}

/// The hook's callers that wait for the engine's answer.
pub struct OpenCalls<T> {
    callers: HashMap<CallId, oneshot::Sender<T>>,
    last: CallId,
}

impl<T> OpenCalls<T> {
    pub fn new() -> Self {
        Self { callers: HashMap::new(), last: 0 }
    }

    fn open(&mut self, caller: oneshot::Sender<T>) -> CallId {
        self.last += 1;
        self.callers.insert(self.last, caller);
        self.last
    }

    fn answer(&mut self, call: CallId, result: T) {
        // The caller may have hung up.
        let _ = self.callers.remove(&call).map(|caller| caller.send(result));
    }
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
        let event_progress = self.reporter.events.as_ref().map(|events| events.progress.clone()).unwrap_or_default();
        while exit_by.is_none() || self.engine.has_requests_in_flight() {
            let idle_for =
                self.engine.poll_timeout().map_or(MAX_SLEEP, |wake| wake.since(self.clock.now()).min(MAX_SLEEP));
            tokio::select! {
                Some(message) = messages.recv() => self.receive(message),
                Ok(()) = configs.changed() => {
                    let config = configs.borrow_and_update().clone();
                    self.reporter.metrics.init_series(&config);
                    self.receive(LoopMessage::Input(Input::Config(config)));
                }
                () = event_progress.notified() => {}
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
        let (now, was_ready) = (self.clock.now(), self.engine.is_ready());
        self.engine.handle(Input::NodeClock(self.clock.node_clock()), now);
        match message {
            LoopMessage::Input(input) => self.engine.handle(input, now),
            LoopMessage::Query(query) => query(&self.engine, now),
            LoopMessage::Ack { consumer, uid, answer } => {
                self.engine.handle(Input::Ack { call: self.acks.open(answer), consumer, uid }, now);
            }
            LoopMessage::FetchAnnotations { uid, answer } => {
                self.engine.handle(Input::FetchAnnotations { call: self.annotation_reads.open(answer), uid }, now);
            }
        }
        if self.engine.is_ready() && !was_ready {
            info!(pods = self.engine.stats(now).pods, "ready");
        }
    }

    fn act(&mut self) {
        let now = self.clock.now();
        loop {
            let backlog = self.reporter.events.as_ref().map_or(0, EventSender::backlog);
            self.engine.handle(Input::EventBacklog(backlog), now);
            let Some(action) = self.engine.poll_action(now) else { break };
            match action {
                Action::Send(pod, request) => self.requests.start(pod, request),
                Action::Report(pod, report) => self.reporter.report(&pod, report),
                Action::Logs(job) => {
                    if let Some(worker) = &self.log_worker {
                        worker.queue(job);
                    }
                }
                Action::Answer(call, result) => self.acks.answer(call, result),
                Action::AnswerAnnotations(call, result) => self.annotation_reads.answer(call, result),
            }
        }
        let last = self.engine.last_position();
        self.positions.send_if_modified(|position| std::mem::replace(position, last) != last);
    }
}
