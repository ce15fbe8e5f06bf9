//! Finds nodes that can all go.

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_engine::NodeId;
use saihai_engine::cluster::NodeInfo;
use saihai_objects::{Meta, Pod, Text};
use serde::Serialize;

use super::{Drain, DrainReport, DrainedPod};
use crate::placing::is_tied_to_node;
use crate::{NodeQuery, Progress, Result, Warning, World, usage};

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// On a node or one of its pods, each of these keeps Cluster Autoscaler or Karpenter from removing the node.
const KEEPING_ANNOTATIONS: [&str; 4] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-evict",
    "karpenter.sh/do-not-consolidate",
];

#[derive(Debug, Serialize)]
pub struct KeptNode {
    pub name: Text,
    pub message: String,
}

pub fn keeping_annotation(meta: &Meta) -> Option<String> {
    let is_keeping = |(key, value): &(&Text, &Text)| match key.as_str() {
        // `on-completion` lets the node go once the pod has run to its end, and not before.
        SAFE_TO_EVICT => *value == "false" || *value == "on-completion",
        key => KEEPING_ANNOTATIONS.contains(&key) && *value != "false",
    };
    meta.annotations.iter().find(is_keeping).map(|(key, value)| format!("{key}={value}"))
}

fn why_kept(info: &NodeInfo) -> Option<String> {
    let mut pods = info.pods().filter(|pod| !pod.meta.is_terminating());
    let of_pod = || {
        pods.find_map(|pod| {
            // Karpenter heeds the annotation on a DaemonSet's pod too, and Cluster Autoscaler does not.
            let annotation = keeping_annotation(&pod.meta)?;
            let counts = !is_tied_to_node(pod) || !annotation.starts_with(SAFE_TO_EVICT);
            counts.then(|| format!("{} has {annotation}", pod.meta.key()))
        })
    };
    keeping_annotation(&info.node.meta).map(|annotation| format!("it has {annotation}")).or_else(of_pod)
}

impl World {
    /// Why the node would not be emptied, however much room there were for its pods.
    pub fn why_protected(&mut self, node: NodeId) -> Option<String> {
        let info = self.cluster().node(node);
        if info.node.meta.labels.contains_key(CONTROL_PLANE) {
            return Some("it is of the control plane".into());
        }
        if let Some(why) = why_kept(info) {
            return Some(why);
        }
        // A pod that is only a manifest has never been on this node.
        let runs_here =
            |pod: &&Arc<Pod>| !pod.meta.uid.is_empty() && !pod.meta.is_terminating() && !is_tied_to_node(pod);
        let pods = Vec::from_iter(info.pods().filter(runs_here).cloned());
        let corrections = self.budget_corrections(&pods);
        pods.iter().find_map(|pod| {
            let key = pod.meta.key();
            if self.owner_of(pod).is_none() {
                return Some(format!("nothing would make {key} again"));
            }
            self.check_eviction(pod, &corrections).err().map(|refusal| format!("{key} can't be evicted: {refusal}"))
        })
    }

    /// Tries the emptiest nodes first. `queries` narrow the candidates.
    pub fn consolidate(&mut self, queries: &[NodeQuery]) -> Result<DrainReport> {
        let is_worker = |info: &NodeInfo| {
            !info.node.meta.labels.contains_key(CONTROL_PLANE) && !self.added_nodes.contains(info.name())
        };
        let mut candidates: Vec<NodeId> = match queries {
            [] => self.cluster().nodes().filter(|(_, info)| is_worker(info)).map(|(id, _)| id).collect(),
            _ => self.drainable(queries)?,
        };
        let progress = self.prepare_for_drains();
        let mut kept = Vec::new();
        candidates.retain(|&node| {
            let info = self.cluster().node(node);
            let why = why_kept(info).map(|message| KeptNode { name: info.name().clone(), message });
            let is_free = why.is_none();
            kept.extend(why);
            is_free
        });
        candidates.sort_by_cached_key(|&node| {
            let (size, requested) = usage::of_node(&mut self.scheduler.cluster, node);
            let percent = requested.percent_of(size);
            (10.0 * percent.cpu.max(percent.memory).max(percent.gpu)) as i64
        });
        let going = self.rehearse(|world| world.drain_one_after_another(&candidates, &progress));
        let drains = self.drain_together(going);
        // That was of a drain that is not on the list.
        self.warnings.retain(|warning| !matches!(warning, Warning::HurriedDrain(_)));
        Ok(DrainReport { drains, kept, preamble: self.preamble() })
    }

    /// Returns those that could be drained safely, each after the ones before it.
    fn drain_one_after_another(&mut self, candidates: &[NodeId], progress: &Progress) -> Vec<NodeId> {
        let mut going = Vec::new();
        for (index, &node) in candidates.iter().enumerate() {
            progress(index, candidates.len());
            let leaves_a_node = going.len() + 1 < self.cluster().node_count();
            if leaves_a_node && self.rehearse_or_keep(|world| world.drain_nodes("", &[node]), |drain| drain.safe).safe {
                going.push(node);
            }
        }
        going
    }

    /// Pods fall otherwise when all the nodes are cordoned at once, as `drain` does it. So nodes are dropped from the
    /// list, the fullest first, until that is safe too.
    fn drain_together(&mut self, mut going: Vec<NodeId>) -> Vec<Drain> {
        loop {
            let mut in_order = going.clone();
            in_order.sort_unstable();
            let drain = self.rehearse(|world| world.drain_nodes("", &in_order));
            let names = going.iter().map(|&node| self.cluster().node(node).name().clone());
            if drain.safe || going.is_empty() {
                return by_node(drain.pods, names);
            }
            let troubles = drain.pods.iter().filter(|pod| !pod.outcome.is_harmless());
            let troubled: foldhash::HashSet<&Text> = troubles.map(|pod| &pod.from).collect();
            // One node that stays takes the pods of several, so a few are dropped at a time.
            let places = names.enumerate().filter(|(_, name)| troubled.is_empty() || troubled.contains(name));
            let dropped: Vec<usize> = places.map(|(place, _)| place).rev().take(troubled.len() / 4 + 1).collect();
            dropped.into_iter().for_each(|place| _ = going.remove(place));
        }
    }
}

fn by_node(pods: Vec<DrainedPod>, nodes: impl Iterator<Item = Text>) -> Vec<Drain> {
    let mut by_node: BTreeMap<Text, Vec<DrainedPod>> = BTreeMap::new();
    pods.into_iter().for_each(|pod| by_node.entry(pod.from.clone()).or_default().push(pod));
    let drain = |node: Text| Drain {
        name: node.to_string(),
        pods: by_node.remove(&node).unwrap_or_default(),
        nodes: vec![node],
        safe: true,
        preempted: Vec::new(),
        short: Vec::new(),
    };
    nodes.map(drain).collect()
}
