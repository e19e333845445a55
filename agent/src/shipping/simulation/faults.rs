//! Random faults. `read` and `late` must mean that every line was read, and each log must be counted.

use std::collections::BTreeMap;

use super::assert_cleans_up;
use super::job::{JOB, JobSpec, Rule};
use super::shipper::{EXCLUDED, MODELS};
use super::world::World;
use crate::shipping::account::LogResult;

fn inject_fault(world: &mut World, rng: &mut fastrand::Rng) {
    match rng.u8(..10) {
        0 if world.shipper.is_up => world.stop_shipper(),
        1 => world.shipper.is_paused = world.shipper.is_up,
        2 => world.kill_agent(),
        3 => world.start_agent(),
        4 => world.disk.is_full = true,
        5..8 if !world.shipper.is_up => world.start_shipper(),
        _ => {
            world.shipper.is_paused = false;
            world.disk.is_full = false;
        }
    }
}

fn act(world: &mut World, job: usize, rng: &mut fastrand::Rng) {
    match rng.u8(..40) {
        0 => world.end(job),
        1 => world.kill(job),
        2 => {
            world.print(job, 700);
            world.rotate(job);
        }
        3 => world.read_log(job),
        4 => world.print(job, 1000),
        5..20 => world.print(job, 3),
        _ => {}
    }
}

fn random_run(seed: u64) -> World {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut world = World::new(MODELS[seed as usize % MODELS.len()]);
    world.disk.has_two_mounts = rng.u8(..4) == 0;
    world.disk.has_no_access_times = seed.is_multiple_of(3);
    world.warm_up();
    let running = |world: &World| -> Vec<_> {
        (0..world.jobs.len())
            .filter(|job| world.jobs[*job].ended_at.is_none())
            .collect()
    };
    for _ in 0..400 {
        for job in running(&world) {
            act(&mut world, job, &mut rng);
        }
        if rng.u8(..15) == 0 {
            let container = if rng.u8(..8) == 0 { EXCLUDED } else { "main" };
            let job = world.start_job(JobSpec {
                container,
                rule: Rule::Hold,
                ..JOB
            });
            world.print(job, 1);
        }
        world.run(rng.f64() * 0.9);
        if rng.u8(..12) == 0 {
            inject_fault(&mut world, &mut rng);
        }
        world.run(0.5);
    }
    for job in running(&world) {
        world.end(job);
    }
    world.shipper.is_paused = false;
    world.disk.is_full = false;
    if !world.shipper.is_up {
        world.start_shipper();
    }
    world.start_agent();
    world.run(330.0);
    assert_cleans_up(&mut world);
    world
}

#[test]
fn under_random_faults_the_account_is_true_and_complete() {
    let mut counts = BTreeMap::new();
    let mut faults = vec![];
    for seed in super::seeds(0..64) {
        println!("seed {seed}");
        let world = random_run(seed);
        for (number, job) in world.jobs.iter().enumerate() {
            // An agent that could not save its note counts a log again.
            let result = job.results.first();
            let is_true = match result {
                None => false,
                Some(LogResult::Read | LogResult::Late) => job.missing_when_counted == 0,
                Some(LogResult::Skipped) => job.spec.container == EXCLUDED,
                Some(LogResult::Unknown) => true,
                Some(LogResult::Lost) => !job.losses.is_empty(),
            };
            if !is_true {
                faults.push(format!(
                    "seed {seed} job {number}: {:?} with {} lines missing",
                    job.results, job.missing_when_counted
                ));
            }
            *counts.entry(result.copied()).or_insert(0) += 1;
        }
    }
    assert!(faults.is_empty(), "{counts:?} {faults:#?}");
    assert_eq!(
        counts.len(),
        5,
        "the faults must bring about each result: {counts:?}"
    );
}
