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
        Self::request(Request::Write(write))
    }

    pub fn request(request: Request) -> Self {
        Self { request: Some(request), wake: None }
    }

    pub fn wait(until: Time) -> Self {
        Self { request: None, wake: Some(until) }
    }
}
