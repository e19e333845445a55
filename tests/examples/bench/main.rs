//! The benchmark. Run it with `tests/bench`; docs/performance.md gives each method.

mod creation;
mod fleet;
mod latency;
mod measure;
mod records;
mod scale;
mod trouble;

fn main() {
    let parts: [(&str, fn()); 6] = [
        ("latency", latency::run),
        ("creation", creation::run),
        ("scale", scale::run),
        ("records", records::run),
        ("fleet", fleet::run),
        ("trouble", trouble::run),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    assert!(
        chosen.iter().all(|name| parts.iter().any(|(known, _)| known == name)),
        "usage: tests/bench [latency] [creation] [scale] [records] [fleet] [trouble]"
    );
    for (name, part) in parts.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("== {name}");
        part();
    }
}
