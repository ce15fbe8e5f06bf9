//! Fails each zone and each node in turn, and tells which workloads suffer.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use saihai_engine::NodeId;
use saihai_manifests::WorkloadName;
use saihai_objects::{Pod, Text};
use serde::Serialize;

use crate::capacity::{Purchase, Shelf};
use crate::control_plane::ZoneHealth;
use crate::placing::is_tied_to_node;
use crate::{Error, EvictionReason, Harm, Preamble, Result, World};

/// The search for nodes to add costs far more than an outage, so only so many single nodes get one.
const MAX_NODES_MENDED: usize = 50;
/// For so many workloads of a zone the cause is put in the words of `explain`. The others have the scheduler's.
const MAX_EXPLAINED: usize = 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resilience {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub zones_tried: usize,
    pub nodes_tried: usize,
    /// Those that harm a workload, the zones first.
    pub outages: Vec<Outage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    Zone,
    Node,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    pub scope: Scope,
    pub name: Text,
    pub nodes: usize,
    /// Why the node controller would evict no pod.
    pub halted: Option<String>,
    pub workloads: Vec<Harm>,
    /// The pods that find no node, other than those that waited before.
    pub pending: usize,
    /// `None` if no pod is Pending, or no search was made.
    pub mend: Option<Mend>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mend {
    /// The nodes to have beside today's.
    pub add: Vec<Purchase>,
    /// How many pods none of them helps.
    pub still_pending: usize,
}

impl World {
    /// `only` leaves out the zones, or the nodes. `namespace` narrows what is reported.
    pub fn resilience(&mut self, only: Option<Scope>, namespace: Option<&str>) -> Result<Resilience> {
        self.come_to_rest();
        if let Some(empty) =
            namespace.filter(|name| self.cluster().placed_pods().all(|pod| pod.meta.namespace != *name))
        {
            return Err(Error::EmptyNamespace(empty.into()));
        }
        // An outage makes room for no pod that waits. But the nodes that are added to mend one do.
        let waiting = self.pods_waiting_for_room();
        self.set_aside(|_| true);
        let progress = std::mem::replace(&mut self.progress, Box::new(|_, _| {}));
        let (mut zones, mut nodes) = (BTreeMap::<Text, Vec<NodeId>>::new(), Vec::new());
        for (id, info) in self.cluster().nodes().filter(|(_, info)| info.node.ready != Some(false)) {
            if let Some(zone) = info.node.zone().filter(|_| only != Some(Scope::Node)) {
                zones.entry(zone.clone()).or_default().push(id);
            }
            nodes.extend((only != Some(Scope::Zone)).then(|| (Scope::Node, info.name().clone(), vec![id])));
        }
        let (zones_tried, nodes_tried) = (zones.len(), nodes.len());
        let (health, shelf, mut outages) = (ZoneHealth::of(self), Shelf::of_pools(self), Vec::new());
        let mut mends_left = zones_tried + MAX_NODES_MENDED;
        let trials = zones.into_iter().map(|(zone, nodes)| (Scope::Zone, zone, nodes)).chain(nodes);
        for (done, (scope, name, nodes)) in trials.enumerate() {
            progress(done, zones_tried + nodes_tried);
            let outage = self.rehearse(|world| {
                let mut outage = world.live_through(scope, name, &nodes, &health);
                outage.pending = world.displaced_pods(namespace);
                outage.workloads.retain(|harm| namespace.is_none_or(|wanted| harm.namespace == wanted));
                if mends_left > 0 && outage.workloads.iter().any(|harm| harm.pending > 0) {
                    mends_left -= 1;
                    let most = if scope == Scope::Zone { MAX_EXPLAINED } else { 1 };
                    for harm in outage.workloads.iter_mut().filter(|harm| harm.pending > 0).take(most) {
                        harm.message = world.cause_of_pending(&harm.workload()).or(harm.message.take());
                    }
                    world.pending.splice(0..0, waiting.iter().cloned());
                    let add = world.shop(&shelf, (scope == Scope::Zone).then_some(&outage.name));
                    let earlier = HashSet::from_iter(waiting.iter().map(|pod| pod.meta.key()));
                    world.pending.retain(|pod| !earlier.contains(&pod.meta.key()));
                    outage.mend = Some(Mend { add, still_pending: world.displaced_pods(namespace) });
                }
                outage
            });
            outages.extend((!outage.workloads.is_empty()).then_some(outage));
        }
        Ok(Resilience { preamble: self.preamble(), zones_tried, nodes_tried, outages })
    }

    fn displaced_pods(&self, namespace: Option<&str>) -> usize {
        let is_reported = |pod: &Pod| namespace.is_none_or(|wanted| pod.meta.namespace == wanted);
        self.pending.iter().filter(|pod| !is_tied_to_node(pod) && is_reported(pod)).count()
    }

    /// To be called in a rehearsal of its own.
    fn live_through(&mut self, scope: Scope, name: Text, nodes: &[NodeId], health: &ZoneHealth) -> Outage {
        let pods = nodes.iter().flat_map(|&node| self.cluster().node(node).pods());
        let is_bare =
            |pod: &&Arc<Pod>| !is_tied_to_node(pod) && self.owner_of(pod).is_none() && self.plane.is_ready(pod);
        let mut bare = Vec::from_iter(pods.filter(is_bare).map(|pod| WorkloadName::of(pod)));
        let earlier_evictions = self.evicted.len();
        let halted = self.fail_nodes(nodes, health).first().map(ToString::to_string);
        let ready_during = self.ready_pods_of_touched_workloads();
        self.settle(true);

        let preempted = self.evicted[earlier_evictions..].iter().filter(|own| own.reason == EvictionReason::Preempted);
        bare.extend(preempted.map(|eviction| eviction.workload.clone()).filter(|workload| workload.kind == "Pod"));
        let mut workloads = self.harm_done(&ready_during);
        workloads.extend(bare.into_iter().map(Harm::of_bare_pod));
        workloads.sort_by_key(|harm| (harm.ready_after > 0, harm.recovers));
        Outage { scope, name, nodes: nodes.len(), halted, workloads, pending: 0, mend: None }
    }
}

impl Harm {
    pub fn workload(&self) -> WorkloadName {
        WorkloadName { namespace: self.namespace.clone(), kind: self.kind.clone(), name: self.name.clone() }
    }

    fn of_bare_pod(WorkloadName { namespace, kind, name }: WorkloadName) -> Self {
        Self {
            kind,
            namespace,
            name,
            ready_before: 1,
            ready_during: 0,
            ready_after: 0,
            pending: 0,
            loses_all_replicas: true,
            recovers: false,
            message: Some("nothing would make it again".into()),
        }
    }
}

#[cfg(test)]
mod tests;
