//! The queues of requests, and the limits on sending from them.

use std::time::Duration;

use strum::VariantArray;

use super::fair_queue::{FairQueue, QueueKey};
use super::priority::{POOL_SIZES, Priority, QueueId};
use super::{
    breaker::Breaker,
    pod_backoff::PodBackoff,
    removal_limit::{RemovalLimit, Remover},
};
use crate::engine::request::{Request, Write};
use crate::pod::{PodRef, Time, Uid, fingerprint};
use crate::{engine::snapshot::Snapshot, kube::Failure};

/// Stop times are whole seconds, so releases come due in bursts. Sent all at once, they slow the API server enough for
/// new pods to be missed. So while those come less than `BURST_GAP` apart, the rest have fewer requests in flight.
const MAX_IN_FLIGHT_IN_BURST: usize = 2;
const BURST_GAP: Duration = Duration::from_millis(50);
const MAX_YIELD: Duration = Duration::from_secs(1);
/// Each pod backs off on its own, but a thousand pods' retries must not add up to a flood.
const AFTER_FAILED_RETRY: Duration = Duration::from_millis(250);
/// Each flag brings an Event, so flags wait while this many Events do.
const MAX_EVENT_BACKLOG: usize = 32;

/// An admission webhook can hang for some pods only. A request that has taken this long gives up its place, as long as
/// the pool has fewer than `MAX_WITH_SLOW` times its size in flight.
const SLOW: Duration = Duration::from_millis(500);
const MAX_WITH_SLOW: usize = 8;
/// Such a failure says nothing about other pods, and requests that slow cannot add up to a flood.
const HUNG: Duration = Duration::from_secs(8);

struct InFlight {
    uid: Uid,
    namespace: u64,
    /// A hash of the request.
    request: u64,
    is_write: bool,
    is_retry: bool,
    started: Time,
}

#[derive(Default)]
struct Pool {
    requests: Vec<InFlight>,
    next_retry: Option<Time>,
    breaker: Breaker,
}

impl Pool {
    fn in_flight(&self) -> usize {
        self.requests.len()
    }

    fn of_kind(&self, is_retry: bool) -> impl Iterator<Item = &InFlight> {
        self.requests
            .iter()
            .filter(move |request| request.is_retry == is_retry)
    }

    fn has_room(&self, is_retry: bool, size: usize, now: Time) -> bool {
        self.of_kind(is_retry)
            .filter(|request| now < request.started + SLOW)
            .count()
            < size
            && self.of_kind(is_retry).count() < MAX_WITH_SLOW * size
    }
}

