//! Drains that keep services up.

mod cost;
mod deadline;
mod load_balancers;
mod order;
mod protection;
mod storage;
mod support;
mod surge;
mod volumes;
