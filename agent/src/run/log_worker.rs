//! Runs the engine's jobs on log files one at a time, off the main thread, since a disk can stall.

use tokio::{
    sync::mpsc,
    task::{spawn_blocking, spawn_local},
};

use crate::{input::engine_handle::EngineHandle, logs::store::LogStore, model::log::LogJob};

/// The queue is bounded by the engine, which has one scan for each pod and one read of checkpoints under way.
pub struct LogWorker(mpsc::UnboundedSender<LogJob>);

impl LogWorker {
    pub fn start(mut store: LogStore, engine: EngineHandle) -> Self {
        let (queue, mut jobs) = mpsc::unbounded_channel();
        spawn_local(async move {
            while let Some(job) = jobs.recv().await {
                let input;
                (input, store) = spawn_blocking(|| (store.perform(job), store)).await.expect("log work does not panic");
                if let Some(input) = input {
                    engine.send(input).await;
                }
            }
        });
        Self(queue)
    }

    pub fn queue(&self, job: LogJob) {
        let _ = self.0.send(job);
    }
}
