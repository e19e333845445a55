//! A shipper that runs without a break gets every line once.

use super::job::{JOB, JobSpec, Rule};
use super::shipper::*;
use super::world::{World, candidate};
use super::{assert_all_once, assert_read, with_each};
use crate::fixtures::{at, seconds};
use crate::shipping::account::LogResult;

#[test]
fn a_pod_that_is_killed_before_a_scan_has_every_line_shipped_once_whoever_reads_it_meanwhile() {
    with_each(&MODELS, |world| {
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.run(4.0);
        world.kill(job);
        world.read_log(job);
        world.run(100.0);
        assert_read(world, job);
    });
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
            world.run(70.0);
            world.start_agent();
        } else {
            world.warm_up();
        }
        // The next scan comes 9 s after this.
        world.run(40.0);
        for _ in 0..20 {
            let job = world.start_job(JOB);
            world.print(job, 9);
            world.run(lives);
            world.kill(job);
        }
        world.run(100.0);
        for job in 0..world.jobs.len() {
            println!("{is_first} {lives} {job}");
            assert_read(&world, job);
        }
    }
}

#[test]
fn a_deleted_pod_that_the_shipper_tails_is_released_within_eight_seconds() {
    with_each(&MODELS, |world| {
        let job = world.start_job(JOB);
        world.print(job, 9);
        while world.arrivals(job).missing > 0 {
            world.run(1.0);
        }
        world.kill(job);
        world.run(8.0);
        assert_read(world, job);
        assert_eq!(world.jobs[job].offers, 0);
    });
}

#[test]
fn an_offer_that_shows_in_the_checkpoint_before_its_opening_does_arrives_once() {
    let mut world = World::new(Model {
        opening_takes: std::time::Duration::ZERO,
        ..FLUENT_BIT_WITH_DB
    });
    world.warm_up();
    // It keeps its files open, and is due for a scan when it goes on.
    world.shipper.is_up = false;
    let job = world.start_job(JOB);
    world.print(job, 9);
    world.run(2.0);
    world.kill(job);
    world.run(62.0);
    assert_eq!(world.jobs[job].offers, 1);

    world.starts_during_job = true;
    world.run(100.0);
    assert_read(&world, job);
}

#[test]
fn a_pod_that_is_not_held_has_every_line_shipped_late() {
    with_each(
        &[FLUENT_BIT, FLUENT_BIT_WITH_DB, FLUENTD, BY_POD_LIST],
        |world| {
            let job = world.start_job(JobSpec {
                rule: Rule::LogsOnly,
                ..JOB
            });
            world.print(job, 9);
            world.run(0.5);
            world.kill(job);
            world.run(100.0);
            assert_all_once(world, job, LogResult::Late);
        },
    );
}

#[test]
fn every_rotation_arrives_once() {
    with_each(&MODELS, |world| {
        let job = world.start_job(JOB);
        for _ in 0..7 {
            world.print(job, 1100);
            world.run(10.0);
            world.rotate(job);
        }
        world.end(job);
        world.run(100.0);
        assert_read(world, job);
    });
}

#[test]
fn a_paused_shipper_is_not_cut_off() {
    with_each(&MODELS, |world| {
        let job = world.start_job(JOB);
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
        assert_eq!(world.arrivals(job).missing, 0);
        // rsyslog lets go of a removed file with its last read, and so looks like one that was cut off.
        let model = world.shipper.model;
        let looks_cut_off = !model.drops_unread && !model.reopens && !model.goes_by_pod_list;
        let result = if looks_cut_off {
            LogResult::Unknown
        } else {
            LogResult::Read
        };
        assert!([LogResult::Read, result].contains(&world.jobs[job].results[0]));
    });
}

#[test]
fn what_a_stalled_shipper_leaves_of_a_removed_log_is_never_called_read() {
    for model in [FLUENT_BIT, FLUENT_BIT_WITH_DB] {
        for (lines, tenths) in [1, 3000]
            .into_iter()
            .flat_map(|lines| (0..70).map(move |tenths| (lines, tenths)))
        {
            let mut world = World::new(Model {
                scan_every: seconds(5),
                ..model
            });
            world.start_agent();
            let job = world.start_job(JOB);
            world.print(job, 1);
            world.run(12.0);
            world.print(job, lines);
            world.run(0.1 * f64::from(1 + tenths % 10));
            world.shipper.is_paused = true;
            world.kill(job);
            // It drops the file about when it goes on.
            world.run(7.5 + 0.2 * f64::from(tenths / 10));
            world.shipper.is_paused = false;
            world.run(20.0);
            let is_unknown = world.jobs[job].results == [LogResult::Unknown];
            let is_whole = world.arrivals(job).missing == 0;
            assert!(
                is_whole || is_unknown && !model.has_checkpoint,
                "{model:?} {lines} {tenths}"
            );
        }
    }
}

#[test]
fn a_read_counts_though_the_shipper_opens_the_file_in_the_middle_of_a_poll() {
    with_each(&[RSYSLOG], |world| {
        world.disk.has_late_opens = true;
        world.shipper.is_frozen = true;
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.end(job);
        world.run(20.0);
        world.shipper.is_frozen = false;
        world.run(8.0);
        assert_read(world, job);
    });
}

