//! How much room the moving pods can spoil for any one of them.
//!
//! To keep a pod off a node, the others must use up enough of some resource there. Pick any resource as a currency:
//! then spoiling each node has a least price, and the others have only so much to spend. If the nodes that suit the
//! pod cost more than that in all, one of them is left for it, whatever the scheduler does. With `pods` as the currency
//! this counts pods, and with `cpu` it adds up requests; one currency that works is proof enough.

use std::{cmp::Reverse, rc::Rc};

use rustc_hash::FxHashMap;

use super::terrain::{Demand, Topology};

/// Pods that can each close a whole domain to another, whatever room it has.
pub(super) struct Rivals<'a> {
    pub topology: Rc<Topology<'a>>,
    /// How many domains they can close.
    pub closures: usize,
}

/// What the moving pods take in all, by resource.
#[derive(Clone)]
pub(super) struct Pressure(Vec<Use>);

#[derive(Clone)]
struct Use {
    total: u64,
    /// Every request is a multiple of this.
    grain: u64,
    /// By currency, the request of the pod that takes this resource most cheaply: what it pays, and what it takes.
    bargains: Vec<(u64, u64)>,
}

impl Pressure {
    pub fn new(resources: usize) -> Self {
        Self(vec![Use { total: 0, grain: 0, bargains: vec![(1, 0); resources] }; resources])
    }

    pub fn add(&mut self, demand: &Demand) {
        for &(resource, amount) in demand {
            let Use { total, grain, bargains } = &mut self.0[resource];
            (*total, *grain) = (total.saturating_add(amount), gcd(*grain, amount));
            for (currency, (pays, takes)) in bargains.iter_mut().enumerate() {
                let price = demand.iter().find(|(it, _)| *it == currency).map_or(0, |(_, price)| *price);
                if u128::from(price) * u128::from(*takes) < u128::from(*pays) * u128::from(amount) {
                    (*pays, *takes) = (price, amount);
                }
            }
        }
    }

    /// Whether one of `nodes`, which all have room for `demand` now, is sure to be left for it. It must have been added.
    pub fn spares(
        &self,
        demand: &Demand,
        free: &[Vec<u64>],
        mut nodes: impl Iterator<Item = usize>,
        rivals: &[Rivals<'_>],
    ) -> bool {
        // What holds for some nodes holds for all, and in a roomy cluster the first few will do.
        let mut seen = Vec::new();
        loop {
            let before = seen.len();
            seen.extend(nodes.by_ref().take(before * 2 + 2));
            if seen.len() == before {
                return false;
            }
            if demand.iter().any(|currency| self.outprices(*currency, demand, free, &seen, rivals)) {
                return true;
            }
        }
    }

    /// Whether spoiling all of `nodes` costs more than the others have. All amounts are in grains.
    fn outprices(
        &self,
        (currency, own): (usize, u64),
        demand: &Demand,
        free: &[Vec<u64>],
        nodes: &[usize],
        rivals: &[Rivals<'_>],
    ) -> bool {
        let coin = self.0[currency].grain;
        let funds = u128::from((self.0[currency].total - own) / coin);
        let mut prices = vec![funds + 1; nodes.len()];
        for &(resource, amount) in demand {
            let Use { total, grain, bargains } = &self.0[resource];
            let (pays, takes) = (bargains[currency].0 / coin, bargains[currency].1 / grain);
            for (price, node) in prices.iter_mut().zip(nodes) {
                let slack = free[resource][*node] - amount;
                // A total that has saturated says nothing about how much the others take.
                if slack < total - amount || *total == u64::MAX {
                    let to_take = (slack / grain).saturating_add(1);
                    *price = u128::from(to_take.saturating_mul(pays).div_ceil(takes)).min(*price);
                }
            }
        }
        let closed: u128 = rivals.iter().map(|rivals| rivals.dearest(nodes, &prices)).sum();
        prices.iter().sum::<u128>() > funds + closed
    }
}

impl Rivals<'_> {
    /// The most that the domains which they close can be worth.
    fn dearest(&self, nodes: &[usize], prices: &[u128]) -> u128 {
        let mut by_domain = FxHashMap::<usize, u128>::default();
        for (node, price) in nodes.iter().zip(prices) {
            if let Some(domain) = self.topology.domain_of[*node] {
                *by_domain.entry(domain).or_default() += price;
            }
        }
        let mut prices: Vec<_> = by_domain.into_values().collect();
        prices.sort_unstable_by_key(|price| Reverse(*price));
        prices.iter().take(self.closures).sum()
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if a == 0 { b } else { gcd(b % a, a) }
}
