//! The model API server, which judges each write as it stores it.

use std::collections::{BTreeMap, BTreeSet};

use crate::decide::{
    fixtures::seconds,
    pod::{Phase, Pod, PodRef, Uid},
    request::{Failure, Write},
    state::{Consumer, StoredTerms, Terms},
    text::Word,
    time::Time,
};

pub const MAX_HOLD: u64 = 40;
pub const TTL: u64 = 3;
pub const PENDING_TIMEOUT: u64 = 5;
pub const MUST_HAPPEN: &[&str] =
    &["acked", "delay", "expired", "promised", "successor", "conflict", "too late", "flag", "removal"];

pub type Tally = BTreeMap<&'static str, usize>;

pub struct Record {
    pub pod: Pod,
    /// When it really stopped, whatever its status shows.
    pub stopped: Option<Time>,
    /// A write that arrives late can bring earlier terms back, so any of them may be the ones in force.
    pub terms_ever: Vec<Terms>,
    /// Acknowledgements that consumers sent, and those that got a 200 while the pod was held.
    pub sent: BTreeSet<Consumer>,
    pub promised: BTreeSet<Consumer>,
}

#[derive(Default)]
pub struct Cluster {
    /// By name.
    pub pods: BTreeMap<Box<str>, Record>,
    pub version: u64,
    /// Every change, for watches: the pod, and whether it still exists.
    pub history: Vec<(Pod, bool)>,
    pub tally: Tally,
}

impl Cluster {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn by_uid(&mut self, uid: &Uid) -> Option<&mut Record> {
        self.pods.values_mut().find(|record| record.pod.id.uid == *uid)
    }

    /// Publishes a change, and removes a deleted pod that has stopped and has no finalizer.
    pub fn commit(&mut self, name: &str) -> Pod {
        self.version += 1;
        let pod = &mut self.pods.get_mut(name).unwrap().pod;
        pod.id.version = self.version;
        let (pod, exists) = (pod.clone(), pod.hold.finalizer || pod.deletion.is_none() || !pod.phase.is_terminal());
        self.history.push((pod.clone(), exists));
        if !exists {
            self.pods.remove(name);
        }
        pod
    }

    pub fn write(&mut self, target: &PodRef, write: &Write, now: Time) -> Result<Pod, Failure> {
        let record = self.pods.get_mut(&target.name).ok_or(Failure::Gone)?;
        let adds_finalizer =
            matches!(write, Write::Hold(change) if change.finalizer == Some(true)) && !record.pod.hold.finalizer;
        let refusal = [
            (record.pod.id.uid != target.uid, "successor", Failure::Gone),
            (write.is_guarded() && record.pod.id.version != target.version, "conflict", Failure::Conflict),
            (adds_finalizer && record.pod.deletion.is_some(), "too late", Failure::TooLate),
        ];
        if let Some((_, what, failure)) = refusal.into_iter().find(|(applies, ..)| *applies) {
            self.count(what);
            return Err(failure);
        }
        assert_ne!(&*target.namespace, "untouchable", "promise 3: {write:?} to a pod that nothing selects");
        let before = record.pod.clone();
        if write.is_delete() {
            record.pod.deletion = Some(now + record.pod.grace);
        }
        write.apply(&mut record.pod);
        if record.pod.phase != before.phase {
            record.stop(Phase::Failed, false, now);
        }
        if let StoredTerms::Known(terms) = &record.pod.hold.terms {
            record.terms_ever.push(terms.clone());
        }
        let what = judge(record, &before, write, now);
        self.count(what);
        Ok(self.commit(&target.name))
    }
}

fn judge(record: &Record, before: &Pod, write: &Write, now: Time) -> &'static str {
    let hold = &record.pod.hold;
    assert!(hold.acks.iter().all(|ack| record.sent.contains(ack)), "an acknowledgement that nobody sent");
    if let Write::Remove(_) = write {
        let is_stuck = before.flag.is_some()
            && before.startup.as_ref().is_some_and(|startup| startup.since + seconds(PENDING_TIMEOUT) <= now);
        let is_spent =
            before.phase == Phase::Succeeded && !hold.finalizer && record.stopped.unwrap() + seconds(TTL) <= now;
        assert!(is_stuck || is_spent, "promise 3: {write:?} at {now} to {before:?}");
        return "removal";
    }
    let Write::Hold(change) = write else { return "flag" };
    let ends_a_hold = before.hold.finalizer && !hold.finalizer && before.hold.release.is_none();
    let StoredTerms::Known(_) = before.hold.terms else { return "other" };
    let Some(release) = change.release.as_ref().filter(|_| ends_a_hold) else {
        assert!(!ends_a_hold || !before.terms_are_frozen(), "promise 2: frozen terms were cancelled: {before:?}");
        return "other";
    };
    let assumed = before.deletion.map(|deletion| deletion + before.grace);
    let stopped = record.stopped.into_iter().chain(assumed).min().expect("promise 2: released before it stopped");
    let is_due = |terms: &Terms| {
        let all_acked = terms.wait_for.iter().all(|consumer| hold.acks.contains(consumer));
        let wait = if all_acked { terms.delay } else { terms.delay.max(terms.ack_timeout) };
        stopped + wait.min(seconds(MAX_HOLD)) <= now
    };
    assert!(record.terms_ever.iter().any(is_due), "promise 2: released early at {now}: {before:?} by {write:?}");
    release.outcome.unwrap().word()
}

impl Record {
    pub fn stop(&mut self, phase: Phase, trusted: bool, now: Time) {
        if self.stopped.is_none() {
            (self.stopped, self.pod.phase, self.pod.shown_stop) = (Some(now), phase, trusted.then_some(now));
            self.pod.startup = None;
        }
    }
}
