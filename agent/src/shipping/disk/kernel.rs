//! What Linux shows of other processes' use of a file. It needs no capability, only to be the file's owner.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::{fs::File, io, mem::MaybeUninit, path::Path};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use crate::shipping::job::{FileEvent, Holders};

/// Twice the kernel's default queue, so that a flood can't keep one call going.
const MAX_EVENTS: usize = 32_768;

pub struct Watcher(OwnedFd);

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(
            CreateFlags::NONBLOCK | CreateFlags::CLOEXEC,
        )?))
    }

    /// Writes are left out: they would fill the queue, and a file's size shows them.
    pub fn watch(&self, path: &Path) -> io::Result<i32> {
        let events = WatchFlags::OPEN
            | WatchFlags::ACCESS
            | WatchFlags::CLOSE_NOWRITE
            | WatchFlags::ATTRIB
            | WatchFlags::MOVE_SELF;
        Ok(inotify::add_watch(
            &self.0,
            path,
            events | WatchFlags::DONT_FOLLOW,
        )?)
    }

    pub fn unwatch(&self, watch: i32) {
        _ = inotify::remove_watch(&self.0, watch);
    }

    /// Passes on each event with its watch. Returns false if some were lost.
    pub fn drain(&self, mut each: impl FnMut(i32, FileEvent)) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        let mut is_complete = true;
        for _ in 0..MAX_EVENTS {
            let Ok(event) = events.next() else { break };
            match event.events() {
                ReadFlags::OPEN => each(event.wd(), FileEvent::Open),
                ReadFlags::ACCESS => each(event.wd(), FileEvent::Read),
                ReadFlags::CLOSE_NOWRITE => each(event.wd(), FileEvent::Close),
                // A change of the number of links shows as one of attributes.
                ReadFlags::ATTRIB | ReadFlags::MOVE_SELF => each(event.wd(), FileEvent::Unlink),
                ReadFlags::QUEUE_OVERFLOW => is_complete = false,
                _ => {}
            }
        }
        is_complete
    }
}

/// Leases are of use only from Linux 5.3 on. Before that, a second link or a watch makes each
/// write lease fail, as a reader does.
pub fn has_leases() -> bool {
    static HAS_LEASES: LazyLock<bool> = LazyLock::new(|| {
        ignore_lease_signal();
        is_at_least_5_3(&rustix::system::uname().release().to_string_lossy())
    });
    *HAS_LEASES
}

fn is_at_least_5_3(release: &str) -> bool {
    let numbers = release
        .split(['.', '-'])
        .map_while(|part| part.parse::<u32>().ok());
    numbers.take(2).ge([5, 3])
}

/// The kernel refuses a read lease if anyone has the file open to write, and a write lease if anyone
/// else has it open at all.
pub fn holders_of_log(file: &File) -> Option<Holders> {
    // Most logs have a writer, and this order finds that in one call.
    if !gets_lease(file, libc::F_RDLCK)? {
        return Some(Holders::Writer);
    }
    holders_of_probe(file)
}

/// Keeps podhold's own reads out of the access time. Where that is refused, they only hide a sign.
pub fn leave_access_time(file: &File) {
    _ = fcntl_getfl(file).and_then(|flags| fcntl_setfl(file, flags | OFlags::NOATIME));
}

/// Returns true if `leave_access_time` has worked for the file.
pub fn leaves_access_time(file: &File) -> bool {
    fcntl_getfl(file).is_ok_and(|flags| flags.contains(OFlags::NOATIME))
}

/// Only podhold writes to a probe.
pub fn holders_of_probe(file: &File) -> Option<Holders> {
    match gets_lease(file, libc::F_WRLCK)? {
        true => Some(Holders::Nobody),
        false => Some(Holders::Readers),
    }
}

/// The kernel sends SIGIO if someone opens a file during its lease, and that would end the process.
#[allow(
    unsafe_code,
    reason = "no maintained crate sets a signal to be ignored"
)]
fn ignore_lease_signal() {
    // SAFETY: no handler is installed, and nothing else in the process uses this signal.
    unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) };
}

/// Gives the lease back at once. `None` if the kernel, the file system or the file's owner allows none.
#[allow(unsafe_code, reason = "no maintained crate wraps F_SETLEASE")]
fn gets_lease(file: &File, kind: libc::c_int) -> Option<bool> {
    if !has_leases() {
        return None;
    }
    // SAFETY: these calls take only integers, and the descriptor is open.
    unsafe {
        if libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) != 0 {
            return (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock)
                .then_some(false);
        }
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK);
    }
    Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_are_trusted_from_linux_5_3_on() {
        for release in [
            "5.3.0",
            "5.10.219-208.866.amzn2.x86_64",
            "6.1-rc1",
            "10.0.1",
        ] {
            assert!(is_at_least_5_3(release), "{release}");
        }
        for release in ["5.2.21", "4.18.0-553.el8_10.x86_64", "3.10.0", ""] {
            assert!(!is_at_least_5_3(release), "{release}");
        }
    }
}
