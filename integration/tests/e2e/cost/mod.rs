//! Prices, `Balanced`, and replacing nodes with a cheaper one.

mod balanced;
mod crashes;
mod prices;
mod replacing;
mod support;
