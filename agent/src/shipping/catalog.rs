//! The list of a node's logs, as `podhold logs` shows it. It is made from the pods' notes and the journal.

use std::collections::BTreeMap;
use std::time::Duration;

use super::account::{LogResult, LossReason};
use super::file::LogFile;
use super::journal::{Fact, JournalEntry};
use super::listed_log::{ListedLog, ListedResult};
use super::log_filter::LogFilter;
use super::names::PodName;
use super::pod_logs::PodLogs;
use super::run::Run;
use crate::pod::{Time, Uid};

struct Item {
    log: ListedLog,
    lost_at: Option<Time>,
}

pub struct Catalog<'a> {
    filter: &'a LogFilter,
    has_shipper: bool,
    keep_logs_for: Option<Duration>,
    items: BTreeMap<(Uid, Box<str>, u32), Item>,
}

impl<'a> Catalog<'a> {
    pub fn new(filter: &'a LogFilter, has_shipper: bool, keep_logs_for: Option<Duration>) -> Self {
        Self {
            filter,
            has_shipper,
            keep_logs_for,
            items: BTreeMap::new(),
        }
    }

    fn item(
        &mut self,
        pod: &PodName,
        owner: Option<&str>,
        container: &str,
        restart: u32,
    ) -> &mut Item {
        let key = (pod.uid.clone(), container.into(), restart);
        self.items.entry(key).or_insert_with(|| Item {
            log: ListedLog::new(pod, owner, container, restart),
            lost_at: None,
        })
    }

    /// Call for the journal's entries in their order, before any pod is added.
    pub fn add_entry(&mut self, entry: JournalEntry) {
        let owner = entry.owner.as_deref();
        if !self.filter.selects_pod(&entry.pod, owner) {
            return;
        }
        let Item { log, lost_at } = self.item(&entry.pod, owner, &entry.container, entry.restart);
        log.ended_at.get_or_insert(entry.at);
        match entry.fact {
            Fact::Counted(result) => log.result = result.into(),
            Fact::Lost(reason) => {
                log.result = ListedResult::Lost;
                log.lost_because = Some(reason);
                *lost_at = Some(entry.at);
            }
            Fact::Removed {
                reason,
                started_at,
                ended_at,
                bytes,
            } => {
                log.removed_because = Some(reason);
                log.started_at = started_at;
                log.ended_at = ended_at.or(log.ended_at);
                log.bytes = Some(bytes);
            }
        }
    }

    /// `size_of` returns the size of a file whose text can be had.
    pub fn add_pod(&mut self, logs: &PodLogs, size_of: impl Fn(&Run, &LogFile) -> Option<u64>) {
        let note = &logs.note;
        let owner = note.owner.as_deref();
        if !self.filter.selects_pod(&logs.name, owner) {
            return;
        }
        let has_shipper = self.has_shipper || note.has_declared_shipper();
        let keep_logs_for = self.keep_logs_for;
        // The kubelet removes the logs of a pod that has gone within a minute.
        let removal_due = note.gone_at.map(|_| self.filter.asked_at);
        for run in &note.runs {
            let Some(last) = run.originals().last() else {
                continue;
            };
            let has_ended = run.has_ended || note.gone_at.is_some();
            let sizes = run.originals().filter_map(|file| size_of(run, file));
            let kept_bytes = sizes.reduce(u64::saturating_add);
            let log = &mut self
                .item(&logs.name, owner, &run.container, run.restart)
                .log;
            log.started_at = run.originals().find_map(|file| file.created);
            log.ended_at = match has_ended {
                true => last.ended_at.or(note.gone_at),
                false => None,
            };
            log.result = result_of(run, has_ended, has_shipper);
            log.bytes = kept_bytes.or(Some(last.size));
            log.kept = kept_bytes.is_some();
            let removed_at = last.removed_at().or(removal_due);
            log.kept_until = removed_at.zip(keep_logs_for).map(|(at, time)| at + time);
            // The journal may say that the last file has gone.
            let has_lost_a_file = log.removed_because.take().is_some();
            log.partial = run.lacks_part || has_lost_a_file;
            if !note.keep_logs && !log.kept {
                log.removed_because = Some(LossReason::KeepLogsOff);
            }
            log.held = note.is_awaited;
            if let Some(containers) = &note.containers {
                let mut names = containers.names.iter();
                log.container_index = names.position(|name| *name == run.container).unwrap_or(0);
                log.default_container = containers.names.get(containers.default).cloned();
            }
        }
    }

    pub fn into_logs(self) -> Vec<ListedLog> {
        let is_selected = |item: &Item| self.filter.selects_log(&item.log, item.lost_at);
        let selected = self.items.into_values().filter(is_selected);
        selected.map(|item| item.log).collect()
    }
}

fn result_of(run: &Run, has_ended: bool, has_shipper: bool) -> ListedResult {
    match run.worst {
        Some(LogResult::Lost) => ListedResult::Lost,
        _ if !has_ended => ListedResult::Running,
        Some(result) if run.is_done() => result.into(),
        _ if !has_shipper => ListedResult::NoShipper,
        // It had ended long before a rule selected its pod.
        None if run.is_done() => ListedResult::Unknown,
        _ => ListedResult::Waiting,
    }
}
