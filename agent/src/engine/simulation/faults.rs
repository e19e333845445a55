//! What happens to the processes, the node and the pods during a run.

use super::server::SimPod;
use super::settings::{REFUSING, SimSettings, UNTOUCHABLE};
use super::world::{SWEEPER, SimEvent, World};
use crate::fixtures::{at, seconds, waiting};
use crate::pod::{Consumer, Phase, PodRef, Role, Time};
use crate::{engine::messages::Input, hold::StoredTerms, kube::Failure, pending::StartupProblem};

impl World {
    pub fn inject(&mut self) {
        let role = if self.rng.bool() {
            Role::Agent
        } else {
            SWEEPER
        };
        let now = self.now;
        match self.rng.u32(..1000) {
            0..25 => self.restart(role, 0),
            25..35 => self.restart(role, 15_000),
            35 if self.kill(Role::Agent) => self.server.count("agent dead for good"),
            36 if !self.node_is_deleted => self.delete_node(),
            37..70 => {
                for process in self
                    .processes
                    .iter_mut()
                    .filter(|process| process.role == role)
                {
                    process.relist(&self.server, now);
                }
            }
            70..100 => {
                self.settings = SimSettings::random(&mut self.rng);
                for process in &mut self.processes {
                    process
                        .engine
                        .handle(Input::Config(self.settings.config.clone()), now);
                }
            }
            100..103 if self.node_clock_offset == 0 => {
                self.node_clock_offset = [-120, -2, 2, 120][self.rng.usize(..4)];
                self.server.count("wrong clock");
            }
            103..108 => {
                self.outage_until = now + seconds(self.rng.u64(..30));
                self.server.count("outage");
            }
            108 if self.refusal.is_none() => self.refuse_a_namespace(),
            _ => {
                let name: Box<str> = format!("pod-{}", self.rng.u32(..6)).into();
                if self.server.pods.contains_key(&name) {
                    self.disturb(&name)
                } else {
                    let namespace = if self.chance(15) { UNTOUCHABLE } else { "team" };
                    self.create(name.clone(), namespace)
                }
                self.server.commit(&name);
            }
        }
    }

    /// Returns whether it was running.
    fn kill(&mut self, role: Role) -> bool {
        self.processes
            .extract_if(.., |process| process.role == role)
            .count()
            > 0
    }

    fn restart(&mut self, role: Role, most_millis: u64) {
        if self.kill(role) {
            self.schedule(most_millis, SimEvent::Start(role));
        }
    }

    /// The garbage collector fails the node's pods and deletes them by force.
    fn delete_node(&mut self) {
        self.kill(Role::Agent);
        self.node_is_deleted = true;
        self.server.count("node deleted");
        let now = self.now;
        self.change_all_pods(|sim| {
            sim.stop(Phase::Failed, Some(now), now);
            sim.delete(now);
        });
    }

    fn refuse_a_namespace(&mut self) {
        self.refusal = Some(if self.rng.bool() {
            Failure::Refused
        } else {
            Failure::Unavailable { retry_after: None }
        });
        self.server.count("namespace refused");
        self.create_refused_pods("refused");
    }

    pub fn create_refused_pods(&mut self, prefix: &str) {
        for name in (0..12).map(|number| format!("{prefix}-{number}")) {
            self.create(name.as_str().into(), REFUSING);
            self.server.commit(&name);
        }
    }

    fn create(&mut self, name: Box<str>, namespace: &str) {
        let id = PodRef {
            uid: format!("u{}", self.next_serial()).into(),
            namespace: namespace.into(),
            name: name.clone(),
            resource_version: 0,
            static_uid: None,
        };
        let grace = seconds(if self.chance(10) { 86_400 } else { 5 });
        let mut pod = waiting(StartupProblem::Unexplained);
        pod.id = id;
        pod.grace = grace;
        pod.pending.startup.as_mut().unwrap().since = self.now;
        // From the pod's template.
        pod.hold.finalizer = namespace == REFUSING || namespace != UNTOUCHABLE && self.chance(20);
        self.server.pods.insert(name, SimPod::new(pod));
    }

    fn disturb(&mut self, name: &str) {
        let call = self.next_serial();
        let now = self.now;
        let has_kubelet = !self.node_is_deleted;
        let sim = self.server.pods.get_mut(name).unwrap();
        match self.rng.u32(..100) {
            0..10 if has_kubelet && sim.stopped.is_none() => {
                sim.pod.phase = Phase::Running;
                sim.pod.pending.startup = None;
            }
            10..35 if has_kubelet && sim.stopped.is_none() => {
                let phase = if self.rng.bool() {
                    Phase::Succeeded
                } else {
                    Phase::Failed
                };
                // A slow kubelet reports the stop well after it happened, and any kubelet dates it by its own clock.
                let is_late = self.node_clock_offset == 0 && self.rng.u32(..5) == 0;
                let stopped = if is_late {
                    now - seconds(self.rng.u64(3..60))
                } else {
                    now
                };
                let reported = Time(stopped.0 + at(self.node_clock_offset).0);
                sim.stop(phase, (self.rng.u32(..5) > 0).then_some(reported), now);
                sim.stopped = Some(stopped);
            }
            35..60 => sim.delete(now),
            60..64 => {
                (
                    sim.pod.hold.finalizer,
                    sim.reported_while_held,
                    sim.times_stripped,
                ) = (false, None, sim.times_stripped + 1)
            }
            90..93 if sim.stopped.is_some() && sim.pod.hold.terms != StoredTerms::Absent => {
                sim.is_full = true
            }
            64..90 => {
                let Some(agent) = self
                    .processes
                    .iter_mut()
                    .find(|process| process.role == Role::Agent)
                else {
                    return;
                };
                let uid = sim.pod.id.uid.clone();
                let consumer = Consumer::from(if self.rng.bool() { "a" } else { "b" });
                sim.acks_sent.insert(consumer.clone());
                agent
                    .open_acks
                    .insert(call, (uid.clone(), consumer.clone()));
                agent.engine.handle(Input::Ack(call, consumer, uid), now);
            }
            // An edit that changes only the resourceVersion.
            _ => {}
        }
    }
}
