//! Restarts of the shipper, of the agent and of other pods.

use super::job::{JOB, JobSpec, Rule};
use super::shipper::*;
use super::world::{Arrivals, World, candidate};
use super::{assert_all_once, assert_read, with_each};
use crate::shipping::account::LogResult;

/// Each job prints ten lines a second.
fn print_for(world: &mut World, jobs: &[usize], seconds: u32) {
    for _ in 0..10 * seconds {
        for job in jobs {
            world.print(*job, 1);
        }
        world.run(0.1);
    }
}

#[test]
fn a_restart_of_the_agent_repeats_no_line() {
    with_each(&MODELS, |world| {
        let old = world.start_job(JOB);
        print_for(world, &[old], 70);
        let young = world.start_job(JOB);
        print_for(world, &[old, young], 2);
        world.kill_agent();
        print_for(world, &[old, young], 4);
        world.start_agent();
        print_for(world, &[old, young], 2);
        world.kill(old);
        world.kill(young);
        world.run(100.0);
        assert_read(world, old);
        assert_read(world, young);
    });
}

#[test]
fn the_start_of_another_pod_that_mounts_the_logs_repeats_no_line() {
    with_each(&MODELS, |world| {
        let job = world.start_job(JOB);
        print_for(world, &[job], 70);
        world
            .candidates
            .push(candidate("node-agent", world.disk.now));
        print_for(world, &[job], 70);
        world.kill(job);
        world.run(8.0);
        assert_read(world, job);
    });
}

/// Returns what became of the lines of a job and of its twin.
fn roll_twice(world: &mut World) -> (usize, Arrivals, Arrivals) {
    let jobs = [Rule::Hold, Rule::Skip].map(|rule| world.start_job(JobSpec { rule, ..JOB }));
    for _ in 0..2 {
        print_for(world, &jobs, 70);
        world.stop_shipper();
        print_for(world, &jobs, 6);
        world.start_shipper();
    }
    print_for(world, &jobs, 10);
    for job in &jobs {
        world.end(*job);
    }
    world.run(80.0);
    (jobs[0], world.arrivals(jobs[0]), world.arrivals(jobs[1]))
}

#[test]
fn a_roll_of_fluent_bit_loses_no_line_and_repeats_at_most_two_seconds_of_them() {
    with_each(&[FLUENT_BIT], |world| {
        let (job, own, twins) = roll_twice(world);
        assert!(
            own.missing == 0 && own.repeated <= 2 * 20 && twins.missing > 0,
            "{own:?} {twins:?}"
        );
        assert_eq!(world.jobs[job].results, [LogResult::Read]);
    });
}

#[test]
fn a_roll_of_a_shipper_that_resumes_repeats_no_line() {
    with_each(
        &[
            FLUENT_BIT_WITH_DB,
            FLUENTD,
            RSYSLOG,
            COLLECTOR_WITH_STORAGE,
            BY_POD_LIST,
        ],
        |world| {
            let (_, own, twins) = roll_twice(world);
            assert_eq!([own, twins], [Arrivals::default(); 2]);
        },
    );
}

#[test]
fn a_roll_that_leaves_doubt_about_a_running_log_makes_it_unknown_and_offers_nothing() {
    let in_one_namespace = Model {
        only: "_team-a_",
        ..FLUENT_BIT
    };
    with_each(&[COLLECTOR, in_one_namespace], |world| {
        let (job, own, twins) = roll_twice(world);
        assert!(own == twins && own.missing > 0, "{own:?} {twins:?}");
        assert_eq!(world.jobs[job].results, [LogResult::Unknown]);
        assert_eq!(world.kept_lines(job), world.jobs[job].lines.len());
    });
}

#[test]
fn a_log_that_ends_while_the_shipper_is_down_arrives() {
    with_each(&MODELS, |world| {
        world.stop_shipper();
        world.run(2.0);
        let [finished, killed] = [JOB; 2].map(|spec| world.start_job(spec));
        world.print(finished, 10);
        world.print(killed, 10);
        world.run(2.0);
        world.end(finished);
        world.kill(killed);
        world.run(15.0);
        world.start_shipper();
        world.run(80.0);
        assert_read(world, killed);
        if world.shipper.model.reopens && world.shipper.model.remembers {
            // Only its pod's mounts tell it from a Collector that has skipped the log, and they prove nothing.
            assert_all_once(world, finished, LogResult::Unknown);
        } else {
            assert_read(world, finished);
        }
    });
}

