//! Where all the pending pods go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use saihai_manifests::WorkloadName;
use saihai_objects::{Kind, Labels, Pod, Text, seconds_until_eviction};
use serde::Serialize;

use crate::placing::is_tied_to_node;
use crate::usage::{self, Amounts};
use crate::{Eviction, EvictionReason, Outcome, Preamble, Tried, World};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulation {
    #[serde(flatten)]
    pub preamble: Preamble,
    /// The placed ones first, in the order they were placed.
    pub pods: Vec<SimulatedPod>,
    pub evicted: Vec<Eviction>,
    pub summary: Summary,
    /// The same pods under another configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared: Option<Summary>,
}

#[derive(Debug, Serialize)]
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

impl From<Tried> for SimulatedPod {
    fn from(Tried { pod, outcome, node, message, annotations, labels, .. }: Tried) -> Self {
        let (namespace, name) = (pod.meta.namespace.clone(), pod.meta.name.clone());
        Self { namespace, name, outcome, node, message, annotations, labels, workload: WorkloadName::of(&pod) }
    }
}

impl World {
    /// Places the pending pods for good. `namespace` narrows what is reported.
    pub fn simulate(&mut self, namespace: Option<&str>) -> Simulation {
        let started = Instant::now();
        let doomed = self.doomed_by_taints();
        let mut tried = self.place_pending();
        // The scheduler is quicker than any eviction, so the pods that wait now meet the cluster as it is.
        for (seconds, pod) in doomed {
            if self.cluster().placed_pod(&pod.meta.key()).is_some_and(|current| Arc::ptr_eq(current, &pod)) {
                self.evict_and_requeue(&pod, EvictionReason::NoExecute, seconds);
            }
        }
        if !self.pending.is_empty() {
            tried.extend(self.place_pending());
            tried.sort_by_key(|tried| tried.node.is_none());
        }
        let mut evicted = std::mem::take(&mut self.evicted);
        let decide_seconds = (self.indexing_time + started.elapsed()).as_secs_f64();

        let is_reported = |own: &Text| namespace.is_none_or(|wanted| wanted == own);
        let pods: Vec<SimulatedPod> =
            tried.into_iter().filter(|tried| is_reported(&tried.pod.meta.namespace)).map(Into::into).collect();
        evicted.retain(|eviction| is_reported(&eviction.namespace));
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
            evicted: evicted.len(),
            nodes: all.nodes,
            nodes_used: all.nodes_used,
            utilization: all.utilization,
            zones: zones.collect(),
            decide_seconds,
        };
        Simulation { preamble: self.preamble(), pods, evicted, summary, compared: None }
    }

    fn place_pending(&mut self) -> Vec<Tried> {
        let (pending, mut preempted) = (std::mem::take(&mut self.pending), Vec::new());
        let tried = self.place_all(pending, Some(&mut preempted));
        self.evicted.append(&mut preempted);
        tried
    }

    /// The pods that NoExecute taints evict, each after its seconds, soonest first.
    fn doomed_by_taints(&self) -> Vec<(i64, Arc<Pod>)> {
        let residents =
            self.cluster().nodes().flat_map(|(_, info)| info.pods().map(move |pod| (&info.node.taints, pod)));
        let mut doomed: Vec<(i64, Arc<Pod>)> = (residents
            .filter(|(taints, pod)| !taints.is_empty() && !pod.meta.is_terminating()))
        .filter_map(|(taints, pod)| Some((seconds_until_eviction(taints, &pod.spec.tolerations)?, pod.clone())))
        .collect();
        doomed.sort_by_key(|(seconds, _)| *seconds);
        doomed
    }

    /// Makes every pod that could move pending, as if the cluster were filled from nothing.
    pub fn unplace_all(&mut self) {
        let placed = self.cluster().nodes().flat_map(|(_, info)| info.pods());
        let mut movable: Vec<_> =
            placed.filter(|pod| !is_tied_to_node(pod) && self.scheduler.profile_of(pod).is_some()).cloned().collect();
        movable.sort_by_cached_key(|pod| (pod.meta.creation_timestamp, pod.meta.key()));
        let mut again = Vec::new();
        for pod in movable {
            if pod.meta.is_terminating() {
                self.scheduler.cluster.remove(Kind::Pod, &pod.meta.key());
                continue;
            }
            let twin = self.blueprint_like(&pod).replica(pod.meta.name.clone());
            let (_, successor) = self.evict(&pod, EvictionReason::Drained, 0);
            again.push(successor.unwrap_or_else(|| self.admit_replica(twin)));
        }
        self.pending.splice(0..0, again);
    }
}
