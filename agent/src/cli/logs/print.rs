//! `podhold logs POD`.

use std::io::{self, ErrorKind, Write};

use super::agents::{AgentError, NodeLog, Session};
use super::choose::choose;
use super::find::Found;
use super::list::{name_of, why_not_kept};
use crate::cli::args::LogsArgs;
use crate::cli::console::{CommandResult, Problems, examples};
use crate::kube::Api;
use crate::shipping::{LogFilter, Target, TextOptions};

pub async fn run(
    api: &Api,
    found: Found<'_>,
    filter: &LogFilter,
    args: &LogsArgs,
) -> CommandResult {
    if found.logs.is_empty() {
        return Err(why_none(&found, filter).into());
    }
    let choice = choose(&found.logs, found.pod.as_deref(), args)?;
    for note in &choice.notes {
        eprintln!("podhold: {note}");
    }
    for problem in &found.problems {
        eprintln!("podhold: warning: there may be a newer log, since {problem}");
    }

    let mut problems = vec![];
    let mut out = io::stdout().lock();
    for NodeLog { agent, log } in choice.logs {
        if !log.kept {
            problems.push(why_not_kept(log));
            continue;
        }
        if log.partial {
            eprintln!(
                "podhold: {} was rotated, and not all of its parts are kept",
                name_of(log)
            );
        }
        let mut options = TextOptions {
            timestamps: args.timestamps,
            since: args.since.map(|since| filter.asked_at - since),
            tail: args.tail.and_then(|lines| lines.try_into().ok()),
            ..TextOptions::default()
        };
        if args.prefix {
            options.prefix = format!("[pod/{}/{}] ", log.pod, log.container);
        }
        let mut session = Session::open(api, agent).await?;
        let read = session.read(log, options, &mut out).await;
        match read.and_then(|()| out.flush().map_err(AgentError::Output)) {
            Ok(()) => {}
            // As under `| head`.
            Err(AgentError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {
                return Ok(());
            }
            Err(error) => problems.push(format!("cannot get {}: {error}", name_of(log))),
        }
    }
    Problems::or_ok(problems)
}

fn why_none(found: &Found, filter: &LogFilter) -> String {
    let mut what = filter
        .target
        .as_ref()
        .map_or("any pod".into(), ToString::to_string);
    if let Some(uid) = &filter.uid {
        what += &format!(" with UID {uid}");
    }
    if let Some(namespace) = &filter.namespace {
        what += &format!(" in namespace {namespace}");
    }
    let why = match &found.pod {
        _ if !found.problems.is_empty() => examples(&found.problems),
        Some(pod)
            if pod
                .containers
                .iter()
                .all(|container| container.id.is_none()) =>
        {
            "none of its containers has started".into()
        }
        Some(_) if filter.uid.is_none() => {
            "podhold status says whether a rule selects it, and kubectl logs can show it".into()
        }
        None if filter.target.as_ref().is_some_and(Target::is_pod) => {
            "no agent has kept one; if that is the name of a Job, write job/NAME".into()
        }
        _ => "no agent has kept one, or remembers one".into(),
    };
    format!("found no log of {what}: {why}")
}
