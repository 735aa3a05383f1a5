//! IMDS mode: one process on each node, which polls the stand-in for its metadata service.

mod both_modes;
mod commands;
mod drains;
mod faults;
mod maintenance;
mod notices;
mod own_node;
mod receiver;
mod support;
mod tokens;
