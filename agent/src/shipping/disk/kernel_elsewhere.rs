//! The commands also run on other systems. There the agent can observe nothing of other processes.

use std::{fs::File, io, path::Path};

use crate::shipping::job::{FileEvent, Holders};

pub enum Watcher {}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn watch(&self, _: &Path) -> io::Result<i32> {
        match *self {}
    }

    pub fn unwatch(&self, _: i32) {}

    pub fn drain(&self, _: impl FnMut(i32, FileEvent)) -> bool {
        match *self {}
    }
}

pub fn has_leases() -> bool {
    false
}

pub fn holders_of_log(_: &File) -> Option<Holders> {
    None
}

pub fn leave_access_time(_: &File) {}

pub fn leaves_access_time(_: &File) -> bool {
    false
}

pub fn holders_of_probe(_: &File) -> Option<Holders> {
    None
}
