//! A spot wave and a scale-in in a cluster with several faults at once, for a test and for `make demo`.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::{Budget, Sandbox, Verdict, Webhook, Worker, messages};

/// The Deployment whose budget all the drains share, and the `pool` label of its Nodes.
pub const APP: &str = "cart";
/// The namespace whose evictions hang.
pub const NAMESPACE: &str = "batch";
/// The pod that has been Terminating since yesterday.
pub const STUCK: &str = "stuck";
const REPLICAS: u8 = 5;
const SPOT_WARNING: Duration = Duration::from_mins(2);

/// The Nodes, and the faults among them.
pub struct Cluster {
    /// Spot instances. The first runs the pods of [`NAMESPACE`].
    pub wave: [Worker; 3],
    /// The two Nodes of the instance that is scaled in. The older has the pod [`STUCK`].
    pub twice_registered: [Worker; 2],
    /// Where the pods of [`APP`] move to.
    pub spare: Worker,
    webhook: Webhook,
    hung_pods: usize,
}

impl Cluster {
    /// Adds it to a sandbox, with so many pods behind the webhook.
    pub async fn add(sandbox: &Sandbox, hung_pods: usize) -> Result<Self> {
        let node = |name| sandbox.add_node().name(name).label("pool", APP);
        let wave = [node("spot-a").await?, node("spot-b").await?, node("spot-c").await?];
        let older = node("surplus").await?;
        let pool = [("pool".to_owned(), APP.to_owned())];
        let app = sandbox.add_deployment(APP, REPLICAS.into()).starts_in(Duration::from_millis(300));
        app.spec(|spec| spec.node_selector = Some(pool.into())).await?;
        sandbox.add_budget(APP, Budget::MaxUnavailable(1)).await?;

        let newer = sandbox.add_second_node(&older).name("surplus-again").await?;
        sandbox.add_stuck_pod(STUCK, &older, Duration::from_hours(24)).await?;
        for (pod, node) in [("mail", &older), ("search", &newer)] {
            sandbox.add_pod(pod, node).stops_in(Duration::from_secs(1)).await?;
        }

        sandbox.add_namespace(NAMESPACE).await?;
        let report = |at| sandbox.add_pod(&format!("report-{at}"), &wave[0]).namespace(NAMESPACE).into_future();
        try_join_all((0..hung_pods).map(report)).await?;
        let webhook =
            sandbox.add_webhook("pods/eviction", Verdict::Hang).namespace(NAMESPACE).timeout_seconds(30).await?;
        Ok(Self { wave, twice_registered: [older, newer], spare: node("spare").await?, webhook, hung_pods })
    }

    /// Sends the notices to a controller that is running, and checks what it makes of them. The webhook recovers only
    /// when every other pod that can go has gone.
    pub async fn vacate(&self, sandbox: &Sandbox) -> Result<()> {
        let Sandbox { aws, journal, .. } = sandbox;
        let (start, [hung, others @ ..]) = (journal.now(), &self.wave);
        for worker in &self.wave {
            aws.send(messages::spot(&worker.instance));
        }
        aws.scale_in(&self.twice_registered[0].instance);

        self.webhook.wait_hanging(1).await?;
        for worker in others.iter().chain(&self.twice_registered) {
            sandbox.expect_vacated(worker).await?;
        }
        let only_hung = async || Ok(sandbox.pods_left(hung).await?.len() == self.hung_pods);
        sandbox.eventually("only the pods behind the webhook are left", only_hung).await?;
        self.webhook.set(Verdict::Allow);
        sandbox.expect_vacated(hung).await?;
        sandbox.wait_queue_empty().await?;

        let (took, replicas) = (journal.now().saturating_sub(start), REPLICAS.into());
        ensure!(took < SPOT_WARNING, "the drains took {took:?}\n{}", sandbox.report());
        sandbox.eventually("the app is whole again", async || Ok(journal.ready_now(APP) == replicas)).await?;
        ensure!(journal.fewest_ready(APP, replicas) >= replicas - 1, "the budget was broken\n{}", sandbox.report());
        Ok(())
    }
}
