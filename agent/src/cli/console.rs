//! What commands print and return.

use std::io::Write;

/// One line for each problem.
pub type CommandResult = Result<(), Vec<String>>;

/// Unlike `println!`, does not panic when the reader has gone, as under `| head`.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
