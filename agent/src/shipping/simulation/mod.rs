//! Shipping against a model disk and model shippers. Its invariant: `shipped` and `late` mean that every line was read.

mod disk;
mod shipper;
mod world;

use super::account::{LogResult, LossReason};
use shipper::*;
use world::World;

/// Runs the story with each shipper, at several moments of its cycle of scans.
fn with_each(models: &[Model], story: impl Fn(&mut World)) {
    for (model, phase) in models
        .iter()
        .flat_map(|model| [0.0, 17.3, 47.6].map(|phase| (model, phase)))
    {
        println!("{model:?} at {phase}");
        let mut world = World::new(*model);
        world.run(phase);
        story(&mut world);
        world.run(30.0);
        assert_eq!(world.leftovers(), [""; 0]);
    }
}

#[track_caller]
fn assert_all_once(world: &World, job: usize) {
    let in_time = if world.shipper.model.has_checkpoint {
        LogResult::Shipped
    } else {
        LogResult::Unverified
    };
    assert_eq!(
        (world.arrivals(job), &world.jobs[job].results[..]),
        ((0, 0), &[in_time][..])
    );
    assert!(world.jobs[job].acked_at.is_some());
}

#[test]
fn a_pod_that_is_killed_before_a_scan_has_every_line_shipped_once_whoever_reads_it_meanwhile() {
    with_each(
        &[FLUENT_BIT, FLUENT_BIT_WITH_DB, FLUENTD, COLLECTOR],
        |world| {
            let job = world.start_job("main");
            world.print(job, 9);
            world.run(4.0);
            world.kill(job);
            world.read_log(job);
            world.run(100.0);
            assert_all_once(world, job);
        },
    );
}

#[test]
fn pods_that_are_killed_around_a_scan_arrive_once_even_if_it_is_the_agents_first() {
    for (is_first, lives) in [(true, 0.6), (true, 1.5), (false, 0.6), (false, 1.5)] {
        // Fluent Bit can let go of a removed log this soon.
        let mut world = World::new(Model {
            rotate_wait: std::time::Duration::from_millis(500),
            ..FLUENT_BIT
        });
        if is_first {
            world.kill_agent();
            world.disk.names.clear();
            world.disk.symlinks.clear();
            world.start_agent();
        }
        // The next scan comes 9 s after this.
        world.run(40.0);
        for _ in 0..20 {
            let job = world.start_job("main");
            world.print(job, 9);
            world.run(lives);
            world.kill(job);
        }
        world.run(100.0);
        let arrivals: Vec<_> = (0..20).map(|job| world.arrivals(job)).collect();
        assert_eq!(arrivals, [(0, 0); 20], "{is_first} {lives}");
    }
}

#[test]
fn a_pod_that_is_already_tailed_is_released_within_fifteen_seconds() {
    with_each(&MODELS, |world| {
        let job = world.start_job("main");
        world.print(job, 9);
        world.run(62.0);
        world.kill(job);
        world.run(15.0);
        assert_all_once(world, job);
    });
}

#[test]
fn every_rotation_arrives_once() {
    with_each(&MODELS, |world| {
        let job = world.start_job("main");
        for _ in 0..7 {
            world.print(job, 1100);
            world.run(10.0);
            world.rotate(job);
        }
        world.end(job);
        world.run(100.0);
        assert_all_once(world, job);
    });
}

#[test]
fn what_is_rotated_and_compressed_while_no_agent_runs_arrives() {
    with_each(&[FLUENT_BIT], |world| {
        let job = world.start_job("main");
        world.stop_shipper();
        world.run(2.0);
        world.kill_agent();
        for _ in 0..3 {
            world.print(job, 10);
            world.rotate(job);
        }
        world.start_shipper();
        world.run(5.0);
        world.start_agent();
        world.end(job);
        world.run(100.0);
        assert_all_once(world, job);
    });
}

#[test]
fn what_a_shipper_skips_at_its_start_arrives_once() {
    with_each(&MODELS, |world| {
        world.stop_shipper();
        let [finished, running] = ["main"; 2].map(|name| world.start_job(name));
        [finished, running]
            .into_iter()
            .for_each(|job| world.print(job, 10));
        world.end(finished);
        world.run(15.0);
        world.start_shipper();
        world.run(75.0);
        assert_all_once(world, finished);
        assert_eq!(
            world.arrivals(running),
            (0, 0),
            "it must not wait for the pod's end"
        );
        world.kill(running);
        world.run(15.0);
        assert_all_once(world, running);
    });
}

