//! An agent or a sweeper, with the watches that feed it.

use std::collections::BTreeMap;

use super::{server::ApiServer, settings::SimSettings};
use crate::engine::messages::{CallId, Input, WatchEvent, WatchKind};
use crate::engine::state::{Engine, EngineOptions};
use crate::pod::{Consumer, Phase, Pod, Role, Time, Uid};
use crate::{
    engine::snapshot::Snapshot, fixtures::seconds, hold::HoldState, pending::PendingStatus,
};

pub struct SimProcess {
    pub role: Role,
    /// Tells it from its predecessors, so that their replies reach nobody.
    pub id: u64,
    pub engine: Engine,
    pub open_acks: BTreeMap<CallId, (Uid, Consumer)>,
    /// How much of the server's history its watches have delivered.
    delivered: usize,
}

impl SimProcess {
    pub fn start(
        role: Role,
        id: u64,
        settings: &SimSettings,
        server: &ApiServer,
        clock_is_wrong: bool,
        now: Time,
    ) -> Self {
        let mut engine = Engine::new(
            EngineOptions {
                role,
                dry_run: false,
            },
            settings.config.clone(),
            id,
            now,
        );
        engine.handle(Input::NodeClockIsWrong(clock_is_wrong), now);
        let mut process = Self {
            role,
            id,
            engine,
            open_acks: BTreeMap::new(),
            delivered: 0,
        };
        process.relist(server, now);
        process
    }

    pub fn relist(&mut self, server: &ApiServer, now: Time) {
        for kind in WatchKind::all_for(self.role) {
            let items = server.pods.values().map(|sim| event(*kind, &sim.pod, true));
            let end = [WatchEvent::ListDone, WatchEvent::Healthy(true)];
            for event in [WatchEvent::ListStarted { rewound: false }]
                .into_iter()
                .chain(items)
                .chain(end)
            {
                self.engine.handle(Input::Watch(*kind, event), now);
            }
        }
        self.delivered = server.history.len();
    }

    /// One watch after the other, so that each runs ahead of the next.
    pub fn deliver_changes(&mut self, server: &ApiServer, now: Time) {
        for kind in WatchKind::all_for(self.role) {
            for (pod, exists) in &server.history[self.delivered..] {
                self.engine
                    .handle(Input::Watch(*kind, event(*kind, pod, *exists)), now);
            }
        }
        self.delivered = server.history.len();
    }
}

fn event(kind: WatchKind, pod: &Snapshot, exists: bool) -> WatchEvent {
    let is_selected = match kind {
        WatchKind::Node => true,
        WatchKind::Held => pod.hold.finalizer && pod.deletion.is_some(),
        WatchKind::Pending => pod.phase == Phase::Pending,
        WatchKind::Unbound | WatchKind::Agents => false,
    };
    match kind {
        _ if !exists || !is_selected => WatchEvent::Gone(pod.id.uid.clone()),
        WatchKind::Held => {
            let without_spec = Pod {
                node: None,
                grace: seconds(30),
                containers: Box::new([]),
                ..pod.pod.clone()
            };
            let metadata = Pod {
                phase: Phase::Unknown,
                reported_stop: None,
                status_written: None,
                ..without_spec
            };
            let hold = HoldState {
                finalizer: true,
                ..HoldState::default()
            };
            let pending = PendingStatus {
                startup: None,
                ..pod.pending.clone()
            };
            WatchEvent::Seen(Box::new(Snapshot {
                pod: metadata,
                hold,
                pending,
                ..pod.clone()
            }))
        }
        _ => WatchEvent::Seen(Box::new(pod.clone())),
    }
}
