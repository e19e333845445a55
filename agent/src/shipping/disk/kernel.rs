//! What Linux shows of other processes' use of a file. It needs no capability, only to be the file's owner.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs::File, io, mem::MaybeUninit, path::Path};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::shipping::job::{Activity, Holders};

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
        Ok(inotify::add_watch(
            &self.0,
            path,
            WatchFlags::OPEN
                | WatchFlags::ACCESS
                | WatchFlags::CLOSE_NOWRITE
                | WatchFlags::DONT_FOLLOW,
        )?)
    }

    pub fn unwatch(&self, watch: i32) {
        _ = inotify::remove_watch(&self.0, watch);
    }

    /// Passes on each event with its watch. Returns false if some were lost.
    pub fn drain(&self, mut each: impl FnMut(i32, Activity)) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut events, mut is_complete) = (inotify::Reader::new(&self.0, &mut buffer), true);
        for _ in 0..MAX_EVENTS {
            let Ok(event) = events.next() else { break };
            let count = |flag| u32::from(event.events().contains(flag));
            is_complete &= count(ReadFlags::QUEUE_OVERFLOW) == 0;
            let (opens, reads, closes) = (
                count(ReadFlags::OPEN),
                count(ReadFlags::ACCESS),
                count(ReadFlags::CLOSE_NOWRITE),
            );
            each(
                event.wd(),
                Activity {
                    opens,
                    reads,
                    closes,
                    is_incomplete: false,
                },
            );
        }
        is_complete
    }
}

/// The kernel refuses a write lease if anyone else has the file open, and a read lease if anyone has it open to write.
pub fn holders(file: &File) -> Option<Holders> {
    Some(match gets_lease(file, libc::F_WRLCK)? {
        true => Holders::Nobody,
        false if gets_lease(file, libc::F_RDLCK)? => Holders::Readers,
        false => Holders::Writer,
    })
}

/// Gives the lease back at once. `None` if the file system or the file's owner allows none.
#[allow(unsafe_code, reason = "no maintained crate wraps F_SETLEASE")]
fn gets_lease(file: &File, kind: libc::c_int) -> Option<bool> {
    // SAFETY: these calls take only integers, and the descriptor is open.
    unsafe {
        // The kernel sends this if someone opens the file during the lease, and it would end the process.
        libc::signal(libc::SIGIO, libc::SIG_IGN);
        if libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) != 0 {
            return (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock)
                .then_some(false);
        }
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK);
    }
    Some(true)
}
