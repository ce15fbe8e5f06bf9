//! A CSI driver lowers its CSIStorageCapacity for each volume that it makes, and raises it for each that it deletes.
//!
//! The scheduler does not count. It may be too quick for the driver, but then the pod is handed back to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::Placement;
use saihai_engine::cluster::{Direction, Index};
use saihai_objects::{
    CsiStorageCapacity, Key, Kind, Node, Object, Operator, PersistentVolumeClaim, Pod, Quantity, SELECTED_NODE,
    StorageClass, Text,
};

use crate::{Warning, World};

/// Each capacity by one label that the nodes within its reach must have, if there is such a label.
#[derive(Default)]
struct Rooms(HashMap<Option<(Text, Text)>, BTreeSet<Key>>);

impl Index for Rooms {
    fn kinds(&self) -> &'static [Kind] {
        &[Kind::CsiStorageCapacity]
    }

    fn object(&mut self, object: &Object, direction: Direction) {
        let Object::CsiStorageCapacity(room) = object else { return };
        let mut requirements = room.node_topology.iter().flat_map(|reach| reach.requirements());
        let label = requirements.find(|own| own.operator == Operator::In && own.values.len() == 1);
        let keys = self.0.entry(label.map(|own| (own.key.clone(), own.values[0].clone()))).or_default();
        match direction {
            Direction::Added => keys.insert(room.meta.key()),
            Direction::Removed => keys.remove(&room.meta.key()),
        };
    }
}

fn selected_node(claim: &PersistentVolumeClaim) -> Option<&Text> {
    claim.meta.annotations.get(SELECTED_NODE)
}

/// `None` if it has no total to change.
fn changed_by(room: &CsiStorageCapacity, nanos: i128) -> Option<CsiStorageCapacity> {
    let before = room.capacity?;
    let after = Quantity::from_nanos(before.nanos().saturating_add(nanos).max(0));
    // A largest size that is below the capacity is a limit of the driver's, and stays.
    let maximum_volume_size = room.maximum_volume_size.map(|most| if most < before { most.min(after) } else { after });
    Some(CsiStorageCapacity { capacity: Some(after), maximum_volume_size, ..room.clone() })
}

impl World {
    fn claim_with_node(&self, key: &Key) -> Option<Arc<PersistentVolumeClaim>> {
        self.cluster().get::<PersistentVolumeClaim>(key).filter(|claim| selected_node(claim).is_some()).cloned()
    }

    /// Gives the pod its place, and its new volumes their room.
    pub(crate) fn commit(&mut self, pod: &Arc<Pod>, placement: &Placement) {
        let mut new = Vec::from_iter(pod.spec.volumes.iter().filter_map(|volume| volume.claim(pod)));
        new.retain(|key| self.claim_with_node(key).is_none());
        self.scheduler.commit(pod, placement);
        for key in new {
            let Some((size, room)) = self.claim_with_node(&key).and_then(|claim| self.room_of(&claim)) else {
                continue;
            };
            if room.capacity.is_some_and(|free| free < size) {
                self.warn(Warning::StorageOverdrawn(room.storage_class_name.clone()));
            }
            changed_by(&room, -size.nanos()).into_iter().for_each(|room| _ = self.scheduler.cluster.apply(room));
        }
    }

    /// An ephemeral volume is deleted with its pod, unless its class retains it.
    pub(super) fn give_storage_back(&mut self, pod: &Pod) {
        for key in pod.spec.volumes.iter().filter(|own| own.ephemeral.is_some()).filter_map(|own| own.claim(pod)) {
            let Some(mut claim) = self.claim_with_node(&key).map(Arc::unwrap_or_clone) else { continue };
            let class = self.cluster().named::<StorageClass>(claim.class());
            let is_retained = class.is_some_and(|class| class.reclaim_policy == "Retain");
            let Some((size, room)) = self.room_of(&claim).filter(|_| !is_retained) else { continue };
            changed_by(&room, size.nanos()).into_iter().for_each(|room| _ = self.scheduler.cluster.apply(room));
            claim.meta.annotations.remove(SELECTED_NODE);
            self.scheduler.cluster.apply(claim);
        }
    }

    /// The claim's size, and the roomiest capacity of its class that its node can reach.
    fn room_of(&mut self, claim: &PersistentVolumeClaim) -> Option<(Quantity, Arc<CsiStorageCapacity>)> {
        let node = self.cluster().node_named(selected_node(claim)?)?.node.clone();
        let rooms = &self.scheduler.cluster.index_mut::<Rooms>().0;
        let labels = node.meta.labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
        let keys = Vec::from_iter(labels.chain([None]).filter_map(|label| rooms.get(&label)).flatten().cloned());
        let near = keys.iter().filter_map(|key| self.cluster().get::<CsiStorageCapacity>(key));
        let serving = near.filter(|room| room.storage_class_name == *claim.class() && is_within_reach(room, &node));
        Some((claim.size()?, serving.max_by_key(|room| room.capacity)?.clone()))
    }

    /// The capacities that the node can reach, as they would be without its volumes.
    pub(crate) fn storage_of_empty(&self, node: &Node) -> Vec<CsiStorageCapacity> {
        let emptied = |room: &Arc<CsiStorageCapacity>| {
            let claims = self.cluster().all::<PersistentVolumeClaim>();
            let own = claims
                .filter(|own| selected_node(own) == Some(&node.meta.name) && *own.class() == room.storage_class_name);
            let used = own.filter_map(|claim| claim.size()).fold(Quantity::ZERO, |sum, size| sum + size);
            changed_by(room, used.nanos()).unwrap_or_else(|| CsiStorageCapacity::clone(room))
        };
        self.cluster().all::<CsiStorageCapacity>().filter(|room| is_within_reach(room, node)).map(emptied).collect()
    }
}

fn is_within_reach(room: &CsiStorageCapacity, node: &Node) -> bool {
    room.node_topology.as_ref().is_some_and(|reach| reach.matches(&node.meta.labels))
}
