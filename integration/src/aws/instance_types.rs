//! Instance types: their sizes, and their spot prices.

use jiff::{SignedDuration, Timestamp};

use super::{
    Aws, Fleet, REGION,
    error::{Error, Result},
    query::{Params, element, optional, text},
};
use crate::uuid;

/// As EC2 has it in us-east-1.
#[derive(Clone, Copy)]
pub(crate) struct InstanceType {
    pub name: &'static str,
    pub cpus: usize,
    pub memory_gib: usize,
    /// Its network interfaces, and the addresses of each.
    pub network: (usize, usize),
    pub on_demand: f64,
}

const fn kind(
    name: &'static str,
    cpus: usize,
    memory_gib: usize,
    network: (usize, usize),
    on_demand: f64,
) -> InstanceType {
    InstanceType { name, cpus, memory_gib, network, on_demand }
}

pub(super) const TYPES: [InstanceType; 8] = [
    kind("c5.large", 2, 4, (3, 10), 0.085),
    kind("c5.2xlarge", 8, 16, (4, 15), 0.34),
    kind("m5.large", 2, 8, (3, 10), 0.096),
    kind("m5.xlarge", 4, 16, (4, 15), 0.192),
    kind("m5.2xlarge", 8, 32, (4, 15), 0.384),
    kind("m5.4xlarge", 16, 64, (8, 30), 0.768),
    kind("m6g.large", 2, 8, (3, 10), 0.077),
    kind("r5.xlarge", 4, 32, (4, 15), 0.252),
];
/// The part of its list price that a spot instance costs, unless a test says.
const SPOT_SHARE: f64 = 0.375;

impl InstanceType {
    pub fn named(name: &str) -> Option<Self> {
        TYPES.into_iter().find(|it| it.name == name)
    }

    pub fn is_arm(&self) -> bool {
        self.name.contains("g.")
    }

    /// The VPC CNI's limit.
    pub fn max_pods(&self) -> usize {
        self.network.0 * (self.network.1 - 1) + 2
    }
}

pub(super) fn describe(params: &Params) -> Result<String> {
    let item = |name| {
        let unknown = || {
            Error::new("InvalidInstanceType", format!("The following supplied instance types do not exist: [{name}]"))
        };
        let it = InstanceType::named(name).ok_or_else(unknown)?;
        let architectures = [text("item", if it.is_arm() { "arm64" } else { "x86_64" })];
        let network = [text("maximumNetworkInterfaces", it.network.0), text("ipv4AddressesPerInterface", it.network.1)];
        let fields = [
            text("instanceType", name),
            element("vCpuInfo", [text("defaultVCpus", it.cpus)]),
            element("memoryInfo", [text("sizeInMiB", it.memory_gib * 1024)]),
            element("processorInfo", [element("supportedArchitectures", architectures)]),
            element("networkInfo", network),
        ];
        Ok(element("item", fields))
    };
    let items = params.list("InstanceType").into_iter().map(item).collect::<Result<Vec<_>>>()?;
    Ok(element("DescribeInstanceTypesResponse", [text("requestId", uuid()), element("instanceTypeSet", items)]))
}

/// Lists newest first. Beside each price are an older one and another system's, unless the request rules them out.
pub(super) fn describe_spot_prices(fleet: &Fleet, params: &Params) -> Result<String> {
    let (types, products, mut items) = (params.list("InstanceType"), params.list("ProductDescription"), Vec::new());
    for it in TYPES.iter().filter(|it| types.is_empty() || types.contains(&it.name)) {
        for zone in ["a", "b", "c"].map(|zone| format!("{REGION}{zone}")) {
            let price = fleet
                .spot_prices
                .get(&(it.name.to_owned(), zone.clone()))
                .copied()
                .unwrap_or(it.on_demand * SPOT_SHARE);
            for (product, hours, price) in
                [("Windows", 1, price * 3.0), ("Linux/UNIX", 2, price), ("Linux/UNIX", 9, price * 2.0)]
            {
                let fields = [
                    text("instanceType", it.name),
                    text("productDescription", product),
                    text("spotPrice", format!("{price:.6}")),
                    text("timestamp", format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(hours))),
                    text("availabilityZone", &zone),
                ];
                items.extend((products.is_empty() || products.contains(&product)).then(|| element("item", fields)));
            }
        }
    }
    let (page, next) = params.page(&items, fleet.page_size)?;
    // EC2 ends this list with an empty token.
    let token = optional("nextToken", next.or(Some(String::new())));
    let fields = [text("requestId", uuid()), element("spotPriceHistorySet", page.to_vec()), token];
    Ok(element("DescribeSpotPriceHistoryResponse", fields))
}

impl Aws {
    /// Sets what a spot instance costs for an hour, which at first is three eighths of its list price.
    pub fn set_spot_price(&self, instance_type: &str, zone: &str, price: f64) {
        self.0.fleet.lock().spot_prices.insert((instance_type.to_owned(), zone.to_owned()), price);
    }
}
