//! A short run of random kills and faults.
