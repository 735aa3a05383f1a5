//! Live groups, whose instances come and go as Nodes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, Taint},
    storage::v1::CSINode,
};
use kube::{
    Api,
    api::{DeleteParams, ListParams, PostParams},
};

use super::{Sandbox, Worker, nodes::manifest, volumes};
use crate::{
    Event, Health, Journal,
    aws::{Aws, Capacity, Group, Hook, Image, Instance, Launch, REGION},
    kubelet::{Kubelet, Witness},
    messages,
};

impl Sandbox {
    /// Makes a group live, and waits for its first Nodes, whose instances are an hour old.
    ///
    /// Unless `edit` says otherwise, it spans three zones, may have from none to 100 instances, has only the hook
    /// `drain`, and launches `$Latest` of a template with its own name, which is created.
    pub async fn add_group(&self, name: &str, size: usize, edit: impl FnOnce(&mut Group)) -> Result<Vec<Worker>> {
        self.add_group_of(name, size, Image::default(), edit).await
    }

    /// [`Sandbox::add_group`] with another image. Its first Nodes take no time to boot.
    pub async fn add_group_of(
        &self,
        name: &str,
        size: usize,
        image: Image,
        edit: impl FnOnce(&mut Group),
    ) -> Result<Vec<Worker>> {
        self.aws.add_template_version(name, image);
        self.aws.edit_group(name, |group| {
            group.capacity = Some(Capacity { min: 0, desired: size, max: 100 });
            group.zones = ["a", "b", "c"].map(|zone| format!("{REGION}{zone}")).into();
            group.launch = Some(Launch::template(name, "$Latest"));
            group.hooks = vec![Hook::terminate("drain")];
            edit(group);
        });
        self.cloud_needed.notify_one();
        self.wait(&format!("{name} has launched"), || async { Ok(self.workers(name).len() >= size) }).await?;
        for worker in self.workers(name) {
            self.aws.edit_instance(&worker.instance, |instance| instance.launch_time -= Duration::from_hours(1));
        }
        self.wait(&format!("the Nodes of {name} have joined"), || async {
            let nodes = self.nodes().list_metadata(&ListParams::default()).await?;
            let has_node = |it: &&Worker| nodes.iter().any(|node| node.metadata.name.as_ref() == Some(&it.name));
            Ok(self.workers(name).iter().filter(has_node).count() == size)
        })
        .await?;
        Ok(self.workers(name))
    }

    /// The instances that a live group has now, in the order of their launch, whether or not they have joined.
    pub fn workers(&self, group: &str) -> Vec<Worker> {
        let worker = |instance: Instance| Worker { name: instance.private_dns_name, instance: instance.id };
        self.aws.members(group).into_iter().map(worker).collect()
    }
}

/// Registers launched instances as their kubelets would, and deletes the Nodes of terminated ones as the cloud
/// controller manager would.
pub(super) struct Cloud {
    pub aws: Aws,
    pub kubelet: Arc<Kubelet>,
    pub witness: Arc<Witness>,
    pub journal: Journal,
}

#[derive(Clone, Copy)]
enum Life {
    Booting,
    Joined,
    HasCsiNode,
    Terminated,
    Gone,
}

impl Cloud {
    pub async fn run(self) {
        let mut lives = HashMap::new();
        loop {
            let instances = self.aws.launched();
            let steps = instances.iter().map(|it| self.step(it, lives.get(&it.id).copied().unwrap_or(Life::Booting)));
            for (instance, next) in instances.iter().zip(join_all(steps).await) {
                // A step that failed is taken again in the next round.
                lives.extend(next.ok().map(|life| (instance.id.clone(), life)));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn step(&self, instance: &Instance, life: Life) -> Result<Life> {
        let (id, name) = (&instance.id, &instance.private_dns_name);
        let nodes = Api::<Node>::all(self.kubelet.client.clone());
        let csi_nodes = Api::<CSINode>::all(self.kubelet.client.clone());
        match (life, &instance.image) {
            (Life::Booting | Life::Joined | Life::HasCsiNode, _) if instance.state == "terminated" => {
                self.kubelet.set_health(name, Health::Unreachable);
                self.journal.record(Event::InstanceTerminated { instance: id.clone() });
                self.aws.send(messages::state_change(id, "terminated"));
                Ok(Life::Terminated)
            }
            (Life::Booting, Some(Image { health: Some(health), labels, boots_in, taints, .. }))
                if instance.state == "running" && instance.launch_time + *boots_in <= Timestamp::now() =>
            {
                self.witness.register(name, id);
                self.kubelet.set_health(name, *health);
                let mut node = manifest(instance, name, labels.clone(), *health)?;
                let taint = |key: &String| Taint { key: key.clone(), effect: "NoSchedule".into(), ..Taint::default() };
                node.spec.get_or_insert_default().taints = Some(taints.iter().map(taint).collect());
                nodes.create(&PostParams::default(), &node).await?;
                self.journal.record(Event::NodeJoined { node: name.clone(), instance: id.clone() });
                Ok(Life::Joined)
            }
            (Life::Joined, Some(Image { boots_in, csi_after: Some(delay), .. }))
                if instance.launch_time + *boots_in + *delay <= Timestamp::now() =>
            {
                csi_nodes.create(&PostParams::default(), &volumes::csi_node(instance)?).await?;
                Ok(Life::HasCsiNode)
            }
            (Life::Terminated, Some(Image { node_lingers: true, .. })) if self.kubelet.is_shown_ready(name) => Ok(life),
            (Life::Terminated, _) => {
                unless_absent(nodes.delete(name, &DeleteParams::default()).await)?;
                unless_absent(csi_nodes.delete(name, &DeleteParams::default()).await)?;
                Ok(Life::Gone)
            }
            _ => Ok(life),
        }
    }
}

fn unless_absent<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}
