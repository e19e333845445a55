//! What follows from the API server's reply to a request.

use super::{
    freshness::SeenVia,
    messages::{AckResult, Action, AnnotationsResult, Report},
    owners,
    state::Engine,
};
use crate::model::{
    pod::Uid,
    request::{Failure, Reply, Request, Write},
    time::Time,
};

impl Engine {
    pub(super) fn on_reply(&mut self, uid: &Uid, reply: Reply, now: Time) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let Some(sent) = tracked.requests.in_flight.take() else { return };
        let error = if let Reply::Failed(failure, words) = &reply { Some((*failure, words.as_str())) } else { None };
        let failure = error.map(|(failure, _)| failure);
        self.scheduler.finished(&sent, &tracked.pod.id, failure, &mut tracked.requests.backoff, now);
        let (_, request) = *sent;

        if let Request::Write(write) = &request {
            tracked.requests.detach_has_failed |= failure.is_some() && matches!(write, Write::Detach(_));
            let lasting = tracked.refusals.on_reply(write, error);
            self.outbox.extend(lasting.map(|refusal| Action::Report(tracked.pod.id.clone(), Report::Refused(refusal))));
        }
        if request == Request::ReadAnnotations {
            let result = match &reply {
                Reply::Done(Some(pod)) => {
                    AnnotationsResult::Found(pod.annotations.clone().unwrap_or_default(), pod.labels.clone())
                }
                Reply::Failed(Failure::Gone, _) => AnnotationsResult::Gone,
                _ => AnnotationsResult::Unavailable,
            };
            tracked.callers.answer_readers(&result, &mut self.outbox);
        }
        let mut siblings = vec![];
        if let Request::ReadOwner(owner) = &request {
            let has_finished = matches!(reply, Reply::Owner { has_finished: true });
            siblings = self.owners.read_ended(owners::key(&tracked.pod.id, owner), has_finished, now);
        }
        match (reply, request) {
            (Reply::Done(mut pod), request) => {
                if let Request::Write(write) = request {
                    // When a write lets the pod go, the API server answers with the pod as it was before.
                    if let Some(pod) = pod.as_mut().filter(|pod| write.can_remove() && pod.deletion.is_some()) {
                        write.apply(pod);
                    }
                    // A retry that changed nothing still stands for the write whose reply was lost.
                    tracked.requests.unconfirmed = None;
                    tracked.finalizer_conflict.note_write(&write, now);
                    if matches!(&write, Write::Hold(change) if change.problems.is_some()) {
                        tracked.reported.problem_notes = tracked.reported.problem_notes.saturating_add(1);
                    }
                    let is_delete = write.is_delete() && !write.is_preview();
                    self.outbox.push_back(tracked.report_write(write, &self.config, now));
                    tracked.requests.removed |= is_delete;
                }
                if let Some(pod) = pod {
                    self.observe(*pod, SeenVia::Reply, now);
                }
            }
            (Reply::Evidence(evidence), Request::ReadEvidence(lookup)) => {
                tracked.pending.note_lookup(&tracked.pod, &lookup, Some(&evidence), now);
            }
            // A last look before a removal is tried again. Any other must not hold up the flag.
            (Reply::Failed(failure, _), Request::ReadEvidence(lookup))
                if failure == Failure::Refused || !lookup.before_removal =>
            {
                tracked.pending.note_lookup(&tracked.pod, &lookup, None, now);
            }
            (Reply::Node { has_live_kubelet }, _) => {
                tracked.pending.note_kubelet(&tracked.pod, Some(has_live_kubelet), now)
            }
            (Reply::Failed(Failure::Refused, _), Request::ReadNode(_)) => {
                tracked.pending.note_kubelet(&tracked.pod, None, now)
            }
            (Reply::Failed(Failure::Gone, _), _) => tracked.freshness.gone = true,
            (Reply::Failed(Failure::Terminating, _), _) => tracked.pod.deletion = tracked.pod.deletion.or(Some(now)),
            // No watch will bring the newer version.
            (Reply::Failed(Failure::Conflict, _), _) if !tracked.freshness.is_watched() => {
                tracked.freshness.stale_since.get_or_insert(now);
            }
            (Reply::Failed(Failure::Conflict, _), _) => {}
            (Reply::Failed(_, _), Request::Write(write)) => {
                if failure == Some(Failure::Refused)
                    && matches!(&write, Write::Hold(change) if change.finalizer == Some(false))
                {
                    tracked.requests.refused_releases = tracked.requests.refused_releases.saturating_add(1);
                }
                tracked.requests.is_full |= failure == Some(Failure::TooLarge);
                let carried_acks = matches!(&write, Write::Hold(change) if !change.acks.is_empty());
                if write.shows_on(&tracked.pod) {
                    self.outbox.push_back(tracked.report_write(write, &self.config, now));
                } else {
                    if matches!(failure, Some(Failure::Unavailable { .. })) {
                        tracked.requests.may_be_held |=
                            matches!(&write, Write::Hold(change) if change.finalizer == Some(true));
                        tracked.requests.unconfirmed = Some(Box::new(write));
                    }
                    if carried_acks && !tracked.freshness.gone {
                        tracked.callers.answer_acks(|_| Some(AckResult::CannotStoreNow), &mut self.outbox);
                    }
                }
            }
            (Reply::Failed(_, _) | Reply::Evidence(_) | Reply::Owner { .. }, _) => {}
        }
        for uid in std::iter::once(uid).chain(siblings.iter().filter(|sibling| *sibling != uid)) {
            self.reconcile_and_enqueue(uid, now);
        }
    }
}
