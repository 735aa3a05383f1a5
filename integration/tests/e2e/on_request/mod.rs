//! Pausing, windows, and replacing one node.
