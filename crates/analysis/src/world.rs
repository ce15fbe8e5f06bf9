//! A cluster from a dump, ready for questions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use saihai_config::Config;
use saihai_engine::gangs::GangId;
use saihai_engine::gangs::dialects::SucceededPod;
use saihai_engine::plugins::dynamic_resources::class_behind;
use saihai_engine::{Cluster, Release, Scheduler};
use saihai_manifests::{Blueprint, Dump, Workload, WorkloadName};
use saihai_objects::{Key, Kind, Object, Phase, Pod, ResourceClaim, Text, Time};
use serde::Serialize;

use crate::control_plane::{ControlPlane, Lingering};
use crate::{Eviction, ExtenderClient, Result, Target, Warning, WhatIf};

/// Told how many of how many steps are done.
pub type Progress = Box<dyn Fn(usize, usize) + Send>;

pub struct World {
    pub scheduler: Scheduler,
    /// In the order of the input.
    pub pending: Vec<Arc<Pod>>,
    pub workloads: Vec<Workload>,
    pub warnings: Vec<Warning>,
    /// The pods that have been taken off their nodes, other than by their own controllers.
    pub evicted: Vec<Eviction>,
    pub extenders: Option<Box<dyn ExtenderClient>>,
    pub progress: Progress,
    taken_at: Option<Time>,
    /// `None` if the input was saved without them.
    claim_templates: Option<BTreeMap<Key, ResourceClaim>>,
    pub(crate) indexing_time: Duration,
    pub(crate) plane: ControlPlane,
    /// The nodes that a what-if added.
    pub(crate) added_nodes: BTreeSet<Text>,
    /// Whether a pod of a scheduler that no profile serves is placed all the same.
    pub(crate) stands_in_for_other_schedulers: bool,
}

/// What every report starts with.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preamble {
    pub emulated_version: Release,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_taken_at: Option<Time>,
    pub warnings: Vec<Warning>,
    /// Those of the warnings that could change the verdict.
    pub gaps: Vec<Warning>,
}

/// Says which objects of plugins' kinds will have no effect, or not the one that was meant.
fn review_custom_objects(objects: &[Object], config: &Config) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut unread = BTreeSet::new();
    for object in objects {
        let Object::Custom(custom) = object else { continue };
        let kind = object.kind();
        if !config.plugins().any(|plugin| plugin.custom_kinds().any(|own| own == kind)) {
            // Without a group, a queue or a HyperNode bears on no pod.
            unread.extend((!kind.is_foreign()).then_some(kind));
        } else if let Some(problem) = custom.problem() {
            warnings.push(Warning::InvalidSpec { kind, object: object.meta().key(), problem });
        }
    }
    warnings.extend(unread.into_iter().map(|kind| Warning::PluginOff { kind }));
    warnings
}

/// Among manifests of nodes, such a pod stands for one that runs. On a stored node it has yet to be made.
fn is_pinned_manifest(pod: &Pod, cluster: &Cluster) -> bool {
    let is_described_as_running = pod.status.phase != Phase::Pending || pod.meta.controller().is_some();
    pod.meta.uid.is_empty()
        && !is_described_as_running
        && cluster.node_named(&pod.node_name).is_some_and(|info| !info.node.meta.uid.is_empty())
}

