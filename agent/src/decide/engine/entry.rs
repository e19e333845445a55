//! What the engine knows of one pod.

use super::{
    Action, Report, Ticket,
    logs::Logs,
    observations::{Origin, SOURCES},
    scheduler::{Backoff, Lane, fingerprint},
};
use crate::decide::{
    annotations::Ignored,
    config::Config,
    hold::Standing,
    labels::Labels,
    pending::{Binding, Cause, Clue, Diagnosis},
    pod::Pod,
    request::{Request, Write},
    state::Consumer,
    stop::Stop,
    time::Time,
};

const MAX_MENTIONS: usize = 16;

pub struct Entry {
    pub pod: Pod,
    /// For each watch, the list in which it last showed the pod; 0 if it does not show it.
    pub lists: [u32; SOURCES],
    pub gone: bool,
    /// When `pod` was last seen whole.
    pub read_at: Option<Time>,
    /// Since when a newer version than `pod` is known to exist.
    pub stale_since: Option<Time>,
    pub newest_version: u64,
    pub first_seen_stopped: Option<Time>,
    pub doomed_since: Option<Time>,
    /// It has been deleted, or a dry run would have removed it.
    pub removed: bool,
    pub received: Vec<Consumer>,
    /// Callers that wait to hear that their acknowledgement is stored.
    pub waiters: Vec<(Ticket, Consumer)>,
    pub clue: Option<Box<Clue>>,
    /// Present while the hold waits for a shipper or keeps logs.
    pub logs: Option<Box<Logs>>,
    /// Its key in the engine's `waiting`.
    pub position: Option<u64>,
    pub wake: Option<Time>,
    pub queued: Option<Lane>,
    pub in_flight: Option<Box<Request>>,
    /// A write that got no clear reply, to be reported if it turns out to have been stored.
    pub unconfirmed: Option<Box<Write>>,
    pub backoff: Backoff,
    pub refused_releases: u8,
    /// It should carry the finalizer and does not yet.
    pub exposed: bool,
    /// It was counted as missed, or its hold is over.
    past_missing: bool,
    mentioned: Vec<u64>,
    pretends_hold: bool,
    pretends_flag: bool,
}

