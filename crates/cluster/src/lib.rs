//! What vacate reads from and writes to Kubernetes.
