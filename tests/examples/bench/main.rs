//! The benchmark. Run it with `tests/bench`; docs/performance.md gives each method.

mod checkpoint;
mod creation;
mod fleet;
mod karpenter;
mod latency;
mod lines;
mod logs;
mod logs_command;
mod measure;
mod plan;
mod records;
mod scale;
mod shipper_cpu;
mod trouble;

fn main() {
    let parts: [(&str, fn()); 12] = [
        ("lines", lines::run),
        ("karpenter", karpenter::run),
        ("logs", logs::run),
        ("logs-command", logs_command::run),
        ("shipper-cpu", shipper_cpu::run),
        ("checkpoint", checkpoint::run),
        ("latency", latency::run),
        ("creation", creation::run),
        ("scale", scale::run),
        ("records", records::run),
        ("fleet", fleet::run),
        ("trouble", trouble::run),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    assert!(
        chosen
            .iter()
            .all(|name| parts.iter().any(|(known, _)| known == name)),
        "the parts are {:?}",
        parts.map(|(name, _)| name)
    );
    for (name, part) in parts
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("== {name}");
        part();
    }
}
