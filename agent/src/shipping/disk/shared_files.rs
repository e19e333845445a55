//! Makes sure that the agent has a log open only once, whoever needs it. A second opening would look like a shipper's.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};

use super::dir::Dir;
use super::kernel;
use crate::shipping::job::FileId;

#[derive(Clone, Default)]
pub struct SharedFiles(Arc<Mutex<HashMap<FileId, Weak<File>>>>);

impl SharedFiles {
    pub fn open(&self, dir: &Dir, name: &str) -> io::Result<Arc<File>> {
        let mut files = self.0.lock().expect("a panic ends the process");
        let id = dir.stat(name)?.id;
        if let Some(file) = files.get(&id).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = Arc::new(dir.read(name)?);
        // The kubelet has just rotated it.
        if file.metadata()?.ino() != id.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        kernel::leave_access_time(&file);
        if files.len() == files.capacity() {
            files.retain(|_, file| file.strong_count() > 0);
        }
        files.insert(id, Arc::downgrade(&file));
        Ok(file)
    }
}
