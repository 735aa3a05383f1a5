//! The Terraform module, run by `tofu` and the real AWS provider against moto.

mod applied;
mod moto;
mod planned;
mod relay;
mod rolled;
mod tofu;