impl World {
    pub fn new(mut dump: Dump, config: &Config, what_if: &WhatIf, seed: u64) -> Result<Self> {
        let config = &config.for_cluster(dump.version())?;
        let (config, of_gangs) = crate::gangs::config_for(&dump, config);
        let config = &*config;
        let lacks_autoscalers = what_if.peak.is_some_and(|peak| peak.apply(&mut dump) == 0);
        what_if.scale.iter().try_for_each(|scale| scale.apply(&mut dump))?;
        dump.check_size()?;
        dump.add_missing_namespaces();
        let of_custom_objects = review_custom_objects(&dump.objects, config);
        let of_gates = crate::likely_gates::review(&dump, config.registry.features());
        let started = Instant::now();
        let mut scheduler = Scheduler::new(config.profiles.clone(), Cluster::new(seed));
        let (mut pending, mut pinned, mut plane) = (Vec::new(), Vec::new(), ControlPlane::default());
        let mut positions = foldhash::HashMap::default();
        let objects = dump.objects.into_iter().enumerate();
        let (pods, others): (Vec<_>, Vec<_>) = objects.partition(|(_, object)| object.kind() == Kind::Pod);
        for (position, object) in others.into_iter().chain(pods) {
            scheduler.cluster.now = scheduler.cluster.now.max(object.meta().creation_timestamp.unwrap_or_default());
            match object {
                Object::Pod(pod) if !pod.is_bound() && (pod.is_finished() || pod.meta.is_terminating()) => {}
                Object::Pod(pod) if pod.is_finished() => {
                    if pod.status.phase == Phase::Succeeded && GangId::of_meta(&pod.meta).is_some() {
                        scheduler.cluster.apply(SucceededPod { meta: pod.meta.clone(), ..SucceededPod::default() });
                    }
                    if Lingering::by_finalizers(&pod).is_some() {
                        plane.held_finished_pods.entry(pod.node_name.clone()).or_default().push(pod);
                    }
                }
                Object::Pod(pod) if is_pinned_manifest(&pod, &scheduler.cluster) => pinned.push(pod),
                Object::Pod(pod) if !pod.is_bound() => {
                    positions.insert(pod.meta.key(), position);
                    pending.push(pod);
                }
                object => {
                    scheduler.cluster.apply(object);
                }
            }
        }
        pending
            .iter()
            .filter(|pod| !pod.status.nominated_node_name.is_empty())
            .for_each(|pod| scheduler.track_nomination(pod));
        let of_config = config.warnings.iter().cloned().map(Warning::Config);
        let mut world = Self {
            taken_at: dump.taken_at,
            claim_templates: Some(dump.claim_templates).filter(|all| dump.is_listed || !all.is_empty()),
            indexing_time: started.elapsed(),
            warnings: of_config.chain(dump.warnings.into_iter().map(Warning::Input)).collect(),
            workloads: dump.workloads,
            scheduler,
            pending,
            evicted: Vec::new(),
            extenders: None,
            progress: Box::new(|_, _| {}),
            plane,
            added_nodes: BTreeSet::new(),
            stands_in_for_other_schedulers: false,
        };
        world.warnings.extend(of_gangs.into_iter().chain(of_custom_objects).chain(of_gates));
        world.warnings.extend(lacks_autoscalers.then_some(Warning::NoAutoscalers));
        if !dump.is_listed {
            world.note_missing_nodes_and_pods();
        }
        world.start_control_plane(dump.quotas, &dump.new_pods);
        for pod in pinned {
            let refusal = dump.new_pods.remove(&pod.meta.key()).flatten();
            world.create_pinned_pod(pod, refusal);
        }
        world.sync_controllers();
        if !dump.is_listed {
            world.note_missing_kinds();
        }
        // Each workload's pods stand where it does in the input, which is before the pod that has its position.
        let World { pending, plane, .. } = &mut world;
        pending.sort_by_cached_key(|pod| match plane.position_of_maker(pod) {
            Some(position) => (position, false),
            None => (positions.get(&pod.meta.key()).copied().unwrap_or(0), true),
        });
        what_if.apply(&mut world)?;
        Ok(world)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.scheduler.cluster
    }

