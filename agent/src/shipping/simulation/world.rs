//! A node with a kubelet, shippers and an agent's shipping, in steps of a tenth of a second.

use std::time::Duration;

use super::disk::{Disk, File};
use super::shipper::{Model, Shipper};
use crate::fixtures::{at, container, running, seconds};
use crate::pod::{Container, HostAccess, LOG_SHIPPERS, Phase, Pod, Time, Uid};
use crate::shipping::account::{LogEvent, LogResult, Loss};
use crate::shipping::checkpoint::CheckpointRead;
use crate::shipping::{LogInput, LogOutput, LogTerms, Shipping, ShippingSettings, job::Inode};

const STEP: Duration = Duration::from_millis(100);
const ACK_TIMEOUT: Duration = Duration::from_secs(120);
/// From what happens on the node until the API server shows it, and from a deleted pod's end until its logs go.
const LAG: Duration = Duration::from_secs(1);

/// A pod with one container, which runs once.
pub struct Job {
    pod: Pod,
    current: Inode,
    rotations: u32,
    pub lines: Vec<u64>,
    pub ended_at: Option<Time>,
    pub acked_at: Option<Time>,
    pub is_held: bool,
    pub has_logs: bool,
    /// The kubelet removed or compressed a file of it while no agent ran.
    pub has_unseen_file: bool,
    pub results: Vec<LogResult>,
    pub losses: Vec<Loss>,
    /// The lines that had not arrived when it was first counted.
    pub missing_when_counted: usize,
}

impl Job {
    fn folder(&self) -> String {
        format!(
            "pods/{}_{}_{}/{}",
            self.pod.id.namespace,
            self.pod.id.name,
            self.pod.id.uid,
            self.container()
        )
    }

    pub fn container(&self) -> &str {
        &self.pod.containers[0].name
    }

    fn link(&self) -> String {
        format!(
            "containers/{}_{}_{}-{}.log",
            self.pod.id.name,
            self.pod.id.namespace,
            self.container(),
            self.pod.containers[0].id.as_ref().unwrap()
        )
    }

    fn exists(&self) -> bool {
        self.is_held || self.pod.deletion.is_none() || !self.pod.phase.is_terminal()
    }

    fn terms(&self) -> Option<LogTerms> {
        let missing = self
            .acked_at
            .is_none()
            .then(|| LOG_SHIPPERS.into())
            .into_iter()
            .collect();
        self.is_held.then(|| LogTerms {
            wait_for: vec![LOG_SHIPPERS.into()],
            missing,
            keep_logs: true,
            is_ending: self.ended_at.is_some(),
        })
    }
}

pub struct World {
    pub now: Time,
    pub disk: Disk,
    pub shipper: Shipper,
    /// It has a pod while it is there.
    pub second_shipper: Option<Shipper>,
    pub jobs: Vec<Job>,
    pub max_kept_bytes: u64,
    shipper_pod: Pod,
    shipper_started: Option<Time>,
    agent: Option<Shipping>,
    agent_started: Time,
    next_line: u64,
}

