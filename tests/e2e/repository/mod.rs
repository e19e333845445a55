//! The repository's own scripts and pages. These need no cluster.

mod installer;
mod manual;
mod metric_names;
mod release_scripts;
