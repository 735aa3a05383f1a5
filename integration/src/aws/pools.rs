//! EC2's capacity, which a test can exhaust.

use std::fmt;

use super::{Aws, Fleet};

/// Some of EC2's capacity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    spot: Option<bool>,
    zone: Option<String>,
    group: Option<String>,
}

impl Pool {
    /// All spot capacity.
    pub fn spot() -> Self {
        Self { spot: Some(true), ..Self::default() }
    }

    /// All on-demand capacity.
    pub fn on_demand() -> Self {
        Self { spot: Some(false), ..Self::default() }
    }

    /// All that one group launches from, as if no other had its instance types.
    pub fn of_group(name: &str) -> Self {
        Self { group: Some(name.to_owned()), ..Self::default() }
    }

    /// The part of it in one zone.
    #[must_use]
    pub fn in_zone(self, zone: &str) -> Self {
        Self { zone: Some(zone.to_owned()), ..self }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let market = self.spot.map_or("", |spot| if spot { "spot " } else { "on-demand " });
        write!(f, "{market}capacity")?;
        self.group.iter().try_for_each(|group| write!(f, " for {group}"))?;
        self.zone.iter().try_for_each(|zone| write!(f, " in {zone}"))
    }
}

impl Fleet {
    pub(super) fn is_exhausted(&self, group: &str, zone: &str, spot: bool) -> bool {
        self.exhausted.iter().any(|pool| {
            pool.spot.is_none_or(|it| it == spot)
                && pool.zone.as_ref().is_none_or(|it| it == zone)
                && pool.group.as_ref().is_none_or(|it| it == group)
        })
    }
}

impl Aws {
    /// Makes launches from a pool fail. Its instances keep running.
    pub fn exhaust(&self, pool: Pool) {
        self.0.journal.note(format!("EC2 has no more {pool}"));
        self.0.fleet.lock().exhausted.push(pool);
    }

    /// Undoes [`Aws::exhaust`] for this very pool. A group finds out when it next retries.
    pub fn restore(&self, pool: &Pool) {
        self.0.journal.note(format!("EC2 has {pool} again"));
        let exhausted = &mut self.0.fleet.lock().exhausted;
        assert!(exhausted.contains(pool), "the {pool} is not exhausted");
        exhausted.retain(|it| it != pool);
    }
}
