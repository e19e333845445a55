//! A folder on the host's disk that is entered one name at a time and never through a link.

use std::io::{self, ErrorKind};
use std::{fs::File, os::fd::OwnedFd, path::Path};

use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::shipping::job::DiskSpace;

pub struct Dir(OwnedFd);

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

fn one_name(name: &str) -> io::Result<&str> {
    let is_plain = !matches!(name, "" | "." | "..") && !name.contains('/');
    if is_plain {
        Ok(name)
    } else {
        Err(io::Error::other("not a plain file name"))
    }
}

impl Dir {
    /// The operator chose this path, so links in it are followed.
    pub fn root(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(
            path,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?))
    }

    fn open(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(fs::openat(
            &self.0,
            one_name(name)?,
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::from_raw_mode(0o640),
        )?)
    }

    pub fn open_dir(&self, name: &str) -> io::Result<Self> {
        self.open(name, OFlags::DIRECTORY).map(Self)
    }

    fn open_or_create_dir(&self, name: &str) -> io::Result<Self> {
        if let Some(dir) = optional(self.open_dir(name))? {
            return Ok(dir);
        }
        fs::mkdirat(&self.0, one_name(name)?, Mode::from_raw_mode(0o755))?;
        self.open_dir(name)
    }

    pub fn walk(&self, path: &str, create: bool) -> io::Result<Self> {
        let step = if create {
            Self::open_or_create_dir
        } else {
            Self::open_dir
        };
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        rest.split_terminator('/')
            .try_fold(step(self, first)?, |dir, name| step(&dir, name))
    }

    /// Returns the path's folder, and its last name.
    pub fn parent_of<'a>(&self, path: &'a str, create: bool) -> io::Result<(Self, &'a str)> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        Ok((self.walk(folder, create)?, name))
    }

    /// Returns at most `limit` names, sorted, each with its inode.
    pub fn entries(&self, limit: usize) -> io::Result<Vec<(String, u64)>> {
        let mut entries = Vec::new();
        for entry in fs::Dir::read_from(&self.0)?.take(limit) {
            let entry = entry?;
            let name = entry
                .file_name()
                .to_str()
                .ok()
                .filter(|name| one_name(name).is_ok());
            entries.extend(name.map(|name| (name.into(), entry.ino())));
        }
        entries.sort();
        Ok(entries)
    }

    pub fn inode_of(&self, name: &str) -> Option<u64> {
        fs::statat(&self.0, one_name(name).ok()?, AtFlags::SYMLINK_NOFOLLOW)
            .ok()
            .map(|found| found.st_ino)
    }

    pub fn space(&self) -> io::Result<DiskSpace> {
        let found = fs::fstatvfs(&self.0)?;
        Ok(DiskSpace {
            free: found.f_bavail.saturating_mul(found.f_frsize),
            total: found.f_blocks.saturating_mul(found.f_frsize),
        })
    }

    /// Regular files only; opening a pipe must not block.
    pub fn read(&self, name: &str) -> io::Result<File> {
        let file = File::from(self.open(name, OFlags::NONBLOCK)?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    pub fn create_new(&self, name: &str) -> io::Result<File> {
        self.open(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
            .map(File::from)
    }

    /// Fails if `name` exists.
    pub fn hard_link(&self, name: &str, from: &Self, original: &str) -> io::Result<()> {
        Ok(fs::linkat(
            &from.0,
            one_name(original)?,
            &self.0,
            one_name(name)?,
            AtFlags::empty(),
        )?)
    }

    pub fn append(&self, name: &str) -> io::Result<File> {
        self.open(name, OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK)
            .map(File::from)
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fs::renameat(
            &self.0,
            one_name(from)?,
            &self.0,
            one_name(to)?,
        )?)
    }

    /// Fails if `name` exists.
    pub fn symlink(&self, name: &str, target: &str) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.0, one_name(name)?)?)
    }

    pub fn symlink_target(&self, name: &str) -> Option<String> {
        fs::readlinkat(&self.0, one_name(name).ok()?, Vec::new())
            .ok()?
            .into_string()
            .ok()
    }

    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, one_name(name)?, AtFlags::empty())?)
    }

    pub fn remove_dir(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, one_name(name)?, AtFlags::REMOVEDIR)?)
    }
}
