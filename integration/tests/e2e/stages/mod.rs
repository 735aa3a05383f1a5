//! Drains that keep services up.
