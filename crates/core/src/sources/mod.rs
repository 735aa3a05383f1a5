//! From what AWS says to notices.

pub(crate) mod decode;