    pub fn preamble(&self) -> Preamble {
        let gaps = self.warnings.iter().filter(|warning| warning.is_gap()).cloned().collect();
        Preamble {
            emulated_version: self.cluster().features().release,
            snapshot_taken_at: self.taken_at,
            warnings: self.warnings.clone(),
            gaps,
        }
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Says what a partial dump lacks, as far as the rest shows it.
    fn note_missing_nodes_and_pods(&mut self) {
        let cluster = &self.scheduler.cluster;
        let mut gaps = Vec::new();
        let hides_nodes = |warning: &Warning| {
            matches!(warning, Warning::Input(saihai_manifests::Warning::Forbidden { kind: Some(Kind::Node), .. }))
        };
        if cluster.node_count() == 0 && !self.warnings.iter().any(hides_nodes) {
            gaps.push(Warning::NoNodes);
        }
        let unknown: BTreeSet<&Text> =
            cluster.placed_pods().map(|pod| &pod.node_name).filter(|n| cluster.node_id(n).is_none()).collect();
        if cluster.node_count() > 0 && !unknown.is_empty() {
            gaps.push(Warning::UnknownNodes(unknown.into_iter().cloned().collect()));
        }
        let is_stored = cluster.nodes().any(|(_, info)| !info.node.meta.uid.is_empty());
        if is_stored && cluster.placed_pod_count() == 0 {
            gaps.push(Warning::NoRunningPods);
        }
        self.warnings.extend(gaps);
    }

    fn note_missing_kinds(&mut self) {
        let cluster = &self.scheduler.cluster;
        let mut gaps = Vec::new();
        let mut lacks = |kind: Kind, is_needed: &dyn Fn(&Pod) -> bool, effect: &'static str| {
            if self.pending.iter().any(|pod| is_needed(pod)) && cluster.keys(kind).is_empty() {
                gaps.push(Warning::KindMissing { kind, effect });
            }
        };
        let has_claims = |pod: &Pod| pod.spec.volumes.iter().any(|volume| volume.claim(pod).is_some());
        let has_devices = |pod: &Pod| !pod.spec.resource_claims.is_empty();
        let is_in_set = |pod: &Pod| pod.meta.controller().is_some_and(|owner| owner.kind == "ReplicaSet");
        lacks(Kind::PersistentVolumeClaim, &has_claims, "pods with volumes are reported as waiting for their claims");
        lacks(Kind::ResourceClaim, &has_devices, "pods with device claims are reported as waiting for them");
        lacks(Kind::ResourceSlice, &has_devices, "no node has a device to allocate");
        lacks(Kind::ReplicaSet, &is_in_set, "replicas are not spread by default, and scores may differ");
        let has_no_stored_claims = cluster.all::<ResourceClaim>().all(|claim| claim.meta.uid.is_empty());
        if has_no_stored_claims && !cluster.keys(Kind::ResourceSlice).is_empty() {
            let holds_devices = |pod: &&Arc<Pod>| {
                let node = cluster.node_named(&pod.node_name);
                let is_from_class = |name: &Text| {
                    class_behind(name, cluster).is_some() && node.is_some_and(|own| own.node.allocatable.get(name) == 0)
                };
                has_devices(pod) || pod.spec.requests().scalars().any(|(name, _)| is_from_class(name))
            };
            let holder = cluster.placed_pods().filter(|pod| !pod.meta.uid.is_empty()).find(holds_devices);
            gaps.extend(holder.map(|_| Warning::DeviceClaimsMissing));
        }
        self.warnings.extend(gaps);
    }

    /// The pods that a name on the command line means, the pending ones first.
    pub fn find_pods(&self, target: &Target) -> Result<Vec<Arc<Pod>>> {
        let is_meant = |pod: &&Arc<Pod>| target.means(pod);
        let mut placed: Vec<Arc<Pod>> = self.cluster().placed_pods().filter(is_meant).cloned().collect();
        placed.sort_by_key(|pod| pod.meta.key());
        let pods: Vec<Arc<Pod>> = self.pending.iter().filter(is_meant).cloned().chain(placed).collect();
        target.only_one_namespace(pods.iter().map(|pod| &pod.meta.namespace))?;
        Ok(pods)
    }

    /// What new replicas of a workload, or more pods like a pod, are made from.
    pub fn blueprint(&self, target: &Target) -> Result<Blueprint> {
        if let Some(workload) = target.find_in(&self.workloads)? {
            return Ok(self.workloads[workload].blueprint.clone());
        }
        self.find_pods(target)?.first().map(|pod| self.blueprint_like(pod)).ok_or_else(|| target.not_found())
    }

    /// The workload that would replace the pod, if any would.
    pub fn owner_of(&self, pod: &Pod) -> Option<WorkloadName> {
        self.plane.owner_of(pod)
    }

    pub fn blueprint_like(&self, pod: &Pod) -> Blueprint {
        let blueprint = Blueprint::like(pod, |kind, key: &Key| self.cluster().object(kind, key));
        match &self.claim_templates {
            Some(templates) => blueprint.with_device_claims_from(templates),
            None => blueprint,
        }
    }

    /// Tries something out that no controller hears of, and puts the cluster back as it was.
    pub fn trial<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let checkpoint = self.scheduler.cluster.checkpoint();
        let outcome = attempt(self);
        self.scheduler.cluster.roll_back(checkpoint);
        outcome
    }
}
