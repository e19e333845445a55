//! The connection to the API server: requests, watches, Events, retries and the clock. It knows no feature.
//!
//! # Flow
//!
//! `kubeconfig` finds the cluster, and `connection` builds the HTTP client for [`Api`]. All else goes through that:
//! `watch` lists and then follows a collection, `pod_writer` sends patches and deletes, and `events` sends Events
//! from a queue. Each good answer's `Date` header corrects `clock`.
//!
//! # Guarantees
//!
//! - [`Api`] tries each request once, and each wait has a bound. The caller decides on retries, by [`Failure`].
//! - A write names the pod's UID, so it can't hit a successor of the same name.
//! - A list is read item by item, and is never in memory whole.
//!
//! # Caveats
//!
//! An Event that is refused, or that finds the queue full, is dropped and counted.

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
