//! The connection to the API server: requests, watches, Events, retries and the clock. It knows no feature.

mod client;
mod clock;
mod connection;
mod error;
mod event_queue;
mod events;
mod kubeconfig;
mod list_items;
mod object;
mod pod_writer;
mod watch;

pub use client::{Api, BuiltRequest, REQUEST_TIMEOUT, Verb, collection, pod_collection};
pub use clock::{Clock, system_time};
pub use error::{ApiError, Failure, RetryPolicy};
pub use events::{
    ANNOTATION_IGNORED, EVENT_DETAILS, Event, InvolvedObject, Recorder, RemovalReason,
    STUCK_PENDING,
};
pub use kubeconfig::ClusterChoice;
pub use object::{Object, ObjectMetadata};
pub use pod_writer::PodWriter;
pub use watch::{RawEvent, WatchSpec, list_and_watch};
