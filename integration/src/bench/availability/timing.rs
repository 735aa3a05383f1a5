//! How long things take.

use std::time::Duration;

use crate::aws::SPOT_WARNING;

/// The delays of AWS, of nodes and of pods.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From the warning to the instance's end.
    pub warning: Duration,
    /// From the instance's end until its group notices.
    pub notice: Duration,
    /// From a group's shortfall to its launch.
    pub launch: Duration,
    /// From a launch to a Ready Node.
    pub boot: Duration,
    /// From a pod's binding until it is Ready, and from its SIGTERM until it is gone.
    pub pod: Duration,
    /// The pods' grace period.
    pub grace: Duration,
}

impl Timing {
    /// The benchmark's. AWS gives no figure for `notice` or `launch`. Every second of `notice` counts against the
    /// baselines alone, so it is short.
    pub const REAL: Self = Self {
        warning: SPOT_WARNING,
        notice: Duration::from_secs(30),
        launch: Duration::from_secs(5),
        boot: Duration::from_secs(60),
        pod: Duration::from_secs(5),
        grace: Duration::from_secs(30),
    };

    /// Short enough to watch. The warning is backdated.
    pub const SHORT: Self = Self {
        warning: Duration::from_secs(25),
        notice: Duration::from_secs(5),
        launch: Duration::from_secs(1),
        boot: Duration::from_secs(10),
        pod: Duration::from_secs(1),
        grace: Duration::from_secs(3),
    };
}
