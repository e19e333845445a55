//! `POST /v1/records/C`. Under pressure it drops records, which can only make a hold longer.

use std::cell::{Cell, RefCell};
use std::{collections::HashMap, sync::Arc, time::Duration};

use hyper::header::{CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::{StatusCode, body::Body};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use tracing::warn;

use super::server::{HttpRequest, HttpResponse, respond, respond_json};
use super::{auth::Auth, body, error::HookError, tokens::Caller};
use crate::engine::{EngineHandle, Input};
use crate::kube::{Api, system_time};
use crate::pod::{Consumer, quoted};
use crate::shipping::{
    Batch, Buffer, DecodeError, Encoding, LogInput, MAX_BODY, RecordCounts, RecordFormat,
};
use crate::telemetry::LogThrottle;

pub const RECORDS_PATH: &str = "/v1/records/";
/// A quarter of the connections, which leaves the rest for acknowledgements.
const MAX_SENDERS: usize = 64;
const MAX_BYTES_AT_ONCE: usize = MAX_BODY + (1 << 20);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);
/// Fluent Bit posts one such batch for each container, all at once. They cost little, so they wait their turn.
const SMALL_BODY: u64 = 256 << 10;
const SMALL_QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// The runtime stamps lines by this node's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
/// So many times in a row with no digit below the microsecond are no accident.
const ROUNDED_RECORDS: u64 = 20;

pub struct RecordsRoute {
    auth: Auth,
    engine: EngineHandle,
    api: Api,
    senders: Semaphore,
    bytes: Arc<Semaphore>,
    /// One batch at a time, on a thread of its own.
    parser: Arc<Semaphore>,
    spare: Cell<Option<Buffer>>,
    health: RefCell<HashMap<Consumer, ShipperHealth>>,
    throttle: RefCell<LogThrottle<Consumer>>,
}

#[derive(Default)]
struct ShipperHealth {
    accepted: u64,
    has_nanoseconds: bool,
}

impl RecordsRoute {
    pub fn new(auth: Auth, engine: EngineHandle, api: Api) -> Self {
        Self {
            auth,
            engine,
            api,
            throttle: RefCell::new(LogThrottle::once()),
            senders: Semaphore::new(MAX_SENDERS),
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
            (0, RecordCounts { no_time: 1.., .. }) => {
                "carry no usable time; send the log line's own time, as RFC 3339 or whole nanoseconds"
            }
            (
                0,
                RecordCounts {
                    no_metadata: 1.., ..
                },
            ) => {
                "carry no pod metadata; copy them after the Kubernetes filter, and check recordFormat"
            }
            (0, RecordCounts { malformed: 1.., .. }) => {
                "cannot be parsed; check recordFormat and the shipper's output format"
            }
            (ROUNDED_RECORDS.., _) if !health.has_nanoseconds => {
                "have rounded times; send the log line's own time, to the nanosecond"
            }
            _ => return,
        };
        if self.throttle.borrow_mut().allows(consumer.clone()) {
            warn!(
                consumer = &**consumer,
                "holds will run to their deadline: this consumer's records so far {problem}"
            );
        }
    }

    pub async fn post(
        &self,
        request: HttpRequest,
        caller: &Caller,
    ) -> Result<HttpResponse, HookError> {
        // An exporter may add its own path, such as /v1/logs.
        let name = request.uri().path()[RECORDS_PATH.len()..]
            .split('/')
            .next()
            .unwrap_or_default();
        let (consumer, format) = self.auth.authorize_records(caller, name)?;
        let header = |name| {
            request
                .headers()
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .unwrap_or_default()
        };
        let is_json = header(CONTENT_TYPE).contains("json");
        let encoding = Encoding::named(&header(CONTENT_ENCODING)).ok_or_else(|| {
            HookError::Malformed(format!(
                "Content-Encoding {} is not gzip, deflate or snappy",
                quoted(&header(CONTENT_ENCODING))
            ))
        })?;
        if !self.engine.is_ready().await {
            return Err(HookError::NotReady);
        }

        let is_otlp = format == RecordFormat::Otlp;
        let counts = match self.parse(request, format, is_json, encoding).await? {
            Some(batch) => self.submit_batch(&consumer, batch).await,
            None => RecordCounts {
                dropped: 1,
                ..RecordCounts::default()
            },
        };
        self.api
            .metrics
            .dropped_batches
            .with([self.api.metrics.consumer(&consumer)])
            .inc_by(counts.dropped);
        if counts.malformed > 0 && counts.accepted + counts.no_metadata + counts.no_time == 0 {
            return Err(HookError::Malformed(format!(
                "no record in the body fits the recordFormat of consumer {consumer}"
            )));
        }
        let mut response = match (is_otlp, is_json) {
            (true, true) => respond(StatusCode::OK, "application/json", "{}"),
            (true, false) => respond(StatusCode::OK, "application/x-protobuf", ""),
            (false, _) => respond_json(StatusCode::OK, &counts),
        };
        // In a crowd of senders, none may sit on a connection that an acknowledgement needs.
        if counts.dropped > 0 {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// `None` if there is no room or time for it.
    async fn parse(
        &self,
        request: HttpRequest,
        format: RecordFormat,
        is_json: bool,
        encoding: Encoding,
    ) -> Result<Option<Batch>, HookError> {
        let (for_sender, for_parser) = match request.body().size_hint().lower() {
            ..=SMALL_BODY => (SMALL_QUEUE_TIMEOUT, SMALL_QUEUE_TIMEOUT),
            _ => (Duration::ZERO, QUEUE_TIMEOUT),
        };
        let Ok(Ok(_permit)) = timeout(for_sender, self.senders.acquire()).await else {
            return Ok(None);
        };
        let Some(buffer) = self.spare.take().or_else(|| Buffer::new().ok()) else {
            return Ok(None);
        };
        let Some((mut buffer, share)) =
            body::read(request, MAX_BODY, &self.bytes, buffer, Buffer::push).await?
        else {
            return Ok(None);
        };
        let Ok(Ok(parser_permit)) = timeout(for_parser, self.parser.clone().acquire_owned()).await
        else {
            return Ok(None);
        };
        let latest_valid_time = self.api.clock.now().max(system_time()) + CLOCK_SKEW;
        let parsed = spawn_blocking(move || {
            // Held here, since the work goes on even if the sender hangs up.
            let _permits = (share, parser_permit);
            (
                Batch::read(&format, is_json, encoding, &mut buffer, latest_valid_time),
                buffer.emptied(),
            )
        });
        let (batch, spare) = parsed.await.expect("parsing does not panic");
        self.spare.set(spare);
        batch.map(Some).map_err(|error| match error {
            DecodeError::TooLarge => HookError::TooLarge(error.to_string()),
            DecodeError::Corrupt(_) => HookError::Malformed(error.to_string()),
        })
    }

    async fn submit_batch(&self, consumer: &Consumer, batch: Batch) -> RecordCounts {
        let counts = batch.counts;
        let RecordCounts {
            accepted,
            no_metadata,
            no_time,
            malformed,
            ..
        } = counts;
        for (result, count) in [
            ("accepted", accepted),
            ("no_metadata", no_metadata),
            ("no_time", no_time),
            ("malformed", malformed),
        ] {
            self.api
                .metrics
                .records
                .with([self.api.metrics.consumer(consumer), result])
                .inc_by(count);
        }
        self.diagnose(consumer, &batch);
        self.engine
            .send(Input::Logs(LogInput::Records(
                consumer.clone(),
                batch.into_progress(),
            )))
            .await;
        counts
    }
}
