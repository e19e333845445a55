//! What follows from the API server's reply to a request.

use super::{AckResult, Engine, acks, observations::Origin};
use crate::decide::{
    pod::Uid,
    request::{Failure, Reply, Request, Write},
    time::Time,
};

impl Engine {
    pub(super) fn replied(&mut self, uid: &Uid, reply: Reply, now: Time) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let Some(request) = entry.in_flight.take() else { return };
        let failure = if let Reply::Failed(failure) = reply { Some(failure) } else { None };
        self.scheduler.finished(&request, failure, &mut entry.backoff, now);

        match (reply, *request) {
            (Reply::Done(mut pod), request) => {
                if let Request::Write(write) = request {
                    // When a write lets the pod go, the API server answers with the pod as it was before.
                    if let Some(pod) = pod.as_mut().filter(|pod| write.can_remove() && pod.deletion.is_some()) {
                        write.apply(pod);
                    }
                    // A retry that changed nothing still stands for the write whose reply was lost.
                    entry.unconfirmed = None;
                    let is_delete = write.is_delete();
                    self.outbox.push_back(entry.wrote(write, now));
                    entry.removed |= is_delete;
                }
                if let Some(pod) = pod {
                    self.observe(*pod, Origin::Reply, now);
                }
            }
            (Reply::Diagnosed(diagnosis), _) => entry.learn(Some(diagnosis), now),
            (Reply::Failed(Failure::Gone), _) => entry.gone = true,
            (Reply::Failed(Failure::TooLate), _) => entry.pod.deletion = entry.pod.deletion.or(Some(now)),
            (Reply::Failed(Failure::Conflict), _) => {}
            (Reply::Failed(_), Request::Write(write)) => {
                if failure == Some(Failure::Refused)
                    && matches!(&write, Write::Hold(change) if change.finalizer == Some(false))
                {
                    entry.refused_releases = entry.refused_releases.saturating_add(1);
                }
                let carried_acks = matches!(&write, Write::Hold(change) if !change.acks.is_empty());
                if write.shows_on(&entry.pod) {
                    self.outbox.push_back(entry.wrote(write, now));
                } else {
                    entry.unconfirmed = Some(Box::new(write));
                    if carried_acks && !entry.gone {
                        acks::answer_all(entry, AckResult::CannotStoreNow, &mut self.outbox);
                    }
                }
            }
            (Reply::Failed(Failure::Refused), Request::ReadEvents) => entry.learn(None, now),
            (Reply::Failed(_), _) => {}
        }
        self.review(uid, now);
    }
}
