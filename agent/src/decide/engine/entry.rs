//! What the engine knows of one pod, and the plan that follows from it.

use super::{
    Action, Mode, Report, Ticket,
    scheduler::{Backoff, Lane, fingerprint},
};
use crate::decide::{
    annotations::Ignored,
    config::Config,
    hold::{self, Standing},
    pending::{self, Clue, Diagnosis},
    pod::Pod,
    policy::Policy,
    request::{Request, Write},
    state::{Consumer, StoredTerms, TermsChange},
    stop::Stop,
    time::{Time, earliest},
};

const MAX_MENTIONS: usize = 16;

pub struct Entry {
    pub pod: Pod,
    /// The list in which the watch last showed the pod; 0 once it has reported its end.
    pub list: u32,
    pub gone: bool,
    first_seen_stopped: Option<Time>,
    pub received: Vec<Consumer>,
    /// Callers that wait to hear that their acknowledgement is stored.
    pub waiters: Vec<(Ticket, Consumer)>,
    clue: Option<Box<Clue>>,
    /// Its key in the engine's `waiting`.
    pub position: Option<u64>,
    pub wake: Option<Time>,
    pub queued: Option<Lane>,
    pub in_flight: Option<Box<Request>>,
    /// A write that got no clear reply, to be reported if it turns out to have been stored.
    pub unconfirmed: Option<Box<Write>>,
    pub backoff: Backoff,
    /// It should carry the finalizer and does not yet.
    pub exposed: bool,
    /// It was counted as missed, or its hold is over.
    past_missing: bool,
    mentioned: Vec<u64>,
    pretends_hold: bool,
    pretends_flag: bool,
}

pub struct Plan {
    pub request: Option<Request>,
    pub wake: Option<Time>,
    pub standing: Standing,
    pub hold_is_stored: bool,
    pub stopped: bool,
    pub ignored: Vec<Ignored>,
}

impl Entry {
    pub fn new(pod: Pod, now: Time) -> Self {
        Self {
            first_seen_stopped: pod.phase.is_terminal().then_some(now),
            pod,
            list: 0,
            gone: false,
            received: vec![],
            waiters: vec![],
            clue: None,
            position: None,
            wake: None,
            queued: None,
            in_flight: None,
            unconfirmed: None,
            backoff: Backoff::default(),
            exposed: false,
            past_missing: false,
            mentioned: vec![],
            pretends_hold: false,
            pretends_flag: false,
        }
    }

    pub fn update(&mut self, mut pod: Pod, now: Time) {
        if self.pretends_hold {
            pod.hold = self.pod.hold.clone();
        }
        if self.pretends_flag {
            pod.flag.clone_from(&self.pod.flag);
        }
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

    pub fn learn(&mut self, diagnosis: Diagnosis, now: Time) {
        let looks = self.clue.as_ref().map_or(0, |clue| clue.looks + 1);
        self.clue = Some(Box::new(Clue { diagnosis, at: now, looks }));
    }

    pub fn stop(&self, now: Time) -> Stop {
        Stop::of(&self.pod, self.first_seen_stopped.map_or(now, |seen| seen.min(now)), now)
    }

    pub fn plan(&self, mode: Mode, config: &Config, now: Time) -> Plan {
        let policy = Policy::of(&self.pod, config);
        let stop = self.stop(now);
        let may_only_end = mode.dry_run && self.has_real_hold();
        let wanted = match &self.pod.hold.terms {
            StoredTerms::Known(stored) if may_only_end => policy.hold.as_ref().and(Some(stored)),
            _ => policy.hold.as_ref(),
        };
        let facts =
            hold::Facts { pod: &self.pod, wanted, received: &self.received, stop, max_hold: config.limits.max_hold };
        let mut hold = hold::decide(&facts, now);
        if may_only_end && matches!(hold.change.terms, TermsChange::Set(_)) {
            hold.change.terms = TermsChange::Keep;
        }
        let pending = pending::decide(&self.pod, policy.pending.as_ref(), self.clue.as_deref(), now);

        let hold_is_stored = hold.change.is_empty();
        Plan {
            request: (!hold_is_stored).then_some(Request::Write(Write::Hold(hold.change))).or(pending.request),
            wake: earliest(hold.wake, pending.wake),
            standing: hold.standing,
            hold_is_stored,
            stopped: stop.has_come(now),
            ignored: policy.ignored,
        }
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
        let pretended = if matches!(write, Write::Hold(_)) { self.pretends_hold } else { self.pretends_flag };
        Action::Report(self.pod.id.clone(), Report::Wrote { write, since_stop, pretended })
    }

    fn has_real_hold(&self) -> bool {
        self.pod.hold.finalizer && !self.pretends_hold
    }

    pub fn ends_a_real_hold(&self, write: &Write) -> bool {
        matches!(write, Write::Hold(_)) && self.has_real_hold()
    }

    /// A dry run keeps its writes in memory, where they outlast what the watch shows.
    pub fn pretend(&mut self, write: &Write) {
        write.apply(&mut self.pod);
        match write {
            Write::Hold(_) => self.pretends_hold = true,
            _ => self.pretends_flag = true,
        }
    }
}
