//! One device, and whether a CEL selector matches it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use saihai_cel::{EvalError, Program, Value as Cel};
use saihai_objects::{Attribute, Device, Reach, ResourceSlice};

use super::super::prelude::*;
use super::inventory::Holders;

/// A slice remembers the answers of this many selectors. The oldest makes way for a new one.
const MAX_ANSWERS_PER_SLICE: usize = 32;

pub struct CompiledSelector {
    pub serial: u64,
    pub program: Result<Program, String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SelectorError {
    #[error("{0}")]
    Compile(String),
    #[error("CEL runtime error: {0}")]
    Runtime(#[from] EvalError),
}

pub struct Slice {
    pub object: Arc<ResourceSlice>,
    /// For each selector by its serial, what it said of each device.
    pub answers: RefCell<Vec<(u64, Vec<Option<bool>>)>>,
}

/// A device that a node can use.
#[derive(Clone, Copy)]
pub struct VisibleDevice<'a> {
    pub slice: &'a Slice,
    pub place: usize,
    /// The claims that have it, or a share of it.
    pub holders: Option<&'a Holders>,
    /// Devices with the same number draw on the same counters.
    pub counter_scope: usize,
}

impl<'a> VisibleDevice<'a> {
    pub fn spec(&self) -> &'a Device {
        &self.slice.object.spec.devices[self.place]
    }

    /// Its name, driver and pool.
    pub fn id(&self) -> [&'a Text; 3] {
        let slice = &self.slice.object.spec;
        [&self.spec().name, &slice.driver, &slice.pool.name]
    }

    pub fn reach(&self) -> &'a Reach {
        let slice = &self.slice.object.spec;
        if slice.per_device_node_selection { &self.spec().reach } else { &slice.reach }
    }

    /// Whether no further claim can have it.
    pub fn is_taken(&self) -> bool {
        self.holders.is_some_and(|holders| holders.of_whole > 0 || !self.spec().allow_multiple_allocations)
    }

    /// A field that it carries, and its gate, if that is off. Such a device is never allocated: the API server has
    /// kept the field, so to ignore it could give a pod a device that it must not have.
    pub fn gated_field(&self, features: Features) -> Option<(&'static str, Gate)> {
        let device = self.spec();
        let fields = [
            (!device.consumes_counters.is_empty(), "consumesCounters", Gate::DraPartitionableDevices),
            (!device.taints.is_empty(), "taints", Gate::DraDeviceTaints),
            (!device.binding_conditions.is_empty(), "bindingConditions", Gate::DraDeviceBindingConditions),
            (device.allow_multiple_allocations, "allowMultipleAllocations", Gate::DraConsumableCapacity),
        ];
        fields.into_iter().find_map(|(is_set, field, gate)| (is_set && !features.has(gate)).then_some((field, gate)))
    }

    /// Whether `other` is another device under the same name in the same pool.
    pub fn is_duplicate_of(&self, other: &Self) -> bool {
        !std::ptr::eq(self.spec(), other.spec()) && self.id() == other.id()
    }

    /// An attribute by its qualified name. A device may leave out its own driver's domain.
    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let attributes = &self.spec().attributes;
        let short = name.split_once('/').filter(|(domain, _)| *domain == self.slice.object.spec.driver);
        attributes.get(name).or_else(|| attributes.get(short?.1))
    }

    pub fn matches(&self, selector: &CompiledSelector) -> Result<bool, SelectorError> {
        let mut answers = self.slice.answers.borrow_mut();
        let index = answers.iter().position(|(serial, _)| *serial == selector.serial).unwrap_or_else(|| {
            if answers.len() >= MAX_ANSWERS_PER_SLICE {
                answers.remove(0);
            }
            answers.push((selector.serial, vec![None; self.slice.object.spec.devices.len()]));
            answers.len() - 1
        });
        let answer = &mut answers[index].1[self.place];
        if answer.is_none() {
            let program = selector.program.as_ref().map_err(|error| SelectorError::Compile(error.clone()))?;
            *answer = Some(program.test(&[self.to_cel()])?);
        }
        Ok(*answer == Some(true))
    }

    fn to_cel(self) -> Cel {
        let (driver, device) = (&self.slice.object.spec.driver, self.spec());
        let attributes = device.attributes.iter().filter_map(|(name, attribute)| {
            let version = || Cel::semver(attribute.version.as_ref()?).ok();
            let plain = attribute.int.map(Cel::Int).or(attribute.bool.map(Cel::Bool));
            Some((name, plain.or_else(|| attribute.string.as_ref().map(Cel::from)).or_else(version)?))
        });
        let capacity = device.capacity.iter().map(|(name, capacity)| (name, Cel::Quantity(capacity.value)));
        Cel::map([
            ("driver", driver.into()),
            ("attributes", by_domain(attributes, driver)),
            ("capacity", by_domain(capacity, driver)),
            ("allowMultipleAllocations", Cel::Bool(device.allow_multiple_allocations)),
        ])
    }
}

/// An unknown domain gives an empty map.
fn by_domain<'a>(entries: impl Iterator<Item = (&'a Text, Cel)>, driver: &'a str) -> Cel {
    let mut domains: BTreeMap<&str, Vec<(&str, Cel)>> = BTreeMap::new();
    for (name, value) in entries {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().push((name, value));
    }
    Cel::map_with_default(domains.into_iter().map(|(domain, entries)| (domain, Cel::map(entries))), Cel::empty_map())
}
