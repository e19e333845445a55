//! The names of files under the log root: the kubelet's, and podhold's own.
//!
//! No name in podhold's folder ends in `.log`, so that no shipper's pattern finds a file twice.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::pod::{PodRef, Uid, labels};

pub const OWN_FOLDER: &str = "podhold";
pub const NODE_NOTE: &str = "podhold/shippers.json";
/// The older half, and the one that is added to.
pub const JOURNALS: [&str; 2] = ["journal.old.jsonl", "journal.jsonl"];
pub const POD_NOTE: &str = "note.json";
/// It sorts first, so that a shipper's checkpoint shows what it did with a probe before it shows any log.
pub const PROBE_POD: &str = "0-podhold-probe";
/// A file's name has room for so many zeros.
const MAX_ZEROS: u32 = 200;

/// Where a shipper looks for logs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Containers,
    Pods,
}

impl Place {
    pub const BOTH: [Self; 2] = [Self::Containers, Self::Pods];

    pub fn of(path: &str) -> Self {
        if path.starts_with("pods/") {
            Self::Pods
        } else {
            Self::Containers
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodName {
    pub uid: Uid,
    pub namespace: Box<str>,
    pub name: Box<str>,
}

#[derive(Clone, Copy)]
pub struct RunName<'a> {
    pub pod: &'a PodName,
    pub container: &'a str,
    pub restart: u32,
}

/// What a name in the kubelet's folder for a container says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KubeletFile<'a> {
    pub restart: u32,
    /// The time in a rotated file's name.
    pub rotated: Option<&'a str>,
}

impl<'a> KubeletFile<'a> {
    /// `None` for a compressed file, which no shipper reads, and for an offer.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (digits, suffix) = name.split_once(".log")?;
        let restart: u32 = digits.parse().ok()?;
        if restart.to_string() != digits || suffix.ends_with(".gz") || suffix.ends_with(".tmp") {
            return None;
        }
        let rotated = match suffix {
            "" => None,
            _ => Some(suffix.strip_prefix('.')?),
        };
        Some(Self { restart, rotated })
    }

    pub fn is_compressed(name: &str, restart: u32) -> bool {
        let plain = name.strip_suffix(".gz").and_then(KubeletFile::parse);
        plain.is_some_and(|file| file.restart == restart)
    }
}

/// What a name in podhold's folder for a container says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeptName {
    pub restart: u32,
    /// The files of a run are numbered as podhold finds or makes them.
    pub number: u32,
    /// It repeats a part of another file, and is there only to be offered.
    pub is_copy: bool,
}

impl KeptName {
    pub fn parse(name: &str) -> Option<Self> {
        let (restart, rest) = name.split_once('.')?;
        let (number, is_copy) = match rest.split_once('.')? {
            (number, "kept") => (number, false),
            (number, "copy") => (number, true),
            _ => return None,
        };
        Some(Self {
            restart: restart.parse().ok()?,
            number: number.parse().ok()?,
            is_copy,
        })
    }
}

impl fmt::Display for KeptName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.is_copy { "copy" } else { "kept" };
        write!(f, "{}.{}.{suffix}", self.restart, self.number)
    }
}

impl PodName {
    pub fn of(pod: &PodRef) -> Self {
        Self {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
        }
    }

    /// Returns the name of the pod's folder, both under `pods/` and in podhold's folder.
    pub fn folder(&self) -> String {
        format!("{}_{}_{}", self.namespace, self.name, self.uid)
    }

    pub fn from_folder(folder: &str) -> Option<Self> {
        let (namespace, rest) = folder.split_once('_')?;
        let (name, uid) = rest.split_once('_')?;
        let is_valid = labels::is_dns_label(namespace) && labels::is_dns_name(name) && is_uid(uid);
        is_valid.then(|| Self {
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
        })
    }

    pub fn kubelet_folder(&self, container: &str) -> String {
        format!(
            "pods/{}_{}_{}/{container}",
            self.namespace, self.name, self.uid
        )
    }

    pub fn note_path(&self) -> String {
        format!("{OWN_FOLDER}/{}/{POD_NOTE}", self.folder())
    }

    pub fn kept_path(&self, container: &str, name: KeptName) -> String {
        format!("{OWN_FOLDER}/{}/{container}/{name}", self.folder())
    }
}

