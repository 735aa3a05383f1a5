//! How much room the moving pods can spoil for any one of them.
//!
//! To keep a pod off a node, the others must use up enough of some resource there. Pick any resource as a currency:
//! then spoiling each node has a least price, and the others have only so much to spend. If the nodes that suit the
//! pod cost more than that in all, one of them is left for it, whatever the scheduler does. With `pods` as the currency
//! this counts pods, and with `cpu` it adds up requests; one currency that works is proof enough.

use std::{cmp::Reverse, rc::Rc};

use rustc_hash::FxHashMap;

use super::{node_resources::Demand, topology::Topology};

/// Pods that can each close a whole domain to another, whatever room it has.
#[derive(Clone)]
pub struct Blockers<'a> {
    pub topology: Rc<Topology<'a>>,
    /// How many domains they can close.
    pub domains: usize,
}

/// What the moving pods take in all, by resource.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Contention(Vec<Use>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Use {
    total: u64,
    /// Every request is a multiple of this.
    grain: u64,
    /// By currency, the request of the pod that takes this resource most cheaply: what it pays, and what it takes.
    best_rates: Vec<(u64, u64)>,
}

impl Contention {
    pub fn new(resources: usize) -> Self {
        Self(vec![Use { total: 0, grain: 0, best_rates: vec![(1, 0); resources] }; resources])
    }

    pub fn add(&mut self, demand: &Demand) {
        for &(resource, amount) in demand {
            let Use { total, grain, best_rates } = &mut self.0[resource];
            (*total, *grain) = (total.saturating_add(amount), gcd(*grain, amount));
            for (currency, (pays, takes)) in best_rates.iter_mut().enumerate() {
                let price = demand.iter().find(|(it, _)| *it == currency).map_or(0, |(_, price)| *price);
                if u128::from(price) * u128::from(*takes) < u128::from(*pays) * u128::from(amount) {
                    (*pays, *takes) = (price, amount);
                }
            }
        }
    }

    /// The same kinds of pods, with these totals.
    pub fn with_totals(&self, totals: &[u64]) -> Self {
        Self(self.0.iter().zip(totals).map(|(it, &total)| Use { total, ..it.clone() }).collect())
    }

    pub fn totals(&self) -> Vec<u64> {
        self.0.iter().map(|it| it.total).collect()
    }

    /// Whether one of `nodes`, which all have room for `demand` now, is sure to be left for it. It must have been added.
    pub fn leaves_room(
        &self,
        demand: &Demand,
        free: &[Vec<u64>],
        nodes: &mut dyn Iterator<Item = usize>,
        blockers: &[Blockers<'_>],
    ) -> bool {
        let mut seen = Vec::new();
        demand.iter().any(|&(currency, own)| {
            let funds = u128::from((self.0[currency].total - own) / self.0[currency].grain);
            let (price, mut prices) = (self.price(currency, demand, free), Vec::new());
            // What holds for some nodes holds for all, and in a roomy cluster the first few will do.
            loop {
                let (from, to) = (prices.len(), prices.len() + prices.len() / 2 + 2);
                seen.extend((&mut *nodes).take(to.saturating_sub(seen.len())));
                if seen.len() == from {
                    return false;
                }
                prices.extend(
                    seen.iter().take(to).skip(from).map(|node| price(*node).unwrap_or(u128::MAX).min(funds + 1)),
                );
                let total = prices.iter().sum::<u128>();
                if total > funds
                    && total > funds + blockers.iter().map(|it| it.highest_price(&seen, &prices)).sum::<u128>()
                {
                    return true;
                }
            }
        })
    }

    /// The least that spoiling a node for `demand` costs, in grains of the currency; none if it cannot be done.
    fn price(&self, currency: usize, demand: &Demand, free: &[Vec<u64>]) -> impl Fn(usize) -> Option<u128> {
        let by_resource = |&(resource, amount): &(usize, u64)| {
            let Use { total, grain, ref best_rates } = self.0[resource];
            let (pays, takes) = (best_rates[currency].0 / self.0[currency].grain, best_rates[currency].1 / grain);
            move |node: usize| {
                let slack = free[resource][node] - amount;
                // A total that has saturated says nothing about how much the others take.
                (slack < total - amount || total == u64::MAX)
                    .then(|| (slack / grain).saturating_add(1).saturating_mul(pays).div_ceil(takes).into())
            }
        };
        let ways: Vec<_> = demand.iter().map(by_resource).collect();
        move |node| ways.iter().filter_map(|way| way(node)).min()
    }
}

impl Blockers<'_> {
    /// The most that the domains which they close can be worth.
    fn highest_price(&self, nodes: &[usize], prices: &[u128]) -> u128 {
        let (mut worth, mut shared) = (Vec::with_capacity(prices.len()), FxHashMap::<usize, u128>::default());
        for (node, price) in nodes.iter().zip(prices) {
            match self.topology.domain_of[*node] {
                // Most rules are about hosts, whose prices need no adding up.
                Some(domain) if self.topology.members[domain].len() == 1 => worth.push(*price),
                Some(domain) => *shared.entry(domain).or_default() += price,
                None => {}
            }
        }
        worth.extend(shared.into_values());
        if self.domains < worth.len() {
            worth.select_nth_unstable_by_key(self.domains, |price| Reverse(*price));
        }
        worth.iter().take(self.domains).sum()
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if a == 0 { b } else { gcd(b % a, a) }
}
