//! Turns the devices that a search found into the `status.allocation` of each claim.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use saihai_objects::{
    AllocatedDevice, AllocatedDevices, Allocation, DeviceConfig, NODE_NAME_FIELD, NodeSelector, NodeSelectorTerm,
    Requirement, Time,
};

use super::super::prelude::*;
use super::picks::{Assignment, Picks};
use super::requests::{Alternative, UnallocatedClaim};

impl Picks<'_> {
    /// One for each claim.
    pub fn allocations(&self, node: &Node, now: Time) -> Vec<Allocation> {
        let allocation = |(place, unallocated): (usize, &UnallocatedClaim)| {
            let assignments: Vec<Assignment<'_>> =
                self.assignments.iter().copied().filter(|assignment| assignment.claim_index == place).collect();
            let results = assignments.iter().enumerate().map(|(index, own)| self.result(index, *own)).collect();
            let mut config = config(unallocated, &assignments);
            let is_for_all = |own: &&mut DeviceConfig| {
                assignments.iter().all(|assignment| own.requests.contains(&assignment.alternative.name))
            };
            if self.features.release >= Release::V1_37 {
                config.iter_mut().filter(is_for_all).for_each(|own| own.requests.clear());
            }
            Allocation {
                devices: AllocatedDevices { results, config },
                node_selector: self.node_selector(&assignments, node),
                allocation_timestamp: self.features.has(Gate::DraDeviceBindingConditions).then_some(now),
            }
        };
        self.claims.iter().enumerate().map(allocation).collect()
    }

    fn result(&self, index: usize, assignment: Assignment<'_>) -> AllocatedDevice {
        let (device, claim) = (self.device(assignment), &self.claims[assignment.claim_index].claim.meta);
        let ([name, driver, pool], spec) = (device.id().map(Text::clone), device.spec());
        let share = spec.allow_multiple_allocations.then(|| self.consumed(assignment)).flatten();
        AllocatedDevice {
            request: assignment.alternative.name.clone(),
            driver,
            pool,
            device: name,
            admin_access: assignment.alternative.admin_access,
            tolerations: assignment.alternative.tolerations.clone(),
            binding_conditions: spec.binding_conditions.clone(),
            binding_failure_conditions: spec.binding_failure_conditions.clone(),
            share_id: share.is_some().then(|| uuid_of((claim.key(), &claim.uid, index))),
            consumed_capacity: share.unwrap_or_default(),
        }
    }

    /// The nodes from which all the devices can be used.
    fn node_selector(&self, assignments: &[Assignment<'_>], node: &Node) -> Option<NodeSelector> {
        let mut merged = NodeSelectorTerm::default();
        for device in assignments.iter().map(|assignment| self.device(*assignment)) {
            let reach = device.reach();
            if device.spec().binds_to_node || !reach.node_name.is_empty() {
                let match_fields = vec![Requirement::equals(NODE_NAME_FIELD, node.meta.name.clone())];
                return Some(NodeSelector {
                    terms: vec![NodeSelectorTerm { match_fields, ..NodeSelectorTerm::default() }],
                });
            }
            for term in reach.node_selector.iter().flat_map(|selector| &selector.terms) {
                let pairs = [
                    (&mut merged.match_expressions, &term.match_expressions),
                    (&mut merged.match_fields, &term.match_fields),
                ];
                for (all, more) in pairs {
                    all.extend(more.iter().filter(|new| !all.contains(new)).cloned().collect::<Vec<_>>());
                }
            }
        }
        (!merged.is_empty()).then(|| NodeSelector { terms: vec![merged] })
    }
}

/// A version 4 UUID that follows from `source`, so that the same question gets the same answer.
fn uuid_of(source: impl std::hash::Hash) -> Text {
    let [a, b, c, d, e] = [1, 2, 3, 4, 5].map(|seed| FixedState::with_seed(seed).hash_one(&source));
    smol_str::format_smolstr!("{:08x}-{:04x}-4{:03x}-8{:03x}-{:012x}", a >> 32, b >> 48, c >> 52, d >> 52, e >> 16)
}

/// Each class's settings once, for the requests that use it, and then the claim's own for the requests that were met.
fn config(unallocated: &UnallocatedClaim, assignments: &[Assignment<'_>]) -> Vec<DeviceConfig> {
    let mut chosen: Vec<&Alternative> = assignments.iter().map(|assignment| assignment.alternative).collect();
    chosen.dedup_by_key(|alternative| &alternative.name);
    let mut config = Vec::new();
    for (place, Alternative { class, .. }) in chosen.iter().enumerate() {
        let is_of_class = |other: &&&Alternative| other.class.meta.name == class.meta.name;
        if !chosen[..place].iter().any(|other| is_of_class(&other)) {
            let requests: Vec<Text> = chosen.iter().filter(is_of_class).map(|user| user.name.clone()).collect();
            let from_class = |own: &DeviceConfig| DeviceConfig {
                source: "FromClass".into(),
                requests: requests.clone(),
                ..own.clone()
            };
            config.extend(class.spec.config.iter().map(from_class));
        }
    }
    let was_met = |named: &Text| !named.contains('/') || chosen.iter().any(|alternative| alternative.name == *named);
    let relevant = unallocated
        .claim
        .spec
        .devices
        .config
        .iter()
        .filter(|own| own.requests.is_empty() || own.requests.iter().any(was_met));
    config.extend(relevant.map(|own| DeviceConfig { source: "FromClaim".into(), ..own.clone() }));
    config
}
