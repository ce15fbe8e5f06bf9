//! Putting a gang's members on nodes, one after another, under a checkpoint.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_objects::{Kind, Pod, PodSpec, Text};

use super::gang::{Gang, role_of};
use crate::{Cluster, Decision, NodeId, NodeSet, Placement, Scheduler, Signature};

/// Among so many members that did not fit, one like the next is looked for.
const FAILURES_REMEMBERED: usize = 8;

/// How an attempt at a member differs from one at a lone pod.
#[derive(Clone, Copy, Default)]
pub(crate) struct Membership<'a> {
    pub domain: Option<&'a NodeSet>,
    /// It wins unscored if it fits, as a nominated node does.
    pub favourite: Option<NodeId>,
    /// The node of the member before it. It wins a tie, which keeps the gang a little closer.
    pub neighbour: Option<NodeId>,
    /// Without, a rejection has no message.
    pub wants_reasons: bool,
    /// Why the member does not preempt for itself.
    pub bar_to_preemption: Option<&'static str>,
}

/// A member with the node that it takes.
pub struct Seat {
    pub pod: Arc<Pod>,
    pub placement: Placement,
    /// Its place among the members.
    pub(super) member: usize,
    pub(super) node: NodeId,
}

/// One attempt at a gang.
pub(super) struct Party<'a> {
    pub gang: &'a Gang,
    /// The pending ones.
    pub members: &'a [Arc<Pod>],
    /// For each, the node where it held room.
    pub nominated: Vec<Option<NodeId>>,
    /// How many of them must be seated. At least one.
    pub needed: usize,
    pub needed_by_role: BTreeMap<&'a Text, usize>,
}

/// A way to go through the members.
pub(super) struct Order {
    pub members: Vec<usize>,
    /// Whether each tries the node where it held room before any other.
    pub honours_nominations: bool,
}

impl Party<'_> {
    pub fn is_content_with(&self, seated: impl ExactSizeIterator<Item = usize> + Clone) -> bool {
        let of_role = |role| seated.clone().filter(|&member| role_of(&self.members[member]) == Some(role)).count();
        seated.len() >= self.needed && self.needed_by_role.iter().all(|(&role, &needed)| of_role(role) >= needed)
    }

    /// The plain order, then the hardest first, then the easiest first, which helps where not all are needed.
    pub fn orders(&self, cluster: &mut Cluster) -> Vec<Order> {
        let plain = Vec::from_iter(0..self.members.len());
        let mut orders = Vec::new();
        if self.nominated.iter().any(Option::is_some) {
            let mut members = plain.clone();
            members.sort_by_key(|&member| self.nominated[member].is_none());
            orders.push(Order { members, honours_nominations: true });
        }
        let mut afresh = vec![plain.clone()];
        if !self.needed_by_role.is_empty() || self.members.iter().any(|pod| pod.spec != self.members[0].spec) {
            let hardness = Vec::from_iter(self.members.iter().map(|pod| hardness(pod, cluster)));
            let (mut hardest, mut easiest) = (plain.clone(), plain);
            hardest.sort_by_key(|&member| Reverse(hardness[member]));
            easiest.sort_by_key(|&member| hardness[member]);
            for order in [hardest, easiest].map(|order| self.with_roles_first(order)) {
                afresh.extend((!afresh.contains(&order)).then_some(order));
            }
        }
        orders.extend(afresh.into_iter().map(|members| Order { members, honours_nominations: false }));
        orders
    }

    /// The members beyond their role's minimum must not take the room of those within another's.
    fn with_roles_first(&self, order: Vec<usize>) -> Vec<usize> {
        let mut needed = self.needed_by_role.clone();
        let is_needed = |&member: &usize| {
            let count = role_of(&self.members[member]).and_then(|role| needed.get_mut(role));
            count.filter(|count| **count > 0).map(|count| *count -= 1).is_some()
        };
        let (first, rest): (Vec<usize>, Vec<usize>) = order.into_iter().partition(is_needed);
        [first, rest].concat()
    }
}

