//! Crashes, outages and elections.
