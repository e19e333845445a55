//! A folder on the host's disk that is entered one name at a time and never through a link.

use std::io::{self, ErrorKind};
use std::{fs::File, os::fd::OwnedFd, path::Path};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use crate::shipping::job::{DiskSpace, FileId};

/// A file has this name until it is whole.
pub const DRAFT: &str = "draft";

pub struct Dir(OwnedFd);

/// What is at a name in a folder.
pub struct Entry {
    pub id: FileId,
    pub size: u64,
    pub links: u64,
    pub is_link: bool,
}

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

    /// Returns at most `limit` names, sorted.
    pub fn names(&self, limit: usize) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(&self.0)?.take(limit) {
            if let Ok(name) = entry?.file_name().to_str()
                && one_name(name).is_ok()
            {
                names.push(name.to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub fn stat(&self, name: &str) -> io::Result<Entry> {
        let found = fs::statat(&self.0, one_name(name)?, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Entry {
            id: FileId {
                device: found.st_dev as u64,
                inode: found.st_ino as u64,
            },
            size: found.st_size as u64,
            links: found.st_nlink as u64,
            is_link: FileType::from_raw_mode(found.st_mode) == FileType::Symlink,
        })
    }

    pub fn id_of(&self, name: &str) -> Option<FileId> {
        self.stat(name).ok().map(|entry| entry.id)
    }

    pub fn space(&self) -> io::Result<DiskSpace> {
        let found = fs::fstatvfs(&self.0)?;
        Ok(DiskSpace {
            free: found.f_bavail.saturating_mul(found.f_frsize),
            total: found.f_blocks.saturating_mul(found.f_frsize),
        })
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        self.open_regular(name, OFlags::RDONLY)
    }

    pub fn read_and_append(&self, name: &str) -> io::Result<File> {
        self.open_regular(name, OFlags::RDWR | OFlags::APPEND)
    }

    /// Makes the file if it is missing.
    pub fn append(&self, name: &str) -> io::Result<File> {
        self.open_regular(name, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)
    }

    /// Opening a pipe must not block.
    fn open_regular(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let file = File::from(self.open(name, flags | OFlags::NONBLOCK)?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(file)
    }

    /// Makes or replaces a file, which appears only when it is whole.
    pub fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        optional(self.remove_file(DRAFT))?;
        let mut draft =
            File::from(self.open(DRAFT, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        let filled = fill(&mut draft);
        drop(draft);
        let written = filled.and_then(|()| self.rename(DRAFT, name));
        if written.is_err() {
            _ = self.remove_file(DRAFT);
        }
        written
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
