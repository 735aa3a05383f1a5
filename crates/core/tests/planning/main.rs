//! What one planning pass decides, in the situations that the simulation leaves to chance or does not model.

mod bench;
mod cluster;
mod examples;
mod moves;
mod pacing;
mod pause;
mod policies;
mod prices;
mod repair;
mod requests;
mod roll;
mod safety;
mod scale_down;
mod status;
mod windows;
