//! The devices that a search has picked so far, and whether one more can join them.

use std::fmt;

use saihai_objects::{Attribute, DeviceTaint};

use super::super::prelude::*;
use super::capacity::{self, Amounts};
use super::device::VisibleDevice;
use super::offer::Offer;
use super::requests::{Alternative, Constraint, UnallocatedClaim};

pub const MAX_DEVICES_PER_CLAIM: usize = 32;
/// The search goes a few calls deeper for each device, so this bounds its stack.
const MAX_DEVICES_PER_POD: usize = 512;

/// One device, given to one request.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub claim_index: usize,
    pub alternative: &'a Alternative,
    /// An index into [`Offer::devices`].
    pub device: usize,
}

/// Why a device that is free and matches the selectors is passed over.
#[derive(Clone, Copy)]
pub enum Obstacle<'a> {
    Gate(&'static str, Gate),
    Taint(&'a DeviceTaint),
    Counter(&'a Text, &'a Text),
    Capacity,
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gate(field, gate) => {
                write!(f, "devices with {field} are never allocated, since the gate {} is off", gate.name())
            }
            Self::Taint(taint) => write!(f, "one has the taint {taint}, which the request does not tolerate"),
            Self::Counter(set, name) => write!(f, "other partitions have taken the {name} of {set}"),
            Self::Capacity => f.write_str("one has too little capacity left, or allows no share of that size"),
        }
    }
}

pub enum Refusal {
    Unusable,
    BreaksConstraint,
}

/// A value that the further devices of a claim must differ from.
struct Used<'a> {
    claim_index: usize,
    constraint: usize,
    /// The request, and the device.
    by: (usize, usize),
    value: &'a Attribute,
}

pub struct Picks<'a> {
    pub claims: &'a [UnallocatedClaim],
    pub features: Features,
    /// Its counters are kept up to date.
    pub offer: Offer<'a>,
    pub assignments: Vec<Assignment<'a>>,
    used_values: Vec<Used<'a>>,
    /// The last one that was met.
    pub obstacle: Option<Obstacle<'a>>,
    /// See [`Self::may_lose_counters`].
    pub has_lost_counters: bool,
}

impl<'a> Picks<'a> {
    pub fn new(claims: &'a [UnallocatedClaim], offer: Offer<'a>, features: Features) -> Self {
        Self {
            claims,
            features,
            offer,
            assignments: Vec::new(),
            used_values: Vec::new(),
            obstacle: None,
            has_lost_counters: false,
        }
    }

    pub fn device(&self, assignment: Assignment<'_>) -> VisibleDevice<'a> {
        self.offer.devices[assignment.device]
    }

    fn others_on(&self, device: usize) -> impl Iterator<Item = &Assignment<'a>> {
        self.assignments.iter().filter(move |earlier| earlier.device == device)
    }

    pub fn is_free(&self, assignment: Assignment<'_>) -> bool {
        let (device, mut others) = (self.device(assignment), self.others_on(assignment.device));
        let is_of_other_claim = |other: &Assignment<'_>| other.claim_index != assignment.claim_index;
        match (device.spec().allow_multiple_allocations, assignment.alternative.admin_access) {
            (true, is_admin) => is_admin || !device.is_taken(),
            (false, true) => others.all(is_of_other_claim),
            (false, false) => {
                !device.is_taken() && others.all(|other| other.alternative.admin_access && is_of_other_claim(other))
            }
        }
    }

    pub fn consumed(&self, assignment: Assignment<'_>) -> Option<Amounts> {
        capacity::consumed(&assignment.alternative.capacity, self.device(assignment).spec(), self.features.release)
    }