impl World {
    /// The shipper has run for long, and has found the agent's probe.
    pub fn new(model: Model) -> Self {
        let mut shipper_pod = Pod {
            containers: Box::new([]),
            ..running()
        };
        shipper_pod.host_access = Some(
            HostAccess {
                paths: ["/var/log".into()].into(),
                image: "shipper".into(),
                started: Some(at(1)),
            }
            .into(),
        );
        let (disk, shipper, max_kept_bytes) = (Disk::default(), Shipper::new(model), 1 << 30);
        let mut world = Self {
            now: at(1000),
            disk,
            shipper,
            second_shipper: None,
            jobs: vec![],
            max_kept_bytes,
            shipper_pod,
            shipper_started: None,
            agent: None,
            agent_started: at(0),
            next_line: 0,
        };
        world.run(1.0);
        world.start_agent();
        world.run(70.0);
        world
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
            seconds(3600),
        ));
        (self.agent, self.agent_started) = (Some(agent), self.now);
        self.show_pods();
        self.agent
            .iter_mut()
            .for_each(|agent| agent.on_listed(self.now));
    }

    pub fn stop_shipper(&mut self) {
        self.shipper.stop(&mut self.disk);
    }

    pub fn start_shipper(&mut self) {
        (self.shipper.is_up, self.shipper_started) = (true, Some(self.now));
    }

    pub fn start_job(&mut self, name: &str) -> usize {
        self.start_job_in("team-a", name)
    }

    pub fn start_job_in(&mut self, namespace: &str, name: &str) -> usize {
        let (number, mut pod) = (self.jobs.len(), running());
        pod.id.namespace = namespace.into();
        (pod.id.uid, pod.id.name) = (
            format!("{number:032x}").into(),
            format!("job-{number}").into(),
        );
        pod.containers = Box::new([Container {
            name: name.into(),
            id: Some(format!("{number:a>64}").into()),
            is_running: true,
            ..container()
        }]);
        let (lines, results, losses) = Default::default();
        let job = Job {
            pod,
            current: 0,
            rotations: 0,
            lines,
            ended_at: None,
            acked_at: None,
            is_held: true,
            has_logs: true,
            has_unseen_file: false,
            results,
            losses,
            missing_when_counted: 0,
        };
        self.disk
            .symlinks
            .insert(job.link(), format!("{}/0.log", job.folder()));
        self.jobs.push(job);
        self.open_log(number);
        number
    }

    fn open_log(&mut self, job: usize) {
        let file = File {
            created: self.now,
            has_writer: true,
            ..File::default()
        };
        self.jobs[job].current = self
            .disk
            .create(&format!("{}/0.log", self.jobs[job].folder()), file);
    }

    pub fn print(&mut self, job: usize, count: u64) {
        let lines = self.next_line..self.next_line + count;
        self.next_line = lines.end;
        self.jobs[job].lines.extend(lines.clone());
        self.disk.file(self.jobs[job].current).lines.extend(lines);
    }

    /// As the kubelet does: it compresses the file before, and keeps five in all.
    pub fn rotate(&mut self, number: usize) {
        let job = &mut self.jobs[number];
        job.rotations += 1;
        // A compressed file that no agent has linked needs room on the disk to be unpacked.
        job.has_unseen_file |= self.agent.is_none() && job.rotations > 1;
        let rotated = |back: u32| {
            format!(
                "{}/0.log.{:08}",
                job.folder(),
                job.rotations.saturating_sub(back)
            )
        };
        self.disk.names.remove(&format!("{}.gz", rotated(4)));
        if let Some(plain) = self.disk.names.remove(&rotated(1)) {
            let lines = self.disk.file(plain).lines.clone();
            self.disk.create(
                &format!("{}.gz", rotated(1)),
                File {
                    lines,
                    created: self.now,
                    ..File::default()
                },
            );
        }
        self.disk.names.insert(rotated(0), job.current);
        self.disk.file(job.current).has_writer = false;
        self.open_log(number);
    }

    pub fn end(&mut self, job: usize) {
        self.disk.file(self.jobs[job].current).has_writer = false;
        self.jobs[job].ended_at = Some(self.now);
    }

    pub fn kill(&mut self, job: usize) {
        self.jobs[job].pod.deletion = Some(self.now);
        self.print(job, 1);
        self.end(job);
    }

    /// Someone runs `kubectl logs`.
    pub fn read_log(&mut self, job: usize) {
        let inode = self.jobs[job].current;
        self.disk.open(inode);
        self.disk.read(inode);
        self.disk.close(inode);
    }

    pub fn run(&mut self, duration: f64) {
        let end = self.now + Duration::from_secs_f64(duration);
        while self.now < end {
            self.now = self.now + STEP;
            self.play_kubelet();
            self.shipper.step(&mut self.disk, self.now);
            self.second_shipper
                .iter_mut()
                .for_each(|second| second.step(&mut self.disk, self.now));
            self.show_pods();
            self.run_agent();
        }
    }

    fn play_kubelet(&mut self) {
        let now = self.now;
        if let Some(started) = self.shipper_started.take_if(|time| *time + 2 * LAG <= now) {
            self.shipper_pod.host_access.as_mut().unwrap().started =
                Some(at(started.0 / 1_000_000_000));
        }
        for job in &mut self.jobs {
            let Some(ended_at) = job.ended_at.filter(|time| *time + LAG <= now) else {
                continue;
            };
            (job.pod.phase, job.pod.containers[0].is_running) = (Phase::Succeeded, false);
            job.is_held &= self.agent.is_none()
                || now < self.agent_started + LAG
                || job.acked_at.is_none() && now < ended_at + ACK_TIMEOUT;
            // A TTL deletes each finished pod as soon as it is released.
            if (job.pod.deletion.is_some() || !job.is_held) && std::mem::take(&mut job.has_logs) {
                job.pod.deletion.get_or_insert(now);
                let (folder, is_kept) = (job.folder(), |(path, inode): (&String, &Inode)| {
                    path.ends_with(".kept") && *inode == job.current
                });
                job.has_unseen_file |= !self.disk.names.iter().any(is_kept)
                    && (self.agent.is_none() || now < self.agent_started + LAG);
                self.disk.names.retain(|path, _| !path.starts_with(&folder));
                self.disk.symlinks.remove(&job.link());
            }
        }
        if now.0 % at(60).0 == 0 {
            let live: Vec<_> = self
                .jobs
                .iter()
                .filter(|job| job.has_logs)
                .map(Job::folder)
                .collect();
            self.disk.names.retain(|path, _| {
                !path.starts_with("pods/") || live.iter().any(|folder| path.starts_with(folder))
            });
        }
    }

    fn show_pods(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        agent.on_pod(&self.shipper_pod, self.now);
        let mut second = self.shipper_pod.clone();
        second.id.uid = "second".into();
        match self.second_shipper {
            Some(_) => agent.on_pod(&second, self.now),
            None => agent.on_pod_gone(&second.id.uid, self.now),
        }
        for job in &self.jobs {
            agent.on_pod(&job.pod, self.now);
            match job.terms() {
                Some(terms) => agent.follow(&job.pod, terms, self.now),
                None if job.exists() => agent.on_released(&job.pod.id.uid, self.now),
                None => agent.on_pod_gone(&job.pod.id.uid, self.now),
            }
        }
    }

    fn run_agent(&mut self) {
        while let Some(output) = self.agent.as_mut().and_then(|agent| agent.poll(self.now)) {
            let index = |uid: &Uid| usize::from_str_radix(uid, 16).unwrap();
            match output {
                LogOutput::Job(job) => {
                    let mut seen = self.disk.perform(&job, self.now);
                    let read = |(consumer, _)| CheckpointRead {
                        consumer,
                        result: Ok(self.shipper.checkpoint()),
                    };
                    seen.checkpoints = job
                        .checkpoints
                        .into_iter()
                        .filter(|_| self.shipper.model.has_checkpoint)
                        .map(read)
                        .collect();
                    let find = |uid: &Uid| {
                        let job = self
                            .jobs
                            .iter()
                            .find(|job| job.pod.id.uid == *uid && job.exists())?;
                        Some((&job.pod, job.terms()))
                    };
                    self.agent.as_mut().unwrap().handle(
                        LogInput::Observed(seen.into()),
                        find,
                        self.now,
                    );
                }
                LogOutput::Report(pod, report) => {
                    let (missing, job) = (
                        self.arrivals(index(&pod.uid)).0,
                        &mut self.jobs[index(&pod.uid)],
                    );
                    match report.event {
                        LogEvent::Counted { result, .. } => {
                            job.missing_when_counted = if job.results.is_empty() {
                                missing
                            } else {
                                job.missing_when_counted
                            };
                            job.results.push(result);
                        }
                        LogEvent::Lost(loss) => job.losses.push(loss),
                        LogEvent::Followed | LogEvent::Offered { .. } | LogEvent::KeepingFailed => {
                        }
                    }
                }
                LogOutput::Progress(uid, shippers) if !shippers.is_empty() => {
                    self.jobs[index(&uid)].acked_at = Some(self.now)
                }
                LogOutput::Progress(..) => {}
                LogOutput::ShippersChanged => self.show_pods(),
            }
        }
    }

    /// Returns how many of the job's lines have not arrived, and how many have arrived more than once.
    pub fn arrivals(&self, job: usize) -> (usize, usize) {
        let counts = || {
            self.jobs[job]
                .lines
                .iter()
                .map(|line| self.shipper.delivered.get(line).copied().unwrap_or(0))
        };
        (
            counts().filter(|count| *count == 0).count(),
            counts().filter(|count| *count > 1).count(),
        )
    }

    /// Returns what podhold has on the disk or open, besides its probes.
    pub fn leftovers(&self) -> Vec<String> {
        let paths = self
            .disk
            .names
            .keys()
            .chain(self.disk.symlinks.keys())
            .chain(self.disk.texts.keys())
            .cloned();
        let open = self
            .disk
            .watched
            .keys()
            .filter(|inode| !self.disk.files[**inode as usize - 1].lines.is_empty());
        paths
            .filter(|path| !path.contains("probe") && !path.ends_with("node.json"))
            .chain(open.map(|inode| format!("inode {inode}")))
            .collect()
    }
}
