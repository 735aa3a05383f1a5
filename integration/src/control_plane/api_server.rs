//! kube-apiserver, and the ways to reach it.

use std::{path::PathBuf, process::Command};

use anyhow::Result;
use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der},
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Profile,
    process::{Process, Scope, free_port},
    tools, uuid, wait,
};

pub(crate) struct ApiServer {
    pub port: u16,
    pub admin_token: String,
    pub certificate: PathBuf,
    /// A line of JSON for each request of a service account, unless the profile is for measuring.
    pub audit_log: PathBuf,
    command: Mutex<Command>,
    process: Mutex<Option<Process>>,
}

impl ApiServer {
    pub(super) async fn start(scope: &Scope, etcd_url: &str, profile: Profile) -> Result<Self> {
        let (port, admin_token) = (free_port()?, uuid());
        let tokens = scope.write("tokens.csv", format!("{admin_token},admin,admin,system:masters\n"))?;
        let key = scope.write("service-accounts.key", signing_key()?)?;
        let certificates = scope.folder().join("certificates");
        let mut command = scope.command(&tools::find("kube-apiserver")?);
        command.args([
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={port}"),
            format!("--cert-dir={}", certificates.display()),
            format!("--token-auth-file={}", tokens.display()),
            format!("--service-account-key-file={}", key.display()),
            format!("--service-account-signing-key-file={}", key.display()),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/24",
            // Without these two it exits on a machine that has no default route.
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // New namespaces and Nodes are usable at once.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]);
        let audit_log = scope.write("audit.log", "")?;
        if profile != Profile::Benchmark {
            command.arg("--audit-log-path").arg(&audit_log);
            command.arg("--audit-policy-file").arg(scope.write("audit-policy.json", audit_policy())?);
        }
        let certificate = certificates.join("apiserver.crt");
        let server =
            Self { port, admin_token, certificate, audit_log, command: Mutex::new(command), process: Mutex::new(None) };
        server.restart(scope).await?;
        Ok(server)
    }

    /// Kills the server if it runs, and starts it on the same port.
    pub(super) async fn restart(&self, scope: &Scope) -> Result<()> {
        self.process.lock().take();
        let process = scope.spawn(&mut self.command.lock())?;
        wait::until_serving("the API server is ready", wait::START_PATIENCE, &process, || self.is_ready()).await?;
        *self.process.lock() = Some(process);
        Ok(())
    }

    pub(super) fn is_running(&self) -> bool {
        self.process.lock().as_ref().is_some_and(|process| process.exit_status().is_none())
    }

    async fn is_ready(&self) -> Result<bool> {
        let client = Client::try_from(self.config(&self.admin_token).await?)?;
        client.request_text(Request::new("").get("readyz", &kube::api::GetParams::default())?).await?;
        // These are created in the background, after the server calls itself ready.
        for name in ["default", "kube-system", "kube-public", "kube-node-lease"] {
            Api::<Namespace>::all(client.clone()).get(name).await?;
        }
        Ok(true)
    }

    /// A kubeconfig for this server, or for a proxy in front of it, at `port`.
    pub fn kubeconfig(&self, port: u16, token: &str) -> String {
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": self.certificate});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        });
        format!("{kubeconfig:#}")
    }

    pub async fn config(&self, token: &str) -> Result<Config> {
        let kubeconfig = Kubeconfig::from_yaml(&self.kubeconfig(self.port, token))?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        // Otherwise an eviction that a budget refuses is silently retried for minutes.
        config.default_retry = false;
        Ok(config)
    }
}

fn audit_policy() -> String {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    });
    policy.to_string()
}

fn signing_key() -> Result<String> {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?;
    let der: EcPrivateKeyRfc5915Der = pair.private_key().as_der()?;
    let label = "EC PRIVATE KEY";
    Ok(format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der.as_ref())))
}
