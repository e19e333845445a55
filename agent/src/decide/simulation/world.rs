//! Drives one seeded run: a stormy stretch, then a calm one in which every hold must end on time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;

use super::cluster::{Cluster, MAX_HOLD, PENDING_TIMEOUT, Record, TTL, Tally};
use crate::decide::{
    config::Config,
    engine::{AckResult, Action, Engine, Input, Mode, Source, Ticket, WatchEvent},
    fixtures::{at, config, seconds, waiting},
    pending::{Cause, Diagnosis, Problem},
    pod::{Phase, Pod, PodRef, Uid},
    request::{Failure, Reply, Request, Write},
    state::{Consumer, StoredTerms},
    time::Time,
};

const AGENT: Mode = Mode { dry_run: false, slack: None };
const STORM_ENDS: i64 = 120;
/// Longer than the engine's longest back-off plus the slowest write.
const RECOVERY: u64 = 20;
const HOLD_RULES: [&str; 5] = [
    "{delay: 7}",
    "{waitFor: [a], ackTimeout: 15}",
    "{waitFor: [a, b], delay: 4, ackTimeout: 25}",
    "{waitFor: [b], ackTimeout: 1h}",
    "{skip: true}",
];

enum Happening {
    Mischief,
    /// A write reaches the API server; `reply_to` is the process that hears the result.
    Arrive {
        target: PodRef,
        write: Box<Write>,
        reply_to: Option<u32>,
    },
    Deliver {
        process: u32,
        input: Input,
    },
    Watch,
}

pub struct World {
    rng: Rng,
    now: Time,
    agenda: BTreeMap<(Time, u64), Happening>,
    serial: u64,
    cluster: Cluster,
    config: Arc<Config>,
    engine: Engine,
    /// Counts restarts, so that a dead process's replies reach nobody.
    process: u32,
    watched: usize,
    tickets: BTreeMap<Ticket, (Uid, Consumer)>,
}

