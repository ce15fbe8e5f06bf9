//! What has happened to a pod.

use serde::{Deserialize, Deserializer};

use crate::{PodSpec, Quantity, ResourceList, ResourceRequirements, Text, Time};

pub const POD_SCHEDULED: &str = "PodScheduled";
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";
const RESIZE_PENDING: &str = "PodResizePending";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WireStatus")]
pub struct PodStatus {
    pub phase: Phase,
    pub ready: bool,
    /// Whether a container waits because of a fault, such as an image that can't be pulled.
    pub is_failing: bool,
    pub nominated_node_name: Text,
    pub start_time: Option<Time>,
    /// Only `DisruptionTarget`, `PodResizePending`, and `PodScheduled` unless it is true.
    pub conditions: Box<[Condition]>,
    pub resource_claim_statuses: Box<[PodClaimStatus]>,
    /// Empty unless a container holds other resources than its spec asks for.
    pub resized_containers: Box<[ContainerStatus]>,
    /// What the pod holds as a whole, if a resize may make that differ from what its spec asks for.
    pub resized_pod: Option<Box<PodResources>>,
    /// The containers that last ended for lack of memory, and when.
    pub oom_kills: Box<[(Text, Time)]>,
}

/// The pod-level resources in a status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodResources {
    /// What the pod runs with.
    pub requests: ResourceList,
    /// What the kubelet has set aside for it.
    pub allocated: ResourceList,
}

impl PodResources {
    pub fn held(&self, resource: &str) -> Option<Quantity> {
        self.requests.get(resource).max(self.allocated.get(resource))
    }
}

impl PodStatus {
    /// Whether it may hold other resources than its spec asks for.
    pub fn is_resized(&self) -> bool {
        !self.resized_containers.is_empty() || self.resized_pod.is_some()
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the kubelet has refused the size in the spec for good.
    pub fn resize_is_infeasible(&self) -> bool {
        self.condition(RESIZE_PENDING).is_some_and(|condition| condition.reason == "Infeasible")
    }

    pub(crate) fn forget_unchanged_resources(&mut self, spec: &PodSpec) {
        let is_unchanged = |status: &ContainerStatus| {
            let held = status.held();
            spec.lasting_containers().all(|c| c.name != status.name || c.resources.requests == held)
        };
        if self.resized_containers.iter().all(is_unchanged) {
            self.resized_containers = Box::default();
            let wanted = &spec.resources.requests;
            self.resized_pod.take_if(|pod| wanted.iter().all(|(name, amount)| pod.held(name) == Some(amount)));
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Text,
    pub status: Text,
    pub reason: Text,
    pub message: Text,
    pub observed_generation: i64,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaimStatus {
    pub name: Text,
    pub resource_claim_name: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: Text,
    pub resources: Option<ResourceRequirements>,
    pub allocated_resources: ResourceList,
    #[serde(rename = "state", deserialize_with = "is_waiting_on_fault")]
    is_failing: bool,
    #[serde(rename = "lastState", deserialize_with = "time_of_oom_kill")]
    oom_killed_at: Option<Time>,
}

fn time_of_oom_kill<'de, D: Deserializer<'de>>(state: D) -> Result<Option<Time>, D::Error> {
    #[derive(Deserialize)]
    struct State {
        terminated: Option<Terminated>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Terminated {
        reason: Option<Text>,
        finished_at: Option<Text>,
    }
    let end = Option::<State>::deserialize(state)?.and_then(|state| state.terminated);
    let kill = end.filter(|end| end.reason.as_deref() == Some("OOMKilled"));
    // Scheduling does not read this, so a time that makes no sense must not cost us the pod.
    Ok(kill.and_then(|kill| kill.finished_at?.parse().ok()))
}

fn is_waiting_on_fault<'de, D: Deserializer<'de>>(state: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct State {
        waiting: Option<Waiting>,
    }
    #[derive(Deserialize)]
    struct Waiting {
        reason: Option<Text>,
    }
    let reason = Option::<State>::deserialize(state)?.and_then(|state| state.waiting?.reason);
    Ok(reason.is_some_and(|reason| !matches!(&*reason, "" | "ContainerCreating" | "PodInitializing")))
}

impl ContainerStatus {
    /// The larger of what the container runs with and what the kubelet has set aside for it.
    pub fn held(&self) -> ResourceList {
        let mut held = self.allocated_resources.clone();
        if let Some(resources) = &self.resources {
            held.merge(&resources.requests, Ord::max);
        }
        held
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    phase: Phase,
    nominated_node_name: Text,
    start_time: Option<Time>,
    conditions: Vec<Condition>,
    resource_claim_statuses: Box<[PodClaimStatus]>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resources: Option<ResourceRequirements>,
    allocated_resources: ResourceList,
}

impl From<WireStatus> for PodStatus {
    fn from(wire: WireStatus) -> Self {
        let matters = |condition: &Condition| match condition.kind.as_str() {
            POD_SCHEDULED => !condition.is_true(),
            kind => matches!(kind, DISRUPTION_TARGET | RESIZE_PENDING),
        };
        let is_failing = wire.container_statuses.iter().chain(&wire.init_container_statuses).any(|own| own.is_failing);
        let kill = |status: &ContainerStatus| Some((status.name.clone(), status.oom_killed_at?));
        let oom_kills = wire.container_statuses.iter().chain(&wire.init_container_statuses).filter_map(kill).collect();
        let containers = wire.container_statuses.into_iter().chain(wire.init_container_statuses);
        Self {
            phase: wire.phase,
            is_failing,
            oom_kills,
            ready: wire.conditions.iter().any(|condition| condition.kind == "Ready" && condition.is_true()),
            nominated_node_name: wire.nominated_node_name,
            start_time: wire.start_time,
            conditions: wire.conditions.into_iter().filter(matters).collect(),
            resource_claim_statuses: wire.resource_claim_statuses,
            resized_pod: (wire.resources)
                .map(|own| Box::new(PodResources { requests: own.requests, allocated: wire.allocated_resources })),
            resized_containers: containers.filter(|status| status.resources.is_some()).collect(),
        }
    }
}
