//! The names of files under the log root: the kubelet's, and podhold's own.
//!
//! No name in podhold's folder ends in `.log`, so that no shipper's pattern finds a file twice.

use serde::{Deserialize, Serialize};

use crate::pod::Uid;

pub const OWN_FOLDER: &str = "podhold";
pub const NODE_STATE: &str = "podhold/node.json";
pub const POD_STATE: &str = "pod.json";
pub const PROBE_FOLDER: &str = "podhold/probes";
/// It sorts first, so that a shipper's checkpoint shows what it did with a probe before it shows any log.
pub const PROBE_POD: &str = "0-podhold-probe";

/// Where a shipper looks for logs.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "lowercase")]
pub enum Place {
    Containers,
    Pods,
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
    pub is_compressed: bool,
}

impl<'a> KubeletFile<'a> {
    /// `None` for a file that is being compressed, and for an offer.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (digits, rest) = name.split_once(".log")?;
        let restart = digits
            .parse::<u32>()
            .ok()
            .filter(|restart| restart.to_string() == digits)?;
        let plain = rest.strip_suffix(".gz");
        match plain.unwrap_or(rest) {
            "" if plain.is_none() => Some(Self {
                restart,
                rotated: None,
                is_compressed: false,
            }),
            rest if rest.ends_with(".tmp") => None,
            rest => Some(Self {
                restart,
                rotated: Some(rest.strip_prefix('.')?),
                is_compressed: plain.is_some(),
            }),
        }
    }
}

impl PodName {
    pub fn kubelet_folder(&self, container: &str) -> String {
        format!(
            "pods/{}_{}_{}/{container}",
            self.namespace, self.name, self.uid
        )
    }

    pub fn own_path(&self, name: &str) -> String {
        format!("{OWN_FOLDER}/{}/{name}", self.uid)
    }
}

impl RunName<'_> {
    pub fn kept_path(&self, generation: u32) -> String {
        self.pod.own_path(&format!(
            "{}/{}.{generation}.kept",
            self.container, self.restart
        ))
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
    pub fn made_up_id(&self, generation: u32) -> String {
        format!(
            "{}{:024x}{generation:08x}",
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

/// Returns the restart count and the generation in a kept file's name.
pub fn parse_kept_name(name: &str) -> Option<(u32, u32)> {
    let (restart, generation) = name.strip_suffix(".kept")?.split_once('.')?;
    Some((restart.parse().ok()?, generation.parse().ok()?))
}

pub fn probe_path(place: Place, number: u64) -> String {
    format!("{PROBE_FOLDER}/{}.{number}", place.into_str())
}

/// Where shippers find the probe.
pub fn probe_link(place: Place, number: u64) -> String {
    match place {
        Place::Containers => probe_link_in("podhold", number),
        Place::Pods => format!("{}/probe/{number}.log", probe_pod_folder()),
    }
}

/// A name in `containers/`, as if the probe were a log of that namespace.
pub fn probe_link_in(namespace: &str, number: u64) -> String {
    format!("containers/{PROBE_POD}_{namespace}_probe-{number:064x}.log")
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
        let parsed = |name| {
            KubeletFile::parse(name).map(|file| (file.restart, file.rotated, file.is_compressed))
        };
        assert_eq!(parsed("3.log"), Some((3, None, false)));
        assert_eq!(
            parsed("0.log.20260101-000000"),
            Some((0, Some("20260101-000000"), false))
        );
        assert_eq!(
            parsed("0.log.20260101-000000.gz"),
            Some((0, Some("20260101-000000"), true))
        );
        for other in [
            "00.log",
            "+1.log",
            "0.log.20260101-000000.tmp",
            "0.log.gz",
            "0.logs",
            "x.log",
        ] {
            assert_eq!(parsed(other), None, "{other}");
        }
    }
}
