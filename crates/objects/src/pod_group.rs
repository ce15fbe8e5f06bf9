//! Kubernetes' own PodGroup, in the versions of 1.36 and 1.37.

use serde::Deserialize;
use serde_json::Value;

use crate::pod::Present;
use crate::{Meta, PreemptionPolicy, Text};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodGroup {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: PodGroupSpec,
    pub status: PodGroupStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroupSpec {
    scheduling_policy: SchedulingPolicy,
    scheduling_constraints: SchedulingConstraints,
    pub priority: Option<i32>,
    pub preemption_policy: PreemptionPolicy,
    /// A word in v1alpha2, and an object in later versions.
    disruption_mode: Value,
    parent_composite_pod_group_name: Option<Present>,
    resource_claims: Vec<Present>,
}

impl PodGroupSpec {
    /// `None` for a basic group, whose pods don't wait for each other.
    pub fn min_count(&self) -> Option<usize> {
        self.scheduling_policy.gang.as_ref().map(|gang| gang.min_count as usize)
    }

    /// The node label of which all its pods share one value.
    pub fn topology_key(&self) -> Option<&Text> {
        self.scheduling_constraints.topology.first().map(|constraint| &constraint.key)
    }

    /// Whether its pods are preempted all together.
    pub fn is_disrupted_whole(&self) -> bool {
        self.disruption_mode == "PodGroup" || self.disruption_mode.get("all").is_some()
    }

    /// A field in use whose rules we do not implement.
    pub fn unsupported_field(&self) -> Option<&'static str> {
        if self.parent_composite_pod_group_name.is_some() {
            Some("spec.parentCompositePodGroupName")
        } else if !self.resource_claims.is_empty() {
            Some("spec.resourceClaims")
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SchedulingPolicy {
    gang: Option<GangPolicy>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct GangPolicy {
    min_count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SchedulingConstraints {
    topology: Vec<TopologyConstraint>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct TopologyConstraint {
    key: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodGroupStatus {
    /// As they came, since a merge patch must send those of others back whole.
    pub conditions: Vec<Value>,
}

/// A pod's reference to its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pub pod_group_name: Text,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_disruption_mode_is_read_in_both_versions() {
        let is_whole = |mode| PodGroupSpec::deserialize(json!({"disruptionMode": mode})).unwrap().is_disrupted_whole();
        let modes = [json!("PodGroup"), json!({"all": {}}), json!("Pod"), json!({"single": {}})];
        assert_eq!(modes.map(is_whole), [true, true, false, false]);
    }
}
