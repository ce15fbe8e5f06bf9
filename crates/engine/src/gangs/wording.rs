//! What a gang that does not fit is told. A native group gets kube-scheduler's words.

use saihai_objects::Text;

use super::gang::{Dialect, role_of};
use super::seating::{Party, Seat};
use crate::{Features, Release};

const UNSCHEDULABLE: &str = "pod group is unschedulable";
const AWAITS_OTHERS: &str = "waiting for minCount pods from a gang to be scheduled, \
    one or more plugins asked to wait and no plugin rejected pod";

/// An attempt in which too few members found a node.
pub(super) struct Failure<'a> {
    pub party: &'a Party<'a>,
    pub seats: &'a [Seat],
    /// How many of its members are on nodes already.
    pub placed: usize,
    /// Of a queue, or for `minResources`, to the first member without a seat.
    pub objection: Option<String>,
    pub domain: Option<&'a Text>,
    pub domain_count: usize,
    pub victim_count: Option<usize>,
    pub features: Features,
}

impl Party<'_> {
    /// For DefaultPreemption's message. `None` lets it look for victims, which only shows in that message,
    /// and an empty text leaves out all that postFilter says.
    pub(super) fn bar_to_preemption(&self, features: Features) -> Option<&'static str> {
        match self.gang.id.dialect {
            Dialect::Native if features.release < Release::V1_37 && self.gang.required.is_some() => {
                Some("placement-based pod group scheduling limitation")
            }
            Dialect::Native if features.groups_preempt() => Some("workload aware preemption enabled"),
            Dialect::Native => None,
            _ => Some(""),
        }
    }
}

impl Failure<'_> {
    /// For the group's condition.
    pub fn of_group(&self) -> String {
        let (gang, fitting) = (self.party.gang, self.placed + self.seats.len());
        if gang.id.dialect != Dialect::Native {
            return format!("pod group {} is unschedulable: {}", gang.id, self.in_plain_words());
        }
        let mut message = match self.features.release {
            Release::V1_37 => {
                format!("minCount ({}) cannot be satisfied: {fitting} scheduled, 0 remaining", gang.min_members)
            }
            _ => UNSCHEDULABLE.into(),
        };
        if gang.required.is_some() {
            message = format!("0/{} placements are available, first placement status: {message}", self.domain_count);
        }
        match (self.features.release, self.victim_count) {
            (Release::V1_37, Some(count)) => {
                format!("{message}, pod group preemption: found a placement for podgroup, preempting {count} victims")
            }
            _ => message,
        }
    }

    /// For a member that found a node.
    pub fn of_fitting_member(&self) -> String {
        let is_plain = self.party.gang.id.dialect != Dialect::Native || self.party.gang.required.is_some();
        match (self.features.groups_preempt(), self.victim_count) {
            _ if is_plain || self.features.release >= Release::V1_37 => self.of_group(),
            (true, Some(_)) => UNSCHEDULABLE.into(),
            (false, Some(_)) => format!("{UNSCHEDULABLE}, pod group is waiting for preemption to complete"),
            (_, None) => format!("{UNSCHEDULABLE}, {AWAITS_OTHERS}"),
        }
    }

    pub fn in_plain_words(&self) -> String {
        if let Some(objection) = &self.objection {
            return objection.clone();
        }
        let (party, seated) = (self.party, self.seats.len());
        let seated_of = |role| self.seats.iter().filter(|seat| role_of(&seat.pod) == Some(role)).count();
        let short_role = party.needed_by_role.iter().find(|&(&role, &needed)| seated_of(role) < needed);
        let more = if self.placed > 0 { " more" } else { "" };
        let count = match short_role.filter(|_| seated >= party.needed) {
            Some((role, needed)) => {
                format!("it needs {needed}{more} of its {role} pods, and there is room for {}", seated_of(role))
            }
            None => format!("it needs {}{more} of its pods, and there is room for {seated}", party.needed),
        };
        match (&party.gang.required, self.domain) {
            (None, _) => count,
            (Some(level), Some(domain)) => format!("{count} in {domain}, the most in any one {level}"),
            (Some(level), None) => format!("it must be in one {level}, and no node is in any"),
        }
    }
}
