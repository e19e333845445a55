//! Runs shipping's jobs one at a time, off the main thread, since a disk can stall.

use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, spawn_local};

use super::handle::EngineHandle;
use crate::engine::messages::Input;
use crate::shipping::{LogJob, LogStore};

/// The queue is bounded by shipping, which has one scan for each pod and one read of checkpoints under way.
pub fn start_log_worker(mut store: LogStore, engine: EngineHandle) -> mpsc::UnboundedSender<LogJob> {
    let (queue, mut jobs) = mpsc::unbounded_channel();
    spawn_local(async move {
        while let Some(job) = jobs.recv().await {
            let input;
            (input, store) = spawn_blocking(|| (store.perform(job), store)).await.expect("log work does not panic");
            if let Some(input) = input {
                engine.send(Input::Logs(input)).await;
            }
        }
    });
    queue
}
