//! The Price List API, which has many products for each instance type.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    REGION,
    error::{Error, Result},
    instance_types::{InstanceType, TYPES},
};

pub(super) const ACTIONS: &[&str] = &["GetProducts"];

/// How each of a type's other products differs from the plain one, and the factor on its price.
const VARIANTS: [(&str, &str, f64); 6] = [
    ("operatingSystem", "Windows", 2.0),
    ("tenancy", "Dedicated", 1.1),
    ("preInstalledSw", "SQL Std", 6.0),
    ("capacitystatus", "UnusedCapacityReservation", 1.01),
    ("marketoption", "CapacityBlock", 1.5),
    ("regionCode", "sa-east-1", 1.6),
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request {
    service_code: String,
    #[serde(default)]
    filters: Vec<Filter>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Filter {
    field: String,
    value: String,
}

/// One product a page. A product without a price comes first, and the plain one last.
pub(super) fn perform(body: &[u8]) -> Result<String> {
    let request: Request =
        serde_json::from_slice(body).map_err(|error| Error::new("InvalidParameterException", error.to_string()))?;
    let variants = || [("tenancy", "Shared", 0.0)].into_iter().chain(VARIANTS).chain([("tenancy", "Shared", 1.0)]);
    let products = TYPES.iter().flat_map(|it| variants().map(move |variant| product(it, variant)));
    let matches =
        |product: &Value| request.filters.iter().all(|it| product["product"]["attributes"][&it.field] == it.value);
    let found: Vec<_> = products.filter(|it| request.service_code == "AmazonEC2" && matches(it)).collect();
    let at = request.next_token.and_then(|token| token.parse().ok()).unwrap_or(0_usize);
    let (page, next) = (found.get(at).map(Value::to_string), (at + 1 < found.len()).then(|| (at + 1).to_string()));
    Ok(json!({"FormatVersion": "aws_v1", "PriceList": Vec::from_iter(page), "NextToken": next}).to_string())
}

fn product(it: &InstanceType, (field, value, factor): (&str, &str, f64)) -> Value {
    let mut attributes = json!({
        "instanceType": it.name, "regionCode": REGION, "operatingSystem": "Linux", "tenancy": "Shared",
        "preInstalledSw": "NA", "capacitystatus": "Used", "marketoption": "OnDemand",
    });
    attributes[field] = value.into();
    let term = |price: f64| json!({"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": {"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}}}}});
    let terms = json!({"OnDemand": term(it.on_demand * factor), "Reserved": term(it.on_demand * 0.6)});
    json!({"product": {"productFamily": "Compute Instance", "attributes": attributes}, "terms": terms})
}
