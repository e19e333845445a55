//! Drives one seeded run: a stretch of faults, then a calm one in which every hold must end on time.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::checker::{Conditions, SentWrite, check_pod, check_write};
use super::process::SimProcess;
use super::server::{ApiServer, SimPod, Tally};
use super::settings::{MAX_HOLD, REFUSING, SLACK, SimSettings};
use crate::engine::messages::{AckResult, Action, Input};
use crate::engine::request::{Reply, Request};
use crate::fixtures::{at, evidence, failed_reply};
use crate::kube::Failure;
use crate::pod::{Phase, PodRef, Role, Time, Uid};

pub const SWEEPER: Role = Role::Sweeper { slack: SLACK };
const FAULTS_END: i64 = 120;
/// Longer than the engine's longest back-off plus the slowest request.
const RECOVERY: Duration = Duration::from_secs(20);

pub enum SimEvent {
    Fault,
    /// Their first tries fail while the other pods' holds must end on time.
    MoreRefusedPods,
    /// Whatever is left is deleted, so that holds with no agent come due.
    DeleteAll,
    /// A request reaches the API server; `reply_to` is the process that hears the result.
    Write {
        target: PodRef,
        sent: Box<SentWrite>,
        reply_to: Option<u64>,
    },
    Read {
        uid: Uid,
        reply_to: u64,
    },
    Deliver {
        to: u64,
        input: Input,
    },
    Watch(Role),
    Start(Role),
}

