//! The way into the loop that owns the engine.

use tokio::sync::{mpsc, oneshot};

use crate::decide::{
    engine::{AckResult, Engine, Input},
    pod::Uid,
    state::Consumer,
    time::Time,
};

/// Small, so that a list of pods waits in the socket and not in memory.
const CAPACITY: usize = 64;

type Question = Box<dyn FnOnce(&Engine, Time)>;

pub enum Message {
    Input(Input),
    Ack { consumer: Consumer, uid: Uid, answer: oneshot::Sender<AckResult> },
    Question(Question),
}

/// The loop outlives every sender, so a message is lost only as the process exits.
#[derive(Clone)]
pub struct Mailbox(mpsc::Sender<Message>);

impl Mailbox {
    pub fn new() -> (Self, mpsc::Receiver<Message>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    pub async fn tell(&self, input: Input) {
        let _ = self.0.send(Message::Input(input)).await;
    }

    pub async fn acknowledge(&self, consumer: Consumer, uid: Uid) -> oneshot::Receiver<AckResult> {
        let (answer, receiver) = oneshot::channel();
        let _ = self.0.send(Message::Ack { consumer, uid, answer }).await;
        receiver
    }

    pub async fn ask<T: 'static>(&self, question: impl FnOnce(&Engine, Time) -> T + 'static) -> Option<T> {
        let (answer, receiver) = oneshot::channel();
        let question = Box::new(move |engine: &Engine, now| drop(answer.send(question(engine, now))));
        self.0.send(Message::Question(question)).await.ok()?;
        receiver.await.ok()
    }
}