/// Those that are tied to certain nodes, then those with devices, then the large ones.
fn hardness(pod: &Arc<Pod>, cluster: &mut Cluster) -> (usize, i64, i64, i64) {
    let (spec, shape) = (&pod.spec, cluster.resident(pod.clone()).shape);
    let affinity = &spec.affinity;
    let ties = spec.node_selector.len()
        + usize::from(affinity.node_affinity != Default::default())
        + affinity.pod_anti_affinity.required.len()
        + spec.volumes.len()
        + shape.host_ports.len();
    let devices =
        shape.requests.scalars().map(|(_, amount)| amount).fold(spec.resource_claims.len() as i64, i64::saturating_add);
    (ties, devices, shape.requests.cpu, shape.requests.memory)
}

/// Whether another pod's coming can make a node fit this one.
fn may_gain_from_others(spec: &PodSpec) -> bool {
    !spec.affinity.pod_affinity.required.is_empty() || !spec.topology_spread_constraints.is_empty()
}

impl Scheduler {
    /// Seats those that fit. Each comes with the node that it tries first, if any.
    pub(super) fn seat(
        &mut self,
        party: &Party<'_>,
        members: impl IntoIterator<Item = (usize, Option<NodeId>)>,
        domain: Option<&NodeSet>,
    ) -> Vec<Seat> {
        let (mut seats, mut standing) = (Vec::new(), Vec::from_iter(members));
        loop {
            let seated_before = seats.len();
            let mut failures: Vec<Signature> = Vec::new();
            standing.retain(|&(member, favourite)| {
                let pod = &party.members[member];
                if !failures.is_empty() && failures.contains(&self.signature(pod)) {
                    return true;
                }
                let neighbour = seats.last().map(|seat: &Seat| seat.node);
                match self.decide_member(pod, Membership { domain, favourite, neighbour, ..Membership::default() }) {
                    Decision::Fits(placement) => seats.extend(self.sit_down(member, pod, placement)),
                    _ => {
                        failures.extend((failures.len() < FAILURES_REMEMBERED).then(|| self.signature(pod)));
                        return true;
                    }
                }
                false
            });
            standing.retain(|&(member, _)| may_gain_from_others(&party.members[member].spec));
            if standing.is_empty() || seats.len() == seated_before {
                return seats;
            }
        }
    }

    pub(super) fn seat_in_order(&mut self, party: &Party<'_>, order: &Order, domain: Option<&NodeSet>) -> Vec<Seat> {
        let favourite = |member: usize| party.nominated[member].filter(|_| order.honours_nominations);
        self.seat(party, order.members.iter().map(|&member| (member, favourite(member))), domain)
    }

    /// The seats of the first order that contents the gang, or else the most that any gives. They stay taken.
    pub(super) fn seat_in_any_order(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        domain: Option<&NodeSet>,
    ) -> Vec<Seat> {
        let mut most = Vec::new();
        for order in orders {
            let checkpoint = self.cluster.checkpoint();
            let seats = self.seat_in_order(party, order, domain);
            if orders.len() == 1 || party.is_content_with(seats.iter().map(|seat| seat.member)) {
                self.cluster.keep(checkpoint);
                return seats;
            }
            self.cluster.roll_back(checkpoint);
            most = if seats.len() > most.len() { seats } else { most };
        }
        most.iter().for_each(|seat| self.take(seat));
        most
    }

    fn sit_down(&mut self, member: usize, pod: &Arc<Pod>, placement: Placement) -> Option<Seat> {
        let seat = Seat { pod: pod.clone(), member, node: self.cluster.node_id(&placement.node)?, placement };
        self.take(&seat);
        Some(seat)
    }

    /// Its volumes and devices are reserved, and its share of a GPU is in the annotations that it gets.
    pub(super) fn take(&mut self, Seat { pod, placement, .. }: &Seat) {
        for object in &placement.reservation.objects {
            self.cluster.reserve(&pod.meta.key(), object.clone());
        }
        self.cluster.apply(placement.apply_to(pod));
    }

    pub(super) fn vacate(&mut self, Seat { pod, placement, .. }: &Seat) {
        self.cluster.remove(Kind::Pod, &pod.meta.key());
        placement.reservation.objects.iter().for_each(|object| self.cluster.release(&pod.meta.key(), object));
    }
}
