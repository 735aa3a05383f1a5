//! Ties the parts together.

mod access;
mod audit;
mod autoscaler;
mod cluster;
mod groups;
mod history;
mod metadata;
mod nodes;
mod policies;
mod registrations;
mod volumes;
mod waits;
mod workloads;

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, api::GetParams, core::Request};
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::Notify,
};

use self::groups::Cloud;
pub use self::{
    audit::ApiRequest,
    autoscaler::Autoscaler,
    nodes::{NodeBuilder, Worker},
    registrations::DeletedNode,
    workloads::{Budget, WorkloadBuilder},
};
use crate::{
    Journal, Metadata, Metrics, Proxy, admission,
    aws::Aws,
    control_plane::Lease,
    kubelet::{Kubelet, Witness},
    process::{Log, Output, Scope, tail},
    tools, wait,
};

/// What a sandbox is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Borrows a control plane from the process's pool.
    Test,
    /// Has a control plane of its own, which stops with it.
    Standalone,
    /// Like `Standalone`, without what would skew a measurement. Only etcd and the API server run, so Deployments,
    /// daemon sets and budgets do nothing; the controller bypasses the proxy; and the journal has no `pods_left`.
    Benchmark,
}

/// An empty cluster and an AWS account with an empty queue. Dropping it ends everything that it started.
pub struct Sandbox {
    /// SQS, EC2 and Auto Scaling.
    pub aws: Aws,
    /// What has happened.
    pub journal: Journal,
    /// The controller's path to the API server.
    pub proxy: Proxy,
    /// An administrator's client, which bypasses the proxy and retries nothing.
    pub client: Client,
    pub(crate) profile: Profile,
    pub(crate) controller_token: String,
    /// By process id.
    pub(crate) logs: Mutex<Vec<(u32, Log)>>,
    /// By instance.
    metadata: Mutex<BTreeMap<String, Metadata>>,
    kubeconfig: PathBuf,
    /// How much of the audit log is from earlier tests.
    audit_offset: u64,
    kubelet: Arc<Kubelet>,
    pub(crate) witness: Arc<Witness>,
    /// Starts the [`Cloud`], which would only slow a sandbox without live groups.
    cloud_needed: Arc<Notify>,
    // Dropped in this order, so that nothing touches the control plane once it is back in the pool.
    pub(crate) scope: Scope,
    background: Background,
    pub(crate) plane: Lease,
}

impl Sandbox {
    /// Starts a sandbox for a test.
    pub async fn start() -> Result<Self> {
        Self::start_as(Profile::Test).await
    }

    /// Starts a sandbox.
    pub async fn start_as(profile: Profile) -> Result<Self> {
        let plane = Lease::acquire(profile).await?;
        let api_server = &plane.api_server;
        let config = api_server.config(&api_server.admin_token).await?;
        let (scope, background, journal) = (Scope::new()?, Background::new()?, Journal::new());
        let thorough = profile != Profile::Benchmark;

        let proxy = Proxy::start(&background.handle, api_server.port, journal.clone()).await?;
        let (kubelet, witness, aws) = {
            let _entered = background.handle.enter();
            let kubelet = Kubelet::start(Client::try_from(config.clone())?, journal.clone(), thorough);
            let witness = Arc::new(Witness::new(kubelet.clone()));
            let aws = Aws::start(journal.clone(), thorough.then(|| witness.clone()))?;
            (kubelet, witness, aws)
        };
        let cloud_needed = Arc::new(Notify::new());
        let cloud =
            Cloud { aws: aws.clone(), kubelet: kubelet.clone(), witness: witness.clone(), journal: journal.clone() };
        background.handle.spawn(cloud_needed.clone().notified_owned().then(|()| cloud.run()));
        let mut sandbox = Self {
            aws,
            journal,
            proxy,
            client: Client::try_from(config)?,
            profile,
            controller_token: String::new(),
            logs: Mutex::default(),
            metadata: Mutex::default(),
            kubeconfig: scope.write("kubeconfig", api_server.kubeconfig(api_server.port, &api_server.admin_token))?,
            audit_offset: api_server.audit_log.metadata()?.len(),
            kubelet,
            witness,
            cloud_needed,
            scope,
            background,
            plane,
        };
        admission::wait_none_in_force(&sandbox.client).await?;
        sandbox.controller_token = sandbox.create_service_account().await?;
        Ok(sandbox)
    }

    /// The Nodes.
    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    /// The pods of the `default` namespace.
    pub fn pods(&self) -> Api<Pod> {
        Api::default_namespaced(self.client.clone())
    }

    /// Kills the API server and waits for a new one, which ends every watch and forgets their history.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.journal.note("the API server restarts");
        self.plane.restart_api_server().await?;
        self.journal.note("the API server is back");
        Ok(())
    }

    /// Scrapes the API server.
    pub(crate) async fn api_server_metrics(&self) -> Result<Metrics> {
        Metrics::parse(self.client.request_text(Request::new("").get("metrics", &GetParams::default())?).await?)
    }

    /// Where stand-ins run.
    pub(crate) fn runtime(&self) -> &Handle {
        &self.background.handle
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a temporary file whose name ends in `name`.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        self.scope.write(name, contents)
    }

    /// A program such as `kubectl`, pointed at this sandbox as an administrator.
    ///
    /// Give a slow one to [`Sandbox::run`]. A test that blocks does not see the API server close an idle connection,
    /// and its next request fails.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.scope.command(&tools::find(program)?);
        command.envs(self.aws.environment()).env("KUBECONFIG", &self.kubeconfig).env("PATH", tools::search_path()?);
        Ok(command)
    }

    /// Runs a [`Sandbox::command`] to its end, which must come within `limit`.
    pub async fn run(&self, limit: Duration, command: &mut Command) -> Result<Output> {
        wait::until_exit(limit, &self.scope.spawn(command)?).await
    }

    /// The end of the journal and of each controller's log. Failed waits and panics show it by themselves, and
    /// with `SANDBOX_REPORT` set every test does.
    pub fn report(&self) -> String {
        let mut report = format!("--- journal\n{}", tail(&self.journal.to_string()));
        let _ = writeln!(report, "--- AWS calls\n{:?}", self.aws.calls_by_action());
        for (id, log) in self.logs.lock().iter() {
            let _ = write!(report, "--- controller {id}\n{}", log.tail());
        }
        if let Err(error) = self.plane.ensure_running() {
            let _ = write!(report, "--- control plane\n{error}");
        }
        report
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() || std::env::var_os("SANDBOX_REPORT").is_some() {
            eprintln!("{}", self.report());
        }
    }
}

/// The stand-ins' own runtime. They keep answering while a test blocks, and all their tasks end with it.
struct Background {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Background {
    fn new() -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // A plain drop would block, which tokio forbids inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
