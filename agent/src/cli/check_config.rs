//! `podhold check-config`.

use std::path::Path;

use super::console::{CommandResult, print};
use crate::{
    config::policy::DEFAULT_ACK_TIMEOUT,
    input::config_file::ConfigFile,
    model::{duration, state::Consumer, text::sanitize_path},
};

/// Token files are not opened: they exist only where the agent runs.
pub fn run(path: &Path) -> CommandResult {
    let (config, warnings) = ConfigFile::read_blocking(path).parse()?;
    warnings.iter().for_each(|warning| eprintln!("podhold: warning: {warning}"));
    let max_hold = config.limits.max_hold;
    for rule in config.hold.iter().filter(|rule| rule.settings.delay.max(rule.settings.ack_timeout) > Some(max_hold)) {
        print(&format!("note: limits.maxHold cuts the holds of {} to {}", rule.name, duration::format(max_hold)));
    }
    for rule in &config.hold {
        let wait =
            rule.settings.ack_timeout.unwrap_or(DEFAULT_ACK_TIMEOUT).max(rule.settings.delay.unwrap_or_default());
        let settles_too_late = |name: &&Consumer| config.checkpoint_of(name).is_some_and(|spec| spec.settle >= wait);
        for name in rule.settings.wait_for.iter().flatten().filter(settles_too_late) {
            print(&format!("note: every hold of {} will expire before consumer {name} has settled", rule.name));
        }
    }
    for rule in config.pending.iter().filter(|rule| rule.settings.can_remove() && rule.matcher.owner_kinds.is_empty()) {
        print(&format!(
            "note: {} names no ownerKinds; a StatefulSet or DaemonSet replaces a removed pod without end",
            rule.name
        ));
    }
    print(&format!("{}: ok", sanitize_path(path)));
    Ok(())
}
