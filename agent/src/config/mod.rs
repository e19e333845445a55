//! The configuration file as a whole, a pod's annotations, which rule applies to a pod, and reloading.
//!
//! # Flow
//!
//! 1. `reload` reads the file, at the start and whenever it changes.
//! 2. `yaml` turns it into plain values, and `document` turns those into the types of `schema`. `parse` joins the two.
//! 3. `validate` and `shadowing` check what the types can't.
//! 4. For each pod, `rule` finds the first rule of each list that matches, and `annotations` reads what the pod
//!    asks for itself. `policy` joins them into a [`Policy`].
//!
//! A feature's own keys are not here, but in its `settings.rs`.
//!
//! # Guarantees
//!
//! - Each error names its line and key, and one reading finds many.
//! - A file with an error changes nothing: the last good configuration stays in force.
//!
//! # Caveats
//!
//! A change reaches the agents and the sweeper at different times, so for a while they can run different rules.

mod annotations;
mod document;
mod file;
#[cfg(test)]
mod json_schema;
mod parse;
mod policy;
mod reload;
mod rule;
mod schema;
mod settings_list;
mod shadowing;
mod validate;
mod yaml;

pub use annotations::{IgnoredAnnotation, condense};
pub use file::{FileReader, POLL};
pub use policy::Policy;
pub use reload::{ConfigFile, ConfigText, config_hash, parse_config};
pub use rule::{Exclusion, Feature, MatchedRule};
pub use schema::{Config, ConsumerSpec};
pub use settings_list::{SettingsList, list_settings};