fn random_config(rng: &mut Rng) -> Arc<Config> {
    let spared = "{match: {namespaces: [untouchable]}, skip: true}";
    let rule = HOLD_RULES[rng.usize(..HOLD_RULES.len())];
    let action = ["flag", "fail", "delete"][rng.usize(..3)];
    Arc::new(config(&format!(
        "consumers: {{a: , b: }}\nhold: [{spared}, {rule}]\nttl: [{spared}, {{afterSuccess: {TTL}, afterMissedAck: 0}}]\n\
         pending: [{spared}, {{timeout: {PENDING_TIMEOUT}, action: {action}}}]\nlimits: {{maxHold: {MAX_HOLD}}}"
    )))
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = random_config(&mut rng);
        let engine = Engine::new(AGENT, config.clone(), seed, at(0));
        let (agenda, tickets, cluster) = Default::default();
        Self { rng, now: at(0), agenda, serial: 0, cluster, config, engine, process: 0, watched: 0, tickets }
    }

    pub fn run(mut self) -> Tally {
        self.relist();
        self.schedule(0, Happening::Mischief);
        self.schedule(0, Happening::Watch);
        let end = at(STORM_ENDS) + seconds(3 * RECOVERY + 2 * MAX_HOLD);
        while self.now < end {
            let next = self.agenda.first_key_value().unwrap().0.0;
            match self.engine.next_wake().filter(|wake| *wake < next) {
                Some(wake) => self.now = self.now.max(wake),
                None => {
                    self.now = next;
                    let happening = self.agenda.pop_first().unwrap().1;
                    self.happen(happening);
                }
            }
            while let Some(action) = self.engine.next_action(self.now) {
                self.perform(action);
            }
            self.cluster.pods.values().for_each(|record| self.check(record));
        }
        assert!(self.tickets.is_empty(), "a caller was never answered");
        assert_eq!(
            self.engine.census(self.now).pods,
            self.cluster.pods.len(),
            "the engine remembers pods that are gone"
        );
        self.cluster.tally
    }

    fn check(&self, record: &Record) {
        let pod = &record.pod;
        assert!(
            record.promised.iter().all(|ack| pod.hold.acks.contains(ack)),
            "promise 2: an acknowledgement was lost: {pod:?}"
        );
        // A stop with no time of its own counts from when a working agent first sees it.
        let recovered = at(STORM_ENDS) + seconds(RECOVERY);
        let stopped = match record.stopped {
            Some(_) => Some(pod.shown_stop.unwrap_or(recovered)),
            None => pod.deletion.map(|deletion| deletion + pod.grace),
        };
        let wait =
            if let StoredTerms::Known(terms) = &pod.hold.terms { terms.longest_wait(pod.phase) } else { seconds(0) };
        if let Some(stopped) = stopped.filter(|_| pod.hold.finalizer) {
            let deadline = (stopped + wait.min(seconds(MAX_HOLD))).max(recovered);
            assert!(
                self.now <= deadline + Duration::from_millis(100),
                "promise 1: still held at {}: {pod:?}",
                self.now
            );
        }
    }

    fn is_stormy(&self) -> bool {
        self.now < at(STORM_ENDS)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.is_stormy() && self.rng.u32(..100) < percent
    }

    fn schedule(&mut self, most_millis: u64, happening: Happening) {
        self.serial += 1;
        let due = self.now + Duration::from_millis(self.rng.u64(most_millis / 10..=most_millis));
        self.agenda.insert((due, self.serial), happening);
    }

    fn latency(&mut self) -> u64 {
        if self.chance(10) { 5000 } else { 10 }
    }

    fn tell(&mut self, event: WatchEvent) {
        self.engine.handle(Input::Watch(Source::Node, event), self.now);
    }

    fn relist(&mut self) {
        self.tell(WatchEvent::ListStarted { rewound: false });
        for pod in self.cluster.pods.values().map(|record| record.pod.clone()).collect::<Vec<_>>() {
            self.tell(WatchEvent::Seen(Box::new(pod)));
        }
        self.tell(WatchEvent::ListDone);
        self.tell(WatchEvent::Healthy(true));
        self.watched = self.cluster.history.len();
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Mischief if self.is_stormy() => {
                self.make_mischief();
                self.schedule(600, Happening::Mischief);
            }
            Happening::Mischief => {}
            Happening::Watch => {
                while let Some((pod, exists)) = self.cluster.history.get(self.watched).cloned() {
                    self.watched += 1;
                    self.tell(if exists { WatchEvent::Seen(Box::new(pod)) } else { WatchEvent::Gone(pod.id.uid) });
                }
                let pause = if self.chance(10) { 5000 } else { 1000 };
                self.schedule(pause, Happening::Watch);
            }
            Happening::Arrive { target, write, reply_to } => {
                let result = self.cluster.write(&target, &write, self.now);
                if let Some(process) = reply_to {
                    self.reply(
                        process,
                        target.uid,
                        result.map_or_else(Reply::Failed, |pod| Reply::Done(Some(Box::new(pod)))),
                    );
                }
            }
            Happening::Deliver { process, input } if process == self.process => self.engine.handle(input, self.now),
            Happening::Deliver { .. } => {}
        }
    }

    fn reply(&mut self, process: u32, uid: Uid, reply: Reply) {
        let latency = self.latency();
        self.schedule(latency, Happening::Deliver { process, input: Input::Reply { uid, reply } });
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Send(target, Request::Write(write)) => {
                // The reply may be a failure whether or not the write arrives, even much later.
                let fails = self.chance(20);
                if fails {
                    let failure =
                        if self.rng.bool() { Failure::Refused } else { Failure::Unavailable { retry_after: None } };
                    self.reply(self.process, target.uid.clone(), Reply::Failed(failure));
                }
                if !fails || self.rng.bool() {
                    let latency = if fails { 5000 } else { self.latency() };
                    self.schedule(
                        latency,
                        Happening::Arrive {
                            target,
                            write: Box::new(write),
                            reply_to: (!fails).then_some(self.process),
                        },
                    );
                }
            }
            Action::Send(target, _) => {
                self.reply(self.process, target.uid, Reply::Diagnosed(Diagnosis::new(Cause::Volume, "why")))
            }
            Action::Answer(ticket, result) => {
                let (uid, consumer) = self.tickets.remove(&ticket).expect("one answer for each ticket");
                if let Some(record) = self.cluster.by_uid(&uid).filter(|_| result == AckResult::Stored) {
                    record.promised.insert(consumer);
                    self.cluster.count("promised");
                }
            }
            Action::Report(..) | Action::Logs(_) => {}
        }
    }

    fn make_mischief(&mut self) {
        match self.rng.u32(..100) {
            0..2 => {
                self.process += 1;
                self.tickets.clear();
                self.engine = Engine::new(AGENT, self.config.clone(), self.rng.u64(..), self.now);
                self.relist();
            }
            2..4 => self.relist(),
            4..7 => {
                self.config = random_config(&mut self.rng);
                self.engine.handle(Input::Config(self.config.clone()), self.now);
            }
            _ => {
                let name: Box<str> = format!("pod-{}", self.rng.u32(..6)).into();
                if self.cluster.pods.contains_key(&name) {
                    self.disturb(&name)
                } else {
                    self.create(name.clone())
                }
                self.cluster.commit(&name);
            }
        }
    }

    fn create(&mut self, name: Box<str>) {
        self.serial += 1;
        let namespace = if self.chance(15) { "untouchable" } else { "team" }.into();
        let id = PodRef { uid: format!("u{}", self.serial).into(), namespace, name: name.clone(), version: 0 };
        let mut pod = Pod { id, grace: seconds(5), ..waiting(Problem::Unexplained) };
        pod.startup.as_mut().unwrap().since = self.now;
        let (terms_ever, sent, promised) = Default::default();
        self.cluster.pods.insert(name, Record { pod, stopped: None, terms_ever, sent, promised });
    }

    fn disturb(&mut self, name: &str) {
        let record = self.cluster.pods.get_mut(name).unwrap();
        match self.rng.u32(..100) {
            0..10 if record.stopped.is_none() => (record.pod.phase, record.pod.startup) = (Phase::Running, None),
            10..35 => record.stop(
                if self.rng.bool() { Phase::Succeeded } else { Phase::Failed },
                self.rng.u32(..5) > 0,
                self.now,
            ),
            35..60 => record.pod.deletion = record.pod.deletion.or(Some(self.now + record.pod.grace)),
            60..64 => record.pod.hold.finalizer = false,
            64..90 => {
                let consumer: Consumer = if self.rng.bool() { "a" } else { "b" }.into();
                record.sent.insert(consumer.clone());
                self.serial += 1;
                self.tickets.insert(self.serial, (record.pod.id.uid.clone(), consumer.clone()));
                self.engine
                    .handle(Input::Ack { ticket: self.serial, consumer, uid: record.pod.id.uid.clone() }, self.now);
            }
            // An edit that changes only the resourceVersion.
            _ => {}
        }
    }
}
