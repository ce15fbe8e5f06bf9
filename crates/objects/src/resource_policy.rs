//! ResourcePolicy: an order of node pools for a set of pods.

use serde::Deserialize;

use crate::{Labels, Meta, ResourceList, Text};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourcePolicy {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: ResourcePolicySpec,
    pub status: ResourcePolicyStatus,
}

/// Its choices are plain text, so that a policy with a wrong one can be read, and told so in its status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourcePolicySpec {
    pub selector: Labels,
    pub strategy: Text,
    pub units: Vec<Unit>,
    pub preempt_policy: Text,
    pub ignore_previous_pod: bool,
    pub ignore_terminating_pod: Option<bool>,
    pub match_label_keys: Vec<Text>,
    pub when_try_next_units: WhenTryNextUnits,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Unit {
    pub resource: Text,
    pub node_selector: Labels,
    pub max: Option<i64>,
    pub max_resources: ResourceList,
    pub pod_labels: Labels,
    pub pod_annotations: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct WhenTryNextUnits {
    pub policy: Text,
    pub timeout: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourcePolicyStatus {
    pub conditions: Vec<crate::Condition>,
}
