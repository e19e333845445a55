//! Who is a shipper, and what happens on a node that has none.

use super::job::JOB;
use super::shipper::*;
use super::world::{World, candidate};
use super::{assert_all_once, assert_cleans_up, assert_read, with_each};
use crate::fixtures::{at, seconds};
use crate::shipping::account::LogResult;

fn without_shipper(model: Model) -> World {
    let mut world = World::new(model);
    world.stop_shipper();
    world.candidates.clear();
    world.start_agent();
    world
}

fn run_job(world: &mut World) -> usize {
    let job = world.start_job(JOB);
    world.print(job, 9);
    world.run(3.0);
    world.read_log(job);
    world.kill(job);
    world.run(100.0);
    job
}

#[test]
fn a_pod_that_mounts_the_logs_and_ships_nothing_gets_one_chance() {
    let mut world = without_shipper(FLUENT_BIT);
    world.candidates.push(candidate("azure-cns", at(1)));
    let first = run_job(&mut world);
    world.start_agent();
    let second = run_job(&mut world);
    assert_eq!(
        [first, second].map(|job| world.jobs[job].held_for().unwrap().as_secs()),
        [91, 1]
    );
    assert!(!world.agent.as_ref().unwrap().has_shipper());
    assert_eq!(world.kept_lines(first), 10);
    assert_cleans_up(&mut world);
    assert!(
        world
            .jobs
            .iter()
            .all(|job| job.results.is_empty() && job.losses.is_empty())
    );
}

#[test]
fn a_shipper_that_comes_later_is_offered_the_logs() {
    for model in [FLUENT_BIT, FLUENT_BIT_WITH_DB, RSYSLOG, COLLECTOR] {
        println!("{model:?}");
        let mut world = without_shipper(model);
        let job = run_job(&mut world);
        assert_eq!(world.jobs[job].held_for(), Some(seconds(1)));
        assert!(
            world
                .leftovers()
                .iter()
                .all(|path| path.starts_with("podhold/"))
        );
        world.candidates.push(candidate("shipper", world.disk.now));
        world.run(1.0);
        world.start_shipper();
        world.run(80.0);
        assert_all_once(&world, job, LogResult::Late);
    }
}

#[test]
fn on_a_new_node_a_log_that_ends_before_the_shipper_has_started_arrives_once() {
    for model in [
        FLUENT_BIT,
        FLUENT_BIT_WITH_DB,
        FLUENTD,
        COLLECTOR,
        BY_POD_LIST,
    ] {
        println!("{model:?}");
        let mut world = without_shipper(model);
        world.candidates.push(candidate("shipper", at(1)));
        world.candidates[0].host_access.as_mut().unwrap().started = None;
        let job = world.start_job(JOB);
        world.print(job, 9);
        world.end(job);
        world.run(20.0);
        world.start_shipper();
        world.run(80.0);
        assert_read(&world, job);
    }
}

#[test]
fn a_shipper_with_no_probe_is_found_even_after_its_chance() {
    let mut world = without_shipper(BY_POD_LIST);
    world.candidates.push(candidate("shipper", at(1)));
    run_job(&mut world);
    world.start_shipper();
    world.run(20.0);
    let job = run_job(&mut world);
    assert_eq!(world.arrivals(job).missing, 0);
    assert!(world.agent.as_ref().unwrap().has_shipper());
}

#[test]
fn a_shipper_is_remembered_while_its_pod_is_there_and_for_ten_minutes_more() {
    with_each(&[FLUENT_BIT, COLLECTOR, BY_POD_LIST], |world| {
        let has_shipper = |world: &World| world.agent.as_ref().unwrap().has_shipper();
        world.candidates.push(candidate("azure-cns", at(1)));
        world.stop_shipper();
        world.run(700.0);
        world.start_agent();
        world.run(1.0);
        assert!(has_shipper(world));
        world.remove_candidate(0);
        world.run(590.0);
        assert!(has_shipper(world));
        world.run(20.0);
        assert!(!has_shipper(world));
    });
}

#[test]
fn a_shipper_that_takes_the_place_of_another_kind_gets_no_line_twice() {
    for (old, new) in [(FLUENT_BIT, COLLECTOR), (COLLECTOR, FLUENTD)] {
        for overlaps in [false, true] {
            println!("{old:?}, then {new:?}; overlaps: {overlaps}");
            let mut world = World::new(old);
            world.warm_up();
            let start_new = |world: &mut World| {
                world.second_shipper = Some(Shipper::new(new));
                let pod = candidate("new-shipper", world.disk.now);
                world.candidates.push(pod);
            };
            if overlaps {
                start_new(&mut world);
                world.run(70.0);
            }
            world.stop_shipper();
            world.remove_candidate(0);
            world.run(10.0);
            if !overlaps {
                start_new(&mut world);
            }
            world.run(8.0);
            let job = world.start_job(JOB);
            world.print(job, 10);
            world.run(2.0);
            world.kill(job);
            world.run(100.0);
            let delivered = &world.second_shipper.as_ref().unwrap().delivered;
            let copies: Vec<_> = world.jobs[job]
                .lines
                .iter()
                .map(|line| delivered.get(line))
                .collect();
            assert!(copies.iter().all(|count| *count == Some(&1)), "{copies:?}");
            assert_eq!(world.jobs[job].results, [LogResult::Read]);
        }
    }
}