#[test]
fn what_a_probe_shows_as_skipped_arrives_while_the_pod_runs() {
    with_each(&[FLUENT_BIT, FLUENT_BIT_WITH_DB], |world| {
        world.stop_shipper();
        let job = world.start_job(JOB);
        world.print(job, 10);
        world.run(15.0);
        world.start_shipper();
        world.run(75.0);
        assert_eq!(world.arrivals(job), Arrivals::default());
        world.kill(job);
        world.run(8.0);
        assert_read(world, job);
    });
}

#[test]
fn a_skip_is_found_even_if_the_checkpoint_is_read_in_the_middle_of_the_first_scan() {
    for delay in 0..10 {
        let mut world = World::new(FLUENT_BIT_WITH_DB);
        world.warm_up();
        world.stop_shipper();
        let jobs = [JOB; 25].map(|spec| world.start_job(spec));
        for job in jobs {
            world.print(job, 10);
            world.end(job);
        }
        world.run(15.0 + 0.1 * f64::from(delay));
        world.start_shipper();
        world.run(80.0);
        for job in jobs {
            assert_read(&world, job);
        }
    }
}

#[test]
fn a_restart_of_the_shipper_while_the_agent_is_down_is_never_called_read_with_lines_missing() {
    with_each(&MODELS, |world| {
        let job = world.start_job(JOB);
        // The first restart shows what this shipper does at its start.
        for is_watched in [true, false] {
            print_for(world, &[job], 70);
            if !is_watched {
                world.kill_agent();
            }
            world.stop_shipper();
            print_for(world, &[job], 5);
            world.start_shipper();
        }
        print_for(world, &[job], 2);
        world.start_agent();
        print_for(world, &[job], 10);
        world.end(job);
        world.run(80.0);
        let result = world.jobs[job].results[0];
        if world.shipper.model.folder == "containers/" {
            assert_eq!(result, LogResult::Read);
        }
        assert!(result == LogResult::Unknown || world.arrivals(job).missing == 0);
    });
}

#[test]
fn a_checkpoint_that_an_earlier_shipper_left_hides_no_skip() {
    with_each(&[FLUENT_BIT_WITH_DB], |world| {
        let job = world.start_job(JOB);
        print_for(world, &[job], 70);
        world.stale_checkpoint = Some(world.shipper.checkpoint());
        world.stop_shipper();
        world.shipper.model = FLUENT_BIT;
        world.stop_shipper();
        print_for(world, &[job], 5);
        world.start_shipper();
        print_for(world, &[job], 70);
        world.end(job);
        world.run(80.0);
        let result = world.jobs[job].results[0];
        assert!(
            world.arrivals(job).missing == 0 || result == LogResult::Unknown,
            "{result:?}"
        );
    });
}

#[test]
fn a_log_outlasts_its_hold_its_pod_and_the_agent() {
    with_each(&MODELS[..7], |world| {
        world.stop_shipper();
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.run(3.0);
        world.kill(job);
        world.run(150.0);
        world.start_agent();
        world.run(40.0);
        world.start_shipper();
        world.run(80.0);
        assert_all_once(world, job, LogResult::Late);
    });
}

#[test]
fn rotations_while_no_agent_runs_make_a_log_unknown_however_many_files_the_kubelet_keeps() {
    for max_log_files in [2, 3, 5] {
        with_each(&[FLUENT_BIT], |world| {
            world.max_log_files = max_log_files;
            world.stop_shipper();
            let job = world.start_job(JOB);
            world.run(2.0);
            world.kill_agent();
            for _ in 0..3 {
                world.print(job, 700);
                world.rotate(job);
                world.run(3.0);
            }
            world.start_agent();
            world.run(2.0);
            world.start_shipper();
            world.end(job);
            world.run(100.0);
            assert_eq!(world.jobs[job].results, [LogResult::Unknown]);
        });
    }
}

#[test]
fn a_file_that_is_rotated_and_compressed_while_no_agent_runs_arrives_if_the_next_is_still_there() {
    for model in [FLUENT_BIT, FLUENT_BIT_WITH_DB] {
        let mut world = World::new(model);
        world.warm_up();
        world.stop_shipper();
        let job = world.start_job(JOB);
        world.run(2.0);
        world.kill_agent();
        for _ in 0..2 {
            world.print(job, 700);
            world.rotate(job);
            world.run(3.0);
        }
        world.start_agent();
        world.run(4.0);
        world.start_shipper();
        world.end(job);
        world.run(100.0);
        assert_read(&world, job);
    }
}

