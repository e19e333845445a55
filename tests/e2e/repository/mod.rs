//! The repository's own scripts and pages. These need no cluster.

mod installer;
mod manual;
mod release_scripts;
