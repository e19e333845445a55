//! The first job, which finds what earlier agents have left.

use std::collections::HashSet;

use super::{LogOutput, Shipping, Stage};
use crate::pod::{Pod, Time, Uid};
use crate::shipping::job::{DiskAction, FileId, Observation};
use crate::shipping::pod_logs::PodLogs;

impl Shipping {
    pub(super) fn restore<'a>(
        &mut self,
        seen: &mut Observation,
        find: impl Fn(&Uid) -> Option<&'a Pod>,
        now: Time,
    ) {
        let note = seen
            .leftovers
            .as_ref()
            .and_then(|leftovers| leftovers.node_note.as_deref());
        let note = note.and_then(|text| serde_json::from_str(text).ok());
        self.shippers.restore(note.unwrap_or_default(), seen, now);
        let leftovers = seen.leftovers.take().unwrap_or_default();
        for kept in leftovers.pods {
            let uid = kept.name.uid.clone();
            let mut logs = PodLogs::from_note(kept.name, kept.note.as_deref());
            logs.adopt_files(kept.files, &mut self.actions);
            logs.pod.selected_at = now;
            match find(&uid) {
                Some(pod) => {
                    logs.update(pod, now);
                    logs.note.owner.clone_from(&pod.owner_name);
                }
                None => logs.on_gone(now),
            }
            if let Some(selected) = self.pods.remove(&uid) {
                logs.pod.is_selected = selected.pod.is_selected;
                logs.note.shippers = selected.note.shippers;
                logs.note.keep_logs = selected.note.keep_logs;
                logs.note.is_awaited |= selected.note.is_awaited;
                logs.hold = selected.hold;
                logs.records = selected.records;
            }
            logs.reopen_files(&mut self.actions);
            self.pods.insert(uid, logs.into());
        }

        let files = self.pods.values().flat_map(|logs| logs.files());
        let noted: HashSet<_> = files
            .flat_map(|file| file.offers())
            .map(|offer| &offer.path)
            .collect();
        for path in leftovers
            .offers
            .into_iter()
            .filter(|path| !noted.contains(path))
        {
            self.actions.push(DiskAction::Withdraw {
                id: FileId::default(),
                path,
            });
        }
        self.stage = Stage::Running;
        self.next_poll = now;
        self.update_demand(now);
        self.outbox.push_back(LogOutput::ShippersChanged);
    }
}