pub struct World {
    pub rng: Rng,
    pub now: Time,
    pub server: ApiServer,
    pub settings: SimSettings,
    pub processes: Vec<SimProcess>,
    /// Its agent and its kubelet are gone for good.
    pub node_is_deleted: bool,
    /// In seconds. The kubelet and the agent share it.
    pub node_clock_offset: i64,
    pub outage_until: Time,
    /// What requests about the pods of [`REFUSING`] get.
    pub refusal: Option<Failure>,
    events: BTreeMap<(Time, u64), SimEvent>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = SimSettings::random(&mut rng);
        let (events, server, processes) = Default::default();
        Self {
            rng,
            now: at(0),
            server,
            settings,
            processes,
            node_is_deleted: false,
            node_clock_offset: 0,
            outage_until: at(0),
            refusal: None,
            events,
            serial: 0,
        }
    }

    pub fn run(mut self) -> Tally {
        for role in [Role::Agent, SWEEPER] {
            self.schedule(0, SimEvent::Start(role));
            self.schedule(0, SimEvent::Watch(role));
        }
        self.schedule(0, SimEvent::Fault);
        let recovered = at(FAULTS_END) + RECOVERY;
        self.events
            .insert((recovered, 0), SimEvent::MoreRefusedPods);
        self.events
            .insert((recovered + MAX_HOLD, 0), SimEvent::DeleteAll);
        while self.now < recovered + RECOVERY + 3 * MAX_HOLD {
            if self.now >= recovered + 3 * MAX_HOLD {
                self.refusal = None;
            }
            self.step();
            let has_agent = self
                .processes
                .iter()
                .any(|process| process.role == Role::Agent);
            let conditions = Conditions {
                recovered,
                has_agent,
                configured: self.settings.terms.as_ref(),
            };
            for sim in self.server.pods.values() {
                check_pod(sim, &conditions, self.now);
            }
        }
        for process in &self.processes {
            assert!(process.open_acks.is_empty(), "a caller was never answered");
            let is_watched =
                |sim: &&SimPod| process.role == Role::Agent || sim.pod.phase == Phase::Pending;
            let watched = self.server.pods.values().filter(is_watched).count();
            assert_eq!(
                process.engine.pod_count(),
                watched,
                "{:?} remembers pods that are gone",
                process.role
            );
        }
        assert!(
            self.server.pods.values().all(|sim| !sim.pod.hold.finalizer),
            "promise 1: a finalizer is left"
        );
        self.server.tally
    }

    fn step(&mut self) {
        let next = self.events.first_key_value().unwrap().0.0;
        match self
            .processes
            .iter()
            .filter_map(|process| process.engine.poll_timeout())
            .min()
        {
            Some(timeout) if timeout < next => self.now = self.now.max(timeout),
            _ => {
                self.now = next;
                let (_, event) = self.events.pop_first().unwrap();
                self.handle(event);
            }
        }
        for index in 0..self.processes.len() {
            while let Some(action) = self.processes[index].engine.poll_action(self.now) {
                self.perform(index, action);
            }
        }
    }

    pub fn has_faults(&self) -> bool {
        self.now < at(FAULTS_END)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.has_faults() && self.rng.u32(..100) < percent
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule(&mut self, most_millis: u64, event: SimEvent) {
        let due = self.now + Duration::from_millis(self.rng.u64(most_millis / 10..=most_millis));
        let serial = self.next_serial();
        self.events.insert((due, serial), event);
    }

    fn latency(&mut self) -> u64 {
        if self.chance(10) { 5000 } else { 10 }
    }

    fn is_in_outage(&self) -> bool {
        self.has_faults() && self.now < self.outage_until
    }

    fn handle(&mut self, event: SimEvent) {
        let now = self.now;
        let clock_is_wrong = self.node_clock_offset != 0;
        for process in &mut self.processes {
            process
                .engine
                .handle(Input::NodeClockIsWrong(clock_is_wrong), now)
        }
        match event {
            SimEvent::Fault if self.has_faults() => {
                self.inject();
                self.schedule(600, SimEvent::Fault);
            }
            SimEvent::MoreRefusedPods if self.refusal.is_some() => self.create_refused_pods("late"),
            SimEvent::Fault | SimEvent::MoreRefusedPods => {}
            SimEvent::DeleteAll => self.change_all_pods(|sim| sim.delete(now)),
            SimEvent::Start(Role::Agent) if self.node_is_deleted => {}
            SimEvent::Start(_) | SimEvent::Watch(_) if self.is_in_outage() => {
                self.schedule(1000, event)
            }
            SimEvent::Start(role) => {
                let id = self.next_serial();
                self.processes.push(SimProcess::start(
                    role,
                    id,
                    &self.settings,
                    &self.server,
                    clock_is_wrong,
                    now,
                ));
            }
            SimEvent::Watch(role) => {
                for process in self
                    .processes
                    .iter_mut()
                    .filter(|process| process.role == role)
                {
                    process.deliver_changes(&self.server, now);
                }
                let pause = if self.chance(10) { 5000 } else { 1000 };
                self.schedule(pause, SimEvent::Watch(role));
            }
            SimEvent::Write {
                target,
                sent,
                reply_to,
            } => {
                let reply = self
                    .server
                    .write(&target, &sent.write, now, |before, after| {
                        check_write(&sent, before, after, now)
                    });
                if let Some(to) = reply_to {
                    self.reply(to, target.uid, reply);
                }
            }
            SimEvent::Read { uid, reply_to } => {
                let found = self
                    .server
                    .find(&uid)
                    .map(|sim| Reply::Pod(Ok(Box::new(sim.pod.clone()))));
                self.reply(
                    reply_to,
                    uid,
                    found.unwrap_or(failed_reply(Request::ReadPod, Failure::Gone)),
                );
            }
            SimEvent::Deliver { to, input } => {
                if let Some(process) = self.processes.iter_mut().find(|process| process.id == to) {
                    process.engine.handle(input, now);
                }
            }
        }
    }

    pub fn change_all_pods(&mut self, change: impl Fn(&mut SimPod)) {
        for name in self.server.pods.keys().cloned().collect::<Vec<_>>() {
            change(self.server.pods.get_mut(&name).unwrap());
            self.server.commit(&name);
        }
    }

    fn reply(&mut self, to: u64, uid: Uid, reply: Reply) {
        let latency = self.latency();
        self.schedule(
            latency,
            SimEvent::Deliver {
                to,
                input: Input::Reply(uid, reply),
            },
        );
    }

    fn perform(&mut self, index: usize, action: Action) {
        let process = &mut self.processes[index];
        let id = process.id;
        let role = process.role;
        match action {
            Action::Send(target, request) => self.send(id, role, target, request),
            Action::Answer(call, result) => {
                let (uid, consumer) = process
                    .open_acks
                    .remove(&call)
                    .expect("one answer for each call");
                if result == AckResult::Stored
                    && let Some(sim) = self.server.find(&uid)
                {
                    sim.acks_promised.insert(consumer);
                    self.server.count("promised");
                }
            }
            // No pod here has a log. Shipping has a simulation of its own, with a disk and shippers.
            Action::Report(..) | Action::Logs(_) => {}
        }
    }

    fn send(&mut self, from: u64, role: Role, target: PodRef, request: Request) {
        let unavailable = Failure::Unavailable { retry_after: None };
        let refusal = match self.refusal.filter(|_| &*target.namespace == REFUSING) {
            _ if self.is_in_outage() => Some(unavailable),
            refusal => refusal.or(self.chance(10).then_some(Failure::Refused)),
        };
        let fails = self.chance(10);
        if let Some(failure) = refusal.or(fails.then_some(unavailable)) {
            self.reply(
                from,
                target.uid.clone(),
                failed_reply(request.clone(), failure),
            );
        }
        if refusal.is_some() {
            return;
        }
        let latency = if fails { 5000 } else { self.latency() };
        match request {
            // The reply may be a failure whether or not the write arrives, even much later.
            Request::Write(write) if !fails || self.rng.bool() => {
                let sent = Box::new(SentWrite {
                    write,
                    role,
                    configured: self.settings.terms.clone(),
                });
                self.schedule(
                    latency,
                    SimEvent::Write {
                        target,
                        sent,
                        reply_to: (!fails).then_some(from),
                    },
                );
            }
            _ if fails => {}
            Request::ReadEvidence(lookup) => {
                self.reply(
                    from,
                    target.uid,
                    Reply::Evidence(lookup, Ok(evidence(&["FailedMount"]))),
                );
            }
            Request::ReadNode(_) => self.reply(from, target.uid, Reply::Node(Ok(false))),
            Request::ReadLostLogs(_) => self.reply(from, target.uid, Reply::LostLogs(Ok(vec![]))),
            _ => self.schedule(
                latency,
                SimEvent::Read {
                    uid: target.uid,
                    reply_to: from,
                },
            ),
        }
    }
}
