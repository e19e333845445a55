//! Reads the manual, so that tests run what it shows.

use std::fs;

use crate::repository;

pub struct Section {
    pub heading: String,
    /// Its shell commands and YAML. Blocks in other languages show output.
    pub blocks: Vec<String>,
}

/// The paths of the pages for users, from the repository's root.
pub fn pages() -> Vec<String> {
    let names = fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let paths = names
        .map(|name| format!("docs/{}", name.display()))
        .filter(|path| path.ends_with(".md"));
    paths.chain(["README.md".into()]).collect()
}

pub fn text(page: &str) -> String {
    fs::read_to_string(repository().join(page)).unwrap_or_else(|error| panic!("{page}: {error}"))
}

pub fn sections(page: &str) -> Vec<Section> {
    let mut sections: Vec<Section> = vec![];
    for (index, part) in text(page).split("```").enumerate() {
        if index % 2 == 0 {
            let headings = part
                .lines()
                .filter_map(|line| line.strip_prefix('#')?.split_once(' '));
            sections.extend(headings.map(|(_, heading)| Section {
                heading: heading.into(),
                blocks: vec![],
            }));
        } else if let Some((language, code)) = part.split_once('\n')
            && !["text", "console"].contains(&language)
        {
            sections.last_mut().unwrap().blocks.push(code.into());
        }
    }
    sections
}

/// Takes all of a section's blocks, so that a new one fails the test that should run it.
#[track_caller]
pub fn blocks<const N: usize>(page: &str, heading: &str) -> [String; N] {
    let section = sections(page)
        .into_iter()
        .find(|section| section.heading == heading);
    let blocks = section
        .unwrap_or_else(|| panic!("{page} has no {heading:?}"))
        .blocks;
    blocks
        .try_into()
        .unwrap_or_else(|_| panic!("{heading:?} in {page} does not have {N} blocks"))
}
