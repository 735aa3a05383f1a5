//! The README and `docs/`: what they tell people to type works, and their links and tables are current.

mod blocks;
mod commands;
mod links;
mod pages;
mod reference;
mod walkthroughs;

pub use self::reference::expect_generated;
