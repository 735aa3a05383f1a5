//! A live group's attempts to launch an instance, and the scaling activities that record them.

use jiff::Timestamp;

use super::{Fleet, Group, Instance, Launch, LifecycleAction, Transition, templates::template_id};
use crate::{Event, uuid};

/// One attempt. AWS lists terminations and Standby too, which the stand-in leaves out.
pub(super) struct Activity {
    pub id: String,
    pub group: String,
    pub zone: String,
    pub kind: String,
    pub spot: bool,
    pub time: Timestamp,
    /// The instance's id.
    pub outcome: Result<String, Failure>,
}

pub(super) struct Failure {
    pub code: &'static str,
    pub message: String,
}

impl Fleet {
    /// Launches into the emptiest zone that has capacity. `None` if every attempt failed.
    pub(super) fn launch(&mut self, name: &str, group: &Group) -> Option<Vec<LifecycleAction>> {
        let pooled = self.members(name).find(|it| group.warm_pool && it.lifecycle_state == "Warmed:Stopped");
        if let Some(id) = pooled.map(|instance| instance.id.clone()) {
            let instance = self.instance_mut(&id);
            (instance.state, instance.lifecycle_state, instance.launch_time) = ("running", "Pending", Timestamp::now());
            return Some(self.start_hooks(&id, Transition::LaunchFromWarmPool));
        }
        let mut zones: Vec<_> = group.zones.iter().collect();
        zones.sort_by_key(|zone| self.zone_size(name, zone));
        let id = zones.into_iter().find_map(|zone| self.launch_in(name, group, zone).outcome.as_ref().ok().cloned())?;
        Some(self.start_hooks(&id, Transition::Launch))
    }

    /// Makes one attempt, and starts no hooks.
    pub(super) fn launch_in(&mut self, name: &str, group: &Group, zone: &str) -> &Activity {
        let of_type = |kind: &str| self.counted(name).filter(|it| it.kind == kind).count();
        let choice = group.overrides.iter().min_by_key(|choice| of_type(&choice.kind));
        let spot = group.spot && self.counted(name).filter(|it| !it.spot).count() >= group.on_demand_base;
        let source = choice.and_then(|it| it.launch.as_ref()).or(group.launch.as_ref());
        let source = source.and_then(|launch| self.resolve(launch));
        let own_kind = source.as_ref().and_then(|(_, image)| image.kind).unwrap_or(Instance::DEFAULT_TYPE);
        let kind = choice.map_or(own_kind, |choice| &choice.kind).to_owned();

        let outcome = match source {
            None => Err(Failure {
                code: "InvalidLaunchTemplateId.NotFound",
                message: "The specified launch template does not exist.".to_owned(),
            }),
            Some(_) if self.is_exhausted(name, zone, spot) => Err(no_capacity(&kind, zone, spot)),
            Some((launch, image)) => {
                let instance = Instance {
                    kind: kind.clone(),
                    zone: zone.to_owned(),
                    spot,
                    launch_time: Timestamp::now(),
                    group: Some(name.to_owned()),
                    lifecycle_state: "Pending",
                    image: Some(image),
                    ..Instance::default()
                };
                Ok(self.admit(instance, launch))
            }
        };
        let (group, zone) = (name.to_owned(), zone.to_owned());
        if let Err(Failure { code, .. }) = outcome {
            self.journal.record(Event::LaunchFailed { group: group.clone(), zone: zone.clone(), code });
        }
        self.activities.push_mut(Activity { id: uuid(), group, zone, kind, spot, time: Timestamp::now(), outcome })
    }

    fn admit(&mut self, mut instance: Instance, launch: Launch) -> String {
        let from = match &launch {
            Launch::Configuration(name) => name.clone(),
            Launch::Template { name, version } => {
                instance.tags.insert("aws:ec2launchtemplate:id".to_owned(), template_id(name));
                instance.tags.insert("aws:ec2launchtemplate:version".to_owned(), version.clone());
                format!("{name} version {version}")
            }
        };
        instance.launch = Some(launch);
        let id = instance.id.clone();
        self.journal.record(Event::InstanceLaunched { instance: id.clone(), zone: instance.zone.clone(), from });
        self.instances.insert(id.clone(), instance);
        id
    }
}

fn no_capacity(kind: &str, zone: &str, spot: bool) -> Failure {
    let message = if spot {
        "There is no Spot capacity available that matches your request.".to_owned()
    } else {
        format!("We currently do not have sufficient {kind} capacity in the Availability Zone you requested ({zone}).")
    };
    Failure { code: "InsufficientInstanceCapacity", message }
}
