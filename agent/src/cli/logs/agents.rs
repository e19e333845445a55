//! Asks agents for their logs, through the API server and with the caller's own rights.

use std::io::{self, Write};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use kube::api::AttachedProcess;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::protocol::{DATA, END, ERROR, MAX_FRAME, Request};
use super::summary::Summary;
use crate::cli::install::OwnPod;
use crate::kube::Api;
use crate::pod::{Phase, sanitize, whole_seconds};
use crate::shipping::{ListedLog, LogFilter, TextOptions};

const CONCURRENCY: usize = 32;
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// With `--tail` or `--since`, an agent goes through a whole log before it says anything.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Several times what an agent can have to list.
const MAX_LIST_BYTES: usize = 64 << 20;
const MAX_TEXT: usize = 300;
/// The container and the program in the chart's pods.
const CONTAINER: &str = "podhold";
const PROGRAM: &str = "/podhold";

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("you may not read kept logs: that needs create and get on pods/exec in namespace {0}")]
    Forbidden(Box<str>),
    #[error("the agent on node {node} does not answer: {why}")]
    Silent { node: Box<str>, why: String },
    #[error("the agent on node {0} has no log root, or is of an earlier release")]
    KeepsNoLogs(Box<str>),
    #[error("on node {node}, {why}")]
    Failed { node: Box<str>, why: String },
    #[error("cannot write: {0}")]
    Output(io::Error),
}

/// A log, and the agent that has it.
pub struct NodeLog<'a> {
    pub agent: &'a OwnPod,
    pub log: ListedLog,
}

/// One `podhold serve-logs` in an agent's pod.
pub struct Session<'a> {
    agent: &'a OwnPod,
    process: AttachedProcess,
    input: Box<dyn AsyncWrite + Unpin>,
    output: Box<dyn AsyncRead + Unpin>,
}

fn silent(agent: &OwnPod, why: impl ToString) -> AgentError {
    AgentError::Silent {
        node: agent.place().into(),
        why: sanitize(&why.to_string(), MAX_TEXT),
    }
}

fn timed_out(agent: &OwnPod, waited: Duration) -> AgentError {
    silent(agent, format!("nothing came in {}", whole_seconds(waited)))
}

impl<'a> Session<'a> {
    pub async fn open(api: &Api, agent: &'a OwnPod) -> Result<Self, AgentError> {
        let Some(flags) = &agent.log_flags else {
            return Err(AgentError::KeepsNoLogs(agent.place().into()));
        };
        if agent.pod.phase == Phase::Pending {
            return Err(silent(agent, "its pod is Pending"));
        }
        let mut command = vec![PROGRAM.into(), "serve-logs".into()];
        command.extend_from_slice(flags);
        let started = timeout(START_TIMEOUT, api.exec(&agent.pod.id, CONTAINER, command)).await;
        let mut process = match started {
            Ok(Ok(process)) => process,
            // An admission webhook's refusal is a 403 too, and has its own words.
            Ok(Err(error)) if error.code() == 403 && error.to_string().contains("pods/exec") => {
                return Err(AgentError::Forbidden(agent.pod.id.namespace.clone()));
            }
            Ok(Err(error)) if error.code() == 404 => {
                return Err(silent(agent, "its pod or its node has gone"));
            }
            Ok(Err(error)) => return Err(silent(agent, error)),
            Err(_) => return Err(timed_out(agent, START_TIMEOUT)),
        };
        Ok(Self {
            agent,
            input: Box::new(process.stdin().expect("it was asked for")),
            output: Box::new(process.stdout().expect("it was asked for")),
            process,
        })
    }

    /// After any error but `Failed`, the session is of no further use.
    pub async fn read(
        &mut self,
        log: &ListedLog,
        options: TextOptions,
        out: &mut impl Write,
    ) -> Result<(), AgentError> {
        let request = Request::Read {
            pod: log.pod_name(),
            container: log.container.clone(),
            restart: log.restart,
            options,
        };
        self.call(&request, |bytes| out.write_all(bytes)).await
    }

    async fn call_for_json<T: DeserializeOwned>(
        &mut self,
        request: &Request,
    ) -> Result<T, AgentError> {
        let mut json = vec![];
        let collect = |bytes: &[u8]| {
            json.extend_from_slice(bytes);
            match json.len() {
                ..MAX_LIST_BYTES => Ok(()),
                _ => Err(io::Error::other("an agent's list is too long")),
            }
        };
        self.call(request, collect).await?;
        serde_json::from_slice(&json).map_err(|error| silent(self.agent, error))
    }

