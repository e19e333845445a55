//! `podhold check-config`.

use std::path::PathBuf;

use super::args::ConfigArgs;
use super::console::{CommandResult, Problems, print};
use crate::config::{Config, ConfigText, parse_config};
use crate::hold::HoldSettings;
use crate::pod::{Consumer, Phase, Settings, duration};

pub fn read(paths: &[PathBuf]) -> CommandResult<Vec<ConfigText>> {
    Ok(paths
        .iter()
        .map(|path| ConfigText::of_argument(path))
        .collect::<Result<_, _>>()?)
}

/// Prints the warnings.
pub fn load(files: &[ConfigText], is_values: bool) -> CommandResult<Config> {
    let (config, warnings) = parse_config(files, is_values).map_err(|mut errors| {
        if !is_values
            && errors
                .iter()
                .any(|error| error.contains(" config: unknown key"))
        {
            errors.push(
                "if the file has Helm values, give it to check-config or plan with --values".into(),
            );
        }
        Problems(errors)
    })?;
    for warning in &warnings {
        eprintln!("podhold: warning: {warning}");
    }
    Ok(config)
}

/// Token files are not opened: they exist only where the agent runs.
pub fn run(args: &ConfigArgs) -> CommandResult {
    let files = read(&args.files)?;
    let config = load(&files, args.values)?;
    let max_hold = config.limits.max_hold;
    for rule in config
        .hold
        .iter()
        .filter(|rule| rule.settings.is_cut_by(max_hold))
    {
        print(&format!(
            "note: limits.maxHold cuts the holds of {} to {}",
            rule.name,
            duration::format(max_hold)
        ));
    }
    let shipping = config.shipping();
    for rule in &config.hold {
        let annotated = HoldSettings::default();
        let terms = config.terms(&Settings {
            rule: Some((&rule.name, &rule.settings)),
            annotated,
            names_owner: false,
        });
        let wait = terms.longest_wait(Phase::Succeeded);
        let settles_too_late = |name: &&Consumer| {
            shipping
                .checkpoint_of(name)
                .is_some_and(|spec| spec.settle >= wait)
        };
        for name in terms.wait_for.iter().filter(settles_too_late) {
            print(&format!(
                "note: every hold of {} will expire before consumer {name} has settled",
                rule.name
            ));
        }
    }
    print(&format!(
        "{}: ok",
        files
            .iter()
            .map(|file| &*file.source)
            .collect::<Vec<_>>()
            .join(", ")
    ));
    Ok(())
}
