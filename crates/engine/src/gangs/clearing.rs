//! Which pods must leave for a whole gang to fit: for preemption, for holding room, and for advice.
//!
//! All that may leave some nodes are taken off, and the gang is seated. Then they come back unit by unit, as long as
//! the members that they displace find other seats. What is left is proved once more from the start.

use std::sync::Arc;

use saihai_objects::{Key, Kind, Pod, PodGroup, Text};

use super::domains::Domain;
use super::gang::{Dialect, Gang, GangId};
use super::reach::Reach;
use super::seating::{Order, Party, Seat};
use super::victims::{Removable, Unit, units_on, whole_gang_of};
use crate::{Cluster, FollowUp, Harm, Importance, NodeId, NodeSet, Preemption, Remedy, Room, Scheduler};

/// The most promising nodes are cleared first: this many, or one for each member. As many as a lone pod looks at.
const FIRST_NODES: usize = 100;
/// If that is not enough, their number is doubled so often.
const MAX_DOUBLINGS: u32 = 3;
const MAX_DOMAINS: usize = 8;
/// The most decisions for checking every seat after each unit's return.
const MAX_THOROUGH_DECISIONS: usize = 100_000;

/// Pods whose leaving is proved to let a gang fit.
#[derive(Clone, Debug)]
pub struct Clearance {
    /// The members that then get a node, each with it.
    pub nominations: Vec<(Arc<Pod>, Text)>,
    /// They may be on other nodes than those.
    pub victims: Vec<Arc<Pod>>,
    /// How many units of them a PodDisruptionBudget would have spared.
    pub violations: usize,
    pub domain: Option<Text>,
}

impl Clearance {
    fn harm(&self) -> Harm {
        let unharmed = Vec::from_iter(self.victims.iter().filter(|victim| !victim.meta.is_terminating()));
        Harm::of(self.violations, unharmed.into_iter().map(|victim| Importance::of(victim)))
    }
}

/// What a node offers without the pods that may leave it. The fields count in their order, and less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Prospect {
    is_useless: bool,
    highest_priority: Option<i32>,
    victims_for_each_place: usize,
    node: NodeId,
    places: usize,
}

fn prospect(
    node: NodeId,
    reach: &Reach<'_>,
    removable: Removable<'_>,
    has_native_groups: bool,
    cluster: &Cluster,
) -> Prospect {
    let info = cluster.node(node);
    let mut room = Room { pods: info.node.max_pods, free: info.node.allocatable.clone() };
    let (mut highest_priority, mut victims) = (None, 0usize);
    for resident in &info.residents {
        // A native group's own priority may be lower than that of its pods.
        let may_be_low = resident.priority() <= removable.up_to_priority
            || (has_native_groups && resident.pod.spec.scheduling_group.is_some());
        if may_be_low && (removable.test)(&resident.pod) {
            (highest_priority, victims) = (highest_priority.max(Some(resident.priority())), victims + 1);
        } else {
            room.pods -= 1;
            room.free.subtract(&resident.shape.footprint.requests);
        }
    }
    let places = reach.on(node, &room);
    Prospect {
        is_useless: places == 0,
        highest_priority,
        victims_for_each_place: victims.div_ceil(places.max(1)),
        node,
        places,
    }
}

impl Party<'_> {
    pub fn priority(&self) -> i32 {
        self.gang.priority.or_else(|| self.members.iter().map(|pod| pod.priority()).min()).unwrap_or(0)
    }
}

