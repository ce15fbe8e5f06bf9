//! What the pools of devices offer to one node.
//!
//! Must equal `structured/internal/incubating/pools_incubating.go` in k8s.io/dynamic-resource-allocation.

use std::collections::BTreeMap;

use foldhash::HashMap;
use saihai_objects::{CounterSet, DeviceTaint, DeviceTaintRule, ResourceSlice, SliceSpec};

use super::super::prelude::*;
use super::device::{Slice, VisibleDevice};
use super::inventory::{Holders, Inventory, PoolId};

/// By the name of its set and its own, what is left of each counter, in billionths.
#[derive(Default, Hash)]
pub struct Counters<'a>(BTreeMap<(&'a Text, &'a Text), i128>);

impl<'a> Counters<'a> {
    /// Those of the slices, less what their allocated devices take.
    fn left_in(slices: &[&'a ResourceSlice], holders: Option<&HashMap<Text, Holders>>) -> Self {
        let mut left = Self(slices.iter().flat_map(|slice| amounts(&slice.spec.shared_counters)).collect());
        if let Some(holders) = holders.filter(|_| !left.0.is_empty()) {
            let devices = slices.iter().flat_map(|slice| &slice.spec.devices);
            let allocated = devices.filter(|device| holders.contains_key(&device.name));
            allocated.for_each(|device| left.add(&device.consumes_counters, -1));
        }
        left
    }

    pub fn add(&mut self, sets: &'a [CounterSet], factor: i128) {
        for (counter, amount) in amounts(sets) {
            self.0.entry(counter).and_modify(|left| *left += amount * factor);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The set and the name of a counter of which more is taken than there is.
    pub fn overdrawn(&self) -> Option<(&'a Text, &'a Text)> {
        self.0.iter().find(|(_, left)| **left < 0).map(|(counter, _)| *counter)
    }
}

fn amounts(sets: &[CounterSet]) -> impl Iterator<Item = ((&Text, &Text), i128)> {
    sets.iter().flat_map(|set| set.counters.iter().map(|(name, counter)| ((&set.name, name), counter.value.nanos())))
}

#[derive(Default)]
pub struct Offer<'a> {
    /// In the order in which they are tried.
    pub devices: Vec<VisibleDevice<'a>>,
    /// By [`VisibleDevice::counter_scope`].
    pub counters: Vec<Counters<'a>>,
    /// The name of a pool whose driver has yet to publish all its slices.
    pub incomplete_pool: Option<&'a Text>,
    /// The name of a pool whose slices contradict each other.
    pub invalid_pool: Option<&'a Text>,
    taint_rules: Vec<&'a DeviceTaintRule>,
}

/// The gates that must be on for DeviceTaintRules to count. They had no gate of their own at first.
pub fn gates_of_taint_rules(release: Release) -> &'static [Gate] {
    if release < Release::V1_35 {
        &[Gate::DraDeviceTaints]
    } else {
        &[Gate::DraDeviceTaints, Gate::DraDeviceTaintRules]
    }
}

pub fn applies_taint_rules(features: Features) -> bool {
    gates_of_taint_rules(features.release).iter().all(|&gate| features.has(gate))
}

impl<'a> Offer<'a> {
    pub fn to(node: &Node, cluster: &'a Cluster) -> Self {
        let (inventory, features) = (cluster.index::<Inventory>(), cluster.features());
        let applies_rules = applies_taint_rules(features);
        let taint_rules = inventory.taint_rules.values().filter(|_| applies_rules).map(|rule| &**rule).collect();
        let mut offer = Self { taint_rules, ..Self::default() };
        let slices = inventory.visible_slices(node, features);
        let mut pools: SmallVec<[_; 4]> = slices.chunk_by(|(a, _), (b, _)| a == b).collect();
        // Devices that take time to attach are the last resort.
        pools.sort_by_cached_key(|pool| {
            let mut devices = pool.iter().flat_map(|(_, slice)| &slice.object.spec.devices);
            devices.any(|device| !device.binding_conditions.is_empty())
        });
        for pool in pools {
            let generation = |slice: &Slice| slice.object.spec.pool.generation;
            let newest = pool.iter().map(|(_, slice)| generation(slice)).max();
            let current = pool.iter().map(|(_, slice)| *slice).filter(|slice| Some(generation(slice)) == newest);
            let current: SmallVec<[&Slice; 2]> = current.collect();
            if features.release >= Release::V1_35 {
                offer.add_pool_if_sound(pool[0].0, &current, inventory, features);
            } else {
                offer.add_slices(pool[0].0, &current, inventory);
            }
        }
        offer
            .devices
            .retain(|device| !device.slice.object.spec.per_device_node_selection || device.reach().includes(node));
        offer
    }

