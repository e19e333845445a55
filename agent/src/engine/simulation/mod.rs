//! Seeded property tests of the promises, in virtual time.
//!
//! An agent and a sweeper run against a model of the API server that delays, reorders, refuses and half-loses their
//! requests. Pods come and go under reused names, processes restart or die, and the node may be deleted.
//! Its clock may be wrong, one namespace may take no writes, and any of these may come together.
//! `PODHOLD_SEED=N` runs one seed.

mod checker;
mod faults;
mod process;
mod server;
mod settings;
mod world;

use {server::Tally, world::World};

/// A run in which nothing happens would keep every promise too.
const MUST_HAPPEN: &[&str] = &[
    "acked",
    "delay",
    "expired",
    "swept",
    "promised",
    "successor",
    "conflict",
    "terminating",
    "flag",
    "detached",
    "removal",
    "terms changed",
    "agent dead for good",
    "node deleted",
    "wrong clock",
    "outage",
    "namespace refused",
    "full",
];

#[test]
fn the_promises_hold_under_faults() {
    let chosen = std::env::var("PODHOLD_SEED")
        .ok()
        .map(|seed| seed.parse::<u64>().unwrap());
    let mut totals = Tally::default();
    let run = |seed| {
        std::panic::catch_unwind(|| World::new(seed).run())
            .unwrap_or_else(|_| panic!("failed with PODHOLD_SEED={seed}"))
    };
    let seeds = chosen.map_or(0..600, |seed| seed..seed + 1);
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        let share = |first| seeds.clone().skip(first).step_by(threads);
        let runs: Vec<_> = (0..threads)
            .map(share)
            .map(|seeds| scope.spawn(move || seeds.map(run).collect::<Vec<_>>()))
            .collect();
        for (what, count) in runs
            .into_iter()
            .flat_map(|run| run.join().unwrap())
            .flatten()
        {
            *totals.entry(what).or_default() += count;
        }
    });
    for what in MUST_HAPPEN.iter().filter(|_| chosen.is_none()) {
        assert!(
            totals.get(what).is_some_and(|count| *count >= 50),
            "too few of {what:?}: {totals:?}"
        );
    }
}
