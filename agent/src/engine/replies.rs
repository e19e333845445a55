//! What follows from the API server's reply to a request.

use super::request::{Failed, Reply, Write};
use super::{
    freshness::SeenVia, messages::Report, snapshot::Snapshot, state::Engine,
    tracked_pod::RemovalState,
};
use crate::hold::WriteMode;
use crate::kube::Failure;
use crate::pod::{Time, Uid};

impl Engine {
    pub(super) fn on_reply(&mut self, uid: &Uid, reply: Reply, now: Time) {
        let Some(tracked) = self
            .pods
            .get_mut(uid)
            .filter(|tracked| tracked.requests.is_in_flight)
        else {
            return;
        };
        let failure = reply.failure();
        tracked.requests.is_in_flight = false;
        self.scheduler
            .finished(uid, failure, &mut tracked.requests.backoff, now);
        match failure {
            Some(Failure::Gone) => tracked.freshness.gone = true,
            Some(Failure::Terminating) => _ = tracked.pod.deletion.get_or_insert(now),
            // No watch will bring the newer version.
            Some(Failure::Conflict) if !tracked.freshness.is_watched() => {
                _ = tracked.freshness.stale_since.get_or_insert(now)
            }
            _ => {}
        }
        let is_refused = failure == Some(Failure::Refused);
        match reply {
            Reply::Write(write, result) => self.on_write_reply(uid, write, result, now),
            Reply::Pod(Ok(pod)) => _ = self.observe(*pod, SeenVia::Reply, now),
            // A last look before a removal is tried again. Any other must not hold up the flag.
            Reply::Evidence(lookup, result)
                if result.is_ok() || is_refused || !lookup.before_removal =>
            {
                tracked
                    .pending
                    .on_lookup(&tracked.pod.pending, &lookup, result.as_ref().ok(), now);
            }
            Reply::Node(result) if result.is_ok() || is_refused => {
                tracked
                    .pending
                    .on_kubelet(&tracked.pod.pending, result.ok(), now);
            }
            Reply::LostLogs(result) if result.is_ok() || is_refused => {
                tracked.lost_with_node = Some(result.unwrap_or_default().into());
            }
            Reply::Owner(owner, result) => {
                let waiting =
                    self.owners
                        .read_ended(&tracked.pod.id, &owner, result.unwrap_or(false), now);
                for sibling in &waiting {
                    self.reconcile_and_enqueue(sibling, now);
                }
            }
            Reply::Pod(Err(_)) | Reply::Evidence(..) | Reply::Node(_) | Reply::LostLogs(_) => {}
        }
        self.reconcile_and_enqueue(uid, now);
    }

    fn on_write_reply(
        &mut self,
        uid: &Uid,
        write: Write,
        result: Result<Option<Box<Snapshot>>, Failed>,
        now: Time,
    ) {
        let Some(tracked) = self.pods.get_mut(uid) else {
            return;
        };
        tracked.requests.detach_has_failed |= result.is_err() && matches!(write, Write::Detach(_));
        if let (Write::Hold(write), Err(failed)) = (&write, &result) {
            tracked.hold.on_failed(write, failed.failure);
        }
        if let Some(lasting) = tracked
            .requests
            .refusals
            .on_reply(&write, result.as_ref().err())
        {
            self.outbox
                .push_back(tracked.report(Report::Refused(lasting)));
        }
        match result.map_err(|failed| failed.failure) {
            Ok(mut pod) => {
                // This reply comes with no pod, so the copy stands in for it.
                if matches!(&write, Write::Hold(write) if write.mode == WriteMode::LetsPodGo) {
                    pod = Some(Box::new(tracked.pod.clone()));
                }
                // When a write lets the pod go, the API server answers with the pod as it was before.
                if let Some(pod) = pod
                    .as_mut()
                    .filter(|pod| write.can_remove() && pod.deletion.is_some())
                {
                    write.apply(pod);
                }
                // A retry that changed nothing still stands for the write whose reply was lost.
                tracked.requests.unconfirmed = None;
                if let Write::Hold(write) = &write {
                    tracked.hold.on_stored(write, now);
                } else if write.is_delete() {
                    tracked.requests.removal = Some(RemovalState::Done);
                }
                self.outbox
                    .push_back(tracked.report_write(write, &self.config, now));
                if let Some(pod) = pod {
                    self.observe(*pod, SeenVia::Reply, now);
                }
            }
            Err(Failure::Gone | Failure::Terminating | Failure::Conflict) => {}
            // The watch was quicker than the error.
            Err(_) if write.shows_on(&tracked.pod) => {
                self.outbox
                    .push_back(tracked.report_write(write, &self.config, now))
            }
            Err(failure) => {
                let has_acks = matches!(&write, Write::Hold(write) if !write.acks.is_empty());
                if has_acks && !tracked.freshness.gone {
                    tracked.refuse_acks(&mut self.outbox);
                }
                if matches!(failure, Failure::Unavailable { .. }) {
                    tracked.requests.unconfirmed = Some(Box::new(write));
                }
            }
        }
    }
}
