//! How much of a shared device's capacities one request takes.
//!
//! Must equal `structured/internal/incubating/consumable_capacity.go` in k8s.io/dynamic-resource-allocation.

use std::collections::BTreeMap;

use saihai_objects::{Device, DeviceCapacity, Quantity, ValidRange};

use super::super::prelude::*;

pub type Amounts = BTreeMap<Text, Quantity>;

/// An amount for each capacity of the device. `None` if it lacks one that is wanted, or its policy allows no such amount.
pub fn consumed(wanted: &Amounts, device: &Device, release: Release) -> Option<Amounts> {
    if !wanted.keys().all(|name| device.capacity.contains_key(name)) {
        return None;
    }
    let of_capacity = |(name, capacity): (&Text, _)| Some((name.clone(), amount(wanted.get(name), capacity, release)?));
    device.capacity.iter().map(of_capacity).collect()
}

fn amount(wanted: Option<&Quantity>, capacity: &DeviceCapacity, release: Release) -> Option<Quantity> {
    let policy = capacity.request_policy.as_deref();
    match (wanted.copied(), policy) {
        (None, _) => Some(policy.and_then(|policy| policy.default).unwrap_or(capacity.value)),
        (Some(wanted), Some(policy)) if let Some(range) = &policy.valid_range => round_up(wanted, range, release),
        (Some(wanted), Some(policy)) if !policy.valid_values.is_empty() => {
            policy.valid_values.iter().copied().find(|valid| *valid >= wanted)
        }
        (wanted, _) => wanted,
    }
}

fn round_up(wanted: Quantity, &ValidRange { min, max, step }: &ValidRange, release: Release) -> Option<Quantity> {
    let min = min.unwrap_or(Quantity::ZERO);
    // Up to Kubernetes 1.36 the steps are counted in whole units.
    let nanos = |q: Quantity| if release >= Release::V1_37 { q } else { Quantity::from_units(q.units()) }.nanos();
    let amount = match step.map(nanos) {
        _ if wanted < min => min,
        Some(step) if step > 0 => {
            let steps = (nanos(wanted) - nanos(min) + step - 1) / step;
            Quantity::from_nanos(nanos(min) + steps * step)
        }
        _ => wanted,
    };
    max.is_none_or(|max| amount <= max).then_some(amount)
}
