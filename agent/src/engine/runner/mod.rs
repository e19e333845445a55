//! Runs the engine: feeds it with watches, carries out its actions, and hands back their results.

mod event_loop;
mod handle;
mod log_worker;
mod node_keeper;
mod report;
mod requests;
mod watches;

pub use event_loop::EventLoop;
pub use handle::EngineHandle;
pub use log_worker::start_log_worker;
pub use node_keeper::keep_node;
pub use requests::RequestRunner;
pub use watches::{read_pod, watch_pods};
