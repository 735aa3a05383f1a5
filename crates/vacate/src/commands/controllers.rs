//! Whether a controller is alive, as its status Lease tells.
