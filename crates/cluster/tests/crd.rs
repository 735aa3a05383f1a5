//! The chart's CRD is generated from the Rust types.

use std::{env, fs};

#[test]
fn the_charts_crd_is_the_generated_one() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm/vacate/crds/disruptionpolicies.yaml");
    let yaml = serde_saphyr::to_string(&vacate_cluster::policy_crd()).unwrap();
    let generated =
        format!("# Generated from the Rust types by `UPDATE_CRD=1 cargo test --workspace --test crd`.\n{yaml}");
    if env::var_os("UPDATE_CRD").is_some() {
        fs::write(path, &generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated, "the CRD is out of date: rerun with UPDATE_CRD=1");
}
