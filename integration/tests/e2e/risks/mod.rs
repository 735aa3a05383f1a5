//! `vacate risks`.
