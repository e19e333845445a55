//! A node with a kubelet, shippers and an agent's shipping, in steps of a tenth of a second.

use std::time::Duration;

use super::disk::{Disk, File};
use super::job::{ACK_TIMEOUT, Job, JobSpec};
use super::shipper::{Model, Shipper};
use crate::fixtures::{at, running, seconds};
use crate::pod::{HostAccess, Phase, Pod, Time, Uid};
use crate::shipping::account::{LogEvent, LogResult};
use crate::shipping::checkpoint::{Checkpoint, CheckpointRead};
use crate::shipping::{LogInput, LogOutput, Shipping, ShippingSettings};

const STEP: Duration = Duration::from_millis(100);
/// From what happens on the node until the API server shows it, and from a deleted pod's end until its logs go.
const LAG: Duration = Duration::from_secs(1);
/// A shipper that goes by the list of pods remembers one for this long.
const POD_CACHE: Duration = Duration::from_secs(60);

pub struct World {
    pub disk: Disk,
    pub shipper: Shipper,
    pub second_shipper: Option<Shipper>,
    /// The pods that mount the log folders. The first is the shipper's.
    pub candidates: Vec<Pod>,
    /// An earlier shipper has left it.
    pub stale_checkpoint: Option<Checkpoint>,
    /// The shipper starts after the agent has next measured the files, and before it reads the checkpoint.
    pub starts_during_job: bool,
    pub jobs: Vec<Job>,
    pub max_kept_bytes: u64,
    pub keep_logs_for: Duration,
    pub max_log_files: u32,
    /// When the shipper's container last started or stopped, until the API server shows that.
    shipper_changed: Option<Time>,
    pub agent: Option<Shipping>,
    agent_started: Time,
}

pub fn candidate(name: &str, started: Time) -> Pod {
    let mut pod = Pod {
        containers: Box::new([]),
        owner_name: None,
        ..running()
    };
    pod.id.uid = name.into();
    pod.id.name = name.into();
    let access = HostAccess {
        paths: ["/var/log".into()].into(),
        image: name.into(),
        started: Some(started),
        first_run_due: None,
        has_collector_storage: false,
    };
    pod.host_access = Some(access.into());
    pod
}

impl World {
    /// The shipper has run for long, and no agent has.
    pub fn new(model: Model) -> Self {
        let mut world = Self {
            disk: Disk::default(),
            shipper: Shipper::new(model),
            second_shipper: None,
            candidates: vec![candidate("shipper", at(1))],
            stale_checkpoint: None,
            starts_during_job: false,
            jobs: vec![],
            max_kept_bytes: 1 << 30,
            keep_logs_for: seconds(3600),
            max_log_files: 5,
            shipper_changed: None,
            agent: None,
            agent_started: at(0),
        };
        world.disk.now = at(1000);
        let access = world.candidates[0].host_access.as_mut().unwrap();
        access.has_collector_storage = model.reopens && model.remembers;
        world.run(1.0);
        world
    }

    /// Starts the agent, and lets it see the shipper read a first log.
    pub fn warm_up(&mut self) {
        self.start_agent();
        let first = self.start_job(super::job::JOB);
        self.print(first, 1);
        self.run(62.0);
        self.end(first);
        self.run(8.0);
    }

    pub fn kill_agent(&mut self) {
        self.agent = None;
        self.disk.watched.clear();
    }

    pub fn start_agent(&mut self) {
        self.kill_agent();
        let mut agent = Shipping::new(false);
        agent.configure(ShippingSettings::new(
            std::iter::empty(),
            self.max_kept_bytes,
            self.keep_logs_for,
        ));
        self.agent = Some(agent);
        self.agent_started = self.disk.now;
        self.show_pods();
        self.agent.as_mut().unwrap().on_listed(self.disk.now);
    }

    pub fn stop_shipper(&mut self) {
        self.shipper.stop(&mut self.disk);
        self.shipper_changed = Some(self.disk.now);
    }

    pub fn start_shipper(&mut self) {
        self.shipper.is_up = true;
        self.shipper_changed = Some(self.disk.now);
    }

    /// Has the API server show the start of the shipper's container at once.
    pub fn show_shipper_started(&mut self) {
        let started = at(self.disk.now.0 / 1_000_000_000);
        self.candidates[0].host_access.as_mut().unwrap().started = Some(started);
        self.shipper_changed = None;
    }

    pub fn remove_candidate(&mut self, index: usize) {
        let pod = self.candidates.remove(index);
        if let Some(agent) = &mut self.agent {
            agent.on_pod_gone(&pod.id.uid, self.disk.now);
        }
    }

    pub fn start_job(&mut self, spec: JobSpec) -> usize {
        let number = self.jobs.len();
        let mut job = Job::new(number, spec);
        job.pod.containers[0].started_at = Some(self.disk.now);
        self.disk
            .symlinks
            .insert(job.link(), format!("{}0.log", job.folder()));
        self.jobs.push(job);
        self.open_log(number);
        number
    }

