//! What instances cost under one policy.

use crate::{Catalog, CatalogEntry, CatalogKey, Member, Price, policy::PolicySpec};

#[derive(Clone, Copy)]
pub struct Prices<'a> {
    pub spec: &'a PolicySpec,
    pub catalog: &'a Catalog,
}

impl Prices<'_> {
    /// What AWS has to be asked, unless the policy says.
    pub fn key(self, instance_type: &str, spot: bool) -> Option<CatalogKey> {
        if spot {
            Some(CatalogKey::Spot(instance_type.to_owned()))
        } else {
            (!self.spec.prices.contains_key(instance_type)).then(|| CatalogKey::OnDemand(instance_type.to_owned()))
        }
    }

    /// The price, or the entry that is missing. None if the type is not sold as spot in that zone.
    pub fn get(self, instance_type: &str, spot: bool, zone: &str) -> Result<Option<Price>, CatalogKey> {
        let Some(key) = self.key(instance_type, spot) else { return Ok(self.spec.prices.get(instance_type).copied()) };
        match self.catalog.entries.get(&key) {
            Some(CatalogEntry::OnDemand(price)) => Ok(Some(*price)),
            Some(CatalogEntry::Spot(by_zone)) => Ok(by_zone.get(zone).copied()),
            _ => Err(key),
        }
    }

    pub fn of(self, member: &Member) -> Option<Price> {
        self.get(&member.instance_type, is_spot(member)?, &member.zone).ok()?
    }

    /// Why a member has none.
    pub fn lack(self, member: &Member) -> String {
        match is_spot(member).map(|spot| self.get(&member.instance_type, spot, &member.zone)) {
            Some(Err(key)) => self.catalog.lack(&key),
            Some(Ok(_)) => format!("the spot price of {} in {} is not known", member.instance_type, member.zone),
            None => "its price is not known, since it is neither spot nor on-demand".to_owned(),
        }
    }
}

/// None if it is paid for in another way, such as a Capacity Block, or EC2 has not told.
pub fn is_spot(member: &Member) -> Option<bool> {
    match member.facts.as_ref()?.lifecycle.as_str() {
        "spot" => Some(true),
        "on-demand" | "" => Some(false),
        _ => None,
    }
}
