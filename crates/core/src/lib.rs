//! Notices, their decoding and the decisions about each instance, free of I/O.