    pub fn taints_of(&self, device: VisibleDevice<'a>) -> impl Iterator<Item = &'a DeviceTaint> {
        let rules = self
            .taint_rules
            .iter()
            .filter(move |rule| rule.spec.device_selector.as_ref().is_none_or(|own| own.include(device.id())));
        device.spec().taints.iter().chain(rules.map(|rule| &rule.spec.taint))
    }

    /// Up to Kubernetes 1.34 an incomplete pool is used as far as it goes, and each slice has counters of its own.
    fn add_slices(&mut self, id: &'a PoolId, visible: &[&'a Slice], inventory: &'a Inventory) {
        for &slice in visible {
            let SliceSpec { pool, devices, .. } = &slice.object.spec;
            if visible.len() != pool.resource_slice_count && !devices.is_empty() {
                self.incomplete_pool.get_or_insert(&id.1);
            }
            self.add_devices(&[slice], &[&slice.object], inventory.holders.get(id));
        }
    }

    fn add_pool_if_sound(
        &mut self,
        id: &'a PoolId,
        visible: &[&'a Slice],
        inventory: &'a Inventory,
        features: Features,
    ) {
        let pool = &visible[0].object.spec.pool;
        let mut all: SmallVec<[&ResourceSlice; 2]> = visible.iter().map(|slice| &*slice.object).collect();
        if all.len() != pool.resource_slice_count {
            // The other slices may be for other nodes.
            let everywhere = inventory.pools.get(id).into_iter().flatten().map(|slice| &**slice);
            all = everywhere.filter(|slice| slice.spec.pool.generation >= pool.generation).collect();
        }
        if all.iter().any(|slice| slice.spec.pool.generation > pool.generation) {
            return;
        }
        let names = visible.iter().flat_map(|slice| &slice.object.spec.devices).map(|device| &device.name);
        if all.len() != pool.resource_slice_count {
            self.incomplete_pool.get_or_insert(&id.1);
        } else if has_repeats(names) || features.has(Gate::DraPartitionableDevices) && !are_counters_sound(&all) {
            self.invalid_pool.get_or_insert(&id.1);
        } else {
            self.add_devices(visible, &all, inventory.holders.get(id));
        }
    }

    /// Adds the devices of `visible`, which draw on the counters of `all`.
    fn add_devices(
        &mut self,
        visible: &[&'a Slice],
        all: &[&'a ResourceSlice],
        holders: Option<&'a HashMap<Text, Holders>>,
    ) {
        let counter_scope = self.counters.len();
        self.counters.push(Counters::left_in(all, holders));
        for &slice in visible {
            self.devices.extend(slice.object.spec.devices.iter().enumerate().map(|(place, device)| VisibleDevice {
                slice,
                place,
                holders: holders.and_then(|all| all.get(&device.name)),
                counter_scope,
            }));
        }
    }
}

pub fn has_repeats<T: Ord>(items: impl Iterator<Item = T>) -> bool {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.windows(2).any(|pair| pair[0] == pair[1])
}

/// Whether each set has a name of its own, and the devices draw only on counters that exist.
fn are_counters_sound(slices: &[&ResourceSlice]) -> bool {
    let known = Counters::left_in(slices, None);
    let devices = slices.iter().flat_map(|slice| &slice.spec.devices);
    !has_repeats(slices.iter().flat_map(|slice| &slice.spec.shared_counters).map(|set| &set.name))
        && devices.flat_map(|device| amounts(&device.consumes_counters)).all(|(name, _)| known.0.contains_key(&name))
}
