//! Prices, and what instance types and launch templates are.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{ArchitectureType, InstanceType as Ec2Type, MarketType};
use aws_sdk_pricing::types::{Filter, FilterType};
use jiff::Timestamp;
use serde_json::Value;
use vacate_core::{CallResult, CatalogEntry, CatalogKey, Failure, InstanceType, Price};

use crate::{
    Aws,
    session::{TIMEOUT, pricing_region},
};

/// What tells the plain Linux price from the dozens of others that a type has.
const PLAIN_LINUX: [(&str, &str); 5] = [
    ("operatingSystem", "Linux"),
    ("tenancy", "Shared"),
    ("preInstalledSw", "NA"),
    ("capacitystatus", "Used"),
    ("marketoption", "OnDemand"),
];

impl Aws {
    /// One entry; none if AWS has no such thing.
    pub async fn look_up(&self, key: &CatalogKey) -> CallResult<Option<CatalogEntry>> {
        match key {
            CatalogKey::OnDemand(name) => Ok(self.on_demand_price(name).await?.map(CatalogEntry::OnDemand)),
            CatalogKey::Spot(name) => {
                Ok(Some(self.spot_prices(name).await?).filter(|it| !it.is_empty()).map(CatalogEntry::Spot))
            }
            CatalogKey::InstanceType(name) => Ok(self.instance_type(name).await?.map(CatalogEntry::InstanceType)),
            CatalogKey::Template(id, version) => self.template(id, *version).await,
        }
    }

    async fn on_demand_price(&self, instance_type: &str) -> CallResult<Option<Price>> {
        if pricing_region(self.region()).is_none() {
            return Ok(None);
        }
        let fields = PLAIN_LINUX.into_iter().chain([("regionCode", self.region()), ("instanceType", instance_type)]);
        let filters = fields
            .map(|(field, value)| Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build());
        let filters: Vec<_> = filters.collect::<Result<_, _>>().map_err(|error| Failure::unavailable(&error))?;
        let mut token = None;
        loop {
            let page = self.call("pricing:GetProducts", TIMEOUT * 4, |clients| {
                let request =
                    clients.pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters.clone()));
                request.set_next_token(token).send()
            });
            let page = page.await?;
            let price = page.price_list().iter().find_map(|product| hourly_price(product));
            token = page.next_token.filter(|token| !token.is_empty());
            if price.is_some() || token.is_none() {
                return Ok(price);
            }
        }
    }

    /// By zone.
    async fn spot_prices(&self, instance_type: &str) -> CallResult<BTreeMap<String, Price>> {
        let (now, mut history, mut token) =
            (aws_sdk_ec2::primitives::DateTime::from_secs(Timestamp::now().as_second()), Vec::new(), None);
        loop {
            let page = self.call("ec2:DescribeSpotPriceHistory", TIMEOUT, |clients| {
                let request = clients.ec2.describe_spot_price_history().instance_types(Ec2Type::from(instance_type));
                let request =
                    request.product_descriptions("Linux/UNIX").product_descriptions("Linux/UNIX (Amazon VPC)");
                request.start_time(now).set_next_token(token).send()
            });
            let page = page.await?;
            history.extend(page.spot_price_history.into_iter().flatten());
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break;
            }
        }
        // A zone's latest comes last, and so holds.
        history.sort_by_key(|entry| entry.timestamp);
        Ok(history.into_iter().filter_map(|it| Some((it.availability_zone?, Price::parse(&it.spot_price?)?))).collect())
    }

    async fn instance_type(&self, name: &str) -> CallResult<Option<InstanceType>> {
        let output = self.call("ec2:DescribeInstanceTypes", TIMEOUT, |clients| {
            clients.ec2.describe_instance_types().instance_types(Ec2Type::from(name)).send()
        });
        let count = |number: Option<i32>| u64::try_from(number?).ok();
        Ok(output.await?.instance_types().first().and_then(|info| {
            let network = info.network_info()?;
            // The VPC CNI uses only the first card.
            let interfaces = network
                .network_cards()
                .first()
                .map_or(network.maximum_network_interfaces, |it| it.maximum_network_interfaces);
            Some(InstanceType {
                vcpus: count(info.v_cpu_info()?.default_v_cpus)?,
                memory_mib: info.memory_info()?.size_in_mib?.try_into().ok()?,
                is_arm: info.processor_info()?.supported_architectures().contains(&ArchitectureType::Arm64),
                network_interfaces: count(interfaces)?,
                addresses_per_interface: count(network.ipv4_addresses_per_interface)?,
            })
        }))
    }

    async fn template(&self, id: &str, version: u64) -> CallResult<Option<CatalogEntry>> {
        let output = self.call("ec2:DescribeLaunchTemplateVersions", TIMEOUT, |clients| {
            clients.ec2.describe_launch_template_versions().launch_template_id(id).versions(version.to_string()).send()
        });
        let version = output.await?.launch_template_versions.into_iter().flatten().next();
        Ok(version.and_then(|version| version.launch_template_data).map(|data| CatalogEntry::Template {
            instance_type: data.instance_type().map(|name| name.as_str().to_owned()),
            spot: data.instance_market_options().and_then(|options| options.market_type()) == Some(&MarketType::Spot),
        }))
    }
}

/// Each product is a JSON document of its own. The currency is its partition's.
fn hourly_price(product: &str) -> Option<Price> {
    let product: Value = serde_json::from_str(product).ok()?;
    let dimensions = values(&product["terms"]["OnDemand"]).flat_map(|term| values(&term["priceDimensions"]));
    dimensions.flat_map(|dimension| values(&dimension["pricePerUnit"])).find_map(|price| Price::parse(price.as_str()?))
}

fn values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|fields| fields.values())
}