#[test]
fn a_file_that_is_rotated_while_no_agent_runs_is_offered_if_its_access_time_shows_no_read() {
    for (has_access_times, result, missing) in
        [(true, LogResult::Read, 0), (false, LogResult::Unknown, 700)]
    {
        let mut world = World::new(FLUENT_BIT);
        world.disk.has_no_access_times = !has_access_times;
        world.warm_up();
        let job = world.start_job(JOB);
        world.print(job, 1);
        world.run(62.0);
        world.kill_agent();
        world.shipper.is_paused = true;
        world.print(job, 700);
        world.rotate(job);
        world.run(10.0);
        world.shipper.is_paused = false;
        world.start_agent();
        world.end(job);
        world.run(100.0);
        assert_eq!(world.jobs[job].results, [result]);
        assert_eq!(
            world.arrivals(job),
            Arrivals {
                missing,
                repeated: 0
            }
        );
    }
}

#[test]
fn a_shipper_that_started_just_before_the_agent_is_not_taken_to_read_from_the_beginning() {
    let mut world = World::new(FLUENT_BIT);
    world.stop_shipper();
    world.run(3.0);
    world.start_shipper();
    world.run(3.0);
    world.warm_up();
    let job = world.start_job(JOB);
    print_for(&mut world, &[job], 70);
    world.kill_agent();
    world.stop_shipper();
    print_for(&mut world, &[job], 5);
    world.start_shipper();
    print_for(&mut world, &[job], 2);
    world.start_agent();
    print_for(&mut world, &[job], 10);
    world.end(job);
    world.run(80.0);
    assert!(world.arrivals(job).missing > 0);
    assert_eq!(world.jobs[job].results, [LogResult::Unknown]);
}

#[test]
fn what_a_shipper_skips_at_a_start_that_is_cut_short_arrives() {
    // No shipper stops within a poll of its first scan.
    for tenths in 7..20 {
        let mut world = World::new(FLUENT_BIT_WITH_DB);
        world.warm_up();
        world.stop_shipper();
        let job = world.start_job(JOB);
        world.print(job, 700);
        world.run(5.0);
        world.start_shipper();
        world.run(0.1 * f64::from(tenths));
        world.stop_shipper();
        world.rotate(job);
        world.run(3.0);
        world.start_shipper();
        print_for(&mut world, &[job], 70);
        world.end(job);
        world.run(80.0);
        assert_eq!(world.arrivals(job).missing, 0, "after {tenths} tenths");
    }
}

#[test]
fn what_a_shipper_skips_at_a_short_start_that_no_agent_saw_arrives() {
    for tenths in 8..20 {
        let mut world = World::new(FLUENT_BIT);
        world.warm_up();
        // This restart shows what the shipper does at its start.
        world.stop_shipper();
        world.run(5.0);
        world.start_shipper();
        world.run(5.0);
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.run(1.0);
        world.kill(job);
        world.run(5.0);
        world.kill_agent();
        world.stop_shipper();
        world.run(5.0);
        world.start_shipper();
        world.run(0.2);
        world.start_agent();
        world.run(0.1 * f64::from(tenths));
        world.stop_shipper();
        world.run(8.0);
        world.start_shipper();
        world.run(80.0);
        assert_eq!(world.arrivals(job).missing, 0, "after {tenths} tenths");
    }
}

#[test]
fn a_log_that_begins_just_after_a_start_that_no_agent_saw_arrives_once_whoever_reads_it() {
    for model in [FLUENT_BIT, FLUENT_BIT_WITH_DB] {
        let mut world = World::new(model);
        world.warm_up();
        for is_watched in [true, false] {
            world.run(5.0);
            if !is_watched {
                world.kill_agent();
            }
            world.stop_shipper();
            world.run(5.0);
            world.start_shipper();
        }
        world.run(2.0);
        let job = world.start_job(JOB);
        print_for(&mut world, &[job], 1);
        world.start_agent();
        print_for(&mut world, &[job], 3);
        world.read_log(job);
        print_for(&mut world, &[job], 3);
        world.kill(job);
        world.run(80.0);
        assert_read(&world, job);
    }
}

