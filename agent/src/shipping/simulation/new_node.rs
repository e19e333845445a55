//! A new node, where a Job, the shipper and the agent start in any order.

use super::assert_read;
use super::job::{JOB, JobSpec};
use super::shipper::*;
use super::world::{Arrivals, World};
use crate::fixtures::at;
use crate::shipping::account::LogResult;

/// All times here are in tenths of a second since the node's pods were created.
const SHIPPER_STARTS: u32 = 50;
const AGENT_STARTS: [u32; 12] = [0, 30, 45, 49, 50, 51, 53, 57, 62, 90, 200, 500];
const SKIPPING: [(Model, &str); 5] = [
    (FLUENT_BIT, "fluent/fluent-bit"),
    (FLUENT_BIT_WITH_DB, "fluent/fluent-bit"),
    (scanning_every(1, FLUENT_BIT), "fluent/fluent-bit"),
    (scanning_every(7, FLUENT_BIT_WITH_DB), "fluent/fluent-bit"),
    (COLLECTOR, "otel/opentelemetry-collector-k8s"),
];
const NOT_SKIPPING: [(Model, &str); 4] = [
    (FLUENTD, "fluent/fluentd"),
    (RSYSLOG, "rsyslog"),
    (COLLECTOR_WITH_STORAGE, "otel/opentelemetry-collector-k8s"),
    (BY_POD_LIST, "timberio/vector"),
];

const fn scanning_every(seconds: u64, model: Model) -> Model {
    Model {
        scan_every: std::time::Duration::from_secs(seconds),
        ..model
    }
}

fn new_node((model, image): (Model, &str)) -> World {
    let mut world = World::new(model);
    world.stop_shipper();
    world.run(3.0);
    let access = world.candidates[0].host_access.as_mut().unwrap();
    access.image = image.into();
    access.first_run_due = Some(world.disk.now);
    world
}

/// The Job prints a line each second.
fn live(mut world: World, job_runs: std::ops::Range<u32>, agent_starts: u32) -> World {
    println!(
        "{:?}, the Job runs {job_runs:?}, the agent starts at {agent_starts}",
        world.shipper.model
    );
    for tenth in 0..=agent_starts.max(job_runs.end).max(SHIPPER_STARTS) {
        if tenth == job_runs.start {
            world.start_job(JOB);
        }
        if job_runs.contains(&tenth) && (tenth - job_runs.start).is_multiple_of(10) {
            world.print(0, 1);
        }
        if tenth == job_runs.end {
            world.end(0);
        }
        if tenth == SHIPPER_STARTS {
            world.start_shipper();
        }
        if tenth == agent_starts {
            world.start_agent();
        }
        world.run(0.1);
    }
    world.run(100.0);
    let is_unknown = world.jobs[0].results == [LogResult::Unknown];
    assert_eq!(world.jobs[0].doubts > 0, is_unknown, "the reason is told");
    world
}

#[test]
fn a_log_that_ends_before_the_shipper_starts_arrives_once_whenever_the_agent_starts() {
    for shipper in SKIPPING {
        for agent_starts in AGENT_STARTS {
            assert_read(&live(new_node(shipper), 0..30, agent_starts), 0);
        }
    }
}

#[test]
fn the_first_lines_of_a_running_log_arrive_and_only_those_of_a_start_that_no_agent_saw_repeat() {
    for shipper in SKIPPING {
        for has_access_times in [true, false] {
            for agent_starts in AGENT_STARTS {
                let mut world = new_node(shipper);
                world.disk.has_no_access_times = !has_access_times;
                let world = live(world, 0..300, agent_starts);
                let arrivals = world.arrivals(0);
                let unseen_seconds = agent_starts.saturating_sub(SHIPPER_STARTS) / 10;
                assert_eq!(arrivals.missing, 0);
                assert!(arrivals.repeated <= unseen_seconds.min(10) as usize);
                assert_eq!(world.jobs[0].results, [LogResult::Read]);
            }
        }
    }
}

#[test]
fn a_log_that_begins_after_fluent_bits_first_scan_arrives_once() {
    for shipper in &SKIPPING[..2] {
        for job_runs in [53..350, 80..90] {
            for agent_starts in AGENT_STARTS {
                let world = live(new_node(*shipper), job_runs.clone(), agent_starts);
                assert_eq!(world.arrivals(0), Arrivals::default());
            }
        }
    }
}

#[test]
fn a_log_whose_hold_has_ended_keeps_the_node_until_its_lines_have_had_time_to_leave() {
    let mut world = new_node(SKIPPING[0]);
    world.start_agent();
    let job = world.start_job(JobSpec {
        lingers: true,
        ..JOB
    });
    world.print(job, 9);
    world.end(job);
    world.run(100.0);
    assert!(!world.jobs[job].is_held);
    world.start_shipper();
    let keeps_node = |world: &World| {
        let agent = world.agent.as_ref().unwrap();
        agent.latest_unread_end(world.disk.now).is_some()
    };
    for _ in 0..800 {
        assert_eq!(keeps_node(&world), world.jobs[job].results.is_empty());
        world.run(0.1);
    }
    assert_eq!(world.arrivals(job), Arrivals::default());
    assert!(!keeps_node(&world));
}

#[test]
fn a_shipper_that_skips_nothing_by_default_repeats_no_line() {
    for shipper in NOT_SKIPPING {
        for job_runs in [0..30, 0..300] {
            for agent_starts in AGENT_STARTS {
                let world = live(new_node(shipper), job_runs.clone(), agent_starts);
                assert_eq!(world.arrivals(0), Arrivals::default());
            }
        }
    }
}

#[test]
fn nothing_is_offered_that_an_earlier_shipper_may_have_read_or_that_is_the_nodes_past() {
    let after_the_jobs_start = Some(at(1006));
    let was_restarted = None;
    for first_run_due in [after_the_jobs_start, was_restarted] {
        let mut world = new_node(SKIPPING[0]);
        let access = world.candidates[0].host_access.as_mut().unwrap();
        access.first_run_due = first_run_due;
        let world = live(world, 0..300, 200);
        assert_eq!(world.jobs[0].offers, 0);
        assert_eq!(world.jobs[0].results, [LogResult::Unknown]);
    }
    let installed_later = live(new_node(SKIPPING[0]), 0..6200, 6100);
    assert_eq!(installed_later.jobs[0].offers, 0);
}