#[test]
fn a_skip_is_found_even_if_the_checkpoint_is_read_in_the_middle_of_the_first_scan() {
    for delay in 0..10 {
        let mut world = World::new(FLUENT_BIT_WITH_DB);
        world.stop_shipper();
        let jobs = ["main"; 25].map(|name| world.start_job(name));
        jobs.into_iter().for_each(|job| world.print(job, 10));
        jobs.into_iter().for_each(|job| world.end(job));
        world.run(15.0 + 0.1 * f64::from(delay));
        world.start_shipper();
        world.run(80.0);
        jobs.into_iter()
            .for_each(|job| assert_all_once(&world, job));
    }
}

#[test]
fn a_paused_shipper_is_not_cut_off() {
    with_each(&MODELS, |world| {
        let job = world.start_job("main");
        world.print(job, 9);
        world.run(62.0);
        world.print(job, 500);
        world.run(0.1);
        world.shipper.is_paused = true;
        world.kill(job);
        world.run(30.0);
        assert_eq!(world.jobs[job].acked_at, None);
        world.shipper.is_paused = false;
        world.run(80.0);
        assert!(world.arrivals(job).0 == 0 && world.jobs[job].acked_at.is_some());
    });
}

#[test]
fn a_log_outlasts_its_hold_its_pod_and_the_agent() {
    with_each(&MODELS, |world| {
        world.stop_shipper();
        let job = world.start_job("main");
        world.print(job, 9);
        world.run(3.0);
        world.kill(job);
        world.run(150.0);
        world.start_agent();
        world.run(40.0);
        world.start_shipper();
        world.run(80.0);
        assert_eq!(
            (world.arrivals(job), &world.jobs[job].results[..]),
            ((0, 0), &[LogResult::Late][..])
        );
    });
}

#[test]
fn an_excluded_log_is_skipped_with_no_wait_beyond_a_scan() {
    with_each(&MODELS, |world| {
        let job = world.start_job(EXCLUDED);
        world.print(job, 9);
        world.run(65.0);
        world.end(job);
        world.run(5.0);
        assert!(
            world.jobs[job].results == [LogResult::Skipped] && world.jobs[job].acked_at.is_some()
        );
    });
}

#[test]
fn a_shipper_that_tails_only_some_namespaces_holds_up_no_others() {
    with_each(
        &[FLUENT_BIT, FLUENT_BIT_WITH_DB].map(|model| Model {
            only: "_team-a_",
            ..model
        }),
        |world| {
            world.run(60.0);
            world.start_agent();
            let [wanted, other] =
                ["team-a", "team-b"].map(|namespace| world.start_job_in(namespace, "main"));
            world.run(3.0);
            [wanted, other].into_iter().for_each(|job| world.kill(job));
            world.run(100.0);
            assert_all_once(world, wanted);
            assert!(
                world.jobs[other].results == [LogResult::Skipped]
                    && world.jobs[other].acked_at.is_some()
            );
        },
    );
}

#[test]
fn a_quick_shipper_does_not_take_a_log_from_a_slow_one() {
    with_each(&[FLUENT_BIT, FLUENT_BIT_WITH_DB], |world| {
        world.second_shipper = Some(Shipper::new(COLLECTOR));
        world.run(5.0);
        for _ in 0..12 {
            let job = world.start_job("main");
            world.print(job, 9);
            world.run(3.0);
            world.kill(job);
            world.run(100.0);
            assert!(world.arrivals(job).0 == 0 && world.jobs[job].acked_at.is_some());
        }
    });
}

#[test]
fn a_second_shipper_that_has_been_removed_is_not_awaited() {
    for (model, removed) in [(COLLECTOR, FLUENT_BIT), (FLUENT_BIT_WITH_DB, COLLECTOR)] {
        with_each(&[model], |world| {
            world.second_shipper = Some(Shipper::new(removed));
            world.run(65.0);
            world.second_shipper.take().unwrap().stop(&mut world.disk);
            world.run(15.0);
            let job = world.start_job("main");
            world.print(job, 9);
            world.run(62.0);
            world.kill(job);
            world.run(15.0);
            assert_all_once(world, job);
        });
    }
}

