//! Plain types. Nothing here decides anything.

pub mod analysis_run;
pub mod backoff;
pub mod checkpoint;
pub mod detach;
pub mod duration;
pub mod evidence;
pub mod glob;
pub mod hash;
pub mod job_policy;
pub mod labels;
pub mod log;
pub mod missing_ack;
pub mod owner;
pub mod pending;
pub mod phase;
pub mod pod;
pub mod refusal;
pub mod request;
pub mod role;
pub mod selector;
pub mod state;
pub mod state_format;
pub mod text;
pub mod time;
