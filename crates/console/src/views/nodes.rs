//! All nodes at a glance, and one in full.

use saihai_analysis::World;
use saihai_analysis::usage::{self, Amounts};
use saihai_engine::{Cluster, NodeId};
use saihai_extensions::elastic::is_virtual;
use saihai_extensions::gpu_share::{CardInUse, GPU, cards_in_use};
use saihai_objects::{Pod, Text};
use serde::Serialize;
use serde_json::{Value, json};

use super::ObjectName;
use crate::Error;
use crate::reading::Reading;
use crate::session::lock;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTile {
    pub name: Text,
    pub zone: Text,
    pub pool: Text,
    pub taints: Vec<String>,
    /// What it reports as its size means nothing, so as in `audit` it has none, and counts in no total.
    is_virtual: bool,
    unhealthy_cards: usize,
    size: Amounts,
    requested: Amounts,
}

fn tile(cluster: &mut Cluster, id: NodeId) -> NodeTile {
    let is_virtual = is_virtual(&cluster.node(id).node);
    let (size, requested) = if is_virtual { Default::default() } else { usage::of_node(cluster, id) };
    let unhealthy_cards = cards_in_use(cluster, id).iter().filter(|own| !own.card.is_healthy).count();
    let node = &cluster.node(id).node;
    let cordon = node.unschedulable.then(|| "cordoned".to_owned());
    NodeTile {
        name: node.meta.name.clone(),
        zone: node.zone().cloned().unwrap_or("(no zone)".into()),
        pool: usage::pool_of(node),
        taints: cordon.into_iter().chain(node.taints.iter().map(ToString::to_string)).collect(),
        is_virtual,
        unhealthy_cards,
        size,
        requested,
    }
}

pub fn tiles(world: &mut World) -> Vec<NodeTile> {
    let cluster = &mut world.scheduler.cluster;
    let mut tiles = Vec::from_iter(cluster.all_nodes().clone().iter().map(|id| tile(cluster, id)));
    tiles.sort_by(|a, b| a.name.cmp(&b.name));
    tiles
}

/// Its GPUs are the shares of cards that it holds, or else the whole ones that it asks for.
fn requests_of(pod: &Pod, cards: &[CardInUse]) -> Amounts {
    let (key, requests) = (pod.meta.key(), pod.footprint().requests);
    let share = |own: &CardInUse| {
        own.holders.iter().find(|(holder, _)| *holder == key).map(|(_, held)| held.share_of(&own.card))
    };
    let whole =
        requests.scalars().filter(|(name, _)| *name == GPU || name.ends_with("/gpu")).map(|(_, count)| count as f64);
    let gpu = cards.iter().filter_map(share).reduce(|a, b| a + b).unwrap_or(whole.sum());
    Amounts { cpu: requests.cpu as f64 / 1000.0, memory: requests.memory as f64 / f64::from(1 << 30), gpu }
}

pub fn node(reading: &Reading<'_>, ObjectName { name, .. }: &ObjectName) -> Result<Value, Error> {
    let cluster = &mut lock(&reading.as_it_is).scheduler.cluster;
    let id = cluster.node_id(name).ok_or_else(|| Error::NotFound(format!("node {name:?}")))?;
    let (tile, cards) = (tile(cluster, id), cards_in_use(cluster, id));
    let is_shown = |namespace: &str| reading.source.namespace().is_none_or(|own| own == namespace);
    let info = cluster.node(id);
    let shown = info.pods().filter(|pod| is_shown(&pod.meta.namespace));
    let pods = Vec::from_iter(shown.map(|pod| {
        let Amounts { cpu, memory, gpu } = requests_of(pod, &cards);
        json!({"namespace": pod.meta.namespace, "name": pod.meta.name, "cpu": cpu, "memory": memory, "gpu": gpu})
    }));
    let describe = |CardInUse { card, used, has_memory_in_mib, holders }: &CardInUse| {
        let holders =
            holders.iter().filter(|(pod, _)| is_shown(&pod.namespace)).map(|(pod, _)| [&pod.namespace, &pod.name]);
        json!({
            "id": card.id, "model": card.model, "isHealthy": card.is_healthy, "isOpen": card.is_open(),
            "memory": [used.memory, card.memory], "cores": [used.cores, card.cores], "hasMemoryInMib": has_memory_in_mib,
            "taken": used.share_of(card), "pods": Vec::from_iter(holders),
        })
    };
    Ok(json!({
        "tile": tile, "labels": info.node.meta.labels, "cards": Value::from_iter(cards.iter().map(describe)),
        "podsOfOtherNamespaces": info.residents.len() - pods.len(), "pods": pods,
    }))
}
