//! Commands for people and scripts.

mod decode;

pub use decode::Decode;
