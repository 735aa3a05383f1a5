//! The things that all other modules speak of. The crate's root exports them.

pub mod cache;
pub mod call;
pub mod catalog;
pub mod cause;
pub mod config;
pub mod group;
pub mod handling;
pub mod instance;
pub mod manager;
pub mod marks;
pub mod mode;
pub mod node;
pub mod notice;
pub mod pod;
pub mod price;
pub mod reason;
pub mod record;
pub mod retirement;
pub mod span;
pub mod startup;
pub mod text;
