//! The repository's own scripts and pages. These need no cluster.

mod installer;
mod release_scripts;
mod samples;
