//! Child processes that cannot outlive the tests.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{tools::script, until};

/// A temporary folder and a process group. A janitor removes both, even after a `kill -9` of the tests.
pub struct Workspace {
    folder: PathBuf,
    /// Keeps the group's id from being reused.
    leader: Child,
    janitor: Child,
    serial: AtomicU32,
}

impl Default for Workspace {
    fn default() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("podhold-test-")
            .tempdir()
            .unwrap()
            .keep();
        let detached = |command: &mut Command| {
            command
                .stdout(Stdio::null())
                .process_group(0)
                .spawn()
                .unwrap()
        };
        let leader = detached(Command::new("sleep").arg("86400").stderr(Stdio::null()));
        let janitor = detached(
            script("janitor")
                .arg(leader.id().to_string())
                .arg(&folder)
                .stdin(Stdio::piped()),
        );
        Self {
            folder,
            leader,
            janitor,
            serial: AtomicU32::new(0),
        }
    }
}

impl Workspace {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn unique(&self, stem: &str) -> String {
        format!("{stem}-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Replaces the file in one step.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        let draft = self.path(&self.unique("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        self.spawn_with(name, command, |log| log.try_clone().unwrap().into())
    }

    pub fn spawn_with_stderr(
        &self,
        name: &str,
        command: &mut Command,
        stderr: impl Into<Stdio>,
    ) -> Process {
        self.spawn_with(name, command, |_| stderr.into())
    }

    fn spawn_with(
        &self,
        name: &str,
        command: &mut Command,
        stderr: impl FnOnce(&File) -> Stdio,
    ) -> Process {
        let log = self.path(&format!("{}.log", self.unique(name)));
        let file = File::create(&log).unwrap();
        command
            .stdin(Stdio::null())
            .stderr(stderr(&file))
            .stdout(file)
            .process_group(self.leader.id() as i32);
        Process {
            child: command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot start {name}: {error}")),
            log,
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = self.janitor.wait();
        let _ = self.leader.wait();
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        let status = self.child.try_wait().unwrap();
        assert!(
            status.is_none(),
            "{} ended with {status:?}:\n{}",
            self.log.display(),
            self.tail()
        );
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        until("the process ends", || self.child.try_wait().unwrap())
    }

    pub fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[derive(Debug)]
pub struct RunOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl RunOutput {
    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The errors of a run that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(matches!(self.code, Some(1..=100)), "{self:?}");
        self.stderr
    }
}

pub fn run(command: &mut Command) -> RunOutput {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    RunOutput {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}
