//! `podhold serve-logs`: the half of `podhold logs` that runs on the node.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::{self, Receiver};

use super::protocol::{DataFrames, END, ERROR, MAX_FRAME, Request, write_frame};
use super::summary::Summary;
use crate::cli::args::ServeLogsArgs;
use crate::cli::console::CommandResult;
use crate::config::{Config, ConfigFile};
use crate::shipping::Archive;

/// Ends only when its input does. If it ended first, the runtime could drop output that a slow caller has yet to take.
pub async fn serve(args: ServeLogsArgs) -> CommandResult {
    let config = match &args.config {
        Some(path) => ConfigFile::read(path).await.load().ok(),
        None => Some(Config::default()),
    };
    let archive = Archive {
        root: args.log_root,
        socket: args.log_socket,
        keep_logs_for: config.map(|config| config.limits.keep_logs_for),
    };
    let mut out = io::stdout().lock();
    for request in requests() {
        match answer(&archive, &request, &mut out) {
            Ok(()) => write_frame(&mut out, END, &[])?,
            Err(error) => write_frame(&mut out, ERROR, error.to_string().as_bytes())?,
        }
    }
    Ok(())
}

/// Ends the process at the end of the input, even in the middle of an answer: once the caller has gone, the runtime
/// leaves the output open and never reads it again.
fn requests() -> Receiver<String> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        for request in io::stdin().lines().map_while(Result::ok) {
            _ = sender.send(request);
        }
        std::process::exit(0);
    });
    receiver
}

fn answer(archive: &Archive, request: &str, out: impl Write) -> io::Result<()> {
    let mut data = BufWriter::with_capacity(MAX_FRAME, DataFrames(out));
    match serde_json::from_str(request)? {
        Request::List(filter) => serde_json::to_writer(&mut data, &archive.list(&filter)?)?,
        Request::Summarize(filter) => {
            serde_json::to_writer(&mut data, &Summary::of(&archive.list(&filter)?))?
        }
        Request::Read {
            pod,
            container,
            restart,
            options,
        } => archive.write_log(pod, &container, restart, &options, &mut data)?,
    }
    data.flush()
}
