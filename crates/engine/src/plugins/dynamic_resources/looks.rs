//! Which nodes have the same devices, as far as a search can tell. Each device has a serial number of its own, so only
//! the attributes count that the search reads.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;
use saihai_objects::SliceSpec;

use super::super::prelude::*;
use super::device::VisibleDevice;
use super::inventory::Inventory;
use super::offer::{Offer, has_repeats};
use super::requests::UnallocatedClaim;

/// The attributes and capacities that a search reads, by their names without a domain. `None` for all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lens(Option<Vec<Text>>);

fn without_domain(name: &str) -> &str {
    name.split_once('/').map_or(name, |(_, short)| short)
}

impl Lens {
    pub fn of(claims: &[UnallocatedClaim]) -> Self {
        let mut names = Vec::new();
        for alternative in claims.iter().flat_map(|claim| claim.requests.iter().flatten()) {
            names.extend(alternative.constraints.iter().map(|constraint| without_domain(&constraint.attribute).into()));
            names.extend(alternative.capacity.keys().map(|name| without_domain(name).into()));
            let programs = alternative.selectors.iter().filter_map(|selector| selector.program.as_ref().ok());
            for path in programs.flat_map(|program| program.paths()) {
                match &path[..] {
                    [_device, field, ..] if field == "driver" => {}
                    [_device, _field, _domain, name, ..] => names.push(name.clone()),
                    _ => return Self(None),
                }
            }
        }
        names.sort_unstable();
        names.dedup();
        Self(Some(names))
    }

    fn shows(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.iter().any(|shown| shown == without_domain(name)))
    }

    fn hash_device(&self, device: &VisibleDevice<'_>, state: &mut impl Hasher) {
        let (driver, spec) = (&device.slice.object.spec.driver, device.spec());
        (driver, device.holders, device.counter_scope, &spec.consumes_counters).hash(state);
        (spec.allow_multiple_allocations, spec.binding_conditions.is_empty()).hash(state);
        spec.attributes.iter().filter(|(name, _)| self.shows(name)).for_each(|entry| (0, entry).hash(state));
        // A share takes some of every capacity, whether it asks for it or not.
        let counts = |name| spec.allow_multiple_allocations || self.shows(name);
        spec.capacity.iter().filter(|(name, _)| counts(name)).for_each(|entry| (1, entry).hash(state));
    }
}

/// By node, a hash of its devices as they are seen through one lens.
#[derive(Default)]
pub struct Looks {
    hasher: RandomState,
    by_node: Vec<Option<u64>>,
}

impl Looks {
    pub fn of(&mut self, id: NodeId, lens: &Lens, cluster: &Cluster) -> u64 {
        self.by_node.resize(self.by_node.len().max(id + 1), None);
        *self.by_node[id].get_or_insert_with(|| {
            let (node, inventory) = (&cluster.node(id).node, cluster.index::<Inventory>());
            let mut state = self.hasher.build_hasher();
            let slices = inventory.visible_slices(node, cluster.features());
            let is_shared = |spec: &SliceSpec| spec.reach.node_name.is_empty() && !spec.per_device_node_selection;
            if slices.iter().all(|(_, slice)| is_shared(&slice.object.spec)) {
                // They may hold thousands of devices, which are the same for whoever sees them.
                slices.iter().for_each(|(_, slice)| slice.object.meta.name.hash(&mut state));
                return state.finish();
            }
            let offer = Offer::to(node, cluster);
            (&offer.counters, offer.incomplete_pool.is_some(), offer.invalid_pool.is_some()).hash(&mut state);
            for device in &offer.devices {
                lens.hash_device(device, &mut state);
                offer.taints_of(*device).for_each(|taint| (2, taint).hash(&mut state));
            }
            // A name that is given twice is an error, whose place depends on more than a look tells.
            has_repeats(offer.devices.iter().map(VisibleDevice::id)).then_some(id).hash(&mut state);
            state.finish()
        })
    }

    pub fn forget(&mut self, node: NodeId) {
        self.by_node.get_mut(node).map(Option::take);
    }
}
