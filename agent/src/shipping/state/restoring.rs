//! The first look, which finds what an earlier agent has left.

use super::{LogOutput, Shipping, Stage, take_effects};
use crate::pod::{LOG_SHIPPERS, Pod, Time, Uid};
use crate::shipping::account::{LossReason, UNKNOWN};
use crate::shipping::context::{Effects, Look};
use crate::shipping::job::{Holders, Leftovers, Observation};
use crate::shipping::names::{NODE_STATE, PROBE_FOLDER, Place, PodName};
use crate::shipping::{inputs::LogTerms, pod_logs::PodLogs, restore, run::Run};

impl Shipping {
    pub(super) fn restore<'a>(
        &mut self,
        leftovers: &Leftovers,
        seen: &Observation,
        find: impl Fn(&Uid) -> Option<(&'a Pod, Option<LogTerms>)>,
        now: Time,
    ) {
        self.saved_node = leftovers
            .texts
            .get(NODE_STATE)
            .and_then(|text| serde_json::from_str(text).ok());
        self.shippers.last_seen = self
            .shippers
            .last_seen
            .max(self.saved_node.and_then(|node| node.shipper_seen_at));
        if self.saved_node.is_some_and(|node| node.is_polled) {
            self.shippers.under_pods.expect_polling(now);
        }
        for (path, inode) in &leftovers.files {
            let probe = path
                .strip_prefix(PROBE_FOLDER)
                .and_then(|name| name.strip_prefix('/')?.split_once('.'));
            let Some((place, Ok(number))) = probe.map(|(place, number)| (place, number.parse()))
            else {
                continue;
            };
            let is_held = seen
                .files
                .get(inode)
                .is_some_and(|facts| facts.holders == Some(Holders::Readers));
            let probes = if place == Place::Pods.into_str() {
                &mut self.shippers.under_pods
            } else {
                &mut self.shippers.containers
            };
            let links = leftovers
                .symlinks
                .iter()
                .filter(|(_, target)| target == path)
                .map(|(link, _)| link.clone());
            probes.adopt(number, Some(*inode), is_held, links.collect(), now);
        }
        (self.stage, self.has_shipper, self.next_look) =
            (Stage::Running, self.shippers.is_present(now), now);
        self.pods.retain(|_, logs| {
            self.has_shipper
                || logs
                    .stored
                    .shippers
                    .iter()
                    .any(|name| **name != *LOG_SHIPPERS)
        });
        if self.saved_node.is_none() {
            self.is_inheriting = true;
            self.pods
                .values_mut()
                .for_each(|logs| logs.stored.is_inherited = true);
        }
        for mut logs in restore::stored_pods(leftovers) {
            match find(&logs.name.uid) {
                Some((pod, _)) => _ = logs.update(pod, now),
                None => _ = logs.stored.gone_at.get_or_insert(now),
            }
            self.pods.insert(logs.name.uid.clone(), logs);
        }
        // Files that are kept for a held pod are taken over even if the node shows no shipper.
        let had_shipper = std::mem::replace(&mut self.has_shipper, true);
        for uid in leftovers
            .files
            .keys()
            .filter_map(|path| path.split('/').nth(1))
        {
            if let Some((pod, Some(terms))) = find(&uid.into()) {
                self.follow(pod, terms, now);
            }
        }
        self.has_shipper = had_shipper;
        let (signs, process_started) = (self.shippers.signs(now), self.started);
        let look = Look {
            seen,
            settings: &self.settings,
            signs,
            places: &[],
            checkpoints: &[],
            process_started,
            now,
        };
        for (uid, bytes) in restore::orphans(&self.pods, leftovers, seen) {
            let (mut out, name) = (
                Effects::default(),
                PodName {
                    name: (*uid).into(),
                    uid,
                    namespace: UNKNOWN.into(),
                },
            );
            Run::new(UNKNOWN, 0).report_loss(Some(bytes), LossReason::CannotKeep, &mut out);
            take_effects(
                &mut PodLogs::new(name, now),
                out,
                &mut self.actions,
                &mut self.outbox,
            );
        }
        self.actions
            .extend(restore::adopt_files(&mut self.pods, leftovers, &look));
        self.outbox.push_back(LogOutput::ShippersChanged);
    }
}