pub fn is_uid(text: &str) -> bool {
    text.len() == 36
        && text
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

impl RunName<'_> {
    pub fn kept_path(&self, number: u32, is_copy: bool) -> String {
        let name = KeptName {
            restart: self.restart,
            number,
            is_copy,
        };
        self.pod.kept_path(self.container, name)
    }

    /// Returns the name that the kubelet gave the log in this place, if that is known.
    pub fn own_offer(&self, place: Place, container_id: Option<&str>) -> Option<String> {
        match place {
            Place::Containers => Some(self.offer_in_containers(container_id?)),
            Place::Pods => Some(self.offer_in_pods(0)),
        }
    }

    /// Returns a name that only the run's file with this number gets.
    pub fn other_offer(&self, place: Place, number: u32) -> String {
        match place {
            Place::Containers => self.offer_in_containers(&self.made_up_id(number)),
            Place::Pods => self.offer_in_pods((1 + number % MAX_ZEROS) as usize),
        }
    }

    /// The kubelet's link. It cuts a long name so that it fits in 255 bytes.
    fn link_name(&self, id: &str) -> String {
        let stem = format!(
            "{}_{}_{}-{id}",
            self.pod.name, self.pod.namespace, self.container
        );
        format!("{}.log", &stem[..stem.floor_char_boundary(251)])
    }

    /// Has the link's name, unless the cut leaves so little of the ID that another file would need that name.
    pub fn offer_in_containers(&self, id: &str) -> String {
        let name = self.link_name(id);
        if name.contains(id) {
            return format!("containers/{name}");
        }
        let id_end = &id[id.ceil_char_boundary(id.len().saturating_sub(16))..];
        format!(
            "containers/{}-{id_end}.log",
            &name[..name.floor_char_boundary(234)]
        )
    }

    /// For a file that can't have the real container's ID. Shippers look a pod up by its name.
    pub fn made_up_id(&self, number: u32) -> String {
        format!(
            "{}{:024x}{number:08x}",
            self.pod.uid.replace('-', ""),
            self.restart
        )
    }

    /// Zeros before the restart count make a name that shippers parse as the same run, and that the kubelet ignores.
    pub fn offer_in_pods(&self, zeros: usize) -> String {
        format!(
            "{}/{}{}.log",
            self.pod.kubelet_folder(self.container),
            "0".repeat(zeros),
            self.restart
        )
    }

    /// Returns true if a checkpoint's entry with this path can be this run's. An inode alone could be a removed file's.
    pub fn is_named_by(&self, path: &str, id: Option<&str>) -> bool {
        let name = path.rsplit('/').next().unwrap_or_default();
        let id_in_name = || {
            name.strip_suffix(".log")
                .and_then(|stem| stem.rsplit('-').next())
        };
        id.or_else(id_in_name).is_some_and(|id| name == self.link_name(id))
            // Under pods/ or podhold's folder. Fluent Bit also renames an entry to this once the link has gone.
            || path.contains(&format!("{}/{}/", self.pod.uid, self.container))
                && name.split('.').next().is_some_and(|digits| digits.parse() == Ok(self.restart))
    }
}

pub fn probe_path(place: Place, number: u64) -> String {
    match place {
        Place::Containers => format!("containers/{PROBE_POD}_podhold_probe-{number:064x}.log"),
        Place::Pods => format!("{}/probe/{number}.log", probe_pod_folder()),
    }
}

/// Returns the number of the probe that has this path, if one can.
pub fn probe_number(path: &str) -> Option<u64> {
    let place = Place::of(path);
    let digits = path.strip_suffix(".log")?.rsplit(['-', '/']).next()?;
    let radix = if place == Place::Containers { 16 } else { 10 };
    let number = u64::from_str_radix(digits, radix).ok()?;
    (probe_path(place, number) == path).then_some(number)
}

pub fn probe_pod_folder() -> String {
    format!("pods/podhold_{PROBE_POD}_00000000-0000-0000-0000-000000000000")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_files_of_a_container_get_the_same_name() {
        for length in 1..=253 {
            let pod = PodName {
                uid: "0".repeat(32).into(),
                namespace: "team-a".into(),
                name: "p".repeat(length).into(),
            };
            let run = RunName {
                pod: &pod,
                container: "main",
                restart: 0,
            };
            let ids = [
                "a".repeat(64),
                "b".repeat(64),
                run.made_up_id(0),
                run.made_up_id(1),
            ];
            let mut names: Vec<_> = ids.iter().map(|id| run.offer_in_containers(id)).collect();
            assert!(length > 170 || names[0] == format!("containers/{}", run.link_name(&ids[0])));
            names.push(format!("containers/{}", run.link_name(&"c".repeat(64))));
            assert!(
                names
                    .iter()
                    .all(|name| name.len() <= 255 + "containers/".len())
            );
            assert!(
                names
                    .iter()
                    .all(|name| names.iter().filter(|other| *other == name).count() == 1),
                "{names:?}"
            );
        }
    }

    #[test]
    fn the_kubelets_names_are_told_from_others() {
        let parsed = |name| KubeletFile::parse(name).map(|file| (file.restart, file.rotated));
        assert_eq!(parsed("3.log"), Some((3, None)));
        assert_eq!(
            parsed("0.log.20260101-000000"),
            Some((0, Some("20260101-000000")))
        );
        for other in [
            "00.log",
            "+1.log",
            "0.log.20260101-000000.tmp",
            "0.log.20260101-000000.gz",
            "0.logs",
            "x.log",
        ] {
            assert_eq!(parsed(other), None, "{other}");
        }
    }

    #[test]
    fn a_kept_file_says_by_its_path_whose_it_is() {
        let pod = PodName {
            uid: "0b0f6a52-7c1e-4d0a-9a55-3f2f0d7c9e11".into(),
            namespace: "team-a".into(),
            name: "train.v2".into(),
        };
        assert_eq!(PodName::from_folder(&pod.folder()), Some(pod));
        for other in [
            "a_b",
            "a_b_c",
            "probes",
            ".._b_0b0f6a52-7c1e-4d0a-9a55-3f2f0d7c9e11",
        ] {
            assert_eq!(PodName::from_folder(other), None, "{other}");
        }
        for is_copy in [false, true] {
            let name = KeptName {
                restart: 3,
                number: 7,
                is_copy,
            };
            assert_eq!(KeptName::parse(&name.to_string()), Some(name));
        }
    }
}
