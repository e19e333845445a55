//! Plain types. Nothing here decides anything.

pub mod analysis_run;
pub mod backoff;
pub mod checkpoint;
pub mod duration;
pub mod evidence;
pub mod glob;
pub mod hash;
pub mod labels;
pub mod log;
pub mod missing_ack;
pub mod owner;
pub mod pending;
pub mod phase;
pub mod pod;
pub mod request;
pub mod role;
pub mod selector;
pub mod state;
pub mod state_format;
pub mod text;
pub mod time;
