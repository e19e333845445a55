//! With a real kubelet, containerd and the controllers. These need root.

mod argo;
mod causes;
mod check;
mod config_check;
mod container_image;
mod going_away;
mod hold_at_creation;
pub mod holds;
pub mod kept_logs;
pub mod log_stories;
mod logs_command;
mod manual;
mod pending;
mod real_shippers;
mod removals;
mod rollout;
mod shippers;
mod tekton;
mod uninstall;
