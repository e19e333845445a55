//! What podhold knows of a container's log files, and what it is asked to do with them.

use serde::{Deserialize, Serialize};

use super::checkpoint::{CheckpointSpec, WantedFiles};
use crate::pod::{Consumer, PodRef, Time, Uid};

/// The name of a log's link in `containers/`. The kubelet cuts a long one so that it fits in 255 bytes.
pub fn link_name(pod: &PodRef, container: &str, id: &str) -> String {
    let stem = format!("{}_{}_{container}-{id}", pod.name, pod.namespace);
    format!("{}.log", &stem[..stem.floor_char_boundary(251)])
}

/// The same, unless the cut leaves so little of the ID that the container's next run would need that name.
pub fn offer_name(pod: &PodRef, container: &str, id: &str) -> String {
    let name = link_name(pod, container, id);
    if name.contains(&id[..id.floor_char_boundary(12)]) {
        return name;
    }
    let id_end = &id[id.ceil_char_boundary(id.len().saturating_sub(16))..];
    format!("{}-{id_end}.log", &name[..name.floor_char_boundary(234)])
}

/// A line of a log file, which the runtime may have split into fragments.
#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    pub first: Time,
    pub last: Time,
    pub fragments: u32,
    pub first_length: u32,
    pub length: u32,
    /// Earlier lines with the time `first`: CRI-O stamps all that it reads at once alike.
    pub same_time_lines: u32,
    /// The time and length of the record that holds this line's end, if Vector puts text of the other stream in it.
    pub mixed_record: Option<(Time, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LogTail {
    /// The last line, and the other stream's if it is as late. None for an empty log.
    Lines(Vec<LogLine>),
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogFile {
    pub inode: u64,
    pub size: u64,
}

/// What the disk holds of one run of one container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunLog {
    pub container: Box<str>,
    pub restart: u32,
    /// Oldest first. Empty if they cannot be read.
    pub files: Vec<LogFile>,
    pub is_kept: bool,
    /// The kubelet has removed it, and podhold has kept it.
    pub only_kept: bool,
    /// The file in which podhold has offered what was unread.
    pub offer: Option<LogFile>,
    pub note: RunNote,
    /// Read only for a shipper that sends records, once the run is over.
    pub tail: Option<LogTail>,
}

/// Stored beside a run's kept files, so that a restarted agent offers no line twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunNote {
    /// The container ID in the name of the offer, once the pod's status no longer has it.
    pub id: Option<Box<str>>,
    /// A checkpoint forgets a file soon after its removal.
    pub offsets: Vec<SavedOffset>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedOffset {
    pub consumer: Consumer,
    pub inode: u64,
    pub offset: u64,
}

#[derive(Debug, PartialEq)]
pub enum LogJob {
    /// The result must go back to shipping, exactly once.
    Scan(Box<LogScan>),
    Forget {
        uid: Uid,
        unlink: bool,
    },
    KeepOnly(Vec<Uid>),
    /// This result too must go back exactly once.
    ReadCheckpoints {
        consumers: Vec<(Consumer, CheckpointSpec)>,
        wanted: WantedFiles,
    },
}

#[derive(Debug, PartialEq)]
pub struct LogScan {
    pub pod: PodRef,
    /// Each with its restart count.
    pub containers: Vec<(Box<str>, u32)>,
    pub read_tails: bool,
    /// The same, for runs that only podhold keeps.
    pub read_kept_tails: bool,
    /// Keep the files open, so that their tails can be read after the kubelet has removed them.
    pub hold_open: bool,
    /// Link the files, within this cap for the whole node.
    pub keep_bytes: Option<u64>,
    pub runs: Vec<RunRetention>,
}

#[derive(Debug, PartialEq)]
pub struct RunRetention {
    pub container: Box<str>,
    pub restart: u32,
    /// How many of its newest files to keep.
    pub generations: usize,
    pub offer: Option<Offer>,
    pub note: RunNote,
}

#[derive(Debug, PartialEq)]
pub struct Offer {
    /// The container ID for its name.
    pub id: Box<str>,
    /// How many bytes to leave out at the start of a file, by inode.
    pub already_read: Vec<(u64, u64)>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::running;

    #[test]
    fn an_offer_never_takes_the_name_of_another_run() {
        for length in 1..=253 {
            let pod = PodRef { name: "p".repeat(length).into(), ..running().id };
            let [old, new] = ["a", "b"].map(|digit| digit.repeat(64));
            let offer = offer_name(&pod, "main", &old);
            assert!(
                offer.len() <= 255 && offer != link_name(&pod, "main", &new) && offer != offer_name(&pod, "main", &new)
            );
            assert!(length > 200 || offer == link_name(&pod, "main", &old));
        }
    }
}
