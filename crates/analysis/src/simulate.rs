//! Where all the pending pods go, and how far each workload gets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use saihai_engine::Release;
use saihai_manifests::WorkloadName;
use saihai_objects::{Labels, Pod, Text};
use serde::Serialize;

use crate::placing::is_tied_to_node;
use crate::usage::{self, Amounts};
use crate::{Eviction, Outcome, Preamble, RefusedPod, Tried, Warning, WorkloadProgress, World};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulation {
    #[serde(flatten)]
    pub preamble: Preamble,
    /// The placed ones first, in the order they were placed.
    pub pods: Vec<SimulatedPod>,
    pub refused: Vec<RefusedPod>,
    pub evicted: Vec<Eviction>,
    pub workloads: Vec<WorkloadProgress>,
    pub summary: Summary,
    /// The same pods under another configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared: Option<Summary>,
    /// What changes for single pods, if that configuration is for another release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub compared_version: Release,
    /// First those that would no longer be placed, then those that would be at last, then those that go elsewhere.
    pub pods: Vec<ChangedPod>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedPod {
    pub namespace: Text,
    pub name: Text,
    pub node: Option<Text>,
    pub compared_node: Option<Text>,
    /// Why it is Pending under one of the releases.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SimulatedPod {
    pub namespace: Text,
    pub name: Text,
    pub outcome: Outcome,
    pub node: Option<Text>,
    pub message: Option<String>,
    pub annotations: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip)]
    pub workload: WorkloadName,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub scheduled: usize,
    pub pending: usize,
    pub refused: usize,
    pub evicted: usize,
    pub nodes: usize,
    pub nodes_used: usize,
    /// What is requested on the used nodes, in percent of what those have.
    pub utilization: Amounts,
    /// For each zone, its pods and the percentage of its CPU that they request.
    pub zones: BTreeMap<Text, ZoneSummary>,
    pub decide_seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ZoneSummary {
    pub pods: usize,
    pub cpu: f64,
}

impl Simulation {
    /// Notes the pods that `other`, which followed another release, places differently, and what either leaves out.
    pub fn compare_with_release(&mut self, other: &Self) {
        let others = foldhash::HashMap::from_iter(other.pods.iter().map(|pod| ((&pod.namespace, &pod.name), pod)));
        let mut pods = Vec::from_iter(self.pods.iter().filter_map(|pod| {
            let other = others.get(&(&pod.namespace, &pod.name)).filter(|other| other.node != pod.node)?;
            let pending = [pod, other].into_iter().find(|either| either.node.is_none());
            Some(ChangedPod {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                node: pod.node.clone(),
                compared_node: other.node.clone(),
                message: pending.and_then(|pending| pending.message.clone()),
            })
        }));
        pods.sort_by_key(|pod| (pod.compared_node.is_some(), pod.node.is_some()));
        self.upgrade = Some(Upgrade { compared_version: other.preamble.emulated_version, pods });
        for gap in other.preamble.gaps.iter().cloned().chain(self.pods.is_empty().then_some(Warning::NothingCompared)) {
            if !self.preamble.gaps.contains(&gap) {
                self.preamble.warnings.push(gap.clone());
                self.preamble.gaps.push(gap);
            }
        }
    }

    /// The workloads that the change, or the scheduler, leaves short of their goal.
    pub fn stuck_workloads(&self) -> impl Iterator<Item = &WorkloadProgress> {
        self.workloads.iter().filter(|workload| workload.stuck && workload.is_of_concern)
    }

    pub fn has_problem(&self) -> bool {
        let mut changed = self.upgrade.iter().flat_map(|upgrade| &upgrade.pods);
        changed.any(|pod| pod.compared_node.is_none())
            || self.summary.pending > 0
            || !self.refused.is_empty()
            || self.stuck_workloads().next().is_some()
    }
}

impl From<Tried> for SimulatedPod {
    fn from(Tried { pod, outcome, node, message, annotations, labels, .. }: Tried) -> Self {
        let (namespace, name) = (pod.meta.namespace.clone(), pod.meta.name.clone());
        Self { namespace, name, outcome, node, message, annotations, labels, workload: WorkloadName::of(&pod) }
    }
}

