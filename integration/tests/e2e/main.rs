//! End-to-end tests. They are one program, so that they share a pool of control planes.

mod capacity;
mod chaos;
mod commands;
mod compatibility;
mod cost;
mod fit;
mod habits;
mod helm;
mod history;
mod imds;
mod maintenance;
mod manual;
mod messy;
mod monitoring;
mod on_request;
mod policies;
mod queue;
mod risks;
mod safety;
mod sandbox;
mod scale_down;
mod stages;
mod survival;
mod terraform;
