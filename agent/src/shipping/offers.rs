//! Offers a kept file: puts it where shippers look, under a name from which they can tell its pod.

use super::account::LogEvent;
use super::file::{FileContext, FileState, Location, LogFile, Offer, Storage};
use super::job::{ActionResult, DiskAction, FileId};
use super::names::Place;
use super::poll::{Effects, Finding};
use super::shipper_status::ShipperPhase;
use super::timing::{CHANCE, RETRY_AFTER};

impl LogFile {
    /// Returns the places in which an offer would be of use now, and would harm nobody.
    pub fn places_to_offer(&self, context: FileContext) -> impl Iterator<Item = Place> + use<> {
        let is_wanted = self.is_offer_wanted(context);
        let has_storage_limit = context.terms.has_storage_limit;
        let places = context.poll.shipper.places.iter().copied();
        places.filter(move |place| is_wanted && (*place == Place::Containers || !has_storage_limit))
    }

    /// A candidate that opens no probe may show itself only by reading an offer.
    fn is_offer_wanted(&self, context: FileContext) -> bool {
        let is_recent = self
            .ended_at
            .is_some_and(|time| context.poll.now < time + CHANCE);
        context.terms.has_shipper || context.poll.shipper.has_candidate && is_recent
    }

    pub fn begin_offer(&mut self, context: FileContext, out: &mut Effects) {
        let now = context.poll.now;
        if self.places_to_offer(context).next().is_none() {
            return;
        }
        match (self.storage, &mut self.open) {
            (Storage::Kept, Some(open)) if open.retry_at <= now => {
                open.tailing.on_findable(now);
                self.state = FileState::Offered(vec![]);
                out.findings.push(Finding::Offered);
            }
            // The copy is opened in its place.
            (Storage::Copied, _) => self.close(out),
            _ => {}
        }
    }

    /// Takes in which offers were made.
    pub fn check_offer_results(&mut self, context: FileContext, out: &mut Effects) {
        let poll = context.poll;
        let (FileState::Offered(offers), Some(open)) = (&mut self.state, &mut self.open) else {
            return;
        };
        for mut offer in std::mem::take(offers) {
            match poll.seen.results.get(&offer.path) {
                Some(ActionResult::Made(id))
                    if offer.id.is_none_or(|known| known.inode == id.inode) =>
                {
                    offer.id = Some(*id)
                }
                // After a restart, another file was found at its name.
                Some(ActionResult::Made(other)) => {
                    out.actions.push(DiskAction::Close(*other));
                    continue;
                }
                Some(ActionResult::Taken) if !open.is_name_taken => {
                    open.is_name_taken = true;
                    continue;
                }
                // After a restart, it was found to have gone.
                Some(_) if offer.id.is_some() => continue,
                Some(_) => {
                    open.retry_at = poll.now + RETRY_AFTER;
                    out.events.push(LogEvent::KeepingFailed);
                    continue;
                }
                None => {}
            }
            if offer.id.is_some() {
                offers.push(offer);
            }
        }
    }

    /// The kubelet removes a deleted pod's folder every minute. Such an offer is made again, unless
    /// a reader has it open: all finish a file that has been removed.
    pub fn drop_removed_offers(&mut self, listing: Option<&[(String, FileId)]>, out: &mut Effects) {
        let (FileState::Offered(offers), Some(open), Some(listing)) =
            (&mut self.state, &self.open, listing)
        else {
            return;
        };
        if !open.tailing.is_closed() && !open.tailing.is_blind
            || open.tailing.has_waiting_read(&self.cursor)
        {
            return;
        }
        let has_gone = |offer: &mut Offer| {
            Place::of(&offer.path) == Place::Pods
                && listing.iter().all(|(_, id)| Some(*id) != offer.id)
        };
        for offer in offers.extract_if(.., has_gone) {
            offer.withdraw(self.id, out);
        }
    }

    /// Makes the offers that are missing, or takes them all away if they would be in vain.
    pub fn plan_offers(&mut self, context: FileContext, out: &mut Effects) {
        let poll = context.poll;
        let (FileState::Offered(offers), Some(open)) = (&self.state, &self.open) else {
            return;
        };
        let is_in_vain = poll.shipper.phase == ShipperPhase::Down || !self.is_offer_wanted(context);
        let is_half_read = self.cursor.read_to > 0 && self.unread_bytes() > 0;
        if open.tailing.is_closed()
            && (is_in_vain || is_half_read && !open.tailing.has_waiting_read(&self.cursor))
        {
            self.withdraw_offers(out);
            return;
        }
        let mut new = vec![];
        if open.retry_at <= poll.now && self.cursor.read_to == 0 {
            for place in self.places_to_offer(context) {
                if offers.iter().all(|offer| Place::of(&offer.path) != place) {
                    new.push(self.offer_path(place, open.is_name_taken, context));
                }
            }
        }
        let kept = self.kept_path(context.run);
        if let FileState::Offered(offers) = &mut self.state {
            for path in new {
                out.actions.push(DiskAction::Offer {
                    kept: kept.clone(),
                    path: path.clone(),
                });
                offers.push(Offer { path, id: None });
            }
            if offers.is_empty() {
                self.state = FileState::Ended;
            }
        }
    }

    /// Filebeat finds a pod by the container's ID, and Datadog a log by its path. So the end of a
    /// log gets the names that the kubelet gave it, once those are free.
    fn offer_path(&self, place: Place, is_name_taken: bool, context: FileContext) -> String {
        let run = context.run;
        let is_end_of_log = !self.is_rotated && self.location != Location::Rotated;
        let takes_own_name = is_end_of_log && context.is_name_free && !is_name_taken;
        match run.own_offer(place, context.container_id) {
            Some(path) if takes_own_name => path,
            _ => run.other_offer(place, self.number),
        }
    }
}
