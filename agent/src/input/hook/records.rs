//! `POST /v1/records/C`. Under pressure it drops records, which can only make a hold longer.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::Arc,
    time::Duration,
};

use hyper::{
    StatusCode,
    header::{CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue},
};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use tracing::warn;

use super::{Hook, MAX_CONNECTIONS, Refusal, body, json};
use crate::{
    decide::{config::RecordFormat, engine::Input, state::Consumer, text::quoted},
    input::{
        records::{Batch, Buffer, Counts, Encoding, MAX_BODY, Unreadable},
        tokens::Caller,
    },
    server::{Request, Response, respond},
};

pub const ROUTE: &str = "/v1/records/";
const MAX_BYTES_AT_ONCE: usize = MAX_BODY + (1 << 20);
const LONGEST_QUEUE: Duration = Duration::from_secs(1);
/// The runtime stamps lines by this node's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(30);
/// So many times in a row with no digit below the microsecond are no accident.
const ROUNDED_RECORDS: u64 = 20;

pub struct Intake {
    /// Leaves connections free for acknowledgements.
    senders: Semaphore,
    bytes: Arc<Semaphore>,
    /// One batch at a time, on a thread of its own.
    parser: Arc<Semaphore>,
    spare: Cell<Option<Buffer>>,
    health: RefCell<HashMap<Consumer, Health>>,
}

#[derive(Default)]
struct Health {
    accepted: u64,
    has_nanoseconds: bool,
    warned: bool,
}

impl Intake {
    pub fn new() -> Self {
        Self {
            senders: Semaphore::new(MAX_CONNECTIONS / 4),
            bytes: Arc::new(Semaphore::new(MAX_BYTES_AT_ONCE)),
            parser: Arc::new(Semaphore::new(1)),
            spare: Cell::default(),
            health: RefCell::default(),
        }
    }

    /// Says once what is wrong with a shipper whose records have never been of use.
    fn diagnose(&self, consumer: &Consumer, batch: &Batch) {
        let mut health = self.health.borrow_mut();
        let health = health.entry(consumer.clone()).or_default();
        health.accepted += batch.counts.accepted;
        health.has_nanoseconds |= batch.has_nanoseconds;
        let problem = match (health.accepted, batch.counts) {
            (0, Counts { no_time: 1.., .. }) => {
                "carry no usable time; send the log line's own time, as RFC 3339 or whole nanoseconds"
            }
            (0, Counts { no_metadata: 1.., .. }) => {
                "carry no pod metadata; copy them after the Kubernetes filter, and check recordFormat"
            }
            (0, Counts { malformed: 1.., .. }) => {
                "cannot be parsed; check recordFormat and the shipper's output format"
            }
            (ROUNDED_RECORDS.., _) if !health.has_nanoseconds => {
                "have rounded times; send the log line's own time, to the nanosecond"
            }
            _ => return,
        };
        if !std::mem::replace(&mut health.warned, true) {
            warn!(consumer = &**consumer, "holds will run to their deadline: this consumer's records so far {problem}");
        }
    }
}

impl Hook {
    pub(super) async fn records(&self, request: Request, caller: &Caller) -> Result<Response, Refusal> {
        // An exporter may add its own path, such as /v1/logs.
        let name = request.uri().path()[ROUTE.len()..].split('/').next().unwrap_or_default();
        let consumer = self.authorize(caller, name)?;
        let format = self.config.borrow().consumers.get(&consumer).and_then(|spec| spec.record_format.clone());
        let format =
            format.ok_or_else(|| Refusal::UnknownConsumer(format!("consumer {consumer} has no recordFormat")))?;
        let header = |name| {
            request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default()
        };
        let is_json = header(CONTENT_TYPE).contains("json");
        let encoding = Encoding::named(&header(CONTENT_ENCODING)).ok_or_else(|| {
            Refusal::Malformed(format!(
                "Content-Encoding {} is not gzip, deflate or snappy",
                quoted(&header(CONTENT_ENCODING))
            ))
        })?;
        if self.mailbox.ask(|engine, _| engine.is_ready()).await != Some(true) {
            return Err(Refusal::NotReady);
        }

        let is_otlp = format == RecordFormat::Otlp;
        let counts = match self.parse(request, format, is_json, encoding).await? {
            Some(batch) => self.take(&consumer, batch).await,
            None => Counts { dropped: 1, ..Counts::default() },
        };
        self.api.metrics.dropped_batches.of(&consumer).inc_by(counts.dropped);
        if counts.malformed > 0 && counts.accepted + counts.no_metadata + counts.no_time == 0 {
            return Err(Refusal::Malformed(format!(
                "no record in the body fits the recordFormat of consumer {consumer}"
            )));
        }
        let mut response = match (is_otlp, is_json) {
            (true, true) => respond(StatusCode::OK, "application/json", "{}"),
            (true, false) => respond(StatusCode::OK, "application/x-protobuf", ""),
            (false, _) => json(StatusCode::OK, &counts),
        };
        // In a crowd of senders, none may sit on a connection that an acknowledgement needs.
        if counts.dropped > 0 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// `None` if there is no room or time for it.
    async fn parse(
        &self,
        request: Request,
        format: RecordFormat,
        is_json: bool,
        encoding: Encoding,
    ) -> Result<Option<Batch>, Refusal> {
        let intake = &self.intake;
        let Ok(_place) = intake.senders.try_acquire() else { return Ok(None) };
        let Some(buffer) = intake.spare.take().or_else(|| Buffer::new().ok()) else { return Ok(None) };
        let Some((mut buffer, share)) = body::read(request, MAX_BODY, &intake.bytes, buffer, Buffer::push).await?
        else {
            return Ok(None);
        };
        let Ok(Ok(turn)) = timeout(LONGEST_QUEUE, intake.parser.clone().acquire_owned()).await else { return Ok(None) };
        let horizon = self.api.clock.now() + CLOCK_SLACK;
        let parsed = spawn_blocking(move || {
            // Held here, since the work goes on even if the sender hangs up.
            let _permits = (share, turn);
            (Batch::read(&format, is_json, encoding, &mut buffer, horizon), buffer.emptied())
        });
        let (batch, spare) = parsed.await.expect("parsing does not panic");
        intake.spare.set(spare);
        batch.map(Some).map_err(|error| match error {
            Unreadable::TooLarge => Refusal::TooLarge(error.to_string()),
            Unreadable::Corrupt(_) => Refusal::Malformed(error.to_string()),
        })
    }

    async fn take(&self, consumer: &Consumer, batch: Batch) -> Counts {
        let counts = batch.counts;
        let Counts { accepted, no_metadata, no_time, malformed, .. } = counts;
        for (result, count) in
            [("accepted", accepted), ("no_metadata", no_metadata), ("no_time", no_time), ("malformed", malformed)]
        {
            self.api.metrics.records(consumer, result, count);
        }
        self.intake.diagnose(consumer, &batch);
        self.mailbox.tell(Input::Records { consumer: consumer.clone(), seen: batch.into_progress() }).await;
        counts
    }
}
