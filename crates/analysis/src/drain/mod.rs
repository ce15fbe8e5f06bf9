//! What draining nodes would do to their pods.

mod consolidation;
mod eviction;
pub mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use saihai_engine::NodeId;
use saihai_manifests::WorkloadName;
use saihai_objects::Text;
use serde::Serialize;

pub use self::consolidation::KeptNode;
pub(crate) use self::consolidation::{CONTROL_PLANE, keeping_annotation};
use crate::{Error, Eviction, NodeQuery, Preamble, Result, World, abridged};

#[derive(Debug, Serialize)]
pub struct DrainReport {
    #[serde(flatten)]
    pub preamble: Preamble,
    /// Each is judged alone; when consolidating, all together.
    pub drains: Vec<Drain>,
    /// When consolidating, the nodes that an annotation keeps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<KeptNode>,
}

#[derive(Debug, Serialize)]
pub struct Drain {
    pub name: String,
    pub nodes: Vec<Text>,
    /// Whether every pod can be evicted, no workload is left short, and no pod is preempted.
    pub safe: bool,
    pub pods: Vec<DrainedPod>,
    pub preempted: Vec<Eviction>,
    /// The workloads that end with fewer running pods than they had, and the pod groups that lose the room for their
    /// `minResources`, each as `Kind namespace/name`.
    pub short: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct DrainedPod {
    pub namespace: Text,
    pub name: Text,
    pub from: Text,
    pub outcome: Fate,
    pub node: Option<Text>,
    pub message: Option<String>,
    /// As `Kind namespace/name`.
    #[serde(serialize_with = "crate::as_text")]
    pub workload: WorkloadName,
    /// The PodDisruptionBudget that refused its eviction, for a while or for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Text>,
    /// Whether it has an emptyDir volume. kubectl then needs `--delete-emptydir-data`, and the data is lost.
    #[serde(rename = "losesEmptyDir", skip_serializing_if = "std::ops::Not::not")]
    pub loses_empty_dir: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Unschedulable,
    /// By a PodDisruptionBudget, a finalizer, or a kubelet that does not answer.
    Blocked,
    NoController,
    /// Its controller makes no other, or the API server refuses that.
    NotReplaced,
    /// It tolerates the cordon or names its node, and its successor lands on a drained node.
    ComesBack,
    Moves,
    /// A DaemonSet's or a static pod, which a drain leaves alone.
    Stays,
}

impl Fate {
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Moves | Self::Stays)
    }
}

impl World {
    pub fn drain(&mut self, queries: &[NodeQuery]) -> Result<DrainReport> {
        let nodes = self.drainable(queries)?;
        let name = abridged(&nodes.iter().map(|&node| self.cluster().node(node).name()).collect::<Vec<_>>(), 3);
        Ok(self.drain_in_turn(vec![(name, nodes)]))
    }

    /// Drains the nodes of each value of a label in turn, each time from the cluster as it is. `among` narrows the nodes.
    pub fn drain_each(&mut self, label: &str, among: &[NodeQuery]) -> Result<DrainReport> {
        let mut groups: BTreeMap<String, Vec<NodeId>> = BTreeMap::new();
        let among = self.drainable(among)?;
        let is_meant = |id: &NodeId| among.is_empty() || among.binary_search(id).is_ok();
        for (id, info) in
            self.cluster().nodes().filter(|(id, info)| is_meant(id) && !self.added_nodes.contains(info.name()))
        {
            let value = info.node.meta.labels.get(label).or(match label {
                "node" => Some(info.name()),
                "zone" => info.node.zone(),
                "pool" => crate::usage::named_pool(&info.node),
                _ => None,
            });
            if let Some(value) = value {
                groups.entry(value.to_string()).or_default().push(id);
            }
        }
        if groups.is_empty() {
            return Err(Error::NoNodeHasLabel(label.into()));
        }
        Ok(self.drain_in_turn(groups.into_iter().collect()))
    }

    /// The nodes that the queries select, in order. Those added for the question are there to take the pods.
    fn drainable(&self, queries: &[NodeQuery]) -> Result<Vec<NodeId>> {
        let mut nodes = BTreeSet::new();
        for query in queries {
            let mut found = query.find(self.cluster())?;
            found.retain(|&node| !self.added_nodes.contains(self.cluster().node(node).name()));
            if found.is_empty() {
                return Err(Error::OnlyAddedNodes(query.to_string()));
            }
            nodes.extend(found);
        }
        Ok(Vec::from_iter(nodes))
    }

    fn drain_in_turn(&mut self, groups: Vec<(String, Vec<NodeId>)>) -> DrainReport {
        let progress = self.prepare_for_drains();
        let drain = |(index, (name, nodes)): (usize, &(String, Vec<NodeId>))| {
            progress(index, groups.len());
            self.rehearse(|world| world.drain_nodes(name, nodes))
        };
        let drains = groups.iter().enumerate().map(drain).collect();
        DrainReport { drains, kept: Vec::new(), preamble: self.preamble() }
    }
}
