//! Finds the cluster and the credentials, as kubectl does. No error here quotes a credential.

use std::{error::Error, io, path::PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Config, client::AuthError};

use super::error::root_cause;
use crate::pod::{alternatives, quoted, sanitize, sanitize_path};

#[derive(clap::Args)]
pub struct ClusterChoice {
    /// Kubeconfig file [default: KUBECONFIG, else the pod's service account, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

/// Also returns the context's name, or `None` in a pod.
/// A choice that fails is an error: falling back could reach another cluster.
pub async fn load(choice: &ClusterChoice) -> Result<(Config, Option<String>), String> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<_> = match &choice.kubeconfig {
        Some(path) => vec![path.clone()],
        None => std::env::split_paths(&listed)
            .filter(|path| !path.as_os_str().is_empty())
            .collect(),
    };
    if paths.is_empty()
        && choice.context.is_none()
        && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
    {
        let config = Config::incluster()
            .map_err(|error| format!("cannot use the pod's service account: {error}"))?;
        return Ok((config, None));
    }
    if paths.is_empty() {
        paths.push(
            std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/config"),
        );
    }
    if paths.iter().any(|path| path.exists()) {
        paths.retain(|path| path.exists());
    }
    let mut merged = Kubeconfig::default();
    for path in &paths {
        let file = Kubeconfig::read_from(path).map(|mut file| {
            file.current_context.take_if(|name| name.is_empty());
            file
        });
        merged = file.and_then(|file| merged.merge(file)).map_err(|error| {
            format!(
                "cannot load the kubeconfig {}: {}",
                sanitize_path(path),
                cause(&error)
            )
        })?;
    }

    let known = sanitize(
        &alternatives(merged.contexts.iter().map(|context| context.name.as_str())),
        600,
    );
    let context = choice.context.clone().or(merged.current_context.clone());
    let context = context.ok_or_else(|| {
        format!("the kubeconfig has no current context; give --context with {known}")
    })?;
    if merged.contexts.iter().all(|named| named.name != context) {
        return Err(format!(
            "the kubeconfig has no context {}; it has {known}",
            quoted(&context)
        ));
    }
    let options = KubeConfigOptions {
        context: Some(context.clone()),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    Ok((
        config.map_err(|error| {
            format!("cannot use context {}: {}", quoted(&context), cause(&error))
        })?,
        Some(context),
    ))
}

fn cause(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(io, _) => io.to_string(),
        // A parser's own message quotes the file.
        KubeconfigError::Parse(_) => "it is not valid kubeconfig YAML".into(),
        _ => sanitize(&error.to_string(), 300),
    }
}

pub fn credentials_error(config: &Config, error: &(dyn Error + 'static)) -> String {
    let auth = std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|error| error.downcast_ref());
    let Some(exec) = &config.auth_info.exec else {
        return format!(
            "cannot use the cluster's credentials: {}",
            root_cause(error)
        );
    };
    let why = match auth {
        Some(AuthError::AuthExecStart(io)) if io.kind() == io::ErrorKind::NotFound => {
            "is not installed, or not on PATH".into()
        }
        // The plugin's standard output may hold a token.
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!(
                "failed with {}: {}",
                out.status,
                sanitize(String::from_utf8_lossy(&out.stderr).trim(), 600)
            )
        }
        Some(AuthError::AuthExecParse(_)) => "printed no ExecCredential".into(),
        _ => format!("failed: {}", root_cause(error)),
    };
    format!(
        "the kubeconfig's credential plugin {} {why}",
        quoted(exec.command.as_deref().unwrap_or_default())
    )
}
