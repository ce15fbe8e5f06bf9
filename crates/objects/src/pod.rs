//! Pods and their specs.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::{
    Affinity, Labels, Meta, Phase, PodStatus, ResourceList, SchedulingGroup, Shared, SpreadConstraint, Text,
    Toleration, TolerationOperator, Volume,
};

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WirePod")]
pub struct Pod {
    pub meta: Meta,
    /// `spec.nodeName`, empty until the pod is bound. Kept apart so that replicas share one spec.
    pub node_name: Text,
    pub spec: Shared<PodSpec>,
    pub status: PodStatus,
}

impl Pod {
    pub fn is_bound(&self) -> bool {
        !self.node_name.is_empty()
    }

    /// Whether it has run to its end, and so holds nothing on its node.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    pub fn scheduler_name(&self) -> &str {
        if self.spec.scheduler_name.is_empty() { DEFAULT_SCHEDULER } else { &self.spec.scheduler_name }
    }

    /// Whether, on a node, `other` is the same to every scheduling rule, as after most status updates.
    pub fn counts_like(&self, other: &Self) -> bool {
        let (a, b) = (&self.meta, &other.meta);
        (&self.spec, &self.node_name, &a.labels, &a.annotations)
            == (&other.spec, &other.node_name, &b.labels, &b.annotations)
            && (&a.uid, a.is_terminating()) == (&b.uid, b.is_terminating())
            && self.status.resized_containers == other.status.resized_containers
            && self.status.resized_pod == other.status.resized_pod
            && self.status.resize_is_infeasible() == other.status.resize_is_infeasible()
    }

    /// A copy that is bound to `node`, or with an empty name to none.
    pub fn on_node(&self, node: impl Into<Text>) -> Self {
        Self { node_name: node.into(), ..self.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub scheduler_name: Text,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub priority: Option<i32>,
    pub priority_class_name: Text,
    pub preemption_policy: PreemptionPolicy,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: ResourceRequirements,
    pub overhead: ResourceList,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    /// Only those that scheduling reads.
    pub volumes: Vec<Volume>,
    pub resource_claims: Vec<PodResourceClaim>,
    /// Quotas tell pods apart by it.
    pub active_deadline_seconds: Option<i64>,
    /// Empty for the default, `Always`.
    pub restart_policy: Text,
    /// Whether it has an emptyDir volume, whose data an eviction loses.
    #[serde(skip)]
    pub has_empty_dir: bool,
    pub host_network: bool,
    pub host_users: Option<bool>,
    workload_ref: Option<Present>,
    pub scheduling_group: Option<SchedulingGroup>,
    /// Moved to [`Pod::node_name`] as the pod is read.
    node_name: Text,
}

impl PodSpec {
    /// Init containers, then the others.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// The containers that run for the pod's whole life: sidecars and regular ones.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }

    /// The same, with the regular ones first.
    pub fn lasting_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.containers.iter_mut().chain(self.init_containers.iter_mut().filter(|container| container.is_sidecar()))
    }

    /// The ports that the pod holds on its node.
    pub fn host_ports(&self) -> impl Iterator<Item = &Port> {
        self.lasting_containers().flat_map(|container| &container.ports)
    }

    /// A scheduling field in use whose rules we do not implement.
    pub fn unsupported_field(&self) -> Option<&'static str> {
        if self.workload_ref.is_some() {
            Some("spec.workloadRef (a pod group)")
        } else if self.tolerations.iter().any(|toleration| toleration.operator == TolerationOperator::Unknown) {
            Some("a toleration operator other than Equal, Exists, Gt and Lt")
        } else {
            None
        }
    }
}

/// A field whose presence is all that matters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "IgnoredAny")]
pub(crate) struct Present;

impl From<IgnoredAny> for Present {
    fn from(_: IgnoredAny) -> Self {
        Self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub name: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum PreemptionPolicy {
    #[default]
    PreemptLowerPriority,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub image: Text,
    pub resources: ResourceRequirements,
    /// Only those with a host port.
    pub ports: Vec<Port>,
    pub restart_policy: Text,
    pub restart_policy_rules: Box<[RestartRule]>,
    #[serde(rename = "volumeMounts", deserialize_with = "any_has_bind_options")]
    pub has_bind_mount_options: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct RestartRule {
    pub action: Text,
}

fn any_has_bind_options<'de, D: Deserializer<'de>>(mounts: D) -> Result<bool, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Mount {
        bind_mount_options: Vec<IgnoredAny>,
    }
    Ok(Vec::<Mount>::deserialize(mounts)?.iter().any(|mount| !mount.bind_mount_options.is_empty()))
}

impl Container {
    /// Whether, as an init container, it keeps running.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct ResourceRequirements {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: Text,
    pub protocol: Text,
}

impl Port {
    pub fn protocol(&self) -> &str {
        if self.protocol.is_empty() { "TCP" } else { &self.protocol }
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        let on_every_address = |port: &Self| matches!(port.host_ip.as_str(), "" | "0.0.0.0");
        self.host_port == other.host_port
            && self.protocol() == other.protocol()
            && (self.host_ip == other.host_ip || on_every_address(self) || on_every_address(other))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: Text,
    pub resource_claim_name: Option<Text>,
    pub resource_claim_template_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod {
    metadata: Meta,
    spec: PodSpec,
    status: PodStatus,
}

impl From<WirePod> for Pod {
    fn from(WirePod { metadata, mut spec, mut status }: WirePod) -> Self {
        let node_name = std::mem::take(&mut spec.node_name);
        spec.has_empty_dir = spec.volumes.iter().any(|volume| volume.empty_dir.is_some());
        if spec.restart_policy == "Always" {
            spec.restart_policy = Text::default();
        }
        // Token volumes have a new name in every pod, and would give each replica a spec of its own.
        spec.volumes.retain(Volume::affects_scheduling);
        for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
            container.ports.retain(|port| port.host_port > 0);
        }
        status.forget_unchanged_resources(&spec);
        Self { meta: metadata, node_name, spec: Shared::new(spec), status }
    }
}
