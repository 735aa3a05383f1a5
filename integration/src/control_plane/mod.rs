//! Real Kubernetes control planes, and a pool that lends them to one test at a time.

mod api_server;
mod etcd;

use std::{
    ops::Deref,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use parking_lot::Mutex;

use self::{api_server::ApiServer, etcd::Etcd};
use crate::{
    Profile,
    process::{Process, Scope, retry_lost_port},
    tools,
};

/// Those that react to a drain. With no garbage collector and no namespace controller, an orphaned pod and a
/// terminating namespace stay as a test made them.
const CONTROLLERS: [&str; 9] = [
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "endpointslice-controller",
    "node-lifecycle-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "statefulset-controller",
    "taint-eviction-controller",
];

/// Holds processes and paths only: a client would be tied to the runtime of the test that made it.
static POOL: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub(crate) struct ControlPlane {
    pub api_server: ApiServer,
    pub etcd: Etcd,
    managers: Vec<Process>,
    empty_revision: u64,
    reusable: AtomicBool,
    scope: Scope,
}

impl ControlPlane {
    async fn start(profile: Profile) -> Result<Self> {
        let scope = Scope::new()?;
        let etcd = retry_lost_port(|| Etcd::start(&scope)).await?;
        let api_server = retry_lost_port(|| ApiServer::start(&scope, &etcd.url, profile)).await?;
        let empty_revision = etcd.revision().await?;
        let reusable = AtomicBool::new(profile == Profile::Test);
        let mut plane = Self { api_server, etcd, managers: Vec::new(), empty_revision, reusable, scope };
        if profile != Profile::Benchmark {
            plane.managers = plane.start_managers(&CONTROLLERS)?;
        }
        Ok(plane)
    }

    /// Starts the scheduler, and a controller manager with these controllers.
    pub fn start_managers(&self, controllers: &[&str]) -> Result<Vec<Process>> {
        let Self { scope, api_server, .. } = self;
        let kubeconfig = scope.write("kubeconfig", api_server.kubeconfig(api_server.port, &api_server.admin_token))?;
        let start = |program, arguments: &[String]| {
            let mut command = scope.command(&tools::find(program)?);
            command.arg("--kubeconfig").arg(&kubeconfig).args(arguments);
            command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"]);
            scope.spawn(&mut command)
        };
        let controllers = format!("--controllers={}", controllers.join(","));
        Ok(vec![start("kube-controller-manager", &[controllers])?, start("kube-scheduler", &[])?])
    }

    pub async fn restart_api_server(&self) -> Result<()> {
        // The managers reconnect after a long back-off, which the next test should not inherit.
        self.keep_from_pool();
        self.api_server.restart(&self.scope).await
    }

    pub fn keep_from_pool(&self) {
        self.reusable.store(false, Ordering::Relaxed);
    }

    /// Fails with the log of a process that has ended.
    pub fn ensure_running(&self) -> Result<()> {
        anyhow::ensure!(self.api_server.is_running(), "the API server is not running");
        self.managers.iter().chain([&self.etcd.process]).try_for_each(Process::ensure_running)
    }
}

/// Sole use of an empty control plane.
pub(crate) struct Lease(Option<ControlPlane>);

impl Lease {
    pub async fn acquire(profile: Profile) -> Result<Self> {
        let pooled = if profile == Profile::Test { POOL.lock().pop() } else { None };
        let Some(plane) = pooled else {
            return Ok(Self(Some(ControlPlane::start(profile).await?)));
        };
        plane.etcd.remove_newer_than(plane.empty_revision).await?;
        Ok(Self(Some(plane)))
    }
}

impl Deref for Lease {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.0.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.reusable.load(Ordering::Relaxed) && self.ensure_running().is_ok() {
            POOL.lock().extend(self.0.take());
        }
    }
}
