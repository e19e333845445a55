//! The model API server. It applies writes with logic of its own, so that a fault in podhold's does not cancel out.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::request::{Reply, Request, Write};
use crate::fixtures::{failed_reply, seconds};
use crate::hold::{Detach, HoldChange, HoldWrite, Lingering, StoredTerms, WriteMode};
use crate::pending::{Flag, PendingWrite, RemovalMethod};
use crate::pod::{Consumer, Phase, PodRef, Time, Uid};
use crate::{engine::snapshot::Snapshot, kube::Failure};

pub type Tally = BTreeMap<&'static str, usize>;

/// A pod, and the truth about it that podhold cannot see.
pub struct SimPod {
    pub pod: Snapshot,
    /// When it really stopped, whatever its status shows.
    pub stopped: Option<Time>,
    /// When its status first showed the stop, if it has been held ever since. Consumers get their whole wait from then.
    pub reported_while_held: Option<Time>,
    /// It has no room for another condition.
    pub is_full: bool,
    pub times_stripped: u32,
    has_lingered: bool,
    /// The terms when it stopped or its deletion began, and any that a delayed first write stored after that.
    pub terms_in_force: Vec<StoredTerms>,
    /// Acknowledgements that consumers sent, and those that were answered as stored.
    pub acks_sent: BTreeSet<Consumer>,
    pub acks_promised: BTreeSet<Consumer>,
}

impl SimPod {
    pub fn new(pod: Snapshot) -> Self {
        Self {
            pod,
            stopped: None,
            reported_while_held: None,
            is_full: false,
            times_stripped: 0,
            has_lingered: false,
            terms_in_force: vec![],
            acks_sent: BTreeSet::new(),
            acks_promised: BTreeSet::new(),
        }
    }

    pub fn stop(&mut self, phase: Phase, reported: Option<Time>, now: Time) {
        if self.stopped.is_none() {
            self.stopped = Some(now);
            self.pod.phase = phase;
            self.pod.reported_stop = reported;
            self.pod.pending.startup = None;
            self.pod.status_written = Some(now);
            self.reported_while_held = self.pod.hold.finalizer.then_some(now);
        }
    }

    pub fn delete(&mut self, now: Time) {
        // With a grace period of hours, it is deleted by force.
        let grace = if self.stopped.is_some() || self.pod.grace > seconds(3600) {
            seconds(0)
        } else {
            self.pod.grace
        };
        self.pod.deletion.get_or_insert(now + grace);
    }
}

#[derive(Default)]
pub struct ApiServer {
    /// By name.
    pub pods: BTreeMap<Box<str>, SimPod>,
    resource_version: u64,
    /// Every change, for watches: the pod, and whether it still exists.
    pub history: Vec<(Snapshot, bool)>,
    pub tally: Tally,
}

impl ApiServer {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn find(&mut self, uid: &Uid) -> Option<&mut SimPod> {
        self.pods.values_mut().find(|sim| sim.pod.id.uid == *uid)
    }

    /// Publishes a change. Returns the pod, unless it was deleted, has stopped and has no finalizer, and so is gone.
    pub fn commit(&mut self, name: &str) -> Option<Snapshot> {
        self.resource_version += 1;
        let sim = self.pods.get_mut(name).unwrap();
        sim.pod.id.resource_version = self.resource_version;
        if sim.terms_in_force.is_empty() && (sim.stopped.is_some() || sim.pod.deletion.is_some()) {
            sim.terms_in_force.push(sim.pod.hold.terms.clone());
        }
        let would_be_gone = sim.pod.deletion.is_some() && sim.stopped.is_some();
        sim.pod.hold.is_kept_only_by_hold = would_be_gone;
        if would_be_gone && !std::mem::replace(&mut sim.has_lingered, true) {
            let detach = Detach {
                relabels: vec![],
                blocked_owners: vec!["job".into()],
            };
            sim.pod.lingering = Some(Box::new(Lingering {
                detach,
                needs_wake: false,
                since: Time::default(),
            }));
        }
        let pod = sim.pod.clone();
        let exists = sim.pod.hold.finalizer || sim.pod.deletion.is_none() || sim.stopped.is_none();
        self.history.push((pod.clone(), exists));
        if !exists {
            self.pods.remove(name);
        }
        exists.then_some(pod)
    }

