//! Nodes.

use serde::Deserialize;

use crate::{BETA_ZONE_LABEL, Meta, MinorVersion, PODS, ResourceList, Resources, Shared, Taint, Text, ZONE_LABEL};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WireNode")]
pub struct Node {
    pub meta: Meta,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// How many pods it takes.
    pub max_pods: i64,
    pub images: Vec<Shared<Image>>,
    /// The status of the `Ready` condition, if it has one. No scheduling rule reads it.
    pub ready: Option<bool>,
    /// What its kubelet says that it supports.
    pub declared_features: Box<[Text]>,
    pub kubelet_version: Option<MinorVersion>,
}

impl Node {
    pub fn zone(&self) -> Option<&Text> {
        self.meta.labels.get(ZONE_LABEL).or_else(|| self.meta.labels.get(BETA_ZONE_LABEL))
    }

    /// Whether `other` is the same to every scheduling rule, as after a heartbeat.
    pub fn schedules_like(&self, other: &Self) -> bool {
        let Self {
            meta,
            unschedulable,
            taints,
            allocatable,
            max_pods,
            images,
            declared_features,
            ready: _,
            kubelet_version: _,
        } = self;
        (&meta.labels, &meta.annotations) == (&other.meta.labels, &other.meta.annotations)
            && (unschedulable, taints, images) == (&other.unschedulable, &other.taints, &other.images)
            && (allocatable, max_pods, declared_features)
                == (&other.allocatable, &other.max_pods, &other.declared_features)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub names: Vec<Text>,
    pub size_bytes: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireNode {
    metadata: Meta,
    spec: WireSpec,
    status: WireStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    allocatable: ResourceList,
    images: Vec<Shared<Image>>,
    conditions: Vec<WireCondition>,
    declared_features: Box<[Text]>,
    node_info: WireNodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireNodeInfo {
    kubelet_version: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireCondition {
    r#type: Text,
    status: Text,
}

impl From<WireNode> for Node {
    fn from(WireNode { metadata, spec, status }: WireNode) -> Self {
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        Self {
            meta: metadata,
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            allocatable: Resources::from(&status.allocatable),
            max_pods: status.allocatable.get(PODS).map_or(0, |pods| pods.units().max(0)),
            images: status.images,
            declared_features: status.declared_features,
            kubelet_version: MinorVersion::parse(&status.node_info.kubelet_version),
            ready: ready.map(|condition| condition.status == "True"),
        }
    }
}