#[test]
fn a_shipper_with_no_probe_that_stops_in_the_middle_of_a_file_is_not_taken_to_have_finished() {
    with_each(&[BY_POD_LIST], |world| {
        let job = world.start_job(JobSpec {
            lingers: true,
            ..JOB
        });
        world.print(job, 1000);
        world.end(job);
        while world.arrivals(job).missing == 1000 {
            world.run(0.1);
        }
        world.shipper.is_paused = true;
        world.run(60.0);
        assert_eq!(world.jobs[job].acked_at, None);
        world.run(10.0);
        assert_eq!(world.jobs[job].results, [LogResult::Unknown]);
        world.shipper.is_paused = false;
    });
}

#[test]
fn kubectl_logs_counts_for_nothing_while_the_shipper_is_down() {
    with_each(&[BY_POD_LIST, FLUENT_BIT, RSYSLOG], |world| {
        let job = world.start_job(JOB);
        world.print(job, 5);
        world.run(70.0);
        world.stop_shipper();
        world.print(job, 5);
        world.end(job);
        for _ in 0..8 {
            world.read_log(job);
            world.run(10.0);
        }
        assert_eq!(world.jobs[job].acked_at, None);
        world.start_shipper();
        world.run(75.0);
        assert_eq!(world.arrivals(job).missing, 0);
    });
}

#[test]
fn an_excluded_log_is_skipped_once_the_slowest_scan_is_over() {
    with_each(&MODELS, |world| {
        let [excluded, other] =
            [EXCLUDED, "main"].map(|container| world.start_job(JobSpec { container, ..JOB }));
        world.print(excluded, 9);
        for _ in 0..70 {
            world.print(other, 1);
            world.run(1.0);
        }
        world.read_log(excluded);
        world.end(excluded);
        world.run(5.0);
        assert!(world.jobs[excluded].acked_at.is_some());
        assert_eq!(world.jobs[excluded].results, [LogResult::Skipped]);
    });
}

#[test]
fn a_shipper_that_tails_only_some_namespaces_holds_up_no_others() {
    let models = [FLUENT_BIT, FLUENT_BIT_WITH_DB].map(|model| Model {
        only: "_team-a_",
        ..model
    });
    with_each(&models, |world| {
        let [wanted, other] =
            ["team-a", "team-b"].map(|namespace| world.start_job(JobSpec { namespace, ..JOB }));
        world.run(3.0);
        world.kill(wanted);
        world.kill(other);
        // The probes are in no namespace of its, so only another log shows that it is at work.
        let busy = world.start_job(JOB);
        for _ in 0..100 {
            world.print(busy, 1);
            world.run(1.0);
        }
        assert_read(world, wanted);
        assert_eq!(world.jobs[other].results, [LogResult::Skipped]);
    });
}

#[test]
fn a_second_shipper_that_tails_only_kube_system_does_not_speak_for_the_first() {
    with_each(&[FLUENT_BIT, COLLECTOR, BY_POD_LIST], |world| {
        let model = Model {
            only: "_kube-system_",
            scan_every: seconds(5),
            ..FLUENT_BIT
        };
        world.second_shipper = Some(Shipper::new(model));
        world.candidates.push(candidate("system-shipper", at(1)));
        world.shipper.is_paused = true;
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.end(job);
        for _ in 0..10 {
            let system = world.start_job(JobSpec {
                namespace: "kube-system",
                rule: Rule::LogsOnly,
                ..JOB
            });
            world.print(system, 9);
            world.run(10.0);
            world.end(system);
        }
        assert_eq!(world.jobs[job].results, []);
        world.shipper.is_paused = false;
        world.run(16.0);
        assert_eq!(world.arrivals(job).missing, 0);
    });
}

#[test]
fn a_quick_shipper_does_not_take_a_log_from_a_slow_one() {
    with_each(&[FLUENT_BIT, FLUENT_BIT_WITH_DB], |world| {
        world.second_shipper = Some(Shipper::new(COLLECTOR));
        world.candidates.push(candidate("collector", at(1)));
        world.run(5.0);
        for _ in 0..6 {
            let job = world.start_job(JOB);
            world.print(job, 9);
            world.run(3.0);
            world.kill(job);
            world.run(100.0);
            assert_read(world, job);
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
            let job = world.start_job(JOB);
            world.print(job, 9);
            world.run(62.0);
            world.kill(job);
            world.run(8.0);
            assert_read(world, job);
        });
    }
}

#[test]
fn an_overflow_of_the_kernels_queue_ends_in_no_confident_result() {
    with_each(&[RSYSLOG], |world| {
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.run(5.0);
        // No poll comes in time to see what the shipper does.
        let agent = world.agent.take();
        world.disk.has_overflowed = true;
        world.kill(job);
        world.run(3.0);
        world.agent = agent;
        world.run(20.0);
        assert_all_once(world, job, LogResult::Unknown);
    });
}

#[test]
fn a_kernel_with_no_leases_gives_unknown_unless_a_checkpoint_tells() {
    for (model, result) in [
        (FLUENT_BIT, LogResult::Unknown),
        (FLUENT_BIT_WITH_DB, LogResult::Read),
    ] {
        let mut world = World::new(model);
        world.disk.has_no_leases = true;
        world.warm_up();
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.run(2.0);
        world.kill(job);
        world.run(100.0);
        assert_all_once(&world, job, result);
        assert!(world.jobs[job].acked_at.is_some());
    }
}

#[test]
fn a_log_that_podhold_cannot_open_is_unknown_and_is_held_for_the_slowest_shipper() {
    with_each(&[FLUENT_BIT], |world| {
        world.disk.is_behind_links = true;
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.end(job);
        world.run(100.0);
        assert_all_once(world, job, LogResult::Unknown);
        assert_eq!(
            world.jobs[job].held_for().map(|time| time.as_secs()),
            Some(91)
        );
    });
}
