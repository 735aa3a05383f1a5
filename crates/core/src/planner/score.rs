//! Whether a move is worth its disruption, by Karpenter's `Balanced` rule.

use crate::Price;

/// Removing an average node scores 1, so replacing one has to halve its price.
pub const LEAST_SCORE: f64 = 0.5;

/// What a policy's nodes come to. Those without a price are in neither sum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    cost: f64,
    disruption: f64,
}

impl Totals {
    /// From each node's price and disruption cost.
    pub fn of(nodes: impl Iterator<Item = (Price, f64)>) -> Self {
        nodes.fold(Self::default(), |sum, (price, disruption)| Self {
            cost: sum.cost + price.millionths(),
            disruption: sum.disruption + disruption,
        })
    }

    /// The share of the cost that is saved, over the share of the disruption that this takes.
    pub fn score(self, saving: Price, disruption: f64) -> f64 {
        let score = (saving.millionths() * self.disruption) / (self.cost * disruption);
        if score.is_finite() { score } else { 0.0 }
    }
}

/// Whether the new price is at least a tenth lower. For less, no pod is moved.
pub fn is_cheaper(new: Price, old: Price) -> bool {
    new.millionths() * 10.0 <= old.millionths() * 9.0
}
