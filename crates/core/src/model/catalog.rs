//! What AWS says that instance types cost and have, and that launch templates launch.

use std::collections::{BTreeMap, HashMap};

use crate::{Failure, Price};

/// One thing to look up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CatalogKey {
    /// An instance type's list price.
    OnDemand(String),
    /// Its spot prices.
    Spot(String),
    /// Its size.
    InstanceType(String),
    /// A launch template's id and version.
    Template(String, u64),
}

/// The answer for the [`CatalogKey`] of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "as in `CatalogKey`")]
pub enum CatalogEntry {
    OnDemand(Price),
    /// By zone.
    Spot(BTreeMap<String, Price>),
    InstanceType(InstanceType),
    Template {
        instance_type: Option<String>,
        spot: bool,
    },
}

/// What EC2 says of an instance type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "EC2's own names")]
pub struct InstanceType {
    pub vcpus: u64,
    pub memory_mib: u64,
    pub is_arm: bool,
    pub network_interfaces: u64,
    pub addresses_per_interface: u64,
}

/// All that has been looked up.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(crate) entries: HashMap<CatalogKey, CatalogEntry>,
    /// Why the last call of each kind has failed, if it has.
    pub(crate) failures: [Option<Failure>; CatalogKey::KINDS],
}

impl CatalogKey {
    pub(crate) const KINDS: usize = 4;

    /// Keys of one kind take the same call, and so the same permission.
    pub(crate) fn kind(&self) -> usize {
        match self {
            Self::OnDemand(_) => 0,
            Self::Spot(_) => 1,
            Self::InstanceType(_) => 2,
            Self::Template(..) => 3,
        }
    }
}

impl Catalog {
    /// Says that an entry is missing, and why if that is known.
    pub(crate) fn lack(&self, key: &CatalogKey) -> String {
        let what = match key {
            CatalogKey::OnDemand(name) => format!("the price of {name}"),
            CatalogKey::Spot(name) => format!("the spot price of {name}"),
            CatalogKey::InstanceType(name) => format!("the size of {name}"),
            CatalogKey::Template(id, version) => format!("version {version} of launch template {id}"),
        };
        let why =
            self.failures[key.kind()].as_ref().map(|failure| format!(": {}", crate::excerpt(&failure.message, 120)));
        format!("{what} is not known{}", why.unwrap_or_default())
    }
}

impl FromIterator<(CatalogKey, CatalogEntry)> for Catalog {
    fn from_iter<I: IntoIterator<Item = (CatalogKey, CatalogEntry)>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), ..Self::default() }
    }
}
