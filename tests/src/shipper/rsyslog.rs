//! Debian's rsyslog, which stands in for a tailer with no checkpoint that podhold can read.

use std::{fs, sync::Arc};

use super::Shipper;
use crate::{Backend, Cluster, shippers};

impl Shipper {
    /// Tails `pattern`, runs `before`, and asks the API server for metadata. Call `shippers("debian")` before the node starts.
    pub fn rsyslog(
        cluster: &Arc<Cluster>,
        pattern: &str,
        tail_options: &str,
        before: &str,
    ) -> Self {
        let programs = shippers("debian");
        let folder = cluster.workspace.path(&cluster.workspace.unique("rsyslog"));
        let output = folder.join("output");
        let ca = cluster.workspace.path("apiserver.crt");
        let config = format!(
            r#"global(workDirectory={folder:?})
            module(load="imfile" {tail_options})
            module(load="mmkubernetes" kubernetesURL={:?} token={:?} tls.cacert={ca:?})
            template(name="json" type="string" string="%$!%\n")
            input(type="imfile" file={pattern:?} tag="pods" addMetadata="on")
            if $syslogtag != "pods" then stop
            {before}
            action(type="mmkubernetes")
            set $!time = field($rawmsg, 32, 1);
            set $!log = field($rawmsg, 32, 4);
            action(type="omfile" file={output:?} template="json")
            "#,
            cluster.api.base,
            cluster.token("admin"),
        );
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("config"), config).unwrap();
        let modules = programs.join(format!(
            "usr/lib/{}-linux-gnu/rsyslog",
            std::env::consts::ARCH
        ));
        let config = folder.join("config");
        let args = [
            "-n",
            "-iNONE",
            "-M",
            modules.to_str().unwrap(),
            "-f",
            config.to_str().unwrap(),
        ];
        Self::real(
            cluster,
            Backend::file(output),
            super::shipper_pod(),
            programs.join("usr/sbin/rsyslogd"),
            &args,
            "",
        )
    }
}