#[test]
fn access_times_that_only_another_reader_sets_hide_no_skip() {
    for model in [FLUENT_BIT, COLLECTOR] {
        let mut world = World::new(model);
        // The shipper's mount is read-only, and someone searches the node's logs.
        world.disk.has_no_access_times = true;
        world.warm_up();
        let now = world.disk.now;
        for file in world.disk.files.values_mut() {
            file.accessed = now;
        }
        world.run(5.0);
        let (job, own, _) = roll_twice(&mut world);
        assert!(
            own.missing == 0 || world.jobs[job].results == [LogResult::Unknown],
            "{model:?}"
        );
    }
}

#[test]
fn the_rest_of_a_log_that_a_checkpoint_shows_to_be_unread_arrives_though_the_agent_has_restarted() {
    let mut world = World::new(Model {
        rotate_wait: crate::fixtures::seconds(12),
        ..FLUENT_BIT_WITH_DB
    });
    world.warm_up();
    let job = world.start_job(JOB);
    print_for(&mut world, &[job], 70);
    world.print(job, 5000);
    world.run(0.5);
    world.shipper.is_paused = true;
    world.jobs[job].pod.deletion = Some(world.disk.now);
    world.end(job);
    world.run(5.0);
    world.start_agent();
    world.run(15.0);
    world.shipper.is_paused = false;
    world.run(80.0);
    assert_read(&world, job);
}

#[test]
fn kubectl_logs_just_after_the_first_scan_hides_no_skip() {
    let mut world = World::new(FLUENT_BIT);
    world.warm_up();
    world.stop_shipper();
    let job = world.start_job(JOB);
    world.print(job, 9);
    world.run(5.0);
    world.start_shipper();
    // With no poll between them, the kernel makes one event of the two opens.
    world.shipper.step(&mut world.disk, Vec::new);
    world.read_log(job);
    print_for(&mut world, &[job], 5);
    world.end(job);
    world.run(80.0);
    assert_eq!(world.arrivals(job).missing, 0);
}

#[test]
fn the_kubelets_compressing_of_a_rotated_file_hides_no_skip_of_the_next() {
    let mut world = World::new(FLUENT_BIT_WITH_DB);
    world.warm_up();
    world.stop_shipper();
    world.run(5.0);
    world.start_shipper();
    let job = world.start_job(JOB);
    world.print(job, 700);
    world.run(10.0);
    let first = world.jobs[job].current;
    world.kill_agent();
    world.stop_shipper();
    world.rotate(job);
    world.print(job, 700);
    world.run(5.0);
    world.start_shipper();
    world.run(2.0);
    world.disk.open(first);
    world.start_agent();
    world.run(0.5);
    world.disk.close(first);
    world.run(70.0);
    world.end(job);
    world.run(80.0);
    assert_eq!(world.arrivals(job).missing, 0);
}

#[test]
fn a_start_that_is_cut_short_does_not_stall_the_shipper_that_takes_its_place() {
    let mut world = World::new(FLUENT_BIT);
    world.warm_up();
    world.stop_shipper();
    world.run(5.0);
    world.start_shipper();
    world.run(0.7);
    world.stop_shipper();
    world.run(5.0);
    world.shipper = Shipper::new(Model {
        folder: FLUENT_BIT.folder,
        ..COLLECTOR
    });
    world.start_shipper();
    world.run(10.0);
    let job = world.start_job(JOB);
    print_for(&mut world, &[job], 2);
    world.end(job);
    world.run(20.0);
    assert_read(&world, job);
}

#[test]
fn what_a_shipper_reads_after_a_pause_is_on_record_before_both_stop_a_moment_later() {
    for tenths in 0..10 {
        let mut world = World::new(Model {
            scan_every: std::time::Duration::from_secs(5),
            lines_per_step: 1000,
            ..FLUENT_BIT
        });
        world.warm_up();
        world.shipper.is_frozen = true;
        let job = world.start_job(JOB);
        world.print(job, 1400);
        world.run(1.0);
        world.kill(job);
        world.run(10.0 + 0.1 * f64::from(tenths));
        world.shipper.is_frozen = false;
        world.run(0.7);
        world.kill_agent();
        world.stop_shipper();
        world.run(5.0);
        world.start_shipper();
        world.run(0.2);
        world.start_agent();
        world.run(20.0);
        assert_read(&world, job);
    }
}

