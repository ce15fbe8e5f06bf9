//! The kinds of node that could be added.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use saihai_engine::cluster::NodeInfo;
use saihai_extensions::elastic::is_virtual;
use saihai_objects::Text;

use crate::drain::CONTROL_PLANE;
use crate::new_nodes::NodeModel;
use crate::usage::{is_accelerator, pool_of};
use crate::{Result, World};

/// For each pool, in the order in which they are drawn on, a node to copy from each of its zones.
pub(crate) struct Shelf(pub Vec<Vec<NodeModel>>);

impl Shelf {
    /// Only the nodes of these names. Their pools come in the order of their first.
    pub fn like(world: &World, names: &[Text]) -> Result<Self> {
        let mut pools: Vec<Vec<NodeModel>> = Vec::new();
        for name in names {
            let model = world.node_model(name)?;
            match pools.iter_mut().find(|pool| pool_of(&pool[0].template.node) == pool_of(&model.template.node)) {
                Some(pool) => pool.push(model),
                None => pools.push(vec![model]),
            }
        }
        Ok(Self(pools))
    }

    /// The largest working node of each pool and zone. Large pools come first, and those with accelerators last.
    pub fn of_pools(world: &World) -> Self {
        let mut pools = BTreeMap::<Text, (usize, BTreeMap<Option<&Text>, &NodeInfo>)>::new();
        for (_, info) in world.cluster().nodes() {
            let node = &info.node;
            let is_worker = !node.meta.labels.contains_key(CONTROL_PLANE) && !is_virtual(node);
            if is_worker && node.ready != Some(false) && !world.added_nodes.contains(info.name()) {
                let (count, zones) = pools.entry(pool_of(node)).or_default();
                let largest = zones.entry(node.zone()).or_insert(info);
                let size = |info: &NodeInfo| (info.node.allocatable.cpu, info.node.allocatable.memory);
                *largest = if size(info) > size(largest) { info } else { largest };
                *count += 1;
            }
        }
        let has_accelerator = |info: &&NodeInfo| info.node.allocatable.scalars().any(|(name, _)| is_accelerator(name));
        let mut pools = Vec::from_iter(pools.into_values());
        pools.sort_by_key(|(count, zones)| (zones.values().any(has_accelerator), Reverse(*count)));
        let models =
            |zones: BTreeMap<_, &NodeInfo>| zones.values().flat_map(|info| world.node_model(info.name())).collect();
        Self(pools.into_iter().map(|(_, zones)| models(zones)).collect())
    }
}
