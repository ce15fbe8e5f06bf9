//! The volumes that a claim could be bound to, and the room that drivers report for new ones.

use std::collections::BTreeMap;

use foldhash::HashMap;
use saihai_objects::{
    CsiStorageCapacity, Object, PersistentVolume, PersistentVolumeClaim, Quantity, Selector, VolumeClaimSpec,
    VolumeMode,
};
use slab::Slab;

use super::super::prelude::*;
use super::reach_of;
use super::supply::Supply;
use crate::cluster::LabelIndex;
use crate::recent::Recent;

pub type Volumes = Supply<Arc<PersistentVolume>>;

/// What a claim asks of a volume, besides its size.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Demand {
    class: Text,
    volume_mode: VolumeMode,
    attributes_class: Text,
    access_modes: Vec<Text>,
    selector: Selector,
}

impl Demand {
    fn of(claim: &PersistentVolumeClaim) -> Self {
        let VolumeClaimSpec { volume_mode, volume_attributes_class_name, access_modes, selector, .. } =
            claim.spec.clone();
        Self {
            class: claim.class().clone(),
            volume_mode,
            attributes_class: volume_attributes_class_name,
            access_modes,
            selector: selector.unwrap_or_default(),
        }
    }

    /// All that is asked of a volume that is set aside for the claim.
    fn is_compatible_with(&self, volume: &PersistentVolume) -> bool {
        *volume.class() == self.class
            && volume.spec.volume_mode == self.volume_mode
            && volume.spec.volume_attributes_class_name == self.attributes_class
            && !volume.meta.is_terminating()
    }

    fn is_met_by(&self, volume: &PersistentVolume) -> bool {
        self.is_compatible_with(volume)
            && self.selector.matches(&volume.meta.labels)
            && self.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
    }
}

#[derive(Default)]
struct Stock {
    /// The volumes with a `claimRef`, by that claim and their own name.
    set_aside: HashMap<Key, BTreeMap<Text, Arc<PersistentVolume>>>,
    free: Slab<Arc<PersistentVolume>>,
    free_ids: HashMap<Text, usize>,
    /// A volume's class stands in for its namespace.
    free_by_label: LabelIndex,
    by_demand: Recent<Demand, Arc<Volumes>, 64>,
    /// By class, the largest volume that can be made, with the room that there is in all.
    capacities: HashMap<Text, Arc<Supply<Quantity>>>,
}

impl Index for Stock {
    fn kinds(&self) -> &'static [Kind] {
        &[Kind::PersistentVolume, Kind::CsiStorageCapacity]
    }

    fn object(&mut self, object: &Object, direction: Direction) {
        match object {
            Object::PersistentVolume(volume) => self.count_volume(volume, direction),
            Object::CsiStorageCapacity(capacity) => self.count_capacity(capacity, direction),
            _ => {}
        }
    }

    fn node(&mut self, id: NodeId, _: &Node, _: Direction) {
        self.by_demand.iter_mut().for_each(|(_, volumes)| Arc::make_mut(volumes).note_node_changed(id));
        self.capacities.values_mut().for_each(|room| Arc::make_mut(room).note_node_changed(id));
    }
}

impl Stock {
    fn count_volume(&mut self, volume: &Arc<PersistentVolume>, direction: Direction) {
        let name = &volume.meta.name;
        if let Some(claim) = &volume.spec.claim_ref {
            let claim = Key::new(claim.namespace.clone(), claim.name.clone());
            let volumes = self.set_aside.entry(claim.clone()).or_default();
            volumes.remove(name);
            volumes.extend((direction == Direction::Added).then(|| (name.clone(), volume.clone())));
            if volumes.is_empty() {
                self.set_aside.remove(&claim);
            }
        } else if volume.status.phase == "Available" {
            if direction == Direction::Added {
                let id = self.free.insert(volume.clone());
                self.free_ids.insert(name.clone(), id);
                self.free_by_label.insert(id, volume.class(), &volume.meta.labels);
            } else if let Some(id) = self.free_ids.remove(name) {
                self.free.remove(id);
                self.free_by_label.remove(id, volume.class(), &volume.meta.labels);
            }
            for (_, volumes) in self.by_demand.iter_mut().filter(|(demand, _)| demand.is_met_by(volume)) {
                count_in(Arc::make_mut(volumes), volume, direction);
            }
        }
    }

