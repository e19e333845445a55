//! Runs shipping's jobs one at a time, off the main thread, since a disk can stall.

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};

use super::handle::EngineHandle;
use crate::engine::messages::Input;
use crate::shipping::{LogJob, LogStore};

/// Shipping has one job under way at a time. The task ends once the sender is dropped.
pub fn start_log_worker(
    mut store: LogStore,
    engine: EngineHandle,
) -> (mpsc::Sender<Box<LogJob>>, JoinHandle<()>) {
    let (queue, mut jobs) = mpsc::channel::<Box<LogJob>>(1);
    let worker = spawn_local(async move {
        while let Some(job) = jobs.recv().await {
            let input;
            (input, store) = spawn_blocking(|| (store.perform(*job), store))
                .await
                .expect("log work does not panic");
            engine.send(Input::Logs(input)).await;
        }
    });
    (queue, worker)
}