impl World {
    /// Lets the cluster come to rest, for good. `namespace` narrows what is reported.
    pub fn simulate(&mut self, namespace: Option<&str>) -> Simulation {
        let started = Instant::now();
        self.run_to_rest();
        let decide_seconds = (self.indexing_time + started.elapsed()).as_secs_f64();

        let is_reported = |own: &Text| namespace.is_none_or(|wanted| wanted == own);
        // Where the nodes are manifests too, the workloads are the cluster and not a change to it.
        if namespace.is_some() && self.cluster().nodes().any(|(_, info)| !info.node.meta.uid.is_empty()) {
            let hidden = self.stuck_changes().into_iter().filter(|workload| !is_reported(&workload.namespace));
            self.warnings.extend(hidden.map(Warning::HiddenByNamespace));
        }
        let attempts = self.plane.attempts().into_iter().filter(|tried| is_reported(&tried.pod.meta.namespace));
        let pods: Vec<SimulatedPod> = attempts.map(Into::into).collect();
        let mut refused: Vec<RefusedPod> = self.refused_pods().map(Into::into).chain(self.pinned_in_vain()).collect();
        refused.retain(|pod| is_reported(&pod.namespace));
        let mut evicted = std::mem::take(&mut self.evicted);
        evicted.retain(|eviction| is_reported(&eviction.namespace));
        let mut workloads = self.workload_progress();
        workloads.retain(|workload| is_reported(&workload.namespace));
        let scheduled = pods.iter().filter(|pod| pod.node.is_some()).count();
        let all = usage::by(&mut self.scheduler.cluster, |_| ()).remove(&()).unwrap_or_default();
        let zones = usage::by(&mut self.scheduler.cluster, |node| node.zone().cloned()).into_iter().filter_map(
            |(zone, usage)| {
                Some((zone?, ZoneSummary { pods: usage.pods, cpu: usage.requested.percent_of(usage.allocatable).cpu }))
            },
        );
        let summary = Summary {
            scheduled,
            pending: pods.len() - scheduled,
            refused: refused.len(),
            evicted: evicted.len(),
            nodes: all.nodes,
            nodes_used: all.nodes_used,
            utilization: all.utilization,
            zones: zones.collect(),
            decide_seconds,
        };
        Simulation {
            preamble: self.preamble(),
            pods,
            refused,
            evicted,
            workloads,
            summary,
            compared: None,
            upgrade: None,
        }
    }

    /// The manifests of pods that name a node, on which a claim keeps them from starting.
    fn pinned_in_vain(&self) -> Vec<RefusedPod> {
        let is_suspect = |pod: &&Arc<Pod>| {
            pod.meta.uid.is_empty()
                && !pod.spec.volumes.is_empty()
                && self.plane.last_attempt(&pod.meta.key()).is_none()
        };
        let suspects = self.cluster().nodes().flat_map(|(_, info)| info.pods()).filter(is_suspect);
        suspects.filter_map(|pod| Some((&(pod.clone(), self.obstacle(pod)?.to_string())).into())).collect()
    }

    /// Makes every pod that could move pending, as if the cluster were filled from nothing.
    pub fn unplace_all(&mut self) {
        let placed = self.cluster().nodes().flat_map(|(_, info)| info.pods());
        let mut movable: Vec<_> = placed
            .filter(|pod| {
                !is_tied_to_node(pod) && (self.scheduler.profile_of(pod).is_some() || self.gang_of(pod).is_some())
            })
            .cloned()
            .collect();
        movable.sort_by_cached_key(|pod| (pod.meta.creation_timestamp, pod.meta.key()));
        let mut again = Vec::new();
        for pod in movable {
            if pod.meta.is_terminating() {
                self.remove_pod(&pod);
            } else {
                again.push(self.unplace(&pod));
            }
        }
        self.pending.splice(0..0, again);
    }
}