    /// `check` sees the pod before and after each write that is stored, and names what happened.
    pub fn write(
        &mut self,
        target: &PodRef,
        write: &Write,
        now: Time,
        check: impl FnOnce(&Snapshot, &SimPod) -> &'static str,
    ) -> Reply {
        let fail = |failure| failed_reply(Request::Write(write.clone()), failure);
        let Some(sim) = self.pods.get_mut(&target.name) else {
            return fail(Failure::Gone);
        };
        let before = sim.pod.clone();
        let adds_finalizer =
            matches!(write, Write::Hold(change) if change.begins()) && !before.hold.finalizer;
        let mode = match write {
            Write::Hold(change) => Some(change.mode),
            _ => None,
        };
        let refusals = [
            (before.id.uid != target.uid, "successor", Failure::Gone),
            (
                write.is_conditional() && before.id.resource_version != target.resource_version,
                "conflict",
                Failure::Conflict,
            ),
            (
                adds_finalizer && before.deletion.is_some(),
                "terminating",
                Failure::Terminating,
            ),
            (
                sim.is_full && matches!(mode, Some(WriteMode::Whole | WriteMode::ConditionsOnly)),
                "full",
                Failure::TooLarge,
            ),
        ];
        if let Some((_, what, failure)) = refusals.into_iter().find(|(applies, ..)| *applies) {
            self.count(what);
            return fail(failure);
        }
        patch(sim, write, now);
        // A first write names no resourceVersion, so that edits cannot hold it up, and so it can arrive late.
        let is_first_write = self.history[target.resource_version as usize - 1]
            .0
            .hold
            .terms
            == StoredTerms::Absent;
        if is_first_write
            && !sim.terms_in_force.is_empty()
            && sim.pod.hold.terms != before.hold.terms
        {
            sim.terms_in_force.push(sim.pod.hold.terms.clone());
        }
        let what = check(&before, sim);
        // A patch that changes nothing makes no new version, and one that lets the pod go returns it as it was.
        let is_changed = sim.pod != before;
        let stored = if is_changed {
            self.commit(&target.name)
        } else {
            None
        };
        self.count(what);
        match write {
            _ if mode == Some(WriteMode::LetsPodGo) => {
                assert!(
                    !self.pods.contains_key(&target.name),
                    "{write:?} left the pod, without its conditions"
                );
                Reply::Write(write.clone(), Ok(None))
            }
            _ if write.is_delete() => Reply::Write(write.clone(), Ok(None)),
            _ => Reply::Write(write.clone(), Ok(Some(Box::new(stored.unwrap_or(before))))),
        }
    }
}

fn patch(sim: &mut SimPod, write: &Write, now: Time) {
    match write {
        Write::Hold(change) => patch_hold(sim, change),
        Write::Pending(PendingWrite::Flag(diagnosis, _)) => {
            let flag = Flag {
                label: Some(diagnosis.cause),
                condition: Some(diagnosis.clone()),
                by_sweeper: false,
            };
            sim.pod.pending.flag = Some(Box::new(flag));
        }
        Write::Pending(PendingWrite::Unflag) => sim.pod.pending.flag = None,
        Write::Detach(_) => sim.pod.lingering = None,
        Write::Refusal(refusal) => sim.pod.refusal = refusal.clone().map(Box::new),
        Write::Ttl(_) => sim.delete(now),
        Write::Pending(PendingWrite::Remove(removal)) => match removal.method {
            RemovalMethod::Delete => sim.delete(now),
            RemovalMethod::Deadline => sim.pod.pending.has_fail_deadline = true,
            RemovalMethod::Phase | RemovalMethod::PhaseAfterDeadline => {
                sim.stop(Phase::Failed, None, now)
            }
        },
    }
}

/// Each condition that a patch names is replaced whole, and the others stay.
fn patch_hold(sim: &mut SimPod, write: &HoldWrite) {
    let hold = &mut sim.pod.hold;
    let (finalizer, terms, release) = match write.change.clone() {
        HoldChange::Keep => (None, None, None),
        HoldChange::Begin(terms) => (Some(true), terms.map(StoredTerms::Known), None),
        HoldChange::SetTerms(terms) => (None, Some(StoredTerms::Known(terms)), None),
        HoldChange::ClearTerms => (None, Some(StoredTerms::Absent), None),
        HoldChange::Release(release) => (Some(false), None, Some(release)),
        HoldChange::Cancel => (Some(false), Some(StoredTerms::Absent), None),
        HoldChange::RemoveFinalizer => (Some(false), None, None),
    };
    if write.mode != WriteMode::ConditionsOnly {
        hold.finalizer = finalizer.unwrap_or(hold.finalizer);
    }
    if write.mode == WriteMode::FinalizerOnly {
        return;
    }
    if let Some(terms) = terms {
        hold.terms = terms;
    }
    hold.acks = hold
        .acks
        .iter()
        .chain(&write.acks)
        .cloned()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    if write.stopped.is_some() {
        hold.stopped = write.stopped;
    }
    if release.is_some() {
        hold.release = release;
    }
}
