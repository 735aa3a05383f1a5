//! Nodes and instances that do not match one to one.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, PostParams};

use super::{NodeBuilder, Sandbox, Worker, nodes::manifest};
use crate::{Event, Health, aws::Instance};

/// A Node that was deleted while its kubelet runs.
pub struct DeletedNode<'a> {
    sandbox: &'a Sandbox,
    worker: Worker,
    was: Node,
}

impl Sandbox {
    /// Adds another Node for a worker's instance, as when its kubelet restarts under another host name.
    pub fn add_second_node(&self, worker: &Worker) -> NodeBuilder<'_> {
        self.join(&worker.instance).name(&format!("{}.ec2.internal", worker.instance))
    }

    /// Deletes the Node as an operator might. Its kubelet goes on running and stopping its pods, until Kubernetes
    /// collects them 40 to 60 s later.
    pub async fn delete_node(&self, worker: &Worker) -> Result<DeletedNode<'_>> {
        let was = self.node(worker).await?;
        self.nodes().delete(&worker.name, &DeleteParams::default()).await?;
        self.journal.note(format!("{} is deleted, and its kubelet runs on", worker.name));
        Ok(DeletedNode { sandbox: self, worker: worker.clone(), was })
    }

    /// Terminates the instance in a cluster without a cloud controller: its Node stays, unreachable. No message is
    /// sent. This is not for a live group's instance, whose Node is deleted.
    pub async fn terminate_instance(&self, worker: &Worker) -> Result<()> {
        self.aws.edit_instance(&worker.instance, |it| (it.state, it.lifecycle_state) = ("terminated", "Terminated"));
        self.journal.record(Event::InstanceTerminated { instance: worker.instance.clone() });
        self.set_health(worker, Health::Unreachable).await
    }

    /// [Terminates](Sandbox::terminate_instance) the instance if need be, and launches another with its address, whose
    /// kubelet has not started.
    pub async fn reuse_address(&self, old: &Worker) -> Result<Worker> {
        let Instance { state, private_ip, private_dns_name, zone, tags, group, .. } = self.aws.instance(&old.instance);
        if state != "terminated" {
            self.terminate_instance(old).await?;
        }
        // EC2 and Kubernetes keep whole seconds, in which the death, the launch and the boot must differ.
        next_second().await;
        let launch_time = Timestamp::now();
        let new = Instance { zone, launch_time, private_dns_name, private_ip, tags, group, ..Instance::default() };
        Ok(Worker { name: old.name.clone(), instance: self.aws.add_instance(new) })
    }

    /// [Reuses the address](Sandbox::reuse_address), and has the new kubelet take over the Node and its pods. The
    /// provider id goes on naming the old instance.
    pub async fn take_over(&self, old: &Worker) -> Result<Worker> {
        let new = self.reuse_address(old).await?;
        next_second().await;
        self.witness.register(&new.name, &new.instance);
        self.journal.note(format!("{} takes over {}", new.instance, new.name));
        self.reboot(&new).await?;
        Ok(new)
    }
}

impl DeletedNode<'_> {
    /// Registers it again, as its kubelet does on a restart: with the same boot id, and nothing that others wrote.
    pub async fn register_again(self) -> Result<()> {
        let Self { sandbox, worker: Worker { name, instance }, was } = self;
        let mut node = manifest(&sandbox.aws.instance(&instance), &name, [], Health::Ready)?;
        node.spec.get_or_insert_default().provider_id = was.spec.and_then(|spec| spec.provider_id);
        node.status.get_or_insert_default().node_info = was.status.and_then(|status| status.node_info);
        sandbox.kubelet.set_health(&name, Health::Ready);
        sandbox.nodes().create(&PostParams::default(), &node).await?;
        sandbox.journal.record(Event::NodeJoined { node: name, instance });
        Ok(())
    }
}

async fn next_second() {
    let elapsed = Duration::from_nanos(Timestamp::now().subsec_nanosecond().unsigned_abs().into());
    tokio::time::sleep(Duration::from_secs(1).saturating_sub(elapsed)).await;
}
