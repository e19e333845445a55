//! The manual keeps in step with itself, with the commands and with the tests.

use std::{path::Path, process::Command};

use harness::manual::{pages, sections, text};
use harness::{Value, Workspace, binary, repository, run, yaml};

fn configurations() -> Vec<Value> {
    let text: String = pages().iter().map(|page| text(page)).collect();
    let blocks = text
        .split("```yaml\n")
        .skip(1)
        .map(|rest| yaml(rest.split("```").next().unwrap()));
    let configs = blocks.map(|block| block.get("config").cloned().unwrap_or(block));
    configs
        .filter(|config| {
            ["hold", "ttl", "pending"]
                .iter()
                .any(|key| config.get(key).is_some())
        })
        .collect()
}

#[test]
fn each_sample_is_valid_and_removes_pending_pods_only_where_that_cannot_loop() {
    let files = Workspace::default();
    let mut removing = 0;
    for config in configurations() {
        let checked = run(Command::new(binary())
            .arg("check-config")
            .arg(files.write("config", config.to_string())));
        assert!(
            checked.code == Some(0)
                && checked.stderr.is_empty()
                && !checked.stdout.contains("note:"),
            "{config}: {checked:?}"
        );
        for rule in config["pending"].as_array().into_iter().flatten() {
            // Naming a kind turns the guard off, and only these give up whatever their settings.
            let mut kinds = rule["match"]["ownerKinds"].as_array().into_iter().flatten();
            let is_guarded = kinds.all(|kind| kind == "Workflow" || kind == "TaskRun");
            let causes = rule["causes"]
                .as_object()
                .into_iter()
                .flat_map(|causes| causes.values());
            for action in causes
                .chain([rule])
                .filter_map(|settings| settings["action"].as_str())
            {
                assert!(action == "flag" || action == "fail" && is_guarded, "{rule}");
                removing += 1;
            }
        }
    }
    assert!(removing >= 4, "only {removing} rules were found");
}

#[test]
fn a_test_reads_each_section_that_has_commands_or_yaml() {
    let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
    let sources = run(Command::new("grep")
        .args(["-rh", "", "tests/e2e"])
        .current_dir(repository()))
    .ok();
    let sources = without_spaces(&sources);
    let mut blocks = 0;
    for page in pages() {
        for section in sections(&page)
            .iter()
            .filter(|section| !section.blocks.is_empty())
        {
            let arguments = format!("({page:?}, \"{}\"", section.heading);
            assert!(
                sources.contains(&without_spaces(&arguments)),
                "no test calls blocks{arguments})"
            );
            blocks += section.blocks.len();
        }
    }
    assert!(blocks > 20, "only {blocks} blocks were found");
}

#[test]
fn each_command_in_a_sentence_exists_with_its_flags() {
    let all: String = pages().iter().map(|page| text(page)).collect();
    let commands: Vec<_> = all
        .split('`')
        .filter_map(|code| code.strip_prefix("podhold "))
        .collect();
    // Text between two pieces of code can begin with the name too.
    let commands: Vec<_> = commands
        .into_iter()
        .filter(|code| !code.ends_with([' ', '\n']))
        .collect();
    for command in &commands {
        let arguments = command.to_lowercase().replace(" -a", " -A");
        run(Command::new(binary())
            .args(arguments.split(' '))
            .arg("--help"))
        .ok();
    }
    assert!(commands.len() > 10, "{commands:?}");
}

/// Returns the keys that a JSON schema allows, at any depth.
fn keys_of(schema: &Value) -> Vec<&str> {
    let mut keys = vec![];
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        keys.push(key.as_str());
        keys.extend(keys_of(inner));
    }
    for inner in [&schema["items"], &schema["additionalProperties"]] {
        if inner.is_object() {
            keys.extend(keys_of(inner));
        }
    }
    keys
}

#[test]
fn the_manual_names_each_setting() {
    let schema: Value = serde_json::from_str(&text("daemonset/chart/values.schema.json")).unwrap();
    let settings = keys_of(&schema["properties"]["config"]);
    assert!(settings.contains(&"ackTimeout"), "{settings:?}");
    let all: String = pages().iter().map(|page| text(page)).collect();
    let code = all.split('`').skip(1).step_by(2);
    let words: Vec<_> = code
        .flat_map(|code| code.split(|c: char| !c.is_alphanumeric()))
        .collect();
    for setting in settings {
        assert!(
            words.contains(&setting),
            "add `{setting}` to docs/configuration.md"
        );
    }
}

#[test]
fn each_link_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &str| {
        heading
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && c != ' ' && c != '-', "")
            .replace(' ', "-")
    };
    let mut anchors = 0;
    for page in pages()
        .into_iter()
        .chain(["CHANGELOG.md".into(), "CONTRIBUTING.md".into()])
    {
        for link in text(&page)
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone().into()
            } else {
                Path::new(&page).with_file_name(file)
            };
            assert!(repository().join(&target).exists(), "{page}: {link}");
            if !wanted.is_empty() {
                let sections = sections(target.to_str().unwrap());
                assert!(
                    sections
                        .iter()
                        .any(|section| anchor(&section.heading) == wanted),
                    "{page}: {link}"
                );
                anchors += 1;
            }
        }
    }
    assert!(anchors > 0);
}
