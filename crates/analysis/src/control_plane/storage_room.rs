//! A CSI driver lowers its CSIStorageCapacity for each volume that it makes, and raises it for each that it deletes.
//!
//! The scheduler does not count. It may be too quick for the driver, but then the pod is handed back to it.

use std::sync::Arc;

use saihai_engine::Placement;
use saihai_objects::{CsiStorageCapacity, PersistentVolumeClaim, Pod, Quantity, SELECTED_NODE, Text};

use crate::World;

fn is_being_made(claim: &PersistentVolumeClaim) -> bool {
    claim.meta.annotations.contains_key(SELECTED_NODE)
}

impl World {
    /// Gives the pod its place, and its new volumes their room.
    pub(crate) fn commit(&mut self, pod: &Arc<Pod>, placement: &Placement) {
        let mut new = Vec::from_iter(pod.spec.volumes.iter().filter_map(|volume| volume.claim(pod)));
        new.retain(|key| {
            self.cluster().get(key).is_some_and(|claim: &Arc<PersistentVolumeClaim>| !is_being_made(claim))
        });
        self.scheduler.commit(pod, placement);
        for key in new {
            if let Some(claim) =
                self.cluster().get::<PersistentVolumeClaim>(&key).filter(|own| is_being_made(own)).cloned()
            {
                self.change_room(&claim, &placement.node, -1);
            }
        }
    }

    /// An ephemeral volume goes with its pod, which must still be on its node.
    pub(super) fn give_storage_back(&mut self, pod: &Pod) {
        for key in pod.spec.volumes.iter().filter(|volume| volume.ephemeral.is_some()).filter_map(|own| own.claim(pod))
        {
            let claim = self.cluster().get::<PersistentVolumeClaim>(&key).filter(|own| is_being_made(own)).cloned();
            let node = self.cluster().placed_pod(&pod.meta.key()).map(|placed| placed.node_name.clone());
            if let Some((claim, node)) = claim.zip(node) {
                self.change_room(&claim, &node, 1);
            }
        }
    }

    /// Adds `times` the claim's size to the roomiest capacity of its class that the node can reach.
    fn change_room(&mut self, claim: &PersistentVolumeClaim, node: &Text, times: i128) {
        let Some((node, size)) = self.cluster().node_named(node).zip(claim.size()) else { return };
        let serves = |own: &&Arc<CsiStorageCapacity>| {
            own.storage_class_name == *claim.class()
                && own.node_topology.as_ref().is_some_and(|reach| reach.matches(&node.node.meta.labels))
        };
        let roomiest = self.cluster().all().filter(serves).max_by_key(|own| (own.capacity, &own.meta.name));
        let Some((mut room, before)) = roomiest.and_then(|own| Some((CsiStorageCapacity::clone(own), own.capacity?)))
        else {
            return;
        };
        let after = Quantity::from_nanos(before.nanos().saturating_add(times * size.nanos()).max(0));
        room.capacity = Some(after);
        // A largest size that is below the capacity is a limit of the driver's, and stays.
        room.maximum_volume_size =
            room.maximum_volume_size.map(|most| if most < before { most.min(after) } else { after });
        self.scheduler.cluster.apply(room);
    }
}