impl Scheduler {
    /// The least harmful of the `removable` pods whose leaving lets the gang fit. Nothing changes.
    pub fn clear_room_for(&mut self, id: &GangId, members: &[Arc<Pod>], removable: Removable<'_>) -> Option<Clearance> {
        let clear = |scheduler: &mut Self, party: &Party<'_>, orders: &[Order]| {
            let required = scheduler.required_domains(party.gang).ok()?;
            scheduler.clear(party, orders, required.as_deref(), removable)
        };
        self.with_party(id, members, clear).ok()?
    }

    /// Moves the members' nominations to the room that is being made for them.
    pub fn act_on_clearance(&mut self, members: &[Arc<Pod>], clearance: &Clearance) -> FollowUp {
        let withdrawn = members.iter().filter_map(|pod| self.cluster.withdraw_nomination(&pod.meta.key())).collect();
        let mut follow_up = FollowUp { victims: clearance.victims.clone(), withdrawn, ..FollowUp::default() };
        // In this order no member outranks one that has its nomination already.
        let mut falling = Vec::from_iter(&clearance.nominations);
        falling.sort_by_key(|(pod, _)| std::cmp::Reverse(pod.priority()));
        for (pod, node) in falling {
            let Some(node) = self.cluster.node_id(node) else { continue };
            let FollowUp { outranked, withdrawn, .. } = self.nominate_ahead_of_lower_priorities(pod, node);
            follow_up.outranked.extend(outranked);
            follow_up.withdrawn.extend(withdrawn);
        }
        follow_up
    }

    pub(super) fn preempt_for(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        required: Option<&[Domain]>,
    ) -> Option<Clearance> {
        let up_to_priority = party.priority().checked_sub(1)?;
        if self.cluster.lowest_priority()? > up_to_priority && self.cluster.all::<PodGroup>().next().is_none() {
            return None;
        }
        // No more are evicted while those that are on their way out will do.
        let leaving = Removable { up_to_priority, test: &|pod| pod.meta.is_terminating() };
        let has_preempted = party.nominated.iter().any(Option::is_some);
        let awaited = has_preempted.then(|| self.clear(party, orders, required, leaving)).flatten();
        awaited.or_else(|| self.clear(party, orders, required, Removable { up_to_priority, test: &|_| true }))
    }

    /// If a lone pod's preemption would break up a gang, it preempts as a gang of one: that weighs gangs as wholes.
    pub(crate) fn keep_gangs_whole(&mut self, pod: &Arc<Pod>, remedy: &mut Remedy) {
        let Remedy::Preempt(candidates) = remedy else { return };
        let mut victims = candidates.iter().take(1).flat_map(|best| &best.victims);
        if !victims.any(|victim| whole_gang_of(victim, &self.cluster).is_some()) {
            return;
        }
        let gang = Gang::of_at_least(1, &GangId { key: Key::default(), dialect: Dialect::Labels });
        let (members, nominated, needed_by_role) = (std::slice::from_ref(pod), Vec::new(), Default::default());
        let party = Party { gang: &gang, members, nominated, needed: 1, needed_by_role };
        let clearance = self.without_own_nominations(party, |own, party, orders| own.preempt_for(party, orders, None));
        let preemption =
            clearance.and_then(|mut own| Some(Preemption::new(own.nominations.pop()?.1, own.victims, own.violations)));
        *remedy = preemption.map_or(Remedy::WithdrawNomination, |preemption| Remedy::Preempt(vec![preemption]));
    }

    fn clear(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        required: Option<&[Domain]>,
        removable: Removable<'_>,
    ) -> Option<Clearance> {
        let profiles = self.profiles().clone();
        let reach = Reach::of(party.members, &profiles, &mut self.cluster);
        let cluster = &self.cluster;
        let has_native_groups = cluster.all::<PodGroup>().next().is_some();
        let domains = required.map_or(vec![None], |domains| domains.iter().map(Some).collect());
        let mut promising = Vec::new();
        for domain in domains {
            let nodes = domain.map_or(cluster.all_nodes(), |domain| &domain.nodes).iter();
            let meant = nodes.filter(|&node| reach.is_meant_for(node));
            let mut prospects =
                Vec::from_iter(meant.map(|node| prospect(node, &reach, removable, has_native_groups, cluster)));
            prospects.sort_unstable();
            // The worst of the nodes that it takes stands for the domain.
            let mut places = 0;
            let last = prospects.iter().find(|own| {
                places += own.places;
                places >= party.needed
            });
            let to_clear = prospects.iter().filter(|own| own.highest_priority.is_some()).map(|own| own.node);
            promising.extend(last.map(|last| (*last, domain, Vec::from_iter(to_clear))));
        }
        promising.sort_by_key(|(last, ..)| *last);

        let first = FIRST_NODES.max(party.members.len());
        let in_domain = |(_, domain, nodes): (_, Option<&Domain>, Vec<NodeId>)| {
            let counts = (0..=MAX_DOUBLINGS).map(|doublings| first << doublings);
            let mut counts = counts.take_while(|&count| count == first || count / 2 < nodes.len());
            counts.find_map(|count| {
                let units = units_on(&nodes[..count.min(nodes.len())], removable, &party.gang.id, &self.cluster);
                self.choose_among(&units, party, orders, domain)
            })
        };
        promising.into_iter().take(MAX_DOMAINS).filter_map(in_domain).min_by_key(Clearance::harm)
    }

    fn choose_among(
        &mut self,
        units: &[Unit],
        party: &Party<'_>,
        orders: &[Order],
        domain: Option<&Domain>,
    ) -> Option<Clearance> {
        let nodes = domain.map(|domain| &domain.nodes);
        // As a rule a pod bears only on its own node. Affinity, spreading and queues are the exceptions.
        let is_affordable = units.len() * party.members.len() <= MAX_THOROUGH_DECISIONS;
        for is_thorough in [false].into_iter().chain(is_affordable.then_some(true)) {
            let checkpoint = self.cluster.checkpoint();
            let outcome = self.spare_most(units, party, orders, nodes, is_thorough);
            self.cluster.roll_back(checkpoint);
            let (doomed, seats) = outcome?;
            let victims = Vec::from_iter(doomed.iter().flat_map(|unit| &unit.pods).cloned());
            if let Some(nominations) = self.prove(&victims, &seats, party, nodes).filter(|_| !victims.is_empty()) {
                let violations = doomed.iter().filter(|unit| unit.violates_budget).count();
                return Some(Clearance {
                    nominations,
                    victims,
                    violations,
                    domain: domain.map(|own| own.name.clone()),
                });
            }
        }
        None
    }

    /// The units that can't come back, and the seats. `None` if the gang does not fit even without all of them.
    fn spare_most<'u>(
        &mut self,
        units: &'u [Unit],
        party: &Party<'_>,
        orders: &[Order],
        domain: Option<&NodeSet>,
        is_thorough: bool,
    ) -> Option<(Vec<&'u Unit>, Vec<Seat>)> {
        for pod in Some(units).filter(|units| !units.is_empty())?.iter().flat_map(|unit| &unit.pods) {
            self.cluster.remove(Kind::Pod, &pod.meta.key());
        }
        let mut seats = self.seat_in_any_order(party, orders, domain);
        if !party.is_content_with(seats.iter().map(|seat| seat.member)) {
            return None;
        }
        let doomed =
            units.iter().filter(|unit| !self.try_to_spare(unit, &mut seats, party, domain, is_thorough)).collect();
        Some((doomed, seats))
    }

    fn try_to_spare(
        &mut self,
        unit: &Unit,
        seats: &mut Vec<Seat>,
        party: &Party<'_>,
        domain: Option<&NodeSet>,
        is_thorough: bool,
    ) -> bool {
        let homes: NodeSet = unit.pods.iter().filter_map(|pod| self.cluster.node_id(&pod.node_name)).collect();
        let displaced = Vec::from_iter(seats.extract_if(.., |seat| is_thorough || homes.contains(seat.node)));
        let checkpoint = self.cluster.checkpoint();
        displaced.iter().for_each(|seat| self.vacate(seat));
        unit.pods.iter().for_each(|pod| drop(self.cluster.apply(pod.clone())));
        let kept = seats.len();
        seats.extend(self.seat(party, displaced.iter().map(|seat| (seat.member, Some(seat.node))), domain));
        let is_content =
            |seats: &[Seat]| displaced.is_empty() || party.is_content_with(seats.iter().map(|seat| seat.member));
        if !is_content(seats) {
            // A smaller member that had no seat may fit in place of one that lost its own.
            let mut has_tried = vec![false; party.members.len()];
            seats.iter().chain(&displaced).for_each(|seat| has_tried[seat.member] = true);
            let others = (0..party.members.len()).filter(|&member| !has_tried[member]);
            seats.extend(self.seat(party, others.map(|member| (member, None)), domain));
        }
        if is_content(seats) {
            self.cluster.keep(checkpoint);
            return true;
        }
        self.cluster.roll_back(checkpoint);
        seats.splice(kept.., displaced);
        false
    }

    /// Does what the next attempt will, once the victims have gone.
    fn prove(
        &mut self,
        victims: &[Arc<Pod>],
        seats: &[Seat],
        party: &Party<'_>,
        domain: Option<&NodeSet>,
    ) -> Option<Vec<(Arc<Pod>, Text)>> {
        let mut nominated = vec![None; party.members.len()];
        seats.iter().for_each(|seat| nominated[seat.member] = Some(seat.node));
        let party = Party { nominated, needed_by_role: party.needed_by_role.clone(), ..*party };
        let checkpoint = self.cluster.checkpoint();
        victims.iter().for_each(|victim| drop(self.cluster.remove(Kind::Pod, &victim.meta.key())));
        let orders = party.orders(&mut self.cluster);
        let seats = self.seat_in_any_order(&party, &orders, domain);
        self.cluster.roll_back(checkpoint);
        let holds = party.is_content_with(seats.iter().map(|seat| seat.member));
        holds.then(|| seats.into_iter().map(|seat| (seat.pod, seat.placement.node)).collect())
    }
}
