//! The record's list of vacate's own marks.

use serde::{Deserialize, Serialize};

use crate::Taint;

/// The marks on a Node that are vacate's. One that was there before is someone else's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Changes {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cordon: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub load_balancer_label: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scale_down_disabled: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}
