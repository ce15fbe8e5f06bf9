//! The cluster and its pending pods, cut down to what a page can show.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use saihai_analysis::explain::{ExplainedPod, Question, by_relevance};
use saihai_analysis::usage::{self, Amounts};
use saihai_analysis::{Outcome, World};
use saihai_engine::{Cluster, NodeId};
use saihai_extensions::gpu_share::cards_of;
use saihai_objects::Text;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Error;

const MAX_PODS_LISTED: usize = 60;

#[derive(Serialize)]
pub struct NodeTile {
    name: Text,
    zone: Text,
    pool: Text,
    size: Amounts,
    requested: Amounts,
    taints: Vec<String>,
}

fn tile(cluster: &mut Cluster, id: NodeId) -> NodeTile {
    let (size, requested) = usage::of_node(cluster, id);
    let node = &cluster.node(id).node;
    let cordon = node.unschedulable.then(|| "cordoned".to_owned());
    NodeTile {
        name: node.meta.name.clone(),
        zone: node.zone().cloned().unwrap_or("(no zone)".into()),
        pool: usage::pool_of(node),
        taints: cordon.into_iter().chain(node.taints.iter().map(ToString::to_string)).collect(),
        size,
        requested,
    }
}

pub fn nodes(world: &mut World) -> Vec<NodeTile> {
    let cluster = &mut world.scheduler.cluster;
    let mut tiles: Vec<NodeTile> = cluster.all_nodes().clone().iter().map(|id| tile(cluster, id)).collect();
    tiles.sort_by(|a, b| a.name.cmp(&b.name));
    tiles
}

pub fn node(world: &mut World, name: &str) -> Result<Value, Error> {
    let cluster = &mut world.scheduler.cluster;
    let id = cluster.node_id(name).ok_or_else(|| Error::UnknownNode(name.into()))?;
    let tile = tile(cluster, id);
    let cards = cards_of(cluster, id);
    let info = cluster.node(id);
    let cards = cards.iter().map(|(card, taken)| json!({"id": card.id, "model": card.model, "taken": taken}));
    let pods = info.pods().map(|pod| {
        let requests = pod.spec.requests();
        let cores = requests.cpu as f64 / 1000.0;
        let gibibytes = requests.memory as f64 / f64::from(1 << 30);
        json!({"namespace": pod.meta.namespace, "name": pod.meta.name, "cpu": cores, "memory": gibibytes})
    });
    Ok(
        json!({"tile": tile, "labels": info.node.meta.labels, "cards": Value::from_iter(cards), "pods": Value::from_iter(pods)}),
    )
}

#[derive(Serialize)]
pub struct PendingGroup {
    cause: String,
    count: usize,
    /// The namespaces and names of the first few pods.
    pods: Vec<(Text, Text)>,
}

/// Why a pod is pending, coarsely enough to group pods by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PendingCause {
    Fits,
    Gated,
    OtherScheduler,
    Preempts,
    /// The cause that rules out the most nodes.
    MostNodes(String),
    /// No node was ruled out, so the pod's own message says why.
    Other(String),
}

impl PendingCause {
    fn of(pod: &ExplainedPod) -> Self {
        match (pod.outcome, by_relevance(&pod.causes).first()) {
            (Outcome::Fits | Outcome::Running, _) => Self::Fits,
            (Outcome::Gated, _) => Self::Gated,
            (Outcome::OtherScheduler, _) => Self::OtherScheduler,
            _ if pod.preemption.is_some() => Self::Preempts,
            (_, Some(commonest)) => Self::MostNodes(commonest.cause.clone()),
            (_, None) => Self::Other(pod.message.clone().unwrap_or_else(|| pod.summary.clone())),
        }
    }
}

impl fmt::Display for PendingCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fits => f.write_str("Would be scheduled now"),
            Self::Gated => f.write_str("Held by scheduling gates"),
            Self::OtherScheduler => f.write_str("Meant for another scheduler"),
            Self::Preempts => f.write_str("Would preempt other pods"),
            Self::MostNodes(cause) => write!(f, "Most nodes: {cause}"),
            Self::Other(message) => f.write_str(message),
        }
    }
}

/// The pending pods by cause: the largest group first, and those that fit last.
pub fn pending(world: &mut World, namespace: Option<&str>) -> Result<Vec<PendingGroup>, Error> {
    let question = Question {
        targets: Vec::new(),
        groups: Vec::new(),
        namespace: namespace.map(Text::from),
        node: None,
        max_nodes: Some(1),
        max_in_full: None,
    };
    let mut groups: BTreeMap<PendingCause, PendingGroup> = BTreeMap::new();
    for pod in world.explain(&question)?.pods {
        let group = groups.entry(PendingCause::of(&pod)).or_insert_with_key(|cause| PendingGroup {
            cause: cause.to_string(),
            count: 0,
            pods: Vec::new(),
        });
        group.count += 1;
        if group.pods.len() < MAX_PODS_LISTED {
            group.pods.push((pod.namespace, pod.name));
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups
        .sort_by_cached_key(|(cause, group)| (*cause == PendingCause::Fits, Reverse(group.count), group.cause.clone()));
    Ok(groups.into_iter().map(|(_, group)| group).collect())
}
