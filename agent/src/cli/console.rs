//! What commands print and return.

use std::io::{BufWriter, Write};

use serde::Serialize;

const MAX_EXAMPLES: usize = 5;

pub type CommandResult<T = ()> = Result<T, Problems>;

/// One line for each.
pub struct Problems(pub Vec<String>);

impl Problems {
    pub fn or_ok(problems: Vec<String>) -> CommandResult {
        match problems.is_empty() {
            true => Ok(()),
            false => Err(Self(problems)),
        }
    }
}

impl<E: std::fmt::Display> From<E> for Problems {
    fn from(problem: E) -> Self {
        Self(vec![problem.to_string()])
    }
}

/// Unlike `println!`, does not panic when the reader has gone, as under `| head`.
pub fn print(text: &str) {
    try_print(text);
}

/// Returns false once nobody reads the output.
pub fn try_print(text: &str) -> bool {
    writeln!(std::io::stdout(), "{text}").is_ok()
}

pub fn print_json(value: &impl Serialize) {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let _ = serde_json::to_writer_pretty(&mut out, value).map(|()| writeln!(out));
}

/// "1 pod", "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "a, b, c, d, e and 7 more".
pub fn examples(names: &[impl AsRef<str>]) -> String {
    let shown = names
        .iter()
        .take(MAX_EXAMPLES)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if names.len() > MAX_EXAMPLES {
        format!("{shown} and {} more", names.len() - MAX_EXAMPLES)
    } else {
        shown
    }
}

/// The widths of a table's columns. They grow to fit each row that they are shown.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn fit(&mut self, row: &[String]) {
        self.0.resize(row.len(), 0);
        for (width, cell) in self.0.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    pub fn line(&self, row: &[String]) -> String {
        let line: String = row
            .iter()
            .zip(&self.0)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line.trim_end().into()
    }
}

pub fn align(rows: &[Vec<String>]) -> String {
    let mut columns = Columns::default();
    for row in rows {
        columns.fit(row);
    }
    rows.iter()
        .map(|row| columns.line(row))
        .collect::<Vec<_>>()
        .join("\n")
}