pub struct Scheduler {
    /// By priority: first tries, and retries.
    queues: [[FairQueue; 2]; Priority::VARIANTS.len()],
    pools: [Pool; POOL_SIZES.len()],
    pub removals: RemovalLimit,
    pub event_backlog: usize,
    /// What the API server asked for, which no success cuts short.
    retry_after_until: Option<Time>,
    last_hold: Time,
    burst_until: Option<Time>,
    /// When `pop` was last called.
    polled_at: Time,
    jitter: fastrand::Rng,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self {
            queues: Default::default(),
            pools: Default::default(),
            removals: RemovalLimit::new(0),
            event_backlog: 0,
            retry_after_until: None,
            last_hold: Time::default(),
            burst_until: None,
            polled_at: Time::default(),
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    fn queue(&self, id: QueueId) -> &FairQueue {
        &self.queues[id.priority as usize][usize::from(id.is_retry)]
    }

    fn queue_mut(&mut self, id: QueueId) -> &mut FairQueue {
        &mut self.queues[id.priority as usize][usize::from(id.is_retry)]
    }

    /// The queues come in order of priority. A retry takes no first try's place in flight, so it may come before one.
    fn waiting_queues(&self) -> impl Iterator<Item = QueueId> {
        let both = |priority: &Priority| {
            [true, false].map(|is_retry| QueueId {
                priority: *priority,
                is_retry,
            })
        };
        Priority::VARIANTS
            .iter()
            .flat_map(both)
            .filter(|id| !self.queue(*id).is_empty())
    }

    pub fn in_flight(&self) -> usize {
        self.pools.iter().map(Pool::in_flight).sum()
    }

    pub fn push(&mut self, request: &Request, pod: &Snapshot, backoff: &PodBackoff, now: Time) {
        let id = QueueId::of(request, pod, backoff);
        // Retries take turns by their count, so that a pod that failed once does not wait for all that always fail.
        let group = if id.is_retry {
            backoff.failures_of(request).min(4).into()
        } else {
            pod.owner_id
        };
        self.queue_mut(id).push(
            fingerprint(&pod.id.namespace),
            group,
            pod.id.uid.clone(),
            now,
        );
    }

    /// Returns true if the API server's trouble keeps this pod's next release from being tried now.
    pub fn is_release_paused(&self, pod: &PodRef, now: Time) -> bool {
        let breaker = &self.pools[Priority::Release.pool()].breaker;
        self.retry_after_until > Some(now)
            || breaker.covers(fingerprint(&pod.namespace))
                && breaker.paused_until(false, now).is_some()
    }

    pub fn pop(&mut self, now: Time) -> Option<(QueueId, Uid)> {
        self.removals.forget_old(now);
        self.polled_at = now;
        let mut ready = self
            .waiting_queues()
            .filter_map(|id| Some((id, self.next_in(id, now)?)));
        let first = ready.next()?;
        let is_removal = |(id, _): &(QueueId, QueueKey)| id.priority.is_removal();
        // Among removals of any kind, whoever has had the fewest goes first.
        let rivals = ready.take_while(|other| is_removal(&first) && is_removal(other));
        let has_had = |(id, QueueKey { namespace, .. }): &(QueueId, QueueKey)| {
            let in_flight = self
                .pool(*id)
                .requests
                .iter()
                .filter(|sent| sent.namespace == *namespace);
            self.removals_made(*id, *namespace) + in_flight.count()
        };
        let (id, key) = [first].into_iter().chain(rivals).min_by_key(has_had)?;
        Some((id, self.queue_mut(id).take(key)?))
    }

    /// Counts the last minute's removals by this namespace and of this queue's kind. 0 for a queue of other requests.
    fn removals_made(&self, id: QueueId, namespace: u64) -> usize {
        if id.priority.is_removal() {
            let is_ttl = id.priority == Priority::Ttl;
            self.removals.used_by(Remover { namespace, is_ttl })
        } else {
            0
        }
    }

    fn pool(&self, id: QueueId) -> &Pool {
        &self.pools[id.priority.pool()]
    }

    /// Returns the pod that may go now from this queue, if every gate lets it.
    fn next_in(&self, id: QueueId, now: Time) -> Option<QueueKey> {
        let is_blocked = self.retry_after_until > Some(now)
            || self.is_pool_full(id, now)
            || self.waits_for_events(id)
            || self.waits_for_removal_limit(id, 0, now);
        if is_blocked {
            return None;
        }
        let is_only_reserve_left = self.waits_for_removal_limit(id, self.removals.reserve(), now);
        let few = if is_only_reserve_left {
            self.removals.few()
        } else {
            usize::MAX
        };
        let rank = |namespace| {
            let made = self.removals_made(id, namespace);
            (made < few && self.namespace_may_go(id, namespace, now)).then_some(made)
        };
        let (key, joined) = self.queue(id).peek(rank)?;
        if self.yields_to_new_pods(id, joined, now) {
            None
        } else {
            Some(key)
        }
    }

    fn is_pool_full(&self, id: QueueId, now: Time) -> bool {
        let pool = self.pool(id);
        let size = POOL_SIZES[id.priority.pool()];
        if id.is_retry {
            // Retries go one at a time.
            !pool.has_room(true, 1, now) || pool.next_retry > Some(now)
        } else {
            pool.of_kind(false).count() >= (MAX_WITH_SLOW + 1) * size
                || !pool.has_room(false, 2 * size, now)
        }
    }

    fn waits_for_events(&self, id: QueueId) -> bool {
        id.priority == Priority::Flag
            && self.event_backlog + self.pool(id).in_flight() >= MAX_EVENT_BACKLOG
    }

    fn waits_for_removal_limit(&self, id: QueueId, reserved: usize, now: Time) -> bool {
        id.priority.is_removal()
            && !self
                .removals
                .has_room(self.pool(id).in_flight() + reserved, now)
    }

    fn namespace_may_go(&self, id: QueueId, namespace: u64, now: Time) -> bool {
        let pool = self.pool(id);
        if pool.breaker.covers(namespace) {
            return self.may_probe(id, namespace, now);
        }
        let has_room =
            pool.has_room(false, POOL_SIZES[id.priority.pool()], now) && !pool.breaker.is_open();
        // A namespace whose requests hang can fill the pool, so any other may still have one in flight.
        id.is_retry
            || has_room
            || pool
                .of_kind(false)
                .all(|other| other.namespace != namespace)
    }

    /// While the breaker is open, one request at a time finds out whether the trouble is over.
    fn may_probe(&self, id: QueueId, namespace: u64, now: Time) -> bool {
        let pool = self.pool(id);
        let has_other_probe = if id.is_retry {
            // Another namespace's first try shows nothing about this one, unless the trouble is with all of them.
            let first_tries = self.queue(QueueId {
                is_retry: false,
                ..id
            });
            if pool.breaker.covers_all() {
                !first_tries.is_empty()
            } else {
                first_tries.has(namespace)
            }
        } else {
            pool.of_kind(false)
                .any(|request| pool.breaker.covers(request.namespace))
        };
        !has_other_probe && pool.breaker.paused_until(id.is_retry, now).is_none()
    }

    /// A late release is made up for, and a missed pod is not.
    fn yields_to_new_pods(&self, id: QueueId, joined: Time, now: Time) -> bool {
        !matches!(id.priority, Priority::Hold | Priority::Detach)
            && self.burst_until > Some(now)
            && now < joined + MAX_YIELD
            && self.in_flight() - self.pools[Priority::Hold.pool()].in_flight()
                >= MAX_IN_FLIGHT_IN_BURST
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let limits = |id: QueueId| {
            let pool = &self.pools[id.priority.pool()];
            let removal = |reserved| {
                id.priority
                    .is_removal()
                    .then(|| self.removals.next_at(pool.in_flight() + reserved))?
            };
            [
                self.retry_after_until,
                self.burst_until,
                if id.is_retry { pool.next_retry } else { None },
                pool.of_kind(id.is_retry)
                    .map(|request| request.started + SLOW)
                    .find(|at| *at > self.polled_at),
                pool.breaker.paused_until(id.is_retry, self.polled_at),
                removal(0),
                removal(self.removals.reserve()),
            ]
        };
        self.waiting_queues()
            .flat_map(limits)
            .flatten()
            .filter(|until| *until > self.polled_at)
            .min()
    }

    pub fn started(&mut self, id: QueueId, request: &Request, pod: &PodRef, now: Time) {
        if id.priority == Priority::Hold && !id.is_retry {
            self.burst_until = (now < self.last_hold + BURST_GAP).then_some(now + BURST_GAP);
            self.last_hold = now;
        }
        let uid = pod.uid.clone();
        let namespace = fingerprint(&pod.namespace);
        let is_write = matches!(request, Request::Write(_));
        let request = fingerprint(request);
        let sent = InFlight {
            uid,
            namespace,
            request,
            is_write,
            is_retry: id.is_retry,
            started: now,
        };
        self.pools[id.priority.pool()].requests.push(sent);
    }

    pub fn finished(
        &mut self,
        uid: &Uid,
        failure: Option<Failure>,
        backoff: &mut PodBackoff,
        now: Time,
    ) {
        let mut pools = self.pools.iter_mut();
        let found = pools.find_map(|pool| {
            Some((
                pool.requests.iter().position(|sent| sent.uid == *uid)?,
                pool,
            ))
        });
        let Some((index, pool)) = found else { return };
        let InFlight {
            namespace,
            request,
            is_write,
            is_retry,
            started,
            ..
        } = pool.requests.remove(index);
        let jitter = 0.5 + self.jitter.f64() / 2.0;
        let is_new_to_trouble = !backoff.was_unavailable;
        backoff.finished(request, is_write, failure, jitter, now);
        if is_retry {
            pool.next_retry = backoff.has_failed.then_some(now + AFTER_FAILED_RETRY);
        }
        let Some(Failure::Unavailable { retry_after }) = failure else {
            // Even a refusal shows that the API server works.
            pool.breaker = Breaker::default();
            return;
        };
        if now < started + HUNG || retry_after.is_some() {
            pool.breaker
                .on_trouble(namespace, is_new_to_trouble, is_retry, jitter, now);
        }
        // Without the breakers, all that has queued up during the pause would go at once when it ends.
        if retry_after.is_some() {
            for pool in &mut self.pools {
                pool.breaker.open_for_all();
            }
        }
        let asked = retry_after.map(|wait| now + wait.mul_f64(0.75 + jitter / 2.0));
        self.retry_after_until = self.retry_after_until.max(asked);
    }

    pub fn is_at_removal_limit(&self, now: Time) -> bool {
        !self.removals.has_room(self.removals.reserve(), now)
    }

    pub fn on_write(&mut self, pod: &PodRef, write: &Write, now: Time) {
        if write.counts_toward_limit() {
            let remover = Remover {
                namespace: fingerprint(&pod.namespace),
                is_ttl: matches!(write, Write::Ttl(_)),
            };
            self.removals.add(remover, now);
        }
    }

    /// The API server answers again.
    pub fn resume(&mut self) {
        for pool in &mut self.pools {
            pool.breaker = Breaker::default();
        }
    }
}
