//! What stays on the disk, and for how long.

use super::job::{JOB, JobSpec, Rule};
use super::shipper::*;
use super::world::World;
use super::{assert_all_once, assert_read, with_each};
use crate::shipping::ShippingSettings;
use crate::shipping::account::{LogResult, LossReason};

#[test]
fn a_shipper_that_comes_later_gets_the_logs_of_more_pods_than_one_job_takes() {
    let mut world = World::new(RSYSLOG);
    world.stop_shipper();
    world.remove_candidate(0);
    world.start_agent();
    let jobs = [JOB; 150].map(|spec| world.start_job(spec));
    world.run(1.0);
    for job in jobs {
        world.print(job, 1);
        world.kill(job);
    }
    world.run(100.0);
    world.start_agent();
    world.run(5.0);
    world.start_shipper();
    world.run(30.0);
    for job in jobs {
        assert_all_once(&world, job, LogResult::Late);
    }
}

#[test]
fn the_last_file_of_a_read_log_stays_for_its_hour_and_costs_no_descriptor() {
    with_each(&[FLUENT_BIT_WITH_DB], |world| {
        let job = world.start_job(JOB);
        world.print(job, 700);
        world.run(62.0);
        world.rotate(job);
        world.print(job, 9);
        world.run(5.0);
        world.kill(job);
        world.run(3590.0);
        assert_read(world, job);
        assert_eq!(world.kept_lines(job), 10);
        assert!(
            world
                .leftovers()
                .iter()
                .all(|path| path.starts_with("podhold/")),
            "{:?}",
            world.leftovers()
        );
        world.run(20.0);
        assert_eq!(world.kept_lines(job), 0);
    });
}

#[test]
fn a_log_that_nobody_comes_for_is_lost_an_hour_after_the_kubelet_has_removed_it() {
    with_each(&[FLUENT_BIT], |world| {
        world.stop_shipper();
        let [killed, lingering] =
            [false, true].map(|lingers| world.start_job(JobSpec { lingers, ..JOB }));
        world.print(lingering, 1);
        world.run(2.0);
        world.kill(killed);
        world.end(lingering);
        world.run(3590.0);
        assert_eq!(world.jobs[killed].results, []);
        world.run(20.0);
        assert_eq!(world.jobs[killed].results, [LogResult::Lost]);
        assert_eq!(world.jobs[killed].losses[0].reason, LossReason::KeepLogsFor);
        world.start_shipper();
        world.run(80.0);
        assert_all_once(world, lingering, LogResult::Read);
    });
}

fn kill_with_lines(world: &mut World, lines: u64) -> usize {
    let job = world.start_job(JOB);
    world.print(job, lines - 1);
    world.run(3.0);
    world.kill(job);
    job
}

#[test]
fn a_log_that_the_shipper_has_just_opened_is_finished_before_it_makes_room() {
    with_each(&[FLUENT_BIT], |world| {
        let job = kill_with_lines(world, 1000);
        while world.arrivals(job).missing == 1000 {
            world.run(0.05);
        }
        let no_room = ShippingSettings::new(std::iter::empty(), 0, world.keep_logs_for);
        world.agent.as_mut().unwrap().configure(no_room);
        world.run(10.0);
        assert_read(world, job);
        assert_eq!(world.kept_lines(job), 0);
    });
}

#[test]
fn over_the_cap_read_logs_go_first_and_then_the_largest_loses_and_waits_for_nothing() {
    with_each(&[FLUENT_BIT], |world| {
        world.max_kept_bytes = 150_000;
        world.start_agent();
        let read = [10, 10].map(|lines| kill_with_lines(world, lines));
        world.run(80.0);
        world.stop_shipper();
        let unread = [1000, 485].map(|lines| kill_with_lines(world, lines));
        world.run(5.0);
        assert_eq!(read.map(|job| world.kept_lines(job)), [0, 10]);
        let last = kill_with_lines(world, 20);
        world.run(5.0);
        assert_eq!(read.map(|job| world.kept_lines(job)), [0, 0]);
        let largest = &world.jobs[unread[0]];
        assert_eq!(
            (largest.losses[0].reason, largest.losses[0].bytes),
            (LossReason::MaxKeptBytes, Some(100_000))
        );
        assert!(largest.results == [LogResult::Lost] && largest.acked_at.is_some());
        world.start_shipper();
        world.run(80.0);
        for job in [unread[1], last].iter().chain(&read) {
            assert_read(world, *job);
        }
    });
}

#[test]
fn nothing_goes_into_the_folder_of_a_running_pod_with_a_storage_limit() {
    with_each(&[COLLECTOR_WITH_STORAGE, BY_POD_LIST], |world| {
        world.shipper.is_paused = true;
        let job = world.start_job(JobSpec {
            has_storage_limit: true,
            ..JOB
        });
        for round in 0..7 {
            world.shipper.is_paused = round < 4;
            world.print(job, 1100);
            world.run(10.0);
            world.rotate(job);
            let names = world.disk.paths_under(&world.jobs[job].folder());
            assert!(
                names.iter().all(|path| path.contains("/0.log")),
                "{names:?}"
            );
        }
        world.end(job);
        world.run(100.0);
        assert_eq!(world.arrivals(job).missing, 0);
    });
}

#[test]
fn a_log_whose_note_a_power_cut_has_emptied_arrives() {
    with_each(&[FLUENT_BIT, COLLECTOR], |world| {
        world.stop_shipper();
        let job = world.start_job(JobSpec {
            rule: Rule::LogsOnly,
            ..JOB
        });
        world.print(job, 9);
        world.run(3.0);
        world.kill(job);
        world.run(10.0);
        world.kill_agent();
        for note in world.disk.notes.values_mut() {
            note.clear();
        }
        world.start_agent();
        world.run(5.0);
        world.start_shipper();
        world.run(80.0);
        assert_all_once(world, job, LogResult::Unknown);
    });
}

#[test]
fn a_log_that_ended_long_before_its_pod_was_selected_is_kept_and_not_counted() {
    with_each(&[FLUENT_BIT], |world| {
        let [old, recent] = [(); 2].map(|()| {
            world.start_job(JobSpec {
                rule: Rule::Skip,
                lingers: true,
                ..JOB
            })
        });
        for job in [old, recent] {
            world.print(job, 9);
            world.end(job);
            world.run(70.0);
        }
        world.jobs[old].spec.rule = Rule::LogsOnly;
        world.jobs[recent].spec.rule = Rule::LogsOnly;
        world.run(10.0);
        world.jobs[old].spec.lingers = false;
        world.run(80.0);
        assert_eq!(
            (world.kept_lines(old), &world.jobs[old].results[..]),
            (9, &[][..])
        );
        assert_eq!(world.arrivals(old).repeated, 0);
        assert_all_once(world, recent, LogResult::Read);
    });
}
