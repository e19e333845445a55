//! `podhold logs --output-dir`: saves each log as a file, laid out as the kubelet's are.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};

use super::agents::{AgentError, NodeLog, Session};
use super::find::Found;
use super::list::{name_of, why_not_kept};
use crate::cli::console::{CommandResult, Problems, counted, print};
use crate::kube::Api;
use crate::pod::sanitize_path;
use crate::shipping::{ListedLog, TextOptions};

/// So many agents send logs at a time.
const CONCURRENCY: usize = 8;

struct Saver<'a> {
    api: &'a Api,
    folder: &'a Path,
    timestamps: bool,
    total: usize,
    saved: Cell<usize>,
    failed: Cell<usize>,
}

pub async fn run(api: &Api, found: Found<'_>, folder: &Path, timestamps: bool) -> CommandResult {
    let shown = sanitize_path(folder);
    fs::create_dir_all(folder)
        .map_err(|error| format!("cannot make the folder {shown}: {error}"))?;
    let Found {
        mut logs,
        mut problems,
        ..
    } = found;
    let saver = Saver {
        api,
        folder,
        timestamps,
        total: logs.len(),
        saved: Cell::new(0),
        failed: Cell::new(0),
    };
    logs.sort_by_key(|found| &found.agent.pod.id.name);
    let by_agent = logs.chunk_by(|a, b| std::ptr::eq(a.agent, b.agent));
    stream::iter(by_agent)
        .for_each_concurrent(CONCURRENCY, |logs| saver.save_all(logs))
        .await;

    let saved = counted(saver.saved.get(), "log");
    print(&format!("Saved {saved} in {shown}."));
    if saver.failed.get() > 0 {
        let failed = saver.failed.get();
        problems.push(format!(
            "could not get {failed} of {}",
            counted(saver.total, "log")
        ));
    }
    Problems::or_ok(problems)
}

impl Saver<'_> {
    /// The logs are all one agent's.
    async fn save_all(&self, logs: &[NodeLog<'_>]) {
        let agent = logs[0].agent;
        let open = async || Session::open(self.api, agent).await;
        let mut session = open().await;
        for NodeLog { log, .. } in logs {
            let saved = match &mut session {
                _ if !log.kept => {
                    self.report(Err(why_not_kept(log)));
                    continue;
                }
                Err(error) => {
                    self.report(Err(format!("cannot get {}: {error}", name_of(log))));
                    continue;
                }
                Ok(session) => self.save(session, log).await,
            };
            match saved {
                Ok(path) if log.partial => self.report(Ok(format!(
                    "{}, without the rotated parts that are no longer kept",
                    sanitize_path(&path)
                ))),
                Ok(path) => self.report(Ok(sanitize_path(&path))),
                Err(error) => {
                    self.report(Err(format!("cannot get {}: {error}", name_of(log))));
                    if !matches!(error, AgentError::Failed { .. }) {
                        session = open().await;
                    }
                }
            }
        }
    }

    /// The file appears only when it is whole.
    async fn save(
        &self,
        session: &mut Session<'_>,
        log: &ListedLog,
    ) -> Result<PathBuf, AgentError> {
        let folder = self
            .folder
            .join(log.pod_name().folder())
            .join(&*log.container);
        let path = folder.join(format!("{}.log", log.restart));
        let draft = path.with_extension("part");
        fs::create_dir_all(&folder).map_err(AgentError::Output)?;
        let mut file = File::create(&draft).map_err(AgentError::Output)?;
        let options = TextOptions {
            timestamps: self.timestamps,
            ..TextOptions::default()
        };
        if let Err(error) = session.read(log, options, &mut file).await {
            _ = fs::remove_file(&draft);
            return Err(error);
        }
        fs::rename(&draft, &path).map_err(AgentError::Output)?;
        Ok(path)
    }

    fn report(&self, outcome: Result<String, String>) {
        let count = if outcome.is_ok() {
            &self.saved
        } else {
            &self.failed
        };
        count.set(count.get() + 1);
        let (Ok(words) | Err(words)) = outcome;
        let done = self.saved.get() + self.failed.get();
        eprintln!("[{done}/{}] {words}", self.total);
    }
}
