//! The custom resources of Coscheduling and Volcano, as far as we read them.

use std::collections::BTreeMap;

use saihai_objects::{Custom, CustomSpec, ResourceList, Selector, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub type CoschedulingGroup = Custom<CoschedulingGroupSpec>;
pub type VolcanoGroup = Custom<VolcanoGroupSpec>;
pub type Queue = Custom<QueueSpec>;
pub type HyperNode = Custom<HyperNodeSpec>;

const WITHOUT_GROUPS: &str = "pods in groups are reported as waiting for them";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CoschedulingGroupSpec {
    pub min_member: u32,
    pub min_resources: ResourceList,
}

impl CustomSpec for CoschedulingGroupSpec {
    const NAME: &str = "PodGroup";
    const PLURAL: &str = "podgroups";
    const API_VERSION: &str = "scheduling.x-k8s.io/v1alpha1";
    const EFFECT_OF_MISSING: &str = WITHOUT_GROUPS;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolcanoGroupSpec {
    pub min_member: u32,
    pub min_task_member: BTreeMap<Text, u32>,
    pub min_resources: ResourceList,
    queue: Text,
    pub network_topology: Option<NetworkTopology>,
    pub sub_group_policy: Vec<Value>,
}

impl VolcanoGroupSpec {
    pub fn queue(&self) -> Text {
        if self.queue.is_empty() { "default".into() } else { self.queue.clone() }
    }
}

impl CustomSpec for VolcanoGroupSpec {
    const NAME: &str = "PodGroup";
    const PLURAL: &str = "podgroups";
    const API_VERSION: &str = "scheduling.volcano.sh/v1beta1";
    const EFFECT_OF_MISSING: &str = WITHOUT_GROUPS;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkTopology {
    pub mode: TopologyMode,
    pub highest_tier_allowed: Option<u32>,
    pub highest_tier_name: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TopologyMode {
    #[default]
    Hard,
    Soft,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueSpec {
    pub capability: ResourceList,
}

impl CustomSpec for QueueSpec {
    const NAME: &str = "Queue";
    const PLURAL: &str = "queues";
    const API_VERSION: &str = "scheduling.volcano.sh/v1beta1";
    const IS_NAMESPACED: bool = false;
    const EFFECT_OF_MISSING: &str = "no queue limits its groups";
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HyperNodeSpec {
    /// The lower, the closer are its nodes.
    pub tier: u32,
    pub tier_name: Text,
    pub members: Vec<HyperNodeMember>,
}

impl CustomSpec for HyperNodeSpec {
    const NAME: &str = "HyperNode";
    const PLURAL: &str = "hypernodes";
    const API_VERSION: &str = "topology.volcano.sh/v1alpha1";
    const IS_NAMESPACED: bool = false;
    const EFFECT_OF_MISSING: &str = "groups with a hard network topology are reported as Pending";

    fn problem(&self) -> Option<String> {
        let mut patterns = self.members.iter().filter_map(|member| member.selector.regex_match.as_ref());
        let wrong = patterns.find(|own| regex::Regex::new(&own.pattern).is_err())?;
        Some(format!("{:?} is not a regular expression, so it matches nothing", wrong.pattern))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct HyperNodeMember {
    pub r#type: MemberType,
    #[serde(default)]
    pub selector: MemberSelector,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum MemberType {
    Node,
    HyperNode,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberSelector {
    pub exact_match: Option<ExactMatch>,
    pub regex_match: Option<RegexMatch>,
    pub label_match: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct ExactMatch {
    pub name: Text,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct RegexMatch {
    pub pattern: Text,
}

/// A member that has run to its end, and counts towards its gang's minimum. Finished pods are left out of the watch on
/// all pods and hold no place in the cluster, so these are a kind of their own, of which only the metadata is kept.
pub type SucceededPod = Custom<SucceededPodSpec>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct SucceededPodSpec {}

impl CustomSpec for SucceededPodSpec {
    const NAME: &str = "SucceededPod";
    const PLURAL: &str = "pods";
    const API_VERSION: &str = "v1";
}
