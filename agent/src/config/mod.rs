//! The configuration file as a whole, a pod's annotations, which rule applies to a pod, and reloading.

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
