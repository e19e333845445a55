//! Keeps one file on the disk, and offers it to the shipper when that can no longer get it by itself.

use std::time::Duration;

use super::account::{LogEvent, LossReason};
use super::context::{Effects, Look, PodTerms};
use super::file::{FileState, Location, LogFile};
use super::job::{ActionResult, DiskAction, Inode};
use super::names::{Place, RunName};

/// A shipper that has just finished a file needs this long to show it, or it would get the lines twice.
const OFFER_AFTER: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Some shippers begin at the end of every file, and no number of copies would do.
const MAX_COPY_DEPTH: u8 = 8;

/// What came of keeping a file, for its run to take up.
pub enum Kept {
    Copy { inode: Inode, path: String },
    Lost(LossReason),
    NeedsOffer,
}

impl LogFile {
    /// Takes in the result of the link or copy that was asked for.
    pub fn on_made(&mut self, run: RunName, look: &Look, out: &mut Effects) -> Option<Kept> {
        let path = self.disk.making.take()?;
        let is_copy = path != run.kept_path(self.generation);
        match look.seen.results.get(&path) {
            Some(&ActionResult::Made(inode)) if is_copy => {
                self.gaps.drain(..self.gaps.len().min(1));
                return Some(Kept::Copy { inode, path });
            }
            Some(ActionResult::Made(_)) | None => self.kept_as = Some(path),
            Some(failure) => {
                self.disk.retry_at = look.now + RETRY_AFTER;
                self.disk.cannot_be_linked |= !is_copy && *failure != ActionResult::DiskFull;
                out.events.push(LogEvent::KeepingFailed);
                // A full disk may have room later, and the file stays open until then.
                return (is_copy && *failure == ActionResult::Failed)
                    .then_some(Kept::Lost(LossReason::CannotKeep));
            }
        }
        None
    }

    /// Decides what to do about a file that no shipper has open, and that none can find.
    pub fn rescue(&mut self, terms: PodTerms, look: &Look) -> Option<Kept> {
        let is_stranded = self.sealed_at.is_some()
            && self.location != Location::Current
            && self.offers.is_empty()
            && !self.is_open()
            && self.is_unread(terms, look);
        self.disk.stranded_since =
            is_stranded.then(|| self.disk.stranded_since.unwrap_or(look.now));
        let wait = if self.copy_depth > 0 {
            Duration::ZERO
        } else {
            OFFER_AFTER
        };
        if self
            .disk
            .stranded_since
            .is_some_and(|since| since + wait <= look.now)
            && (self.copy_depth > 0 || !look.signs.is_starting)
        {
            let may_be_read = self.state != FileState::Waiting
                || self.tailing.is_blind && self.progress.is_empty();
            if self.covered >= self.size || !terms.keep_logs && may_be_read {
                self.state = FileState::Assumed;
            } else if self.covered == 0
                && self.kept_as.is_some()
                && !self.is_compressed
                && terms.keep_logs
            {
                return Some(Kept::NeedsOffer);
            } else {
                self.add_gap(self.covered..self.size);
            }
        }
        match self.gaps.is_empty() {
            false if !terms.keep_logs => Some(Kept::Lost(LossReason::KeepLogsOff)),
            false if self.copy_depth >= MAX_COPY_DEPTH => Some(Kept::Lost(LossReason::PassedOver)),
            _ => None,
        }
    }