#[test]
fn a_skip_that_shows_in_the_checkpoint_before_any_probe_is_opened_is_made_good() {
    let mut world = World::new(Model {
        opening_takes: std::time::Duration::ZERO,
        ..FLUENT_BIT_WITH_DB
    });
    world.start_agent();
    world.run(2.0);
    world.stop_shipper();
    let job = world.start_job(JOB);
    world.print(job, 1100);
    world.run(2.0);
    // A file that has ended makes the agent read the checkpoint at each poll.
    world.rotate(job);
    world.print(job, 1100);
    world.run(4.0);
    world.show_shipper_started();
    world.starts_during_job = true;
    world.run(10.0);
    world.end(job);
    world.run(130.0);
    assert_all_once(&world, job, LogResult::Read);
}

#[test]
fn a_rotated_file_that_was_read_as_an_offer_just_before_both_restart_is_not_offered_again() {
    let mut world = World::new(FLUENT_BIT_WITH_DB);
    world.warm_up();
    let job = world.start_job(JOB);
    for _ in 0..2 {
        world.print(job, 2000);
        world.run(2.0);
        world.rotate(job);
    }
    world.run(4.0);
    assert!(world.jobs[job].offers > 0);
    world.kill_agent();
    world.run(60.0);
    assert_eq!(world.arrivals(job), Arrivals::default());
    world.stop_shipper();
    world.run(3.0);
    world.start_shipper();
    world.run(3.0);
    world.start_agent();
    world.end(job);
    world.run(130.0);
    assert_eq!(world.arrivals(job), Arrivals::default());
}

#[test]
fn a_burst_that_the_shipper_reads_unseen_just_before_both_restart_is_not_offered() {
    for model in [FLUENT_BIT, FLUENT_BIT_WITH_DB] {
        let mut world = World::new(Model {
            opening_takes: std::time::Duration::ZERO,
            lines_per_step: 1000,
            ..model
        });
        world.warm_up();
        // So that the agent knows where this shipper begins.
        world.stop_shipper();
        world.run(3.0);
        world.start_shipper();
        world.run(10.0);
        let offered = world.start_job(JOB);
        for _ in 0..2 {
            world.print(offered, 1400);
            world.run(2.0);
            world.rotate(offered);
        }
        let running = world.start_job(JOB);
        world.print(running, 1400);
        world.run(4.0);
        assert!(world.jobs[offered].offers > 0);

        world.kill_agent();
        while world.arrivals(running).missing == 1400 {
            world.run(0.1);
        }
        world.stop_shipper();
        // The kubelet's compressing hides the shipper's read.
        for _ in 0..2 {
            world.run(3.0);
            world.rotate(running);
            world.print(running, 1);
        }
        world.show_shipper_started();
        world.run(0.5);
        world.shipper.is_up = true;
        world.run(0.2);
        world.start_agent();
        world.run(10.0);
        for job in [offered, running] {
            world.end(job);
        }
        world.run(130.0);
        for job in [offered, running] {
            assert_eq!(world.arrivals(job).repeated, 0);
            assert_eq!(world.jobs[job].results, [LogResult::Unknown]);
        }
    }
}

#[test]
fn a_start_is_left_to_the_probe_that_it_has_opened_though_a_rotation_draws_out_its_scan() {
    let mut world = World::new(Model {
        opening_takes: std::time::Duration::ZERO,
        ..FLUENT_BIT_WITH_DB
    });
    world.start_agent();
    world.run(1.0);
    world.stop_shipper();
    let short = world.start_job(JOB);
    let rotated = world.start_job(JOB);
    world.print(short, 9);
    world.print(rotated, 1100);
    world.run(2.0);
    world.show_shipper_started();
    world.shipper.is_up = true;
    world.shipper.step(&mut world.disk, Vec::new);
    // The shipper reads this line, which must not count for the nine that it has skipped.
    world.print(short, 1);
    world.end(short);
    world.run(0.5);
    world.shipper.is_frozen = true;
    world.rotate(rotated);
    world.run(0.7);
    world.shipper.is_frozen = false;
    world.run(10.0);
    world.end(rotated);
    world.run(130.0);
    for job in [short, rotated] {
        assert_eq!(world.arrivals(job).missing, 0);
        assert_eq!(world.jobs[job].results, [LogResult::Read]);
    }
}
