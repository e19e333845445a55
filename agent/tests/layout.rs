//! Keeps the code in the shape that CONTRIBUTING.md describes. Test code is exempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::visit::{self, Visit};

const FEATURES: &[&str] = &[
    "hold",
    "ttl",
    "pending",
    "shipping",
    "autoscaler",
    "rollouts",
];
/// A folder may use only those of the layers before its own.
const LAYERS: &[&[&str]] = &[
    &["pod"],
    &["telemetry"],
    &["kube"],
    FEATURES,
    &["config"],
    &["engine"],
    &["hook"],
    &["cli"],
];
/// Outside the folders at the edges, only these do I/O or read a clock.
const WITH_IO: &[&str] = &[
    "autoscaler/send",
    "config/file",
    "config/reload",
    "engine/runner",
    "hold/report",
    "hold/send",
    "pending/lookup",
    "pending/read_events",
    "pending/send",
    "rollouts/controller",
    "shipping/disk",
    "shipping/read_node",
    "shipping/report",
    "ttl/read_owner",
    "ttl/report",
];
const EDGES: &[&str] = &["telemetry", "kube", "hook", "cli"];
/// No file can do I/O or read a clock without one of these names.
const IO_NAMES: &[&str] = &[
    "tokio",
    "tracing",
    "fs",
    "net",
    "Instant",
    "SystemTime",
    "now",
    "Api",
    "Clock",
    "PodWriter",
    "Recorder",
    "system_time",
];

type Module = Vec<String>;

/// What one file names.
#[derive(Default)]
struct Names {
    paths: Vec<Vec<String>>,
    children: Vec<String>,
    use_prefix: Vec<String>,
    /// Statements such as `(a, b) = (1, 2)`.
    packed_statements: usize,
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(module)
                if module.attrs.iter().any(|attr| attr.path().is_ident("cfg")) =>
            {
                return;
            }
            syn::Item::Mod(module) => self.children.push(module.ident.to_string()),
            syn::Item::Macro(call) => {
                if let Ok(items) = call.mac.parse_body() {
                    self.visit_file(&items);
                }
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_local(&mut self, local: &syn::Local) {
        if let (syn::Pat::Tuple(_), Some(init)) = (&local.pat, &local.init)
            && let (syn::Expr::Tuple(_), None) = (&*init.expr, &init.diverge)
        {
            self.packed_statements += 1;
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_assign(&mut self, assign: &syn::ExprAssign) {
        if let (syn::Expr::Tuple(_), syn::Expr::Tuple(_)) = (&*assign.left, &*assign.right) {
            self.packed_statements += 1;
        }
        visit::visit_expr_assign(self, assign);
    }

    fn visit_use_path(&mut self, path: &syn::UsePath) {
        self.use_prefix.push(path.ident.to_string());
        visit::visit_use_path(self, path);
        self.use_prefix.pop();
    }

    fn visit_use_name(&mut self, name: &syn::UseName) {
        self.paths
            .push([&self.use_prefix[..], &[name.ident.to_string()]].concat());
    }

    fn visit_use_glob(&mut self, _: &syn::UseGlob) {
        self.paths.push(self.use_prefix.clone());
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(
                path.segments
                    .iter()
                    .map(|segment| segment.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }
}

fn read_modules() -> BTreeMap<Module, Names> {
    let mut modules = BTreeMap::new();
    let mut unread = vec![Module::new()];
    while let Some(module) = unread.pop() {
        let stem = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src")
            .join(module.join("/"));
        let files = [
            stem.join("lib.rs"),
            stem.join("mod.rs"),
            stem.with_extension("rs"),
        ];
        let text = files
            .iter()
            .find_map(|file| fs::read_to_string(file).ok())
            .unwrap();
        let mut names = Names::default();
        names.visit_file(&syn::parse_file(&text).unwrap());
        let files = names
            .children
            .iter()
            .filter(|child| text.contains(&format!("mod {child};")));
        unread.extend(files.map(|child| [&module[..], std::slice::from_ref(child)].concat()));
        modules.insert(module, names);
    }
    modules
}

/// The files that each file names.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let modules = read_modules();
    let resolve = |from: &Module, path: &[String]| {
        let ups = path.iter().take_while(|part| *part == "super").count();
        let mut target = match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            "super" => [&from[..from.len().checked_sub(ups)?], &path[ups..]].concat(),
            _ => [from, path].concat(),
        };
        while !modules.contains_key(&target) {
            target.pop();
        }
        Some(target).filter(|target| target != from)
    };
    let of = |(module, names): (&Module, &Names)| {
        (
            module.clone(),
            names
                .paths
                .iter()
                .filter_map(|path| resolve(module, path))
                .collect(),
        )
    };
    modules.iter().map(of).collect()
}

#[test]
fn a_folder_uses_only_those_above_it() {
    let layer = |module: &Module| {
        LAYERS
            .iter()
            .position(|names| names.contains(&&*module[0]))
            .expect("a folder in the table")
    };
    let mut crossings = 0;
    for (from, targets) in imports().iter().filter(|(from, _)| !from.is_empty()) {
        for to in targets {
            assert!(
                layer(to) < layer(from) || to[0] == from[0],
                "{from:?} uses {to:?}"
            );
            crossings += usize::from(from[0] != to[0]);
        }
    }
    assert!(crossings > 0);
}

#[test]
fn decisions_do_no_io_and_read_no_clock() {
    for (module, names) in read_modules() {
        let found = names
            .paths
            .iter()
            .flatten()
            .find(|name| IO_NAMES.contains(&name.as_str()));
        let is_allowed = WITH_IO
            .iter()
            .chain(EDGES)
            .any(|start| module.join("/").starts_with(start));
        assert!(is_allowed || found.is_none(), "{module:?} uses {found:?}");
    }
}

#[test]
fn no_statement_sets_several_things_through_a_tuple() {
    for (module, names) in read_modules() {
        assert_eq!(names.packed_statements, 0, "{module:?}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    loop {
        let is_peelable = |module: &&Module| {
            left[*module]
                .iter()
                .all(|target| !left.contains_key(target))
                || left.values().all(|targets| !targets.contains(*module))
        };
        let Some(module) = left.keys().find(is_peelable).cloned() else {
            break;
        };
        left.remove(&module);
    }
    assert!(left.is_empty(), "a circle runs through {:?}", left.keys());
}

/// The compiler never sees such a file, so nothing else would notice it.
#[test]
fn no_file_is_left_out_of_its_folders_module() {
    let mut folders = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(folder) = folders.pop() {
        let roots = [
            folder.join("lib.rs"),
            folder.join("mod.rs"),
            folder.with_extension("rs"),
        ];
        let root = roots
            .iter()
            .find_map(|file| fs::read_to_string(file).ok())
            .unwrap_or_default();
        for path in fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let name = path.file_stem().unwrap().to_str().unwrap();
            if path.extension().is_some_and(|extension| extension == "rs")
                && !["lib", "main", "mod"].contains(&name)
            {
                assert!(
                    root.contains(&format!("mod {name};")) || root.contains(&format!("{name}.rs")),
                    "{path:?}"
                );
            } else if path.is_dir() {
                folders.push(path);
            }
        }
    }
}