    async fn call(
        &mut self,
        request: &Request,
        mut on_data: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), AgentError> {
        let mut line = serde_json::to_vec(request).expect("plain data serializes");
        line.push(b'\n');
        // If it can't be sent, no answer comes.
        _ = timeout(START_TIMEOUT, self.input.write_all(&line)).await;
        let mut bytes = vec![];
        loop {
            match timeout(ANSWER_TIMEOUT, self.read_frame(&mut bytes)).await {
                Ok(Ok(DATA)) => on_data(&bytes).map_err(AgentError::Output)?,
                Ok(Ok(END)) => return Ok(()),
                Ok(Ok(ERROR)) => {
                    return Err(AgentError::Failed {
                        node: self.agent.place().into(),
                        why: sanitize(&String::from_utf8_lossy(&bytes), MAX_TEXT),
                    });
                }
                Ok(_) => return Err(silent(self.agent, self.why_cut_off().await)),
                Err(_) => return Err(timed_out(self.agent, ANSWER_TIMEOUT)),
            }
        }
    }

    /// Returns the frame's kind.
    async fn read_frame(&mut self, bytes: &mut Vec<u8>) -> io::Result<u8> {
        let kind = self.output.read_u8().await?;
        let length = self.output.read_u32().await? as usize;
        if length > MAX_FRAME {
            return Err(io::ErrorKind::InvalidData.into());
        }
        bytes.resize(length, 0);
        self.output.read_exact(bytes).await?;
        Ok(kind)
    }

    async fn why_cut_off(&mut self) -> String {
        if let Some(status) = self.process.take_status()
            && let Ok(Some(status)) = timeout(Duration::from_secs(1), status).await
            && let Some(message) = status.message
        {
            return message;
        }
        "its answer was cut off".into()
    }
}

/// Sends each agent the same request, a few at a time.
fn ask_all<'a, T: DeserializeOwned>(
    api: &Api,
    agents: Vec<&'a OwnPod>,
    request: &Request,
) -> impl Stream<Item = Result<(&'a OwnPod, T), AgentError>> {
    let ask = async |agent| {
        let mut session = Session::open(api, agent).await?;
        Ok((agent, session.call_for_json(request).await?))
    };
    stream::iter(agents).map(ask).buffer_unordered(CONCURRENCY)
}

#[derive(Default)]
pub struct Listed<'a> {
    pub logs: Vec<NodeLog<'a>>,
    /// A sentence for each node whose logs are not known.
    pub problems: Vec<String>,
}

impl<'a> Listed<'a> {
    /// Fails only if the caller may not ask.
    pub async fn add_from(
        &mut self,
        api: &Api,
        agents: Vec<&'a OwnPod>,
        filter: &LogFilter,
    ) -> Result<(), AgentError> {
        let request = Request::List(filter.clone());
        let mut answers = std::pin::pin!(ask_all::<Vec<ListedLog>>(api, agents, &request));
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((agent, logs)) => self.add(agent, logs),
                Err(error @ AgentError::Forbidden(_)) => return Err(error),
                Err(error) => self.problems.push(error.to_string()),
            }
        }
        self.problems.sort();
        Ok(())
    }

    fn add(&mut self, agent: &'a OwnPod, logs: Vec<ListedLog>) {
        for mut log in logs {
            if !log.has_valid_names() {
                let node = agent.place();
                self.problems.push(format!(
                    "the agent on node {node} lists a log whose names no pod can have"
                ));
                return;
            }
            log.owner = log.owner.map(|owner| sanitize(&owner, MAX_TEXT).into());
            self.logs.push(NodeLog { agent, log });
        }
    }
}

/// Fails unless each agent answers.
pub async fn summarize(
    api: &Api,
    agents: Vec<&OwnPod>,
    filter: LogFilter,
) -> Result<Summary, AgentError> {
    let request = Request::Summarize(filter);
    let mut answers = std::pin::pin!(ask_all(api, agents, &request));
    let mut total = Summary::default();
    while let Some(answer) = answers.next().await {
        let (_, summary) = answer?;
        total.add(summary);
    }
    Ok(total)
}
