//! Kubeconfigs as people have them.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
};

use harness::{RunOutput, TestEnv, Value, json, podhold, pods, run};

/// With one context, `name`, whose namespace is the test's.
fn kubeconfig(env: &TestEnv, name: &str, cluster: Value, user: Value) -> PathBuf {
    let access = json!({"server": env.api.base, "certificate-authority": "../apiserver.crt"});
    let config = json!({
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": env.namespace}}],
        "clusters": [{"name": name, "cluster": pods::merge(access, cluster)}],
        "users": [{"name": name, "user": user}],
    });
    env.cluster
        .workspace
        .write(&format!("{}/{name}", env.namespace), config.to_string())
}

fn status(kubeconfig: &Path, flags: &[&str]) -> RunOutput {
    run(podhold(kubeconfig)
        .env("PATH", "/bin:/usr/bin")
        .arg("status")
        .args(flags))
}

#[test]
fn several_files_and_contexts_work_as_with_kubectl() {
    let env = TestEnv::shared();
    let good = kubeconfig(
        &env,
        "good",
        json!({}),
        json!({"token": env.cluster.token("admin")}),
    );
    let closed = kubeconfig(
        &env,
        "closed",
        json!({"server": "https://127.0.0.1:1"}),
        json!({"token": "t"}),
    );
    let list = PathBuf::from(format!(
        "/no/such/file::{}:{}",
        closed.display(),
        good.display()
    ));
    assert!(
        status(&list, &[]).failed().contains("127.0.0.1:1"),
        "the first file's context is the current one"
    );
    assert!(
        status(&list, &["--context", "good"])
            .ok()
            .contains(&env.namespace)
    );
    assert!(
        status(&list, &["--kubeconfig", good.to_str().unwrap()])
            .ok()
            .contains(&env.namespace)
    );
    assert!(
        status(&list, &["--context", "god"])
            .failed()
            .contains("no context \"god\"; it has closed or good")
    );
    assert!(
        status(&good, &["--kubeconfig", "/no/such/file"])
            .failed()
            .contains("/no/such/file: No such file")
    );
}

#[test]
fn a_credential_plugin_is_run_and_a_missing_or_failing_one_is_named() {
    let env = TestEnv::shared();
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": env.cluster.token("admin")}});
    let with = |command: &str, script: &str| {
        let exec = json!({"apiVersion": version, "command": command, "args": ["-c", script], "interactiveMode": "Never"});
        status(
            &kubeconfig(&env, "exec", json!({}), json!({"exec": exec})),
            &[],
        )
    };
    with("sh", &format!("echo '{credential}'")).ok();
    let errors = with("no-such-plugin", "").failed();
    assert!(
        errors.contains("\"no-such-plugin\" is not installed"),
        "{errors}"
    );
    for (script, cause) in [
        (
            "echo hunter2; echo log in first >&2; exit 1",
            "log in first",
        ),
        ("echo '{hunter2'", "printed no ExecCredential"),
    ] {
        let errors = with("sh", script).failed();
        assert!(
            errors.contains(cause) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
}

#[test]
fn an_oidc_providers_token_is_used() {
    let env = TestEnv::shared();
    env.cluster
        .account(&env.namespace, "--resource=pods --verb=list");
    // A service account's token is a JWT with an expiry, as an ID token is.
    let token = env
        .cluster
        .shell(&format!("kubectl create token {}", env.namespace))
        .ok();
    let config = json!({"id-token": token.trim(), "client-id": "c", "idp-issuer-url": "https://127.0.0.1:1"});
    status(
        &kubeconfig(
            &env,
            "oidc",
            json!({}),
            json!({"auth-provider": {"name": "oidc", "config": config}}),
        ),
        &[],
    )
    .ok();
}

/// Serves one SOCKS5 client, and joins it to `upstream` whatever it asks for.
fn serve_socks(mut client: TcpStream, upstream: &str) -> io::Result<u64> {
    for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        assert!(client.read(&mut [0; 512])? > 0);
        client.write_all(reply)?;
    }
    let mut server = TcpStream::connect(upstream)?;
    let mut from_client = client.try_clone()?;
    let mut to_server = server.try_clone()?;
    std::thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    io::copy(&mut server, &mut client)
}

#[test]
fn a_socks_proxy_is_used() {
    let env = TestEnv::shared();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = env.api.base.replace("https://", "");
    let cluster = json!({"server": "https://127.0.0.1:1", "proxy-url": format!("socks5://{}", proxy.local_addr().unwrap())});
    std::thread::spawn(move || serve_socks(proxy.accept()?.0, &upstream));
    status(
        &kubeconfig(
            &env,
            "socks",
            cluster,
            json!({"token": env.cluster.token("admin")}),
        ),
        &[],
    )
    .ok();
}
