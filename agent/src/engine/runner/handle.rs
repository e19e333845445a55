//! The way into the loop that owns the engine.

use tokio::sync::{mpsc, oneshot};

use crate::engine::messages::{AckResult, Input};
use crate::engine::state::Engine;
use crate::pod::{Consumer, Time, Uid};

/// Small, so that a list of pods waits in the socket and not in memory.
const CAPACITY: usize = 64;

type Query = Box<dyn FnOnce(&Engine, Time)>;

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every message is an input"
)]
pub enum LoopMessage {
    Input(Input),
    Ack {
        consumer: Consumer,
        uid: Uid,
        answer: oneshot::Sender<AckResult>,
    },
    Query(Query),
}

/// The loop outlives every sender, so a message is lost only as the process exits.
#[derive(Clone)]
pub struct EngineHandle(mpsc::Sender<LoopMessage>);

impl EngineHandle {
    pub fn new() -> (Self, mpsc::Receiver<LoopMessage>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    pub async fn send(&self, input: Input) {
        let _ = self.0.send(LoopMessage::Input(input)).await;
    }

    /// For news that is repeated, and may be lost while the loop is busy. Returns true if it was taken.
    pub fn try_send(&self, input: Input) -> bool {
        self.0.try_send(LoopMessage::Input(input)).is_ok()
    }

    pub async fn acknowledge(&self, consumer: Consumer, uid: Uid) -> oneshot::Receiver<AckResult> {
        let (answer, receiver) = oneshot::channel();
        let _ = self
            .0
            .send(LoopMessage::Ack {
                consumer,
                uid,
                answer,
            })
            .await;
        receiver
    }

    pub async fn is_ready(&self) -> bool {
        self.query(|engine, _| engine.is_ready()).await == Some(true)
    }

    pub async fn query<T: 'static>(
        &self,
        query: impl FnOnce(&Engine, Time) -> T + 'static,
    ) -> Option<T> {
        let (answer, receiver) = oneshot::channel();
        let query = Box::new(move |engine: &Engine, now| drop(answer.send(query(engine, now))));
        self.0.send(LoopMessage::Query(query)).await.ok()?;
        receiver.await.ok()
    }
}
