//! A cluster from a dump, ready for questions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use saihai_config::Config;
use saihai_engine::gangs::GangId;
use saihai_engine::gangs::dialects::SucceededPod;
use saihai_engine::{Cluster, Release, Scheduler};
use saihai_extensions::gpu_share;
use saihai_manifests::{Blueprint, Dump, Workload, WorkloadName};
use saihai_objects::{Key, Kind, Object, Phase, Pod, ResourceClaim, Text, Time};
use serde::Serialize;

use crate::control_plane::{ControlPlane, Lingering};
use crate::omissions::review_custom_objects;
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
    claim_templates: BTreeMap<Key, ResourceClaim>,
    /// Whether an object that is not in the input does not exist.
    is_listed: bool,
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
        let stalled = dump.workloads.iter().filter(|own| own.is_stalled && own.replaced_blueprint.is_none());
        let stalled = Vec::from_iter(stalled.map(Workload::name));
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
            claim_templates: dump.claim_templates,
            is_listed: dump.is_listed,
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
        world.warnings.extend((!stalled.is_empty()).then_some(Warning::Stalled(stalled)));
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
        if !config.uses(gpu_share::NAME) {
            world.note_shares_of_gpus();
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

    /// As its controller sees it.
    pub fn is_ready(&self, pod: &Pod) -> bool {
        self.plane.is_ready(pod)
    }

    pub fn blueprint_like(&self, pod: &Pod) -> Blueprint {
        let blueprint = Blueprint::like(pod, |kind, key: &Key| self.cluster().object(kind, key));
        blueprint.with_device_claims_from(&self.claim_templates, self.is_listed)
    }

    /// Tries something out that no controller hears of, and puts the cluster back as it was.
    pub fn trial<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let checkpoint = self.scheduler.cluster.checkpoint();
        let outcome = attempt(self);
        self.scheduler.cluster.roll_back(checkpoint);
        outcome
    }
}
