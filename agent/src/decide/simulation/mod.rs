//! Seeded property tests of the three promises, in virtual time.
//!
//! The engine runs against a model of the API server that delays, reorders, refuses and half-loses its
//! writes, while pods come and go under reused names and the process restarts. `PODHOLD_SEED=N` runs one seed.

mod cluster;
mod world;

use world::World;

#[test]
fn the_three_promises_hold_under_faults() {
    let chosen = std::env::var("PODHOLD_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let mut totals = cluster::Tally::default();
    for seed in chosen.map_or(0..400, |seed| seed..seed + 1) {
        let tally = std::panic::catch_unwind(|| World::new(seed).run())
            .unwrap_or_else(|_| panic!("failed with PODHOLD_SEED={seed}"));
        for (what, count) in tally {
            *totals.entry(what).or_default() += count;
        }
    }
    // A run in which nothing happens would keep every promise too.
    for what in cluster::MUST_HAPPEN.iter().filter(|_| chosen.is_none()) {
        assert!(totals.get(what).is_some_and(|count| *count >= 50), "too few of {what:?}: {totals:?}");
    }
}
