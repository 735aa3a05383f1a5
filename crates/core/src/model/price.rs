//! Amounts of money.

use std::{borrow::Cow, fmt, iter::Sum};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MILLION: f64 = 1e6;
/// Far above any real one, and low enough for sums to be exact.
const HIGHEST: f64 = 1e9;
/// As AWS reckons a month.
const HOURS_IN_MONTH: u64 = 730;

/// In the currency of AWS's price list, and for an hour unless its name says otherwise. It is kept in millionths, which
/// is how EC2 gives spot prices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Price(u64);

impl Price {
    /// Reads one as AWS writes it. Its lists have zeros for what is not sold by the hour.
    pub fn parse(text: &str) -> Option<Self> {
        Self::try_from(text.parse::<f64>().ok()?).ok().filter(|price| price.0 > 0)
    }

    /// What paying `other` instead saves.
    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// For a month, in whole cents.
    #[must_use]
    pub fn monthly(self) -> Self {
        Self(self.0.saturating_mul(HOURS_IN_MONTH).saturating_add(5000) / 10_000 * 10_000)
    }

    /// A whole number, so that equal shares compare as equal.
    #[expect(clippy::cast_precision_loss, reason = "exact up to nine times the highest price")]
    pub(crate) fn millionths(self) -> f64 {
        self.0 as f64
    }
}

impl TryFrom<f64> for Price {
    type Error = String;

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
    fn try_from(amount: f64) -> Result<Self, String> {
        let price = (0.0..=HIGHEST).contains(&amount).then(|| Self((amount * MILLION).round() as u64));
        price.ok_or_else(|| format!("{amount} is not a price such as 0.096"))
    }
}

impl From<Price> for f64 {
    fn from(price: Price) -> Self {
        price.millionths() / MILLION
    }
}

impl Sum for Price {
    fn sum<I: Iterator<Item = Self>>(prices: I) -> Self {
        Self(prices.fold(0, |sum, price| sum.saturating_add(price.0)))
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

impl JsonSchema for Price {
    fn schema_name() -> Cow<'static, str> {
        "Price".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "number", "minimum": 0})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_are_read_as_aws_writes_them() {
        for (text, shown) in [("0.0960000000", "0.096"), ("0.034500", "0.0345"), ("98.32", "98.32")] {
            assert_eq!(Price::parse(text).unwrap().to_string(), shown);
        }
        for text in ["0.0000000000", "-1", "NaN", "inf", "1e30", "$1", ""] {
            assert_eq!(Price::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_month_has_730_hours_and_whole_cents() {
        assert_eq!(Price::parse("0.096").unwrap().monthly().to_string(), "70.08");
        assert_eq!(Price::parse("0.034567").unwrap().monthly().to_string(), "25.23");
    }
}
