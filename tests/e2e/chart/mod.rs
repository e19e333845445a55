//! What Helm renders, and what the API server makes of it.

mod hold_at_creation;
mod monitoring;
pub mod rendering;
mod values;