    fn open_log(&mut self, job: usize) {
        let path = format!("{}0.log", self.jobs[job].folder());
        self.jobs[job].current = self.disk.create(
            &path,
            File {
                has_writer: true,
                ..File::default()
            },
        );
    }

    pub fn print(&mut self, job: usize, count: u64) {
        let first = self.disk.line_times.len() as u64;
        let lines = first..first + count;
        self.jobs[job].lines.extend(lines.clone());
        let now = self.disk.now;
        self.disk.line_times.resize(lines.end as usize, now);
        let file = self.disk.file(self.jobs[job].current);
        file.lines.extend(lines);
        file.modified = now;
    }

    /// As the kubelet does: it reads the file before in order to compress it, and keeps only so many.
    pub fn rotate(&mut self, number: usize) {
        let job = &mut self.jobs[number];
        job.rotations += 1;
        let rotated = |back: u32| {
            format!(
                "{}0.log.{:08}",
                job.folder(),
                job.rotations.saturating_sub(back)
            )
        };
        self.disk
            .remove_name(&format!("{}.gz", rotated(self.max_log_files - 1)));
        if let Some(plain) = self.disk.resolve(&rotated(1)) {
            if self.max_log_files > 2 {
                self.disk.open(plain);
                self.disk.read(plain);
                self.disk.close(plain);
                // This read comes before the removal, so the next one sets the access time again.
                let now = self.disk.now;
                let file = self.disk.file(plain);
                file.accessed = file.accessed.min(now);
                self.disk
                    .create(&format!("{}.gz", rotated(1)), File::default());
            }
            self.disk.remove_name(&rotated(1));
        }
        self.disk.remove_name(&format!("{}0.log", job.folder()));
        self.disk.add_name(&rotated(0), job.current);
        self.disk.file(job.current).has_writer = false;
        self.open_log(number);
    }

    pub fn end(&mut self, job: usize) {
        self.disk.file(self.jobs[job].current).has_writer = false;
        self.jobs[job].ended_at = Some(self.disk.now);
    }

    pub fn kill(&mut self, job: usize) {
        self.jobs[job].pod.deletion = Some(self.disk.now);
        self.print(job, 1);
        self.end(job);
    }

    /// Someone runs `kubectl logs`.
    pub fn read_log(&mut self, job: usize) {
        let id = self.jobs[job].current;
        self.disk.open(id);
        self.disk.read(id);
        self.disk.close(id);
    }

    pub fn run(&mut self, duration: f64) {
        let end = self.disk.now + Duration::from_secs_f64(duration);
        while self.disk.now < end {
            self.disk.now = self.disk.now + STEP;
            self.play_kubelet();
            let now = self.disk.now;
            let pod_folders = || {
                let known = self
                    .jobs
                    .iter()
                    .filter(|job| job.gone_at.is_none_or(|time| now < time + POD_CACHE));
                known.map(Job::folder).collect()
            };
            self.shipper.step(&mut self.disk, pod_folders);
            if let Some(second) = &mut self.second_shipper {
                second.step(&mut self.disk, pod_folders);
            }
            self.show_pods();
            self.run_agent();
        }
    }

    fn play_kubelet(&mut self) {
        let now = self.disk.now;
        if let Some(changed) = self.shipper_changed.take_if(|time| *time + LAG <= now)
            && let Some(pod) = self
                .candidates
                .iter_mut()
                .find(|pod| *pod.id.name == *"shipper")
        {
            let started = at(changed.0 / 1_000_000_000);
            pod.host_access.as_mut().unwrap().started = self.shipper.is_up.then_some(started);
        }
        let can_release = self.agent.is_some() && self.agent_started + LAG <= now;
        for job in self.jobs.iter_mut().filter(|job| job.gone_at.is_none()) {
            let Some(ended_at) = job.ended_at.filter(|time| *time + LAG <= now) else {
                continue;
            };
            job.pod.phase = Phase::Succeeded;
            job.pod.containers[0].is_running = false;
            job.pod.containers[0].finished_at = Some(ended_at);
            if can_release && (job.acked_at.is_some() || ended_at + ACK_TIMEOUT <= now) {
                job.is_held = false;
            }
            // A TTL deletes each finished pod as soon as it is released.
            if !job.is_held && !job.spec.lingers {
                job.pod.deletion.get_or_insert(now);
            }
            if job.pod.deletion.is_some() && std::mem::take(&mut job.has_logs) {
                for path in self.disk.paths_under(&job.folder()) {
                    self.disk.remove_name(&path);
                }
                self.disk.symlinks.remove(&job.link());
            } else if job.pod.deletion.is_some() && !job.is_held {
                job.gone_at = Some(now);
            }
        }
        if now.0 % at(60).0 == 0 {
            let live: Vec<_> = self
                .jobs
                .iter()
                .filter(|job| job.has_logs)
                .map(Job::folder)
                .collect();
            for path in self.disk.paths_under("pods/") {
                if !live.iter().any(|folder| path.starts_with(folder)) {
                    self.disk.remove_name(&path);
                }
            }
        }
    }

