//! The chart ends holds when it is uninstalled, and at no other time.

use harness::{TestEnv, Value, json, pods, repository, until, yaml_documents};

use crate::node::manual::readme_install;

fn held_job(env: &TestEnv, name: &str) -> String {
    let pod = env.create_job(name, json!({}), pods::running("sleep 9999"));
    env.wait_for(&pod, "is held", pods::is_held);
    pod
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn a_second_install_holds_a_running_pod_again() {
    let env = TestEnv::with_node();
    let install = readme_install(&env);
    env.cluster.shell(&install).ok();

    let pod = held_job(&env, "long");
    assert!(
        env.podhold(&["cleanup"]).ok().contains("still installed") && pods::is_held(&env.get(&pod))
    );
    env.cluster
        .shell("helm uninstall podhold --namespace podhold")
        .ok();
    assert!(pods::state(&env.get(&pod), "Released").is_null() && env.cluster.held_pods() == 0);
    env.cluster.shell(&install).ok();
    env.wait_for(&pod, "is held again", pods::is_held);
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn without_helm_the_chart_applies_twice_and_is_deleted_as_argo_cd_does_it() {
    let env = TestEnv::with_node();
    let cluster = &env.cluster;
    cluster.load_podhold_image();
    let template = |values: &str| {
        let chart = repository().join("daemonset/chart");
        let common = "image.repository=localhost/podhold,agent.minReadySeconds=0";
        cluster
            .shell(&format!(
                "helm template podhold {} -n podhold --set {common},{values}",
                chart.display()
            ))
            .ok()
    };
    let kubectl = |verb: &str, objects: &[&Value]| {
        let list = cluster.workspace.write(
            "objects.json",
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        cluster
            .shell(&format!("kubectl {verb} -f {}", list.display()))
            .ok();
    };
    let wait_for_jobs = "kubectl -n podhold wait --for=condition=Complete --timeout=90s job --all";
    let apply = |values: &str| {
        let objects = yaml_documents(&template(values));
        kubectl("apply", &objects.iter().collect::<Vec<_>>());
        cluster.wait_for_rollout();
        cluster.shell(wait_for_jobs).ok();
        objects
    };
    cluster.shell("kubectl create namespace podhold").ok();
    apply("logLevel=info");
    let pod = held_job(&env, "long");
    let terms = pods::condition(&env.wait_for_phase(&pod, "Running"), "podhold.io/Hold")
        .unwrap()
        .clone();
    let objects = apply("config.limits.maxHold=9m,sweeper.resources.limits.memory=99Mi");
    assert_eq!(
        pods::condition(&env.get(&pod), "podhold.io/Hold"),
        Some(&terms)
    );
    assert!(pods::is_held(&env.get(&pod)));

    let note = |object: &Value, key: &str| {
        object["metadata"]["annotations"][key]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    let (hooks, others): (Vec<_>, Vec<_>) = objects
        .iter()
        .partition(|object| !note(object, "helm.sh/hook").is_empty());
    let hooks: Vec<_> = hooks
        .into_iter()
        .filter(|hook| note(hook, "helm.sh/hook") == "post-delete")
        .collect();
    assert!(
        hooks
            .iter()
            .all(|hook| hook["metadata"]["namespace"] == "podhold"),
        "Argo CD would wait for ever"
    );
    // Argo CD would not have made the hooks until now.
    cluster.shell("kubectl -n podhold delete job --all").ok();
    let deleted = others
        .into_iter()
        .filter(|object| note(object, "argocd.argoproj.io/sync-options") != "Delete=false");
    kubectl("delete", &deleted.collect::<Vec<_>>());
    for _ in 0..2 {
        kubectl("apply", &hooks);
        cluster.shell(wait_for_jobs).ok();
        kubectl("delete", &hooks);
    }
    assert_eq!(cluster.held_pods(), 0);
    let left = "kubectl get clusterroles,clusterrolebindings,serviceaccounts -A -l app.kubernetes.io/name=podhold -o name";
    until("nothing of podhold is left", || {
        cluster.shell(left).ok().is_empty()
    });
}
