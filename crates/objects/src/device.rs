//! Devices, their classes and the claims on them, from `resource.k8s.io/v1`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Condition, DeviceTaint, DeviceToleration, Meta, Node, NodeSelector, Quantity, Text, Time};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: DeviceClassSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    /// The name under which a container may ask for its devices, as it would a device plugin's.
    pub extended_resource_name: Text,
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: CelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CelSelector {
    pub expression: Text,
}

/// Settings for a driver, which the scheduler only copies into the allocation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DeviceConfig {
    pub source: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Text>,
    pub opaque: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: SliceSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    pub driver: Text,
    pub pool: DevicePool,
    #[serde(flatten)]
    pub reach: Reach,
    /// Whether each device has a reach of its own.
    pub per_device_node_selection: bool,
    pub devices: Vec<Device>,
    pub shared_counters: Vec<CounterSet>,
}

/// The nodes from which a device can be used. At most one field is set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reach {
    pub node_name: Text,
    pub node_selector: Option<NodeSelector>,
    pub all_nodes: bool,
}

impl Reach {
    pub fn includes(&self, node: &Node) -> bool {
        self.all_nodes
            || self.node_name == node.meta.name
            || self.node_selector.as_ref().is_some_and(|selector| selector.matches(node))
    }
}

/// What the partitions of one piece of hardware share, or what one of them takes of that.
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(default)]
pub struct CounterSet {
    #[serde(alias = "counterSet")]
    pub name: Text,
    pub counters: BTreeMap<Text, Counter>,
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
pub struct Counter {
    pub value: Quantity,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DevicePool {
    pub name: Text,
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: Text,
    pub attributes: BTreeMap<Text, Attribute>,
    pub capacity: BTreeMap<Text, DeviceCapacity>,
    pub consumes_counters: Vec<CounterSet>,
    pub taints: Vec<DeviceTaint>,
    #[serde(flatten)]
    pub reach: Reach,
    /// Whether its allocation is good for the chosen node alone.
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Text>,
    pub binding_failure_conditions: Vec<Text>,
    pub allow_multiple_allocations: bool,
}

/// Exactly one field is set.
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(default)]
pub struct Attribute {
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub string: Option<Text>,
    pub version: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceCapacity {
    pub value: Quantity,
    pub request_policy: Option<Box<RequestPolicy>>,
}

/// The amounts in which a shared device gives out a capacity.
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestPolicy {
    pub default: Option<Quantity>,
    pub valid_values: Vec<Quantity>,
    pub valid_range: Option<ValidRange>,
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
pub struct ValidRange {
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: DeviceClaimSpec,
    pub status: DeviceClaimStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClaimSpec {
    pub devices: DeviceClaim,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    pub config: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: Text,
    pub exactly: Option<DeviceDemand>,
    pub first_available: Vec<DeviceDemand>,
}

/// An exact request, or one alternative of a request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceDemand {
    /// Empty in an exact request.
    pub name: Text,
    pub device_class_name: Text,
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: Text,
    pub count: Option<usize>,
    pub admin_access: bool,
    pub tolerations: Vec<DeviceToleration>,
    pub capacity: CapacityRequests,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CapacityRequests {
    pub requests: BTreeMap<Text, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConstraint {
    pub requests: Vec<Text>,
    pub match_attribute: Option<Text>,
    pub distinct_attribute: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClaimStatus {
    pub allocation: Option<Allocation>,
    pub reserved_for: Vec<Consumer>,
    pub devices: Vec<DeviceStatus>,
}

/// What a driver says of a device that the claim has.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    pub devices: AllocatedDevices,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation_timestamp: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<AllocatedDevice>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    pub request: Text,
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub admin_access: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<DeviceToleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_conditions: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_failure_conditions: Vec<Text>,
    /// Without one, the claim holds the whole device.
    #[serde(rename = "shareID", skip_serializing_if = "Option::is_none")]
    pub share_id: Option<Text>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub consumed_capacity: BTreeMap<Text, Quantity>,
}

impl AllocatedDevice {
    /// Its name, driver and pool.
    pub fn id(&self) -> [&Text; 3] {
        [&self.device, &self.driver, &self.pool]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Consumer {
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub api_group: Text,
    pub resource: Text,
    pub name: Text,
    pub uid: Text,
}
