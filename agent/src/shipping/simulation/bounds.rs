//! The real fault suite's workload and bounds, which here take seconds and not half an hour.

use std::time::Duration;

use super::job::JOB;
use super::shipper::{FLUENT_BIT, FLUENT_BIT_WITH_DB, Model};
use super::world::World;
use crate::shipping::account::LogResult;

const FAULTS: usize = 200;
const WORKERS: usize = 3;
/// So many lines take a log past the kubelet's limit.
const BURST: u64 = 1400;
/// In tenths of a second, as every time here is.
const KUBELET_LOOKS_EVERY: u64 = 30;

#[derive(Clone, Copy)]
enum Step {
    Start,
    Print(u64),
    End,
    Kill,
}

/// Runs one pod after another.
#[derive(Default)]
struct Worker {
    job: usize,
    /// Each with its time, the next one last.
    script: Vec<(u64, Step)>,
}

struct Suite {
    world: World,
    rng: fastrand::Rng,
    workers: [Worker; WORKERS],
    now: u64,
    /// No new pod starts.
    is_draining: bool,
}

impl Suite {
    fn new_script(&mut self) -> Vec<(u64, Step)> {
        let mut time = self.now + self.rng.u64(10..30);
        let mut script = vec![(time, Step::Start)];
        for _ in 0..self.rng.choice([0, 0, 0, 1, 2]).unwrap() {
            script.push((time, Step::Print(BURST)));
            time += 40;
        }
        for _ in 0..9 {
            script.push((time, Step::Print(1)));
            time += 2;
        }
        let ending = self.rng.choice([Step::End, Step::Kill]).unwrap();
        script.push((time, ending));
        script.reverse();
        script
    }

    fn work(&mut self, number: usize) {
        if self.workers[number].script.is_empty() && !self.is_draining {
            self.workers[number].script = self.new_script();
        }
        let worker = &mut self.workers[number];
        while let Some((_, step)) = worker.script.pop_if(|(time, _)| *time <= self.now) {
            match step {
                Step::Start => worker.job = self.world.start_job(JOB),
                Step::Print(lines) => self.world.print(worker.job, lines),
                Step::End => self.world.end(worker.job),
                Step::Kill => self.world.kill(worker.job),
            }
        }
        let Some(job) = self.world.jobs.get(worker.job) else {
            return;
        };
        let is_large = self.world.disk.files[&job.current].lines.len() as u64 >= BURST;
        if is_large && job.ended_at.is_none() && self.now.is_multiple_of(KUBELET_LOOKS_EVERY) {
            self.world.rotate(worker.job);
        }
    }

    fn run(&mut self, tenths: u64) {
        for _ in 0..tenths {
            self.now += 1;
            for number in 0..WORKERS {
                self.work(number);
            }
            self.world.run(0.1);
        }
    }

    fn drain(&mut self) {
        self.is_draining = true;
        while self.workers.iter().any(|worker| !worker.script.is_empty()) {
            self.run(1);
        }
    }

    fn restart_shipper(&mut self, tenths: u64) {
        // Fluent Bit looks for a signal once a second.
        let until_it_stops = self.rng.u64(..10);
        self.run(until_it_stops);
        self.world.stop_shipper();
        self.run(tenths + 10);
        // The real suite starts the shipper once its pod runs.
        self.world.show_shipper_started();
        self.run(5);
        self.world.shipper.is_up = true;
        self.run(1);
    }

    fn inject(&mut self, kind: usize) {
        let tenths = self.rng.u64(5..70);
        match kind {
            0 => self.restart_shipper(tenths),
            1 => {
                self.world.shipper.is_frozen = true;
                self.run(2 * tenths);
                self.world.shipper.is_frozen = false;
            }
            2 => {
                // The runtime would drop the lines that are printed meanwhile.
                self.drain();
                self.world.disk.is_full = true;
                self.run(tenths);
                self.world.disk.is_full = false;
                self.is_draining = false;
            }
            3 => {
                self.world.kill_agent();
                self.run(tenths / 2);
                self.world.start_agent();
            }
            _ => {
                self.world.kill_agent();
                self.restart_shipper(tenths);
                self.run(1);
                self.world.start_agent();
            }
        }
    }
}

fn run_suite(model: Model, seed: u64) -> World {
    let mut world = World::new(Model {
        scan_every: Duration::from_secs(5),
        opening_takes: Duration::ZERO,
        // The real Fluent Bit reads a burst in about a seventh of a second.
        lines_per_step: 1000,
        ..model
    });
    // Logs that are done with would only slow the run down.
    world.keep_logs_for = Duration::from_secs(120);
    world.start_agent();
    let mut suite = Suite {
        world,
        rng: fastrand::Rng::with_seed(seed),
        workers: Default::default(),
        now: 0,
        is_draining: false,
    };
    let mut kinds: Vec<_> = (0..5).cycle().take(FAULTS).collect();
    suite.rng.shuffle(&mut kinds);
    for kind in kinds {
        let pause = suite.rng.u64(5..40);
        suite.run(pause);
        suite.inject(kind);
    }
    suite.drain();
    suite.run(1500);
    suite.world
}

#[derive(Debug, Default)]
struct Tally {
    logs: usize,
    lines: usize,
    unknown: usize,
    repeated: usize,
    /// The jobs that count as read and lack lines, or that are not counted.
    untrue: Vec<usize>,
}

fn tally(world: &World) -> Tally {
    let mut tally = Tally::default();
    for (number, job) in world.jobs.iter().enumerate() {
        let arrivals = world.arrivals(number);
        tally.logs += 1;
        tally.lines += job.lines.len();
        tally.repeated += arrivals.repeated;
        match job.results.first() {
            Some(LogResult::Read | LogResult::Late) if arrivals.missing == 0 => {}
            Some(LogResult::Unknown) => tally.unknown += 1,
            Some(LogResult::Lost) => {}
            _ => tally.untrue.push(number),
        }
    }
    tally
}

/// An odd seed's shipper has a checkpoint.
#[test]
fn over_two_hundred_faults_few_logs_are_unknown_and_few_lines_are_repeated() {
    let mut faults = vec![];
    for seed in super::seeds(0..2) {
        let model = [FLUENT_BIT, FLUENT_BIT_WITH_DB][seed as usize % 2];
        let tally = tally(&run_suite(model, seed));
        println!("seed {seed}: {tally:?}");
        let is_within_bounds = tally.untrue.is_empty()
            && 100 * tally.unknown < 5 * tally.logs
            && 100 * tally.repeated < 2 * tally.lines;
        if !is_within_bounds {
            faults.push((seed, tally));
        }
    }
    assert!(faults.is_empty(), "{faults:?}");
}
