//! Spot requests, and the interruption of their instances.

use std::time::Duration;

use jiff::Timestamp;

use super::{Aws, Fleet, Instance};
use crate::messages::{self, Message};

/// The time from a spot warning to the instance's end.
pub const SPOT_WARNING: Duration = Duration::from_mins(2);

/// How an interruption goes. By default its warning is new, and reaches the queue.
#[derive(Clone, Copy, Debug)]
pub struct Interruption {
    /// How long ago it began, which brings its deadline that much nearer.
    pub age: Duration,
    /// Whether the warning never reaches the queue.
    pub lost: bool,
    /// The request's status code, such as `marked-for-termination`.
    pub code: &'static str,
}

impl Default for Interruption {
    fn default() -> Self {
        Self { age: Duration::ZERO, lost: false, code: "instance-terminated-no-capacity" }
    }
}

impl Interruption {
    /// One whose deadline is this far off.
    pub fn due_in(time: Duration) -> Self {
        Self { age: SPOT_WARNING.saturating_sub(time), ..Self::default() }
    }

    /// Loses the warning.
    #[must_use]
    pub fn lost(self) -> Self {
        Self { lost: true, ..self }
    }
}

/// An interruption that has begun.
#[derive(Clone, Debug)]
pub struct Warning {
    /// Its message, for a test to deliver late or again.
    pub message: Message,
    /// When the instance ends.
    pub deadline: Timestamp,
}

#[derive(Clone)]
pub(super) struct SpotRequest {
    pub id: String,
    pub instance: String,
    pub zone: String,
    pub code: &'static str,
    pub updated: Timestamp,
}

impl SpotRequest {
    /// That of an instance which EC2 has not interrupted.
    pub fn of(instance: &Instance) -> Option<Self> {
        instance.spot.then(|| Self {
            id: format!("sir-{}", &instance.id[instance.id.len().saturating_sub(8)..]),
            instance: instance.id.clone(),
            zone: instance.zone.clone(),
            code: if instance.state == "terminated" { "instance-terminated-by-user" } else { "fulfilled" },
            updated: instance.launch_time,
        })
    }

    /// A reclaim for capacity closes the request at the warning, while the instance still runs.
    pub fn state(&self) -> &'static str {
        if self.code.starts_with("instance-terminated") { "closed" } else { "active" }
    }
}

impl Fleet {
    pub(super) fn spot_requests(&self) -> Vec<SpotRequest> {
        let others = self.instances.values().filter(|it| !self.interrupted.contains_key(&it.id));
        let mut all: Vec<_> = others.filter_map(SpotRequest::of).chain(self.interrupted.values().cloned()).collect();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        all
    }

    pub(super) fn reclaim_due(&mut self) {
        for request in self.interrupted.values().filter(|it| it.updated + SPOT_WARNING <= Timestamp::now()) {
            if let Some(instance) = self.instances.get_mut(&request.instance).filter(|it| it.state != "terminated") {
                self.journal.note(format!("EC2 takes back {}", instance.id));
                instance.state = "terminated";
            }
        }
    }
}

impl Aws {
    /// Interrupts a spot instance as EC2 does: sets its request's status, sends the warning, and terminates it two
    /// minutes later. Only the Node of a live group's instance then goes by itself.
    pub fn interrupt(&self, id: &str) -> Warning {
        self.interrupt_as(id, Interruption::default())
    }

    /// [`Aws::interrupt`] with a warning that is old or lost. The request stays listed after
    /// [`Aws::remove_instance`].
    pub fn interrupt_as(&self, id: &str, Interruption { age, lost, code }: Interruption) -> Warning {
        let began = Timestamp::now() - age;
        {
            let mut fleet = self.0.fleet.lock();
            let request = SpotRequest::of(fleet.instance_mut(id)).unwrap_or_else(|| panic!("{id} is not spot"));
            fleet.interrupted.insert(id.to_owned(), SpotRequest { code, updated: began, ..request });
            fleet.at_risk.insert(id.to_owned());
        }
        let message = messages::spot(id).with("/time", format!("{began:.0}"));
        if lost {
            self.0.journal.note(format!("the spot warning for {id} is lost"));
        } else {
            self.send(message.clone());
        }
        Warning { message, deadline: began + SPOT_WARNING }
    }

    /// Sends a rebalance recommendation which, unlike a bare message, the instance's group learns of too.
    pub fn recommend_rebalance(&self, id: &str) {
        self.0.fleet.lock().at_risk.insert(id.to_owned());
        self.send(messages::rebalance(id));
    }
}
