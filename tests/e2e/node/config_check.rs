use harness::{TestEnv, json, repository, run};
use serde_json::Value;

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn helm_refuses_a_bad_configuration_and_a_second_release_and_changes_nothing() {
    let env = TestEnv::with_node();
    let cluster = &env.cluster;
    cluster.load_podhold_image();
    let slips = [
        (
            json!({"hold": [{"ackTimeout": "1 m"}]}),
            "is not a duration",
        ),
        (json!({"hold": [{"ackTimout": "1m"}]}), "ackTimout"),
        (
            json!({"hold": [{"waitFor": ["nobody"]}]}),
            "unknown consumer",
        ),
        (
            json!({"ttl": [{"match": {"namespaces": null}, "afterSuccess": "0s"}]}),
            "ttl[0].match.namespaces: it is empty",
        ),
    ];
    let installed = || {
        env.kubectl(&[
            "get",
            "-A",
            "configmaps,daemonsets,deployments",
            "-lapp.kubernetes.io/name=podhold",
            "-ojsonpath={..data}{..generation}",
        ])
        .ok()
    };
    let refuses = |(config, cause): &(Value, &str)| {
        let before = installed();
        let output = cluster.helm_install(json!({"config": config}));
        assert!(
            output.code == Some(1) && format!("{}{}", output.stdout, output.stderr).contains(cause),
            "{output:?}"
        );
        assert_eq!(installed(), before);
    };
    refuses(&slips[0]);
    cluster.helm_install(json!({})).ok();
    for slip in &slips {
        refuses(slip);
    }

    for (release, namespace) in [("second", "podhold"), ("podhold", "default")] {
        let mut helm = cluster.tool("helm");
        helm.args(["install", release, "--namespace", namespace])
            .arg(repository().join("daemonset/chart"));
        assert!(
            run(&mut helm)
                .failed()
                .contains("already installed, as release podhold in namespace podhold")
        );
    }
}
