//! A real control plane with stand-ins for AWS and kubelets.
