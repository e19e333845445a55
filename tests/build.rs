//! Sets a `has_*` condition for each thing that some tests need, so that without it they show as ignored.

use std::{env, path::Path};

fn main() {
    let is_root = cfg!(target_os = "linux") && rustix::process::geteuid().is_root();
    // With root the harness installs what is missing.
    let has = |program: &str| {
        is_root
            || env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .any(|folder| folder.join(program).exists())
    };
    let faketime = format!("/usr/lib/{}-linux-gnu/faketime", env::consts::ARCH);
    let conditions = [
        ("root", is_root),
        ("faketime", is_root || Path::new(&faketime).exists()),
        ("jq", has("jq") && has("curl")),
        ("pip", has("pip3")),
        ("prometheus", has("prometheus") && has("promtool")),
    ];
    for (name, is_met) in conditions {
        println!("cargo::rustc-check-cfg=cfg(has_{name})");
        // In CI a test that lacks something fails.
        if is_met || env::var_os("CI").is_some() {
            println!("cargo::rustc-cfg=has_{name}");
        }
    }
    // These programs are built by hand, so CI has none.
    let is_given = |name: &str| env::var_os(format!("PODHOLD_TEST_{name}")).is_some();
    for name in [
        "argo",
        "collector",
        "fluent_bit",
        "fluentd",
        "tekton",
        "vector",
    ] {
        let program = name.to_uppercase();
        println!("cargo::rustc-check-cfg=cfg(has_{name})");
        println!("cargo::rerun-if-env-changed=PODHOLD_TEST_{program}");
        if is_root && is_given(&program) {
            println!("cargo::rustc-cfg=has_{name}");
        }
    }
    // HOME changes with the user, and /usr/bin when a package is installed.
    for variable in ["CI", "HOME"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if !is_root {
        println!("cargo::rerun-if-changed=/usr/bin");
    }
}