impl Entry {
    pub fn new(mut pod: Pod, origin: Origin, now: Time) -> Self {
        date_ungating(&mut pod, None, now);
        let is_whole = origin != Origin::Metadata;
        Self {
            read_at: is_whole.then_some(now),
            stale_since: (!is_whole).then(|| pod.deletion.map_or(now, |deletion| deletion.min(now))),
            newest_version: pod.id.version,
            first_seen_stopped: pod.phase.is_terminal().then_some(now),
            doomed_since: is_doomed(&pod).then_some(now),
            removed: false,
            pod,
            lists: [0; SOURCES],
            gone: false,
            received: vec![],
            waiters: vec![],
            clue: None,
            logs: None,
            position: None,
            wake: None,
            queued: None,
            in_flight: None,
            unconfirmed: None,
            backoff: Backoff::default(),
            refused_releases: 0,
            exposed: false,
            past_missing: false,
            mentioned: vec![],
            pretends_hold: false,
            pretends_flag: false,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.lists != [0; SOURCES]
    }

    pub fn update(&mut self, pod: Pod, origin: Origin, now: Time) {
        let (known, seen) = (self.pod.id.version, pod.id.version);
        self.newest_version = self.newest_version.max(seen);
        // The reply to a write often overtakes the watch.
        let is_news = seen > known || seen == known && (origin == Origin::Reply || self.read_at.is_none());
        if is_news && origin != Origin::Metadata {
            self.replace(pod, now);
            (self.read_at, self.stale_since) = (Some(now), None);
        }
        if self.newest_version > self.pod.id.version {
            self.stale_since.get_or_insert(now);
        }
    }

    fn replace(&mut self, mut pod: Pod, now: Time) {
        if self.pretends_hold {
            pod.hold = self.pod.hold.clone();
        }
        if self.pretends_flag {
            pod.flag.clone_from(&self.pod.flag);
        }
        date_ungating(&mut pod, Some(&self.pod), now);
        self.doomed_since = is_doomed(&pod).then(|| self.doomed_since.unwrap_or(now));
        let flagged_as = |pod: &Pod| pod.flag.as_ref().and_then(|flag| flag.cause());
        let contradicted = flagged_as(&pod) != flagged_as(&self.pod)
            && flagged_as(&pod) != self.clue.as_ref().map(|clue| clue.diagnosis.cause);
        if pod.startup != self.pod.startup || contradicted {
            self.clue = None;
        }
        self.first_seen_stopped = pod.phase.is_terminal().then(|| self.first_seen_stopped.unwrap_or(now));
        pod.id.uid = self.pod.id.uid.clone();
        self.pod = pod;
    }

    /// A consumer's label counts once it has been seen, even in an event that is out of date.
    pub fn note_labels(&mut self, labels: Option<&Labels>, config: &Config) {
        for (consumer, spec) in &config.consumers {
            if spec.has_labelled(labels.unwrap_or(&self.pod.labels)) && !self.received.contains(consumer) {
                self.received.push(consumer.clone());
            }
        }
    }

    /// `None` if the Events could not be read, which must not keep a stuck pod from being flagged.
    pub fn learn(&mut self, diagnosis: Option<Diagnosis>, now: Time) {
        let is_guess = diagnosis.is_none();
        let diagnosis =
            diagnosis.unwrap_or_else(|| Diagnosis::new(Cause::Slow, "podhold could not read the pod's Events"));
        let looks = self.clue.as_ref().map_or(0, |clue| clue.looks + 1);
        self.clue = Some(Box::new(Clue { diagnosis, at: now, looks, is_guess }));
    }

    pub fn stop(&self, now: Time) -> Stop {
        Stop::of(&self.pod, self.first_seen_stopped.map_or(now, |seen| seen.min(now)), now)
    }

    /// Reports a missed pod, once.
    pub fn note_standing(&mut self, standing: &Standing) -> Option<Action> {
        let newly_missed = *standing == Standing::Missed && !self.past_missing;
        self.past_missing |= matches!(standing, Standing::Missed | Standing::Ended { .. });
        self.exposed = matches!(standing, Standing::Held(_)) && !self.pod.hold.finalizer;
        newly_missed.then(|| Action::Report(self.pod.id.clone(), Report::Missed))
    }

    pub fn first_mention(&mut self, ignored: &Ignored) -> bool {
        let mention = fingerprint(ignored);
        let first = self.mentioned.len() < MAX_MENTIONS && !self.mentioned.contains(&mention);
        self.mentioned.extend(first.then_some(mention));
        first
    }

    pub fn wrote(&self, write: Write, now: Time) -> Action {
        let stop = self.stop(now);
        let since_stop = stop.time().filter(|_| stop.has_come(now)).map(|stopped| now.since(stopped));
        let pretended = match write {
            Write::Hold(_) => self.pretends_hold,
            Write::Flag { .. } | Write::Unflag => self.pretends_flag,
            Write::Remove(_) => self.removed,
        };
        Action::Report(self.pod.id.clone(), Report::Wrote { write, since_stop, pretended })
    }

    pub fn has_real_hold(&self) -> bool {
        self.pod.hold.finalizer && !self.pretends_hold
    }

    pub fn ends_a_real_hold(&self, write: &Write) -> bool {
        matches!(write, Write::Hold(_)) && self.has_real_hold()
    }

    /// A dry run keeps its writes in memory, where they outlast what the watch shows.
    pub fn pretend(&mut self, write: &Write) {
        match write {
            Write::Remove(_) => return self.removed = true,
            Write::Hold(_) => self.pretends_hold = true,
            Write::Flag { .. } | Write::Unflag => self.pretends_flag = true,
        }
        write.apply(&mut self.pod);
    }
}

fn is_doomed(pod: &Pod) -> bool {
    pod.startup.as_ref().is_some_and(|startup| matches!(startup.binding, Binding::Bound { doomed: true, .. }))
}

/// The status does not say when a pod was ungated, so the clock of one with no node is kept from first sight.
fn date_ungating(pod: &mut Pod, before: Option<&Pod>, now: Time) {
    let Some(startup) = &mut pod.startup else { return };
    let before = before.and_then(|pod| pod.startup.as_deref());
    startup.since = match (startup.binding, before) {
        (Binding::Gated | Binding::Bound { .. }, _) | (Binding::Unscheduled, None) => return,
        (_, Some(before)) if before.binding != Binding::Gated => before.since,
        _ => now,
    };
}
