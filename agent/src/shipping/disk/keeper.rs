//! Carries out `keepLogs` for one container at a time, within the cap for the whole node.

use std::{collections::HashMap, io, sync::Arc};

use tracing::{info, warn};

use super::{dir::Dir, files::Runs, kept::KeptLogs};
use crate::telemetry::{LogThrottle, Metrics};
use crate::{pod::Uid, shipping::log::LogScan, shipping::retention::UNREAD_GENERATIONS};

pub struct Keeper {
    /// By pod and container.
    bytes: HashMap<(Uid, Box<str>), u64>,
    metrics: Arc<Metrics>,
    throttle: LogThrottle<()>,
}

impl Keeper {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { bytes: HashMap::new(), metrics, throttle: LogThrottle::every_minute() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.values().sum()
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.bytes.retain(|(owner, _), _| owner != uid);
    }

    /// `live` is the kubelet's folder for the container, and the runs in it.
    pub fn keep(
        &mut self,
        root: &Dir,
        scan: &LogScan,
        container: &str,
        (dir, live): (Option<&Dir>, &Runs),
    ) -> io::Result<Option<KeptLogs>> {
        let Some(cap) = scan.keep_bytes else { return Ok(None) };
        let Some(mut kept) = KeptLogs::open(root, &scan.pod.uid, container, !live.is_empty())? else { return Ok(None) };
        let retention_of =
            |restart| scan.runs.iter().find(|run| *run.container == *container && run.restart == restart);
        for ((restart, run), dir) in live.iter().zip(dir.into_iter().cycle()) {
            kept.link(*restart, dir, run)?;
        }
        for restart in kept.restarts() {
            kept.trim(restart, retention_of(restart).map_or(UNREAD_GENERATIONS, |run| run.generations))?;
        }

        let key = (scan.pod.uid.clone(), container.into());
        self.bytes.remove(&key);
        let room = cap.saturating_sub(self.bytes());
        let evicted = kept.usage(live).evict(room);
        evicted.iter().try_for_each(|key| kept.evict(*key))?;
        if !evicted.is_empty() {
            self.metrics.kept_logs.with(["dropped"]).inc_by(evicted.len() as u64);
            if self.throttle.allows(()) {
                warn!(pod = %scan.pod, "dropping kept logs: limits.maxKeptBytes is reached");
            }
        }

        let offered = kept.restarts().into_iter().filter_map(retention_of).try_for_each(|run| {
            // A full disk must not keep the offer from being made.
            if kept.set_note(run.restart, &run.note).is_err() {
                self.metrics.kept_logs.with(["error"]).inc();
            }
            let Some(offer) = &run.offer else { return Ok(()) };
            let room_for_copy = room.saturating_sub(kept.usage(live).bytes());
            if kept.offer(root, &scan.pod, (container, run.restart), offer, room_for_copy)? {
                self.metrics.kept_logs.with(["offered"]).inc();
                info!(pod = %scan.pod, container, "offering a removed log again");
            }
            Ok(())
        });
        let bytes = kept.usage(live).bytes();
        self.bytes.extend((bytes > 0).then_some((key, bytes)));
        offered.map(|()| Some(kept))
    }
}
