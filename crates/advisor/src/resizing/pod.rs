//! What the advisor needs to know of a pod.

use saihai_manifests::WorkloadName;
use saihai_objects::{Labels, Meta, Phase, Text, Time};
use serde::Deserialize;

use super::sizes::{Part, Requirements, Sizes};
use crate::api::ResourceName;

/// The last end of a container.
#[derive(Clone, Debug)]
pub struct Death {
    pub container: Text,
    pub time: Time,
    pub is_oom_kill: bool,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub workload: WorkloadName,
    pub labels: Labels,
    pub created: Time,
    pub is_bound: bool,
    /// Neither finished nor on its way out.
    pub is_live: bool,
    /// In its spec.
    pub sizes: Sizes,
    pub sidecars: Vec<Text>,
    /// What can't be resized without restarting its container.
    pub needs_restart: Vec<Part>,
    /// Whether its containers run with what the spec says.
    pub is_actuated: bool,
    /// The kubelet's reason for not resizing it, such as `Deferred`, and its message.
    pub resize_problem: Option<(Text, Text)>,
    pub is_ready: bool,
    /// When it last became ready, or stopped being so.
    pub ready_changed: Time,
    /// Of the containers that can be resized.
    pub deaths: Vec<Death>,
    /// The OOM kills of its other init containers, which no resize causes or mends.
    pub kills_at_start: Vec<Death>,
    /// When each running container started.
    pub starts: Vec<(Text, Time)>,
    pub is_evicted_for_memory: bool,
    /// If it is Pending on a node: since when, and what its kubelet says.
    pub start_problem: Option<(Time, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod {
    metadata: Meta,
    spec: WireSpec,
    status: WireStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireSpec {
    node_name: Text,
    containers: Vec<WireContainer>,
    init_containers: Vec<WireContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireContainer {
    name: Text,
    resources: Requirements,
    restart_policy: Text,
    resize_policy: Vec<ResizePolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: Text,
    restart_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    phase: Phase,
    reason: Text,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: Text,
    status: Text,
    reason: Text,
    message: Text,
    observed_generation: Option<i64>,
    last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Text,
    resources: Option<Requirements>,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Run>,
    running: Option<Run>,
    terminated: Option<Run>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Run {
    reason: Text,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl WireSpec {
    fn sidecar_containers(&self) -> impl Iterator<Item = &WireContainer> {
        self.init_containers.iter().filter(|container| container.restart_policy == "Always")
    }

    fn lasting(&self) -> impl Iterator<Item = &WireContainer> {
        self.containers.iter().chain(self.sidecar_containers())
    }

    pub fn sidecars(&self) -> Vec<Text> {
        self.sidecar_containers().map(|container| container.name.clone()).collect()
    }

    pub fn sizes(&self) -> Sizes {
        let mut sizes = Sizes::default();
        self.lasting().for_each(|container| sizes.add_container(&container.name, &container.resources));
        sizes
    }

    fn needs_restart(&self) -> Vec<Part> {
        let restarts = |container: &WireContainer, resource: ResourceName| {
            let mut policies = container.resize_policy.iter();
            policies.any(|own| own.resource_name == resource.name() && own.restart_policy == "RestartContainer")
        };
        let parts = self.lasting().flat_map(|container| ResourceName::BOTH.map(|resource| (container, resource)));
        parts
            .filter(|(own, resource)| restarts(own, *resource))
            .map(|(own, resource)| (own.name.clone(), resource))
            .collect()
    }
}

impl ContainerStatus {
    fn deaths(&self) -> impl Iterator<Item = Death> {
        [&self.state, &self.last_state].into_iter().filter_map(|state| {
            let end = state.terminated.as_ref()?;
            Some(Death { container: self.name.clone(), time: end.finished_at?, is_oom_kill: end.reason == "OOMKilled" })
        })
    }

    /// One that does not run will start with what the spec says.
    fn has(&self, sizes: &Sizes) -> bool {
        let mut own = Sizes::default();
        self.resources.iter().for_each(|resources| own.add_container(&self.name, resources));
        // A kubelet may fill in an amount that the spec leaves out.
        let differs =
            |own: Option<i64>, wanted: Option<i64>| own.zip(wanted).is_some_and(|(own, wanted)| own != wanted);
        own.iter().all(|(part, own)| {
            !differs(own.request, sizes.get(part).request) && !differs(own.limit, sizes.get(part).limit)
        })
    }
}

impl Pod {
    pub fn read(json: &[u8]) -> Option<Self> {
        let WirePod { metadata: meta, spec, status } = serde_json::from_slice(json).ok()?;
        let (sizes, sidecars) = (spec.sizes(), spec.sidecars());
        let of_sidecars = status.init_container_statuses.iter().filter(|own| sidecars.contains(&own.name));
        let containers = Vec::from_iter(status.container_statuses.iter().chain(of_sidecars));
        // Other init containers are meant to end.
        let of_others = status.init_container_statuses.iter().filter(|own| !sidecars.contains(&own.name));
        let kills_at_start = of_others.flat_map(ContainerStatus::deaths).filter(|death| death.is_oom_kill);
        let condition = |name: &str| status.conditions.iter().find(|condition| condition.r#type == name);
        let is_current = |condition: &&Condition| {
            condition.status == "True" && condition.observed_generation.is_none_or(|seen| seen >= meta.generation)
        };
        let resizing = ["PodResizePending", "PodResizeInProgress"].into_iter().filter_map(condition).find(is_current);
        let start = |own: &&ContainerStatus| Some((own.name.clone(), own.state.running.as_ref()?.started_at?));
        let created = meta.creation_timestamp.unwrap_or_default();
        let waits = status.init_container_statuses.iter().chain(&status.container_statuses);
        // An init container may well run for long.
        let wait = waits.filter_map(|own| own.state.waiting.as_ref()).find(|wait| wait.reason != "PodInitializing");
        let bound = condition("PodScheduled").and_then(|own| own.last_transition_time).unwrap_or(created);
        Some(Self {
            start_problem: wait.filter(|_| status.phase == Phase::Pending).map(|wait| (bound, wait.reason.to_string())),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            labels: meta.labels.clone(),
            created,
            is_bound: !spec.node_name.is_empty(),
            is_live: !meta.is_terminating() && !matches!(status.phase, Phase::Succeeded | Phase::Failed),
            needs_restart: spec.needs_restart(),
            is_actuated: resizing.is_none() && containers.iter().all(|own| own.has(&sizes)),
            resize_problem: resizing
                .filter(|own| !own.reason.is_empty())
                .map(|own| (own.reason.clone(), own.message.clone())),
            is_ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            ready_changed: condition("Ready").and_then(|ready| ready.last_transition_time).unwrap_or(created),
            deaths: containers.iter().flat_map(|own| own.deaths()).collect(),
            kills_at_start: kills_at_start.collect(),
            starts: containers.iter().filter_map(start).collect(),
            is_evicted_for_memory: status.reason == "Evicted" && status.message.contains("memory"),
            workload: WorkloadName::of(&saihai_objects::Pod { meta, ..Default::default() }),
            sizes,
            sidecars,
        })
    }

    pub fn kills_after(&self, time: Time) -> impl Iterator<Item = &Death> {
        self.deaths.iter().filter(move |death| death.is_oom_kill && death.time > time)
    }

    /// Of any container.
    pub fn last_kill(&self) -> Option<&Death> {
        self.kills_after(Time(0)).chain(&self.kills_at_start).max_by_key(|kill| kill.time)
    }

    pub fn has_been_ready_since(&self, time: Time) -> bool {
        self.is_ready && self.ready_changed <= time
    }
}
