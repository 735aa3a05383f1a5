//! What AWS's documentation leaves open. The controller must work either way.

use super::Aws;

/// Each switch chooses the less likely behaviour, and is off at first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unverified {
    /// Instances in Standby count towards the maximum size, so that a group at its maximum does not replace them.
    pub standby_counts_towards_max: bool,
    /// A group drops a dead instance in Standby when it notices, instead of listing it until it is terminated.
    pub dead_standby_vanishes: bool,
    /// `LaunchInstances` leaves the desired capacity alone, and its instances do not count towards that.
    pub launch_keeps_desired: bool,
}

impl Aws {
    /// Changes how the stand-in behaves where that is unverified.
    pub fn assume(&self, edit: impl FnOnce(&mut Unverified)) {
        edit(&mut self.0.fleet.lock().unverified);
    }
}
