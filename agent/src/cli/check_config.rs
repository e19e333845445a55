//! `podhold check-config`.

use std::path::Path;

use super::console::{CommandResult, print};
use crate::{
    input::config_file::ConfigFile,
    model::{duration, text::sanitize_path},
};

/// Token files are not opened: they exist only where the agent runs.
pub fn run(path: &Path) -> CommandResult {
    let (config, warnings) = ConfigFile::read_blocking(path).parse()?;
    warnings.iter().for_each(|warning| eprintln!("podhold: warning: {warning}"));
    let max_hold = config.limits.max_hold;
    for rule in config.hold.iter().filter(|rule| rule.settings.delay.max(rule.settings.ack_timeout) > Some(max_hold)) {
        print(&format!("note: limits.maxHold cuts the holds of {} to {}", rule.name, duration::format(max_hold)));
    }
    print(&format!("{}: ok", sanitize_path(path)));
    Ok(())
}
