//! Reports of past drains.