    /// Whether the request's share fits beside those of other claims, and those among `others`.
    pub fn has_capacity(&self, assignment: Assignment<'_>, others: &[Assignment<'_>]) -> bool {
        let device = self.device(assignment);
        if assignment.alternative.capacity.is_empty() && !device.spec().allow_multiple_allocations {
            return true;
        }
        let Some(own) = self.consumed(assignment) else { return false };
        let sharers = others.iter().filter(|other| other.device == assignment.device);
        let sharers = sharers.filter(|_| device.spec().allow_multiple_allocations);
        let shares = Vec::from_iter(sharers.filter_map(|other| self.consumed(*other)).chain([own]));
        device.spec().capacity.iter().all(|(name, capacity)| {
            let held = device.holders.and_then(|holders| holders.consumed.get(name)).unwrap_or(&0);
            held + shares.iter().map(|share| share[name].nanos()).sum::<i128>() <= capacity.value.nanos()
        })
    }

    /// Adds the assignment, if nothing speaks against it.
    pub fn push(&mut self, assignment: Assignment<'a>) -> Result<(), Refusal> {
        self.add_to_counters(assignment, -1);
        let obstacle = self.obstacle_to(assignment);
        self.obstacle = obstacle.or(self.obstacle);
        let of_claim = self.assignments.iter().filter(|earlier| earlier.claim_index == assignment.claim_index);
        let has_room = of_claim.count() < MAX_DEVICES_PER_CLAIM && self.assignments.len() < MAX_DEVICES_PER_POD;
        let refusal = if obstacle.is_some() || !has_room {
            Refusal::Unusable
        } else if !self.meet_constraints(assignment) {
            Refusal::BreaksConstraint
        } else {
            self.assignments.push(assignment);
            return Ok(());
        };
        if has_room && self.keeps_counters_of_rejected(assignment, obstacle) {
            self.has_lost_counters = true;
        } else {
            self.add_to_counters(assignment, 1);
        }
        Err(refusal)
    }

    /// Up to Kubernetes 1.36, a partition that a taint or a constraint rules out stays charged for the rest of the search.
    pub fn may_lose_counters(&self) -> bool {
        self.features.release < Release::V1_37 && self.offer.counters.iter().any(|counters| !counters.is_empty())
    }

    fn keeps_counters_of_rejected(&self, assignment: Assignment<'_>, obstacle: Option<Obstacle<'_>>) -> bool {
        matches!(obstacle, None | Some(Obstacle::Taint(_)))
            && self.pays_counters(assignment)
            && self.may_lose_counters()
            && self.offer.counters[self.device(assignment).counter_scope].overdrawn().is_none()
    }

    /// Takes back all but the first `count` assignments.
    pub fn truncate(&mut self, count: usize) {
        while self.assignments.len() > count
            && let Some(last) = self.assignments.pop()
        {
            self.add_to_counters(last, 1);
            last.alternative.constraints.iter().for_each(|constraint| self.forget_value(last, constraint));
        }
    }

    /// A shared device pays once, with its first share.
    fn pays_counters(&self, assignment: Assignment<'_>) -> bool {
        let device = self.device(assignment);
        let is_shared_already = || device.holders.is_some() || self.others_on(assignment.device).next().is_some();
        !(device.spec().consumes_counters.is_empty() || device.spec().allow_multiple_allocations && is_shared_already())
    }

    fn add_to_counters(&mut self, assignment: Assignment<'a>, factor: i128) {
        if self.pays_counters(assignment) {
            let device = self.device(assignment);
            self.offer.counters[device.counter_scope].add(&device.spec().consumes_counters, factor);
        }
    }

    /// The counters have been charged for it.
    fn obstacle_to(&self, assignment: Assignment<'a>) -> Option<Obstacle<'a>> {
        let device = self.device(assignment);
        let is_untolerated = |taint: &&DeviceTaint| taint.keeps_out(&assignment.alternative.tolerations);
        if let Some((field, gate)) = device.gated_field(self.features) {
            Some(Obstacle::Gate(field, gate))
        } else if let Some(taint) = self.offer.taints_of(device).find(is_untolerated) {
            Some(Obstacle::Taint(taint))
        } else if !self.has_capacity(assignment, &self.assignments) {
            Some(Obstacle::Capacity)
        } else if self.pays_counters(assignment) {
            self.offer.counters[device.counter_scope].overdrawn().map(|(set, name)| Obstacle::Counter(set, name))
        } else {
            None
        }
    }

    fn meet_constraints(&mut self, assignment: Assignment<'a>) -> bool {
        let constraints = &assignment.alternative.constraints;
        let broken = constraints.iter().position(|constraint| !self.meet(assignment, constraint));
        constraints[..broken.unwrap_or(0)].iter().for_each(|constraint| self.forget_value(assignment, constraint));
        broken.is_none()
    }

    fn meet(&mut self, assignment: Assignment<'a>, constraint: &Constraint) -> bool {
        let Assignment { claim_index, alternative, device } = assignment;
        let Some(value) = self.device(assignment).attribute(&constraint.attribute) else { return false };
        if !constraint.wants_distinct {
            let mut of_claim = self.assignments.iter().filter(|earlier| earlier.claim_index == claim_index);
            let first = of_claim.find(|earlier| earlier.alternative.constraints.contains(constraint));
            return first.is_none_or(|first| self.device(*first).attribute(&constraint.attribute) == Some(value));
        }
        let is_rival = |used: &Used<'_>| (used.claim_index, used.constraint) == (claim_index, constraint.place);
        if self.used_values.iter().any(|used| is_rival(used) && used.value == value) {
            return false;
        }
        self.forget_value(assignment, constraint);
        let by = (alternative.request, device);
        self.used_values.push(Used { claim_index, constraint: constraint.place, by, value });
        true
    }

    /// Up to Kubernetes 1.36 only one value is remembered for each request, that of its latest device.
    fn forget_value(
        &mut self,
        Assignment { claim_index, alternative, device }: Assignment<'_>,
        constraint: &Constraint,
    ) {
        let remembers_one = self.features.release < Release::V1_37;
        self.used_values.retain(|used| {
            (used.claim_index, used.constraint, used.by.0) != (claim_index, constraint.place, alternative.request)
                || !(remembers_one || used.by.1 == device)
        });
    }
}
