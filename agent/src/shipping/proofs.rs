//! What checkpoints and records show of one file, for each shipper that has those.

use serde::{Deserialize, Serialize};

use crate::pod::{Consumer, Time};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Proof {
    pub shipper: Consumer,
    /// From its checkpoint. This outlasts the entry, which goes soon after the file.
    pub offset: u64,
    /// When its checkpoint or its records showed the file's end.
    pub ended_at: Option<Time>,
    /// Its checkpoint has an entry for the file now.
    #[serde(skip)]
    pub is_listed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Proofs(pub Vec<Proof>);

impl Proofs {
    pub fn get(&self, shipper: &str) -> Option<&Proof> {
        self.0.iter().find(|proof| *proof.shipper == *shipper)
    }

    pub fn entry(&mut self, shipper: &Consumer) -> &mut Proof {
        let known = self.0.iter().position(|proof| proof.shipper == *shipper);
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            self.0.reserve_exact(1);
            self.0.push(Proof {
                shipper: shipper.clone(),
                ..Proof::default()
            });
        }
        &mut self.0[index]
    }

    pub fn offset_of(&self, shipper: &str) -> u64 {
        self.get(shipper).map_or(0, |proof| proof.offset)
    }

    pub fn ended_at(&self, shipper: &str) -> Option<Time> {
        self.get(shipper)?.ended_at
    }

    pub fn is_listed(&self) -> bool {
        self.0.iter().any(|proof| proof.is_listed)
    }

    pub fn has_offset(&self) -> bool {
        self.0.iter().any(|proof| proof.offset > 0)
    }
}
