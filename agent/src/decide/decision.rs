//! The result of a decision about one pod.

use crate::model::{
    request::{Request, Write},
    time::Time,
};

/// What one decision wants now, and when it must be made again.
#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub request: Option<Request>,
    pub wake: Option<Time>,
}

impl Decision {
    pub fn write(write: Write) -> Self {
        Self { request: Some(Request::Write(write)), wake: None }
    }
}
