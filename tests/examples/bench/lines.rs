//! With the real Fluent Bit on a real node: the lines that podhold saves.

use std::{thread::sleep, time::Duration};

use harness::{
    TestEnv, has_root, in_parallel,
    shipper::Shipper,
    workload::{DeleteRunning, Workload},
};

use crate::measure::show;

pub fn can_run() -> bool {
    let can = has_root() && std::env::var_os("PODHOLD_TEST_FLUENT_BIT").is_some();
    if !can {
        println!("not run: it needs root and PODHOLD_TEST_FLUENT_BIT");
    }
    can
}

pub const CONFIG: &str = "hold: [{match: {ownerKinds: [Workflow]}, waitFor: [log-shippers]}]";

pub fn run() {
    if !can_run() {
        return;
    }
    let first = TestEnv::with_node();
    let fluent_bit = Shipper::fluent_bit(&first.cluster, "", &[]);
    for has_podhold in [false, true] {
        let env = TestEnv::on(&first.cluster);
        let _agent = has_podhold.then(|| env.agent(CONFIG));
        let workload = Workload::new(&env, DeleteRunning::AtOnce);
        in_parallel(100, 3, |number| workload.run_pod(number));
        workload.wait_until_gone();
        // Without a hold, a finished pod's log can outlast the pod, until the next scan finds it.
        sleep(Duration::from_secs(if has_podhold { 3 } else { 63 }));
        let what = if has_podhold {
            "with podhold"
        } else {
            "without podhold"
        };
        show(
            &format!("of {} lines, {what}", workload.perfect().arrived),
            format!("{:?}", workload.tally(&fluent_bit.backend)),
        );
    }
}
