//! Shipping against a model disk and model shippers.

mod bounds;
mod disk;
mod faults;
mod job;
mod keeping;
mod new_node;
mod reading;
mod restarts;
mod shipper;
mod who;
mod world;

use super::account::LogResult;
use shipper::Model;
use world::{Arrivals, World};

/// `PODHOLD_SEEDS=FROM..TO` takes the place of a test's own seeds.
fn seeds(own: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("PODHOLD_SEEDS") else {
        return own;
    };
    let (from, to) = seeds.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

/// Runs the story with each shipper, on one mount and on two, at several moments of the shipper's cycle of scans.
fn with_each(models: &[Model], story: impl Fn(&mut World)) {
    for model in models {
        for (phase, has_two_mounts) in [(0.0, false), (17.3, true), (47.6, false)] {
            println!("{model:?} at {phase}");
            let mut world = World::new(*model);
            world.disk.has_two_mounts = has_two_mounts;
            world.warm_up();
            world.run(phase);
            story(&mut world);
            assert_cleans_up(&mut world);
        }
    }
}

/// Deletes the pods, and lets the kept logs expire.
#[track_caller]
fn assert_cleans_up(world: &mut World) {
    for number in 0..world.jobs.len() {
        world.jobs[number].spec.lingers = false;
        if world.jobs[number].ended_at.is_none() {
            world.end(number);
        }
    }
    world.keep_logs_for = crate::fixtures::seconds(10);
    let settings = super::ShippingSettings::new(
        std::iter::empty(),
        world.max_kept_bytes,
        world.keep_logs_for,
    );
    world.agent.as_mut().unwrap().configure(settings);
    world.run(140.0);
    assert_eq!(world.leftovers(), [""; 0]);
}

#[track_caller]
fn assert_all_once(world: &World, job: usize, result: LogResult) {
    assert_eq!(
        (world.arrivals(job), &world.jobs[job].results[..]),
        (Arrivals::default(), &[result][..])
    );
}

/// Every line has arrived once, and the hold has ended because of that.
#[track_caller]
fn assert_read(world: &World, job: usize) {
    assert_all_once(world, job, LogResult::Read);
    assert!(world.jobs[job].acked_at.is_some());
}
