//! How current the engine's copy of a pod is.

use strum::VariantArray;

use super::messages::WatchKind;
use crate::pod::{Pod, Time};

pub const WATCH_KINDS: usize = WatchKind::VARIANTS.len();

#[derive(Clone, Copy, PartialEq)]
pub enum SeenVia {
    Watch,
    /// The pod has no spec and no status.
    Metadata,
    Reply,
}

pub struct Freshness {
    /// For each watch, the list in which it last showed the pod; 0 if it does not show it.
    pub lists: [u32; WATCH_KINDS],
    pub gone: bool,
    /// When the pod was last seen whole.
    pub read_at: Option<Time>,
    /// Since when a newer version than the copy is known to exist.
    pub stale_since: Option<Time>,
    pub newest_resource_version: u64,
}

impl Freshness {
    pub fn new(pod: &Pod, via: SeenVia, now: Time) -> Self {
        let is_whole = via != SeenVia::Metadata;
        Self {
            lists: [0; WATCH_KINDS],
            gone: false,
            read_at: is_whole.then_some(now),
            stale_since: (!is_whole)
                .then(|| pod.deletion.map_or(now, |deletion| deletion.min(now))),
            newest_resource_version: pod.id.resource_version,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.lists != [0; WATCH_KINDS]
    }

    /// Takes the resourceVersions of the copy and of the pod just seen. Returns true if that one replaces the copy.
    pub fn observe(&mut self, known: u64, seen: u64, via: SeenVia, now: Time) -> bool {
        self.newest_resource_version = self.newest_resource_version.max(seen);
        // The reply to a write often overtakes the watch.
        let is_newer =
            seen > known || seen == known && (via == SeenVia::Reply || self.read_at.is_none());
        let replaces = is_newer && via != SeenVia::Metadata;
        if replaces {
            self.read_at = Some(now);
            self.stale_since = None;
        }
        let of_copy = if replaces { seen } else { known };
        if self.newest_resource_version > of_copy {
            self.stale_since.get_or_insert(now);
        }
        replaces
    }
}
