//! Drains that keep services up.

mod cost;
mod deadline;
mod load_balancers;
mod order;
mod protection;
mod storage;
pub mod support;
pub mod surge;
mod volumes;
