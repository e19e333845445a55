//! The one loop: messages into the engine, its actions out.

use std::{collections::HashMap, pin::pin, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::{log_work::LogWork, requests::Requests};
use crate::{
    clock::Clock,
    decide::{
        config::Config,
        engine::{AckResult, Action, Engine, Input, Ticket},
    },
    input::mailbox::Message,
    output::report::Reporter,
};

/// How long an exit waits for requests in flight. Nothing depends on it: all state is on the pods.
const LAST_WRITES: Duration = Duration::from_secs(1);
/// Keeps the clock in step with the system's slow drift.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct EventLoop {
    pub engine: Engine,
    pub clock: Rc<Clock>,
    pub requests: Requests,
    /// The sweeper has none.
    pub log_work: Option<LogWork>,
    pub reporter: Reporter,
    pub positions: watch::Sender<u64>,
    pub callers: HashMap<Ticket, oneshot::Sender<AckResult>>,
    pub last_ticket: Ticket,
}

impl EventLoop {
    pub async fn run(
        mut self,
        mut messages: mpsc::Receiver<Message>,
        mut configs: watch::Receiver<Arc<Config>>,
        stop: impl Future,
    ) {
        let mut stop = pin!(stop);
        let mut exit_by = None;
        while exit_by.is_none() || self.engine.is_writing() {
            let nap =
                self.engine.next_wake().map_or(LONGEST_SLEEP, |wake| wake.since(self.clock.now()).min(LONGEST_SLEEP));
            tokio::select! {
                Some(message) = messages.recv() => self.receive(message),
                Ok(()) = configs.changed() => {
                    let config = configs.borrow_and_update().clone();
                    self.reporter.metrics.expect(&config);
                    self.receive(Message::Input(Input::Config(config)));
                }
                () = sleep(nap) => {}
                _ = &mut stop, if exit_by.is_none() => exit_by = Some(Instant::now() + LAST_WRITES),
                () = sleep_until(exit_by.unwrap_or_else(Instant::now)), if exit_by.is_some() => break,
            }
            self.act();
        }
        // Lets the hook send the answers that it has just been given.
        sleep(Duration::from_millis(10)).await;
    }

    fn receive(&mut self, message: Message) {
        let (now, was_ready) = (self.clock.now(), self.engine.is_ready());
        match message {
            Message::Input(input) => self.engine.handle(input, now),
            Message::Question(question) => question(&self.engine, now),
            Message::Ack { consumer, uid, answer } => {
                self.last_ticket += 1;
                self.callers.insert(self.last_ticket, answer);
                self.engine.handle(Input::Ack { ticket: self.last_ticket, consumer, uid }, now);
            }
        }
        if self.engine.is_ready() && !was_ready {
            info!(pods = self.engine.census(now).pods, "ready");
        }
    }

    fn act(&mut self) {
        let now = self.clock.now();
        while let Some(action) = self.engine.next_action(now) {
            match action {
                Action::Send(pod, request) => self.requests.start(pod, request),
                Action::Report(pod, report) => self.reporter.report(&pod, report),
                Action::Logs(job) => {
                    if let Some(work) = &self.log_work {
                        work.queue(job);
                    }
                }
                Action::Answer(ticket, result) => {
                    // The caller may have hung up.
                    let _ = self.callers.remove(&ticket).map(|caller| caller.send(result));
                }
            }
        }
        let last = self.engine.last_position();
        self.positions.send_if_modified(|position| std::mem::replace(position, last) != last);
    }
}
