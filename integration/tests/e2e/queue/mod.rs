//! The queue processor.