    fn count_capacity(&mut self, capacity: &CsiStorageCapacity, direction: Direction) {
        let size = capacity.maximum_volume_size.or(capacity.capacity);
        let Some((reach, size)) = capacity.node_topology.clone().zip(size) else { return };
        let room = Arc::make_mut(self.capacities.entry(capacity.storage_class_name.clone()).or_default());
        room.update(
            reach,
            &(size, capacity.meta.key().to_string().into()),
            capacity.capacity.unwrap_or(Quantity::ZERO),
            direction,
        );
        if room.is_empty() {
            self.capacities.remove(&capacity.storage_class_name);
        }
    }

    fn free_for(&self, demand: &Demand) -> Arc<Volumes> {
        let ids = self.free_by_label.candidates(Some(std::slice::from_ref(&demand.class)), &demand.selector);
        supply_of(ids.into_iter().flatten().map(|id| &self.free[id]).filter(|volume| demand.is_met_by(volume)))
    }
}

fn count_in(volumes: &mut Volumes, volume: &Arc<PersistentVolume>, direction: Direction) {
    let key = (volume.size(), volume.meta.name.clone());
    let reach = volume.spec.node_affinity.required.as_ref().map_or_else(|| vec![Selector::default()], reach_of);
    reach.into_iter().for_each(|selector| volumes.update(selector, &key, volume.clone(), direction));
}

fn supply_of<'a>(volumes: impl Iterator<Item = &'a Arc<PersistentVolume>>) -> Arc<Volumes> {
    let mut supply = Volumes::default();
    volumes.for_each(|volume| count_in(&mut supply, volume, Direction::Added));
    Arc::new(supply)
}

/// The volume that is set aside for the claim, which is then its only choice.
pub fn set_aside_for(claim: &PersistentVolumeClaim, cluster: &mut Cluster) -> Option<Arc<Volumes>> {
    let is_own = |volume: &&Arc<PersistentVolume>| {
        volume.spec.claim_ref.as_ref().is_some_and(|owner| owner.names(&claim.meta))
            && volume.size() >= claim.size().unwrap_or(Quantity::ZERO)
            && Demand::of(claim).is_compatible_with(volume)
    };
    let volume = cluster.index_mut::<Stock>().set_aside.get(&claim.meta.key())?.values().find(is_own)?;
    let mut volumes = supply_of([volume].into_iter());
    Volumes::refresh(&mut volumes, 1, cluster);
    Some(volumes)
}

/// The free volumes that suit the claim, of any size, ready for questions about up to `count` of them.
pub fn free_for(claim: &PersistentVolumeClaim, count: usize, cluster: &mut Cluster) -> Arc<Volumes> {
    let (demand, stock) = (Demand::of(claim), cluster.index_mut::<Stock>());
    let mut volumes = stock.by_demand.pop(&demand).unwrap_or_else(|| stock.free_for(&demand));
    Volumes::refresh(&mut volumes, count, cluster);
    cluster.index_mut::<Stock>().by_demand.put(demand, volumes.clone());
    volumes
}

pub fn capacities_of(class: &Text, cluster: &mut Cluster) -> Arc<Supply<Quantity>> {
    let Some(mut room) = cluster.index_mut::<Stock>().capacities.remove(class) else { return Arc::default() };
    Supply::refresh(&mut room, 1, cluster);
    cluster.index_mut::<Stock>().capacities.insert(class.clone(), room.clone());
    room
}
