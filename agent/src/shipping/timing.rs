//! Every length of time that shipping's decisions go by.

use std::time::Duration;

/// How often the logs of running pods are polled.
pub const POLL_EVERY: Duration = Duration::from_secs(1);
/// The same while a pod stops or a shipper starts. Both are over in about a second.
pub const POLL_WHILE_BUSY: Duration = Duration::from_millis(250);
/// The same while a shipper reads a burst of lines, which would be repeated if it stopped before that was seen.
pub const POLL_IN_BURST: Duration = Duration::from_millis(100);
/// The same for a pod whose logs only wait for the kubelet to remove them.
pub const POLL_WHILE_RESTING: Duration = Duration::from_secs(60);
/// The shortest pause between two polls.
pub const MIN_PAUSE: Duration = Duration::from_millis(20);

/// A reader that keeps a finished log open for this long is a tailer. `kubectl logs -f` lets go
/// within a tenth of a second.
pub const TAILER_AFTER: Duration = Duration::from_secs(2);
/// A shipper that leaves a probe unread for this long is paused. It is shorter than the 5 s after
/// which Fluent Bit drops a removed log, read or not.
pub const PAUSED_AFTER: Duration = Duration::from_secs(3);
/// The time that a shipper needs for one step of its own: to pass a line through its filters, or
/// to get from its start to its first scan.
pub const SETTLE: Duration = Duration::from_secs(5);
/// On a busy node a shipper can take more than one step to get to its first scan.
pub const FIRST_SCAN_WITHIN: Duration = Duration::from_secs(10);
/// A pod's status shows the start of a container within this time.
pub const STATUS_LAG: Duration = Duration::from_secs(2);
/// By default, no known shipper takes longer than this to find a new log.
pub const SLOWEST_SCAN: Duration = Duration::from_secs(65);
/// How long a finished log waits for a shipper that podhold has not seen, or cannot see.
pub const CHANCE: Duration = Duration::from_secs(90);
/// A node still has a shipper for this long after the last sign of it. A rollout is over sooner.
pub const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// No kubelet rotates a log twice within this time.
pub const MIN_ROTATION_INTERVAL: Duration = Duration::from_secs(3);

/// The pause before a failed write to the disk is tried again.
pub const RETRY_AFTER: Duration = Duration::from_secs(5);
