//! The Auto Scaling groups, and what their nodes offer.

pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
/// The label by which a pod stays on on-demand nodes.
pub const MARKET: &str = "example.com/capacity-type";

/// Thousandths of a CPU, MiB and pods.
pub type Resources = [u32; 3];
/// What the `DaemonSet` pods of each node request.
pub const DAEMONS: [Resources; 3] = [[25, 64, 1], [100, 128, 1], [100, 256, 1]];

/// A group of one instance type, in all zones.
pub struct GroupSpec {
    pub name: &'static str,
    pub instance_type: &'static str,
    pub spot: bool,
    /// On demand, for Linux in us-east-1.
    pub list_price: f64,
    pub vcpus: u32,
    pub memory_mib: u32,
    /// Network interfaces, and the addresses of each.
    pub network: (u32, u32),
}

pub const GROUPS: [GroupSpec; 6] = [
    group("on-demand-2xlarge", "m5.2xlarge", false, 0.384, (8, 32), (4, 15)),
    group("spot-2xlarge", "m5.2xlarge", true, 0.384, (8, 32), (4, 15)),
    group("on-demand-xlarge", "m5.xlarge", false, 0.192, (4, 16), (4, 15)),
    group("on-demand-large", "m5.large", false, 0.096, (2, 8), (3, 10)),
    group("on-demand-compute", "c5.2xlarge", false, 0.34, (8, 16), (4, 15)),
    group("spot-xlarge", "m5.xlarge", true, 0.192, (4, 16), (4, 15)),
];

/// The outside scaler. It launches in the first of its groups that a Pending pod may use.
#[derive(Clone, Copy)]
pub struct Scaler {
    pub title: &'static str,
    pub groups: &'static [usize],
}

pub const SPOT_FIRST: Scaler = Scaler { title: "The scaler prefers spot", groups: &[1, 0] };
pub const ON_DEMAND: Scaler = Scaler { title: "The scaler launches on demand", groups: &[0] };

const fn group(
    name: &'static str,
    instance_type: &'static str,
    spot: bool,
    list_price: f64,
    (vcpus, memory_gib): (u32, u32),
    network: (u32, u32),
) -> GroupSpec {
    GroupSpec { name, instance_type, spot, list_price, vcpus, memory_mib: memory_gib * 1024, network }
}

impl GroupSpec {
    pub fn market(&self) -> &'static str {
        if self.spot { "spot" } else { "on-demand" }
    }

    /// By the rules of EKS's images, so that it differs from the planner's estimate as a real node does.
    pub fn allocatable(&self) -> Resources {
        let pods = self.network.0 * (self.network.1 - 1) + 2;
        let reserved_cpu = 70 + 5 * (self.vcpus.min(4) - 2) + 5 * self.vcpus.saturating_sub(4) / 2;
        [self.vcpus * 1000 - reserved_cpu, self.memory_mib * 95 / 100 - (355 + 11 * pods), pods]
    }

    /// What the `DaemonSet` pods leave of that.
    pub fn room(&self) -> Resources {
        DAEMONS.into_iter().fold(self.allocatable(), minus)
    }
}

pub fn fits(requests: Resources, room: Resources) -> bool {
    requests.iter().zip(room).all(|(request, room)| *request <= room)
}

pub fn minus(room: Resources, requests: Resources) -> Resources {
    std::array::from_fn(|at| room[at] - requests[at])
}
