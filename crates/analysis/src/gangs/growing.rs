//! Which nodes a gang takes. One more node often lets no pod of it start, so they are counted together.

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_engine::NodeSet;
use saihai_engine::gangs::{GangDecision, GangId};
use saihai_objects::{Node, Pod, Resources};

use crate::World;
use crate::new_nodes::{NodeModel, is_open_to};
use crate::usage::pool_of;

const MAX_NODES_FOR_MIN_RESOURCES: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    Minimum,
    AllMembers,
}

/// How near a gang is to its goal. The fields count in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    has_minimum: bool,
    members_that_fit: usize,
}

fn nodes_to_hold(resources: &Resources, like: &Node) -> usize {
    let counts = resources.iter().filter_map(|(name, amount)| amount.checked_div(like.allocatable.get(name)));
    counts.max().map_or(0, |count| (count as usize).saturating_add(1).min(MAX_NODES_FOR_MIN_RESOURCES))
}

impl World {
    /// One node of each kind in the domain where the gang comes nearest to fitting, if it must keep to one.
    pub(crate) fn models_in_domain(&mut self, id: &GangId, members: &[Arc<Pod>]) -> Vec<NodeModel> {
        let members = self.admitted_members(members);
        let Ok(GangDecision { gang, shortfall, .. }) = self.scheduler.decide_gang(id, &members, false) else {
            return Vec::new();
        };
        let domain = shortfall.map_or_else(|| self.scheduler.nodes_of_required_domain(&gang), |own| own.nodes);
        let mut kinds = BTreeMap::new();
        let nodes = domain.iter().flat_map(NodeSet::iter).map(|node| &self.cluster().node(node).node);
        for node in nodes {
            // Those with devices come last, so that a launcher gets a plain node.
            kinds
                .entry((node.allocatable.scalars().count(), pool_of(node), node.allocatable.cpu))
                .or_insert(&node.meta.name);
        }
        kinds.into_values().flat_map(|name| self.node_model(name)).collect()
    }

    /// Adds nodes like the models until the gang fits, and returns how many of each. If none would do, none is added.
    ///
    /// To be called in a rehearsal. The gang is not placed.
    pub(crate) fn grow_for(
        &mut self,
        id: &GangId,
        members: &[Arc<Pod>],
        models: &[&NodeModel],
        goal: Goal,
    ) -> Option<Vec<usize>> {
        let members = &self.admitted_members(members);
        let min_resources = self.cluster().unused_min_resources(id);
        let standing = |world: &mut Self| match world.scheduler.decide_gang(id, members, false) {
            Ok(decision) => match decision.shortfall {
                Some(shortfall) => Standing { has_minimum: false, members_that_fit: shortfall.fitting.len() },
                None if goal == Goal::Minimum => Standing { has_minimum: true, members_that_fit: members.len() },
                None => Standing { has_minimum: true, members_that_fit: decision.seats.len() },
            },
            Err(_) => Standing::default(),
        };
        let grow = |world: &mut Self| {
            let (mut counts, mut now) = (vec![0; models.len()], standing(world));
            // Members that differ may need several pools, and each may wait for another's.
            let mut models_in_vain = 0;
            for (place, model) in models.iter().enumerate().cycle() {
                if models_in_vain == models.len()
                    || now == (Standing { has_minimum: true, members_that_fit: members.len() })
                {
                    break;
                }
                let mut with = |count| {
                    world.rehearse(|world| {
                        world.start_nodes(model, counts[place], count);
                        standing(world)
                    })
                };
                let at_most = members.iter().filter(|pod| is_open_to(&model.template.node, pod)).count();
                let at_most = at_most.max(nodes_to_hold(&min_resources, &model.template.node));
                let Some(best) = (at_most > 0).then(|| with(at_most)).filter(|best| *best > now) else {
                    models_in_vain += 1;
                    continue;
                };
                let fewest = 1 + Vec::from_iter(1..at_most).partition_point(|&count| with(count) < best);
                world.start_nodes(model, counts[place], fewest);
                (counts[place], now, models_in_vain) = (counts[place] + fewest, best, 1);
            }
            now.has_minimum.then_some(counts)
        };
        self.scheduler.admit_gang(id, members).ok().filter(|_| !models.is_empty())?;
        self.rehearse_or_keep(grow, Option::is_some)
    }

    /// Their DaemonSet pods are placed, and no pod that waits.
    fn start_nodes(&mut self, model: &NodeModel, so_far: usize, count: usize) {
        let waiting = std::mem::take(&mut self.pending);
        (1..=count).for_each(|number| drop(self.add_node(model, so_far + number)));
        self.settle(false);
        self.pending.splice(0..0, waiting);
    }
}
