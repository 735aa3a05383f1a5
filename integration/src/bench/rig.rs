//! A sandbox under the benchmark's conditions, and what every scenario does in it.

use std::{
    cell::Cell,
    collections::HashSet,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use tokio::time::{sleep, timeout};

use super::lifelike;
use crate::{
    Controller, ControllerBuilder, Event, Profile, Sandbox, Worker,
    aws::{Fault, Instance},
    messages,
    process::tail,
    wait,
};

pub const PODS_PER_NODE: usize = 10;
/// When to give up on a controller: the length of a spot warning.
pub const LIMIT: Duration = Duration::from_mins(2);
/// Enough to keep the API server busy while a scenario is set up.
const SETUP_REQUESTS: usize = 32;
pub const SETUP_LIMIT: Duration = Duration::from_mins(10);
/// How many evictions a bare client has in flight.
pub const FLOOR_REQUESTS: usize = 16;

pub struct Rig {
    pub sandbox: Sandbox,
    /// What a pod would have mounted, for a binary that knows no kubeconfig.
    service_account: PathBuf,
    pods_made: Cell<usize>,
}

impl Rig {
    pub async fn start() -> Result<Self> {
        Self::start_as(Profile::Benchmark).await
    }

    pub async fn start_as(profile: Profile) -> Result<Self> {
        let sandbox = Sandbox::start_as(profile).await?;
        sandbox.install_history().await?;
        let service_account = sandbox.scope.folder().join("serviceaccount");
        fs::create_dir(&service_account)?;
        fs::write(service_account.join("token"), &sandbox.controller_token)?;
        fs::write(service_account.join("namespace"), "default")?;
        fs::copy(&sandbox.plane.api_server.certificate, service_account.join("ca.crt"))?;
        let rig = Self { sandbox, service_account, pods_made: Cell::new(0) };
        rig.restore_aws();
        Ok(rig)
    }

    /// Runs the scheduler, and the controllers of Deployments and budgets, until the result is dropped.
    pub fn run_deployments(&self) -> Result<impl Sized> {
        self.sandbox.plane.start_managers(&["deployment-controller", "disruption-controller", "replicaset-controller"])
    }

    /// Ends all faults, and gives each service its usual latency.
    pub fn restore_aws(&self) {
        self.sandbox.aws.recover("*");
        for (service, millis) in [("sqs", 10), ("ec2", 50), ("autoscaling", 50)] {
            self.sandbox.aws.inject(service, Fault::Latency(Duration::from_millis(millis)));
        }
    }

    /// The controller with default settings.
    pub fn controller(&self) -> ControllerBuilder<'_> {
        self.controller_via(self.sandbox.plane.api_server.port)
    }

    /// The same, reaching the API server at this port.
    pub fn controller_via(&self, port: u16) -> ControllerBuilder<'_> {
        (self.sandbox.controller().without_env("ENABLE_PROBES_SERVER").without_env("ENABLE_PROMETHEUS_SERVER"))
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", port.to_string())
            .env("SERVICE_ACCOUNT_DIR", &self.service_account)
    }

    /// Starts a controller, lets it finish its first calls, and has it drain one node.
    pub async fn warm_up(&self, launcher: &ControllerBuilder<'_>) -> Result<Controller> {
        let aws = &self.sandbox.aws;
        let workers = self.add_stocked_nodes(1).await?;
        let polls = aws.calls("sqs");
        let controller = launcher.spawn()?;
        self.until(&controller, LIMIT, "poll of the queue", || aws.calls("sqs") > polls).await?;
        self.until_quiet().await;
        self.drain(&controller, &workers, PODS_PER_NODE, LIMIT).await.context("the warm-up failed")?;
        Ok(controller)
    }

    /// Waits until EC2 and Auto Scaling have had no call for a second.
    pub async fn until_quiet(&self) {
        let calls = || self.sandbox.aws.calls("ec2") + self.sandbox.aws.calls("autoscaling");
        let start = Instant::now();
        while start.elapsed() < LIMIT {
            let before = calls();
            sleep(Duration::from_secs(1)).await;
            if calls() == before {
                return;
            }
        }
    }

    pub async fn add_nodes(&self, count: usize) -> Result<Vec<Worker>> {
        in_parallel(0..count, |_| self.sandbox.add_node().into_future()).await
    }

    /// Adds instances with Nodes of a real size.
    pub async fn add_lifelike_nodes(&self, instances: impl IntoIterator<Item = Instance>) -> Result<Vec<Worker>> {
        in_parallel(instances, |instance| async {
            let (node, name) = (lifelike::node(&instance)?, instance.private_dns_name.clone());
            let instance = self.sandbox.aws.add_instance(instance);
            self.sandbox.nodes().create(&PostParams::default(), &node).await?;
            anyhow::Ok(Worker { name, instance })
        })
        .await
    }

    /// Adds Nodes with [`PODS_PER_NODE`] pods each.
    pub async fn add_stocked_nodes(&self, count: usize) -> Result<Vec<Worker>> {
        let workers = self.add_nodes(count).await?;
        self.stock(&workers, PODS_PER_NODE).await?;
        Ok(workers)
    }

    /// Puts pods on each Node, and waits until all are Ready.
    pub async fn stock(&self, workers: &[Worker], pods_each: usize) -> Result<()> {
        let places = workers.iter().flat_map(|worker| std::iter::repeat_n(worker, pods_each));
        let ready = || self.sandbox.journal.count(|event| matches!(event, Event::PodReady { .. }));
        let expected = ready() + workers.len() * pods_each;
        in_parallel(places, |worker| self.sandbox.add_pod(&self.pod_name(), worker).no_wait().into_future()).await?;
        wait::until("the pods are Ready", SETUP_LIMIT, || async { Ok(ready() >= expected) }).await
    }

    pub fn pod_name(&self) -> String {
        format!("pod-{}", self.pods_made.replace(self.pods_made.get() + 1))
    }

    /// Sends a spot warning for each Node, and returns the time until all messages are deleted and all pods gone.
    pub async fn drain(
        &self,
        controller: &Controller,
        workers: &[Worker],
        pods: usize,
        limit: Duration,
    ) -> Result<Duration> {
        let Sandbox { aws, journal, .. } = &self.sandbox;
        let gone = || journal.count(|event| matches!(event, Event::PodGone { .. }));
        let (expected, start) = (gone() + pods, journal.now());
        for worker in workers {
            aws.send(messages::spot(&worker.instance));
        }
        let done = || aws.queue_len() == 0 && gone() >= expected;
        if let Err(error) = self.until(controller, limit, "end to the drains", done).await {
            let (drained, all, left) = (self.count_drained(workers).await?, workers.len(), aws.queue_len());
            let time = journal.now().saturating_sub(start);
            return Err(error.context(format!("{drained} of {all} nodes drained in {time:.0?}, {left} messages left")));
        }
        let ends = journal.filter(|event| matches!(event, Event::MessageDeleted { .. } | Event::PodGone { .. }));
        Ok(ends.last().context("the journal has no end to the drains")?.at.saturating_sub(start))
    }

    /// A client with the controller's credentials.
    pub async fn bare_client(&self) -> Result<Client> {
        Ok(Client::try_from(self.sandbox.plane.api_server.config(&self.sandbox.controller_token).await?)?)
    }

    /// The time from the start of `evictions` until so many pods are gone.
    pub async fn floor(&self, pods: usize, evictions: impl Future<Output = Result<()>>) -> Result<Duration> {
        let (journal, is_gone) = (&self.sandbox.journal, |event: &Event| matches!(event, Event::PodGone { .. }));
        let (expected, start) = (journal.count(is_gone) + pods, journal.now());
        timeout(SETUP_LIMIT, evictions).await.context("the floor's evictions do not end")??;
        wait::until("the floor's pods are gone", SETUP_LIMIT, || async { Ok(journal.count(is_gone) >= expected) })
            .await?;
        Ok(journal.filter(is_gone).pop().context("no pod went")?.at.saturating_sub(start))
    }

    /// The controller's requests so far, by the server's own count. Its service account is the only one in use.
    pub async fn api_requests(&self) -> Result<f64> {
        let by_controller = [("flow_schema", "kube-system-service-accounts")];
        let metrics = self.sandbox.api_server_metrics().await?;
        let requests = metrics.value("apiserver_flowcontrol_dispatched_requests_total", &by_controller);
        requests.context("the API server has counted no request of the controller's")
    }

    /// The evictions that budgets have refused so far, by the server's own count.
    pub async fn refused_evictions(&self) -> Result<f64> {
        let refused = [("subresource", "eviction"), ("code", "429")];
        Ok(self.sandbox.api_server_metrics().await?.value("apiserver_request_total", &refused).unwrap_or_default())
    }

    /// Fails unless the API server shows all these Nodes cordoned and without pods.
    pub async fn ensure_drained(&self, workers: &[Worker]) -> Result<()> {
        let drained = self.count_drained(workers).await?;
        ensure!(drained == workers.len(), "the queue is empty, with {drained} of {} nodes drained", workers.len());
        Ok(())
    }

    async fn count_drained(&self, workers: &[Worker]) -> Result<usize> {
        let all = ListParams::default();
        let cordoned = self.sandbox.nodes().list_metadata(&all.clone().fields("spec.unschedulable=true")).await?;
        let mut drained: HashSet<_> = cordoned.into_iter().filter_map(|it| it.metadata.name).collect();
        let pods = Api::<Pod>::all(self.sandbox.client.clone()).list(&all).await?;
        for node in pods.into_iter().filter_map(|pod| pod.spec?.node_name) {
            drained.remove(&node);
        }
        Ok(workers.iter().filter(|worker| drained.contains(&worker.name)).count())
    }

    /// Waits for the controller to bring something about. Times are taken from the journal, not from this wait.
    pub async fn until(
        &self,
        controller: &Controller,
        limit: Duration,
        what: &str,
        done: impl Fn() -> bool,
    ) -> Result<()> {
        let settled = || async { Ok(done() || controller.exit_status().is_some()) };
        let in_time = wait::until(what, limit, settled).await.is_ok();
        match controller.exit_status() {
            Some(status) => bail!("the controller ended with {status}\n{}", tail(&controller.logs())),
            None if in_time => Ok(()),
            None => bail!("no {what} within {limit:.0?}\n{}", tail(&controller.logs())),
        }
    }

    /// Waits for the first eviction from a Node after `since`, and returns how long after that it came.
    pub async fn first_eviction(&self, controller: &Controller, worker: &Worker, since: Duration) -> Result<Duration> {
        let first = || {
            let from_node = |event: &Event| matches!(event, Event::PodEvicted { node, .. } if *node == worker.name);
            self.sandbox.journal.filter(from_node).iter().find_map(|entry| entry.at.checked_sub(since))
        };
        self.until(controller, LIMIT, "eviction", || first().is_some()).await?;
        first().context("the journal lost an entry")
    }
}

pub async fn in_parallel<T, U, E, F>(items: impl IntoIterator<Item = T>, request: impl FnMut(T) -> F) -> Result<Vec<U>>
where
    F: Future<Output = Result<U, E>>,
    E: Into<anyhow::Error>,
{
    stream::iter(items).map(request).buffer_unordered(SETUP_REQUESTS).try_collect().await.map_err(Into::into)
}
