//! How many more replicas fit, and how many more nodes it takes to fit everything.

mod shelf;
mod shopping;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use saihai_manifests::{Blueprint, MAX_PODS};
use saihai_objects::Text;
use serde::Serialize;

pub(crate) use self::shelf::Shelf;
pub use self::shopping::Purchase;
use crate::explain::{CauseGroup, why_pending};
use crate::simulate::SimulatedPod;
use crate::usage::{self, Amounts};
use crate::{Preamble, RefusedPod, Result, Target, World};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub workloads: Vec<Headroom>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shopping_list: Option<ShoppingList>,
    /// The same in short, if only one node was named to be copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_needed: Option<NodesNeeded>,
    /// What is free in all once the pending pods are placed.
    pub idle: Amounts,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShoppingList {
    pub add: Vec<Purchase>,
    /// The pods that no number of nodes would help.
    pub still_pending: Vec<SimulatedPod>,
    /// Nor these, which would never be created.
    pub refused: Vec<RefusedPod>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodesNeeded {
    pub like: Text,
    pub count: usize,
    pub still_pending: Vec<SimulatedPod>,
    pub refused: Vec<RefusedPod>,
}

impl ShoppingList {
    pub fn node_count(&self) -> usize {
        self.add.iter().map(|purchase| purchase.count).sum()
    }

    /// Whether all pods fit as it is.
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.still_pending.is_empty() && self.refused.is_empty()
    }

    fn in_short(&self, like: &Text) -> NodesNeeded {
        let (still_pending, refused) = (self.still_pending.clone(), self.refused.clone());
        NodesNeeded { like: like.clone(), count: self.node_count(), still_pending, refused }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Headroom {
    pub namespace: Text,
    pub kind: &'static str,
    pub name: Text,
    pub replicas: usize,
    /// Where they go, the most first.
    pub nodes: Vec<NodeShare>,
    /// What stops the next one; `None` if the count stopped at its limit.
    pub limited_by: Option<String>,
    pub causes: Vec<CauseGroup>,
}

#[derive(Debug, Serialize)]
pub struct NodeShare {
    pub name: Text,
    pub replicas: usize,
}

impl World {
    /// The pending pods are placed first. Nothing is preempted.
    ///
    /// With `like` there is a shopping list of nodes like those. If it is empty, any pool may grow.
    pub fn capacity(&mut self, targets: &[Target], like: Option<&[Text]>, limit: usize) -> Result<Capacity> {
        let blueprints = targets.iter().map(|target| self.blueprint(target)).collect::<Result<Vec<_>>>()?;
        self.stands_in_for_other_schedulers = true;
        self.settle(false);
        let headroom =
            |(target, blueprint)| self.rehearse(|world| world.headroom(target, blueprint, limit.min(MAX_PODS)));
        let workloads = targets.iter().zip(&blueprints).map(headroom).collect();
        let idle = usage::by(&mut self.scheduler.cluster, |_| ()).remove(&()).unwrap_or_default().idle;
        let shelf =
            |names: &[Text]| if names.is_empty() { Ok(Shelf::of_pools(self)) } else { Shelf::like(self, names) };
        let shopping_list =
            like.map(shelf).transpose()?.map(|shelf| self.rehearse(|world| world.shopping_list(&shelf)));
        let nodes_needed = match (like, &shopping_list) {
            (Some([only]), Some(list)) => Some(list.in_short(only)),
            _ => None,
        };
        Ok(Capacity { preamble: self.preamble(), workloads, shopping_list, nodes_needed, idle })
    }

    fn shopping_list(&mut self, shelf: &Shelf) -> ShoppingList {
        let add = self.shop(shelf, None);
        // The messages must not speak of a node that was tried and taken away again.
        self.settle(false);
        let still_pending = self.pending.iter().filter_map(|pod| self.plane.last_attempt(&pod.meta.key()).cloned());
        let refused = self.refused_pods().map(Into::into).collect();
        ShoppingList { add, still_pending: still_pending.map(Into::into).collect(), refused }
    }

    /// Places replicas until one does not fit, or `limit` have. Returns their nodes, and the one that did not.
    pub fn fill(&mut self, blueprint: &Blueprint, name: &str, limit: usize) -> (Vec<Text>, Option<crate::Tried>) {
        let mut nodes = Vec::new();
        while nodes.len() < limit {
            let pod = self.admit_replica(blueprint.replica(format!("{name}-extra-{}", nodes.len())));
            match self.try_pod(&pod, true) {
                crate::Tried { node: Some(node), .. } => nodes.push(node),
                refused => return (nodes, Some(refused)),
            }
        }
        (nodes, None)
    }

    fn headroom(&mut self, target: &Target, blueprint: &Blueprint, limit: usize) -> Headroom {
        let (mut homes, mut left_out) = (Vec::new(), None);
        let mut refusal = blueprint.refusal.clone();
        while refusal.is_none() && left_out.is_none() && homes.len() < limit {
            let replica = blueprint.replica(format!("{}-extra-{}", target.name, homes.len()));
            self.warn_of_claim_quota(&replica);
            let pod = self.admit_replica(replica);
            refusal = self.charge_quotas(&pod);
            if refusal.is_none() {
                let tried = self.try_pod(&pod, true);
                match tried.node {
                    Some(node) => homes.push(node),
                    None => left_out = Some(tried),
                }
            }
        }
        let mut counts: BTreeMap<&Text, usize> = BTreeMap::new();
        homes.iter().for_each(|node| *counts.entry(node).or_insert(0) += 1);
        let mut nodes: Vec<NodeShare> =
            counts.into_iter().map(|(name, replicas)| NodeShare { name: name.clone(), replicas }).collect();
        nodes.sort_by_key(|share| Reverse(share.replicas));
        let judged = left_out.as_ref().map(|tried| self.under_own_scheduler(&tried.pod));
        let causes = judged.map(|pod| self.causes(&pod)).unwrap_or_default();
        let why = |tried: crate::Tried| {
            if causes.is_empty() { tried.message } else { Some(why_pending(&causes, self.cluster().node_count())) }
        };
        Headroom {
            namespace: blueprint.pod.meta.namespace.clone(),
            kind: target.kind.map_or("Pod", |kind| kind.name()),
            name: target.name.clone(),
            replicas: homes.len(),
            limited_by: left_out
                .and_then(why)
                .or(refusal.map(|refusal| format!("the API server refuses it: {refusal}"))),
            nodes,
            causes,
        }
    }
}
