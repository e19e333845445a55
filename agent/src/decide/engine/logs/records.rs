//! The records that shippers have sent for one pod.

use crate::{
    decide::drain::ShipperProgress,
    model::{state::Consumer, time::Time},
};

pub struct ContainerRecords {
    shipper: Consumer,
    container: Box<str>,
    pub progress: ShipperProgress,
    pub last_received: Time,
}

#[derive(Default)]
pub struct PodRecords(Vec<ContainerRecords>);

impl PodRecords {
    pub fn get(&self, shipper: &str, container: &str) -> Option<&ContainerRecords> {
        self.0.iter().find(|records| (&*records.shipper, &*records.container) == (shipper, container))
    }

    pub fn note(&mut self, shipper: &Consumer, container: Box<str>, progress: ShipperProgress, now: Time) {
        match self.0.iter_mut().find(|records| records.shipper == *shipper && records.container == container) {
            Some(records) => {
                records.progress.merge(progress);
                records.last_received = now;
            }
            None => self.0.push(ContainerRecords { shipper: shipper.clone(), container, progress, last_received: now }),
        }
    }
}
