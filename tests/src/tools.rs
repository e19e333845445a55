//! Finds or installs the programs that the tests run.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Mutex, PoisonError},
};

use serde_json::Value;

static INSTALLING: Mutex<()> = Mutex::new(());

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn script(name: &str) -> Command {
    Command::new(repository().join("tests/scripts").join(name))
}

/// Shown even where the test runner captures output.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub fn locate(program: &str) -> PathBuf {
    try_locate(program).unwrap_or_else(|| panic!("{program} is missing; the lines above say why"))
}

pub fn try_locate(program: &str) -> Option<PathBuf> {
    installed_by("locate", program)
}

fn installed_by(name: &str, what: &str) -> Option<PathBuf> {
    let _alone = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let output = script(name)
        .arg(what)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    output
        .status
        .success()
        .then(|| String::from_utf8(output.stdout).unwrap().trim().into())
}

/// The folder of `tests/scripts/shippers KIND`.
pub fn shippers(kind: &str) -> PathBuf {
    installed_by("shippers", kind).expect("the shippers are missing; the lines above say why")
}

/// Installs those that are missing.
pub fn debian_packages(packages: &[&str]) {
    let _alone = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    assert!(
        script("debian-packages")
            .args(packages)
            .status()
            .unwrap()
            .success(),
        "cannot install {packages:?}"
    );
}

/// Installs Debian's `packages` unless the programs are on `PATH`.
pub fn require_programs(programs: &[&str], packages: &[&str]) {
    if programs
        .iter()
        .any(|program| Command::new(program).arg("--version").output().is_err())
    {
        debian_packages(packages);
    }
}

#[track_caller]
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
pub fn yaml_documents(text: &str) -> Vec<Value> {
    text.split("\n---\n")
        .map(|document| yaml(&format!("{document}\n")))
        .filter(|document| !document.is_null())
        .collect()
}