    fn show_pods(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        let now = self.disk.now;
        for pod in &self.candidates {
            agent.on_pod(pod, None, now);
        }
        for job in &self.jobs {
            match job.gone_at {
                None => agent.on_pod(&job.pod, job.terms(), now),
                Some(time) if time == now => agent.on_pod_gone(&job.pod.id.uid, now),
                Some(_) => {}
            }
        }
    }

    fn run_agent(&mut self) {
        let now = self.disk.now;
        let index = |uid: &Uid| usize::from_str_radix(uid, 16).unwrap();
        while let Some(output) = self.agent.as_mut().and_then(|agent| agent.poll(now)) {
            match output {
                LogOutput::Job(job) => {
                    let mut seen = self.disk.perform(&job);
                    if !job.checkpoints.is_empty() && std::mem::take(&mut self.starts_during_job) {
                        self.shipper.is_up = true;
                        self.shipper.step(&mut self.disk, Vec::new);
                        seen.opened_since = self.disk.opened_since();
                    }
                    for (consumer, _) in job.checkpoints {
                        let own = self
                            .shipper
                            .model
                            .has_checkpoint
                            .then(|| self.shipper.checkpoint());
                        if let Some(checkpoint) = own.or(self.stale_checkpoint.clone()) {
                            seen.checkpoints.push(CheckpointRead {
                                consumer,
                                result: Ok(checkpoint),
                            });
                        }
                    }
                    let find = |uid: &Uid| {
                        Some(&self.jobs[index(uid)])
                            .filter(|job| job.gone_at.is_none())
                            .map(|job| &job.pod)
                    };
                    self.agent
                        .as_mut()
                        .unwrap()
                        .handle(LogInput::Observed(seen.into()), find, now);
                }
                LogOutput::Report(pod, report) => self.on_event(index(&pod.uid), report.event),
                LogOutput::Progress(uid, shippers) if !shippers.is_empty() => {
                    self.jobs[index(&uid)].acked_at.get_or_insert(now);
                }
                LogOutput::Progress(..) => {}
                LogOutput::ShippersChanged => self.show_pods(),
            }
        }
    }

    fn on_event(&mut self, number: usize, event: LogEvent) {
        let missing = self.arrivals(number).missing;
        let job = &mut self.jobs[number];
        match event {
            LogEvent::Counted { result, .. } => {
                let is_explained = result != LogResult::Unknown || job.doubts > 0;
                assert!(is_explained, "job {number} is unknown, with no reason told");
                if job.results.is_empty() {
                    job.missing_when_counted = missing;
                }
                job.results.push(result);
            }
            LogEvent::Lost(loss) => job.losses.push(loss),
            LogEvent::Offered { .. } => job.offers += 1,
            LogEvent::InDoubt { .. } => job.doubts += 1,
            LogEvent::Followed
            | LogEvent::Removed(_)
            | LogEvent::Dropped(_)
            | LogEvent::KeepingFailed
            | LogEvent::Unreadable(_) => {}
        }
    }

    pub fn arrivals(&self, job: usize) -> Arrivals {
        let mut arrivals = Arrivals::default();
        for line in &self.jobs[job].lines {
            match self.shipper.delivered.get(line) {
                None => arrivals.missing += 1,
                Some(1) => {}
                Some(_) => arrivals.repeated += 1,
            }
        }
        arrivals
    }

    /// Returns how many of the job's lines are in podhold's folder.
    pub fn kept_lines(&self, job: usize) -> usize {
        let paths = self.disk.paths_under("podhold/");
        let kept: std::collections::HashSet<_> = paths
            .iter()
            .flat_map(|path| &self.disk.files[&self.disk.names[path]].lines)
            .collect();
        self.jobs[job]
            .lines
            .iter()
            .filter(|line| kept.contains(line))
            .count()
    }

    /// Returns what podhold has on the disk or open, besides its probes and the node's note.
    pub fn leftovers(&self) -> Vec<String> {
        let mut found: Vec<_> = self
            .disk
            .names
            .keys()
            .chain(self.disk.notes.keys())
            .cloned()
            .collect();
        found.retain(|path| !path.contains("probe") && !path.ends_with("shippers.json"));
        let open = self
            .disk
            .watched
            .keys()
            .filter(|id| !self.disk.files[id].lines.is_empty());
        found.extend(open.map(|id| format!("{id:?}")));
        found
    }
}

/// Of one job's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrivals {
    pub missing: usize,
    pub repeated: usize,
}
