//! Lends the agent's open logs to the process that serves `podhold logs`, through a Unix socket in the agent's pod.
//!
//! If that process opened or read a log, the kernel would show it as it shows a shipper. The log could then count
//! as read, or wait for the reader to let go. A descriptor that is passed on and then mapped leaves no such sign.

use std::fs::File;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use memmap2::{Mmap, MmapOptions};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::{spawn_blocking, spawn_local};

use super::dir::{Dir, optional};
use super::shared_files::SharedFiles;
use crate::shipping::timing::RETRY_AFTER;

const MAX_BORROWERS: usize = 32;
/// Of all the paths that one borrower asks for.
const MAX_REQUEST_BYTES: u64 = 1 << 20;
const MAX_ANSWER: usize = 512;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// So much of a file is mapped at a time.
const WINDOW: u64 = 4 << 20;

#[derive(Clone)]
pub struct Lender {
    pub(super) root: PathBuf,
    pub(super) files: SharedFiles,
}

impl Lender {
    /// Goes on lending until the process ends.
    pub fn start(self, socket: &Path) -> io::Result<()> {
        optional(std::fs::remove_file(socket))?;
        let listener = UnixListener::bind(socket)?;
        std::fs::set_permissions(socket, std::fs::Permissions::from_mode(0o600))?;
        spawn_local(self.accept_all(listener));
        Ok(())
    }

    async fn accept_all(self, listener: UnixListener) {
        let places = Arc::new(Semaphore::new(MAX_BORROWERS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            };
            let lender = self.clone();
            spawn_local(async move {
                // The borrower reports any error.
                _ = lender.lend(stream).await;
                drop(place);
            });
        }
    }

    /// Answers each path with a descriptor, or with an error's text. The files stay open until the borrower hangs up.
    async fn lend(&self, mut stream: UnixStream) -> io::Result<()> {
        let (requests, answers) = stream.split();
        let mut paths = BufReader::new(requests.take(MAX_REQUEST_BYTES)).lines();
        let mut lent = vec![];
        while let Some(path) = paths.next_line().await? {
            let lender = self.clone();
            let opened = spawn_blocking(move || lender.open(&path)).await?;
            let socket = answers.as_ref();
            let send = || send_answer(socket, &opened);
            socket.async_io(Interest::WRITABLE, send).await?;
            lent.push(opened);
        }
        Ok(())
    }

    fn open(&self, path: &str) -> io::Result<Arc<File>> {
        let (dir, name) = Dir::root(&self.root)?.parent_of(path, false)?;
        self.files.open(&dir, name)
    }
}

fn send_answer(socket: &UnixStream, opened: &io::Result<Arc<File>>) -> io::Result<()> {
    let descriptors = Vec::from_iter(opened.iter().map(|file| file.as_fd()));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let text = match opened {
        Ok(_) => "ok".into(),
        Err(error) => error.to_string(),
    };
    let data = [IoSlice::new(text.as_bytes())];
    sendmsg(socket, &data, &mut control, SendFlags::empty())?;
    Ok(())
}

fn no_answer() -> io::Error {
    io::Error::other("the agent does not answer")
}

pub struct Loan {
    /// Each with its size when it was borrowed. They are dropped before the socket.
    files: Vec<(File, u64)>,
    socket: std::os::unix::net::UnixStream,
}

impl Loan {
    /// `paths` are relative to the log root.
    pub fn take(socket: &Path, paths: &[String]) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::connect(socket).map_err(|_| no_answer())?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut loan = Self {
            files: vec![],
            socket,
        };
        for path in paths {
            writeln!(loan.socket, "{path}")?;
            let file = loan.receive()?;
            let size = file.metadata()?.len();
            loan.files.push((file, size));
        }
        Ok(loan)
    }

    fn receive(&self) -> io::Result<File> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut text = [0; MAX_ANSWER];
        let mut data = [IoSliceMut::new(&mut text)];
        let received = match recvmsg(&self.socket, &mut data, &mut control, RecvFlags::empty()) {
            Ok(received) if received.bytes > 0 => received,
            _ => return Err(no_answer()),
        };
        if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next()
            && let Some(descriptor) = descriptors.next()
        {
            return Ok(descriptor.into());
        }
        let error = String::from_utf8_lossy(&text[..received.bytes]);
        Err(io::Error::other(error))
    }

    pub fn readers(&self) -> Vec<MappedReader<'_>> {
        let files = self.files.iter();
        files
            .map(|(file, size)| MappedReader::new(file, *size))
            .collect()
    }
}

/// Reads a file without `read`, which the kernel would report.
pub struct MappedReader<'a> {
    file: &'a File,
    size: u64,
    position: u64,
    /// The part that has `position`.
    window: Option<Mmap>,
}

impl<'a> MappedReader<'a> {
    fn new(file: &'a File, size: u64) -> Self {
        Self {
            file,
            size,
            position: 0,
            window: None,
        }
    }
}

impl BufRead for MappedReader<'_> {
    #[allow(unsafe_code, reason = "mapping a file is unsafe in every crate")]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position >= self.size {
            self.window = None;
            return Ok(&[]);
        }
        let window = match self.window.take() {
            Some(window) => window,
            None => {
                let length = WINDOW.min(self.size - self.position) as usize;
                let mut options = MmapOptions::new();
                options.offset(self.position).len(length);
                // SAFETY: a log only grows. If somebody cuts one short, SIGBUS ends this process and not the agent.
                unsafe { options.map(self.file)? }
            }
        };
        let offset = (self.position % WINDOW) as usize;
        Ok(&self.window.insert(window)[offset..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount as u64;
        if self.position.is_multiple_of(WINDOW) {
            self.window = None;
        }
    }
}

impl Read for MappedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = Read::read(&mut self.fill_buf()?, buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::shipping::disk::open_files::OpenFiles;
    use crate::shipping::job::{Activity, FileQuery, Holders};

    #[tokio::test]
    async fn a_borrower_gets_every_byte_and_looks_like_no_reader() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_owned();
        let socket = root.join("socket");
        let content = Vec::from_iter((0..WINDOW + 1000).map(|at| (at % 251) as u8));
        std::fs::create_dir(root.join("pods")).unwrap();
        std::fs::write(root.join("pods/0.log"), &content).unwrap();
        let mut files = OpenFiles::new(root.clone());
        let pods = Dir::root(&root.join("pods")).unwrap();
        let lender = Lender {
            root,
            files: files.shared.clone(),
        };

        let borrow = move || {
            assert!(Loan::take(&socket, &["pods/../pods/0.log".into()]).is_err());
            Loan::take(&socket, &["pods/0.log".into()]).unwrap()
        };
        let tasks = tokio::task::LocalSet::new();
        let lend = async {
            lender.start(&folder.path().join("socket")).unwrap();
            spawn_blocking(borrow).await.unwrap()
        };
        let loan = tasks.run_until(lend).await;
        // The agent may begin to watch a file that is lent already.
        let id = files.add(&pods, "pods/0.log").unwrap();
        let mut read = vec![];
        loan.readers()[0].read_to_end(&mut read).unwrap();
        assert!(read == content);

        let query = FileQuery {
            id,
            needs_tail: false,
        };
        let facts = files.measure(query).unwrap();
        assert_eq!(facts.holders, Some(Holders::Nobody));
        drop(loan);
        files.drain();
        assert_eq!(files.take_activity(id), Some(Activity::default()));
    }
}
