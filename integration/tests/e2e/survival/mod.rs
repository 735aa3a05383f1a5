//! Crashes, outages and elections.

mod api_server;
mod aws;
mod crashes;
mod election;
mod own_node;
mod panics;
mod records;
mod shutdown;
mod spot_poll;
mod sweep;
