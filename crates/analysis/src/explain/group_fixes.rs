//! What lets a pod group start. Nothing is offered until the engine has placed the group with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use saihai_engine::gangs::{Clearance, GangId, Removable};
use saihai_objects::{Pod, PodSpec, Resources, Shared, Text};
use serde::Serialize;

use crate::capacity::Shelf;
use crate::drain::keeping_annotation;
use crate::gangs::Goal;
use crate::{EvictionReason, World, abridged, counted, is_tied_to_node};

/// After each try, the pods that found no other node are left where they are.
const MAX_TRIES: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupFix {
    /// All of these together, for people.
    pub changes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add_nodes: Vec<NodesToAdd>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// The nodes to keep cordoned until the moved pods run again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cordon: Vec<Text>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodesToAdd {
    pub like: Text,
    pub count: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Move {
    pub namespace: Text,
    pub name: Text,
    pub from: Text,
    pub to: Text,
}

/// A pod as large as the member would need the very room that is lacking.
fn is_smaller(pod: &Resources, member: &Resources) -> bool {
    match member.scalars().next() {
        Some(_) => member.scalars().all(|(name, amount)| pod.get(name) < amount),
        None => pod.cpu < member.cpu || pod.memory < member.memory,
    }
}

impl World {
    pub(super) fn group_fixes(&mut self, id: &GangId, members: &[Arc<Pod>]) -> Vec<GroupFix> {
        // Other pods that wait could take the room first, whatever is done. A fix speaks of this group alone.
        let stood_in = std::mem::replace(&mut self.stands_in_for_other_schedulers, true);
        let fixes = self.rehearse(|world| {
            world.pending.clear();
            world.pods_to_move(id, members).into_iter().chain(world.nodes_to_add(id, members)).collect()
        });
        self.stands_in_for_other_schedulers = stood_in;
        fixes
    }

    fn nodes_to_add(&mut self, id: &GangId, members: &[Arc<Pod>]) -> Option<GroupFix> {
        let of_pools = Shelf::of_pools(self).0.into_iter().flatten().collect();
        [self.models_in_domain(id, members), of_pools].iter().find_map(|models| {
            let models = Vec::from_iter(models);
            let counts = self.rehearse(|world| world.grow_for(id, members, &models, Goal::Minimum))?;
            let bought = models.iter().zip(counts).filter(|(_, count)| *count > 0);
            let add_nodes = Vec::from_iter(
                bought.map(|(model, count)| NodesToAdd { like: model.template.node.meta.name.clone(), count }),
            );
            let changes =
                add_nodes.iter().map(|own| format!("add {} like {}", counted(own.count, "node"), own.like)).collect();
            (!add_nodes.is_empty()).then_some(GroupFix { changes, add_nodes, ..GroupFix::default() })
        })
    }

    fn pods_to_move(&mut self, id: &GangId, members: &[Arc<Pod>]) -> Option<GroupFix> {
        let sizes = members.iter().map(|pod| pod.spec.requests());
        let largest = sizes.max_by_key(|own| (own.scalars().map(|(_, amount)| amount).max(), own.cpu, own.memory))?;
        let mut stuck: Vec<Shared<PodSpec>> = Vec::new();
        for _ in 0..MAX_TRIES {
            let can_move = |pod: &Pod| {
                pod.meta.controller().is_some()
                    && !(is_tied_to_node(pod) || pod.meta.is_terminating() || stuck.contains(&pod.spec))
                    && (GangId::of(pod).is_none() && keeping_annotation(&pod.meta).is_none())
                    && is_smaller(&pod.spec.requests(), &largest)
            };
            let clearance =
                self.scheduler.clear_room_for(id, members, Removable { up_to_priority: i32::MAX, test: &can_move })?;
            match self.rehearse(|world| world.move_away(&clearance, id, members)) {
                Ok(fix) => return fix,
                Err(pod) => stuck.push(pod.spec.clone()),
            }
        }
        None
    }

    /// Does it as a person would: cordon, evict one pod after another, uncordon. The error is a pod that can't move.
    fn move_away(
        &mut self,
        clearance: &Clearance,
        id: &GangId,
        members: &[Arc<Pod>],
    ) -> Result<Option<GroupFix>, Arc<Pod>> {
        let Clearance { nominations, victims, .. } = clearance;
        let names = BTreeSet::from_iter(
            nominations.iter().map(|(_, node)| node).chain(victims.iter().map(|pod| &pod.node_name)),
        );
        let nodes = Vec::from_iter(names.iter().filter_map(|name| self.cluster().node_id(name)));
        let before = Vec::from_iter(nodes.iter().map(|&node| self.cluster().node(node).node.clone()));
        nodes.iter().for_each(|&node| self.edit_node(node, |node| node.unschedulable = true));
        let (corrections, mut moves) = (self.budget_corrections(victims), Vec::new());
        for pod in victims {
            if self.check_eviction(pod, &corrections).is_err() || self.lingering(pod).is_some() {
                return Err(pod.clone());
            }
            self.evict(pod, EvictionReason::Drained, 0);
            self.settle(false);
            let successor = self.cluster().placed_pod(&pod.meta.key()).filter(|own| !names.contains(&own.node_name));
            let to = successor.ok_or_else(|| pod.clone())?.node_name.clone();
            moves.push(Move {
                namespace: pod.meta.namespace.clone(),
                name: pod.meta.name.clone(),
                from: pod.node_name.clone(),
                to,
            });
        }
        before.into_iter().for_each(|node| drop(self.scheduler.cluster.apply(node)));
        let fits = self.scheduler.decide_gang(id, members, false).is_ok_and(|decision| decision.shortfall.is_none());
        let freed = Vec::from_iter(BTreeSet::from_iter(victims.iter().map(|pod| &pod.node_name)));
        let changes = vec![format!("move {} off {}", counted(moves.len(), "pod"), abridged(&freed, 4))];
        Ok(fits.then(|| GroupFix {
            changes,
            moves,
            cordon: names.into_iter().cloned().collect(),
            ..GroupFix::default()
        }))
    }
}