    /// Asks for the copy or the link that the file needs. A copy takes `next_generation`.
    pub fn make(
        &mut self,
        run: RunName,
        next_generation: &mut u32,
        look: &Look,
        out: &mut Effects,
    ) {
        let (inode, is_compressed) = (self.inode, self.is_compressed);
        let would_be_skipped = look
            .checkpoints
            .iter()
            .filter_map(|view| view.skip)
            .any(|skip| skip.is_under_way(look.now));
        if look.now < self.disk.retry_at {
            return;
        }
        if self.kept_as.is_none()
            && self.location != Location::Removed
            && !is_compressed
            && !self.disk.cannot_be_linked
        {
            let path = self
                .disk
                .making
                .insert(run.kept_path(self.generation))
                .clone();
            out.actions.push(DiskAction::Keep { inode, path });
        } else if let Some(range) = self.gaps.first().cloned().filter(|_| !would_be_skipped) {
            let path = self
                .disk
                .making
                .insert(run.kept_path(*next_generation))
                .clone();
            out.actions.push(DiskAction::Copy {
                inode,
                range,
                is_compressed,
                path,
            });
            *next_generation += 1;
        }
    }

    /// Finds out which offers are in place. `is_listed` says whether the kubelet's folder has a path.
    pub fn check_offers(
        &mut self,
        is_listed: impl Fn(&str) -> bool,
        look: &Look,
        out: &mut Effects,
    ) {
        let (mut is_in_place, mut lacks_hard_link) = (false, false);
        for path in std::mem::take(&mut self.offers) {
            if !look.places.contains(&place_of(&path)) {
                out.actions.push(DiskAction::Withdraw {
                    inode: self.inode,
                    path,
                });
                continue;
            }
            let result = look.seen.results.get(&path);
            match result {
                Some(ActionResult::Made(_)) => self.tailing.show(look.now),
                // The run picks another name.
                Some(ActionResult::Taken) => continue,
                Some(_) if self.disk.retry_at <= look.now => {
                    self.disk.retry_at = look.now + RETRY_AFTER;
                    out.events.push(LogEvent::KeepingFailed);
                }
                _ => {}
            }
            match place_of(&path) {
                Place::Containers => {
                    is_in_place |= matches!(result, None | Some(ActionResult::Made(_)))
                }
                Place::Pods if is_listed(&path) => is_in_place = true,
                Place::Pods => lacks_hard_link = true,
            }
            self.offers.push(path);
        }
        if is_in_place && self.tailing.visible_since().is_none() {
            self.tailing.show(look.now);
        }
        // The kubelet removes a deleted pod's folder every minute. If the shipper has just read the file, it need not go back.
        let may_be_read =
            self.tailing.is_touched && look.now < self.tailing.active_at() + OFFER_AFTER;
        (self.disk.is_offer_in_place, self.disk.needs_hard_link) =
            (is_in_place, lacks_hard_link && !may_be_read);
    }

    pub fn offer_at(&mut self, path: String) {
        self.disk.needs_hard_link |= place_of(&path) == Place::Pods;
        self.offers.push(path);
    }

    /// Returns the actions that put the offers in place. A link that is there already stays as it is.
    pub fn offer_actions(&self) -> impl Iterator<Item = DiskAction> {
        let from = self
            .kept_as
            .as_ref()
            .filter(|_| self.state == FileState::Waiting);
        self.offers
            .iter()
            .filter_map(move |path| match place_of(path) {
                Place::Containers => Some(DiskAction::Symlink {
                    path: path.clone(),
                    target: from?.clone(),
                }),
                Place::Pods if self.disk.needs_hard_link => Some(DiskAction::HardLink {
                    from: from?.clone(),
                    path: path.clone(),
                }),
                Place::Pods => None,
            })
    }

    pub fn withdraw(&mut self, out: &mut Effects) {
        out.actions
            .extend(self.offers.drain(..).map(|path| DiskAction::Withdraw {
                inode: self.inode,
                path,
            }));
        self.disk.is_offer_in_place = false;
    }

    pub fn discard(&mut self, out: &mut Effects) {
        self.withdraw(out);
        out.actions.extend(
            self.kept_as
                .take()
                .into_iter()
                .chain(self.disk.making.take())
                .map(DiskAction::Remove),
        );
        out.actions.push(DiskAction::Close(self.inode));
    }
}

pub fn place_of(offer: &str) -> Place {
    if offer.starts_with("pods/") {
        Place::Pods
    } else {
        Place::Containers
    }
}
