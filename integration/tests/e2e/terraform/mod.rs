//! The Terraform module.