#[test]
fn over_the_cap_the_largest_loses_and_waits_for_nothing() {
    with_each(&[FLUENT_BIT], |world| {
        world.max_kept_bytes = 150_000;
        world.start_agent();
        world.stop_shipper();
        let jobs = [1000, 490, 20].map(|lines| {
            let job = world.start_job("main");
            world.print(job, lines);
            world.run(3.0);
            world.kill(job);
            job
        });
        world.run(5.0);
        let largest = &world.jobs[jobs[0]];
        assert_eq!(
            (largest.losses[0].reason, largest.losses[0].bytes),
            (LossReason::MaxKeptBytes, Some(100_100))
        );
        assert!(largest.results == [LogResult::Lost] && largest.acked_at.is_some());
        world.start_shipper();
        world.run(80.0);
        jobs[1..]
            .iter()
            .for_each(|job| assert_all_once(world, *job));
    });
}

#[test]
fn a_log_that_nobody_comes_for_is_lost_after_an_hour() {
    with_each(&[FLUENT_BIT], |world| {
        world.stop_shipper();
        let job = world.start_job("main");
        world.run(2.0);
        world.kill(job);
        world.run(3590.0);
        assert_eq!(world.jobs[job].results, []);
        world.run(20.0);
        assert!(
            world.jobs[job].results == [LogResult::Lost]
                && world.jobs[job].losses[0].reason == LossReason::KeepLogsFor
        );
    });
}

fn inject_fault(world: &mut World, rng: &mut fastrand::Rng) {
    match rng.u8(..10) {
        0 if world.shipper.is_up => world.stop_shipper(),
        1 => world.shipper.is_paused = world.shipper.is_up,
        2 => world.kill_agent(),
        3 => world.start_agent(),
        4 => world.disk.is_full = true,
        5..8 if !world.shipper.is_up => world.start_shipper(),
        _ => (world.shipper.is_paused, world.disk.is_full) = (false, false),
    }
}

fn random_run(seed: u64) -> World {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut world = World::new(MODELS[seed as usize % MODELS.len()]);
    for second in 0..400 {
        let running: Vec<_> = (0..world.jobs.len())
            .filter(|job| world.jobs[*job].ended_at.is_none())
            .collect();
        for job in running {
            match rng.u8(..40) {
                _ if second == 399 => world.end(job),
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
        if second < 390 && rng.u8(..15) == 0 {
            let job = world.start_job(if rng.u8(..8) == 0 { EXCLUDED } else { "main" });
            world.print(job, 1);
        }
        world.run(rng.f64() * 0.9);
        if rng.u8(..12) == 0 {
            inject_fault(&mut world, &mut rng);
        }
        world.run(0.5);
    }
    (world.shipper.is_paused, world.disk.is_full) = (false, false);
    if !world.shipper.is_up {
        world.start_shipper();
    }
    world.start_agent();
    world.run(330.0);
    world
}

/// `PODHOLD_SEEDS=FROM..TO` runs others.
#[test]
fn under_random_faults_the_account_is_true_and_complete() {
    let seeds = std::env::var("PODHOLD_SEEDS").unwrap_or("0..60".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let (mut results, mut faults) = (vec![], vec![]);
    // These once ended in a wrong result.
    for seed in
        (from.parse().unwrap()..to.parse().unwrap()).chain([89, 98, 194, 265, 289, 314, 376])
    {
        let world = random_run(seed);
        for (number, job) in world.jobs.iter().enumerate() {
            let (missing, worst) = (world.arrivals(number).0, job.results.iter().max());
            let is_true = match worst {
                None => false,
                Some(LogResult::Shipped | LogResult::Late) => job.missing_when_counted == 0,
                Some(LogResult::Skipped) => job.container() == EXCLUDED,
                Some(LogResult::Unverified) => {
                    missing == 0 || job.container() == EXCLUDED || job.has_unseen_file
                }
                Some(LogResult::Lost) => !job.losses.is_empty(),
            };
            if !is_true {
                faults.push(format!(
                    "seed {seed} job {number}: {:?} with {missing} of {} lines missing",
                    job.results,
                    job.lines.len()
                ));
            }
            results.extend(worst.copied());
        }
        faults.extend(
            world
                .leftovers()
                .first()
                .map(|path| format!("seed {seed} leaves {path}")),
        );
    }
    let count = |result| results.iter().filter(|found| **found == result).count();
    let counts: Vec<_> = <LogResult as strum::VariantArray>::VARIANTS
        .iter()
        .map(|result| (result, count(*result)))
        .collect();
    assert!(faults.is_empty(), "{counts:?} {faults:#?}");
    assert!(
        counts.iter().all(|(_, count)| *count > 0),
        "the faults must bring about each result: {counts:?}"
    );
}
