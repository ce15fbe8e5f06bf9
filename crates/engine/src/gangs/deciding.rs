//! One attempt at a whole gang.

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_objects::{Pod, PreemptionPolicy, Text};

use super::clearing::Clearance;
use super::domains::{Domain, domains};
use super::gang::{Dialect, Gang, GangId, NotTried, role_of};
use super::plugin;
use super::seating::{Membership, Order, Party, Seat};
use super::wording::Failure;
use crate::plugins::default_preemption;
use crate::{Decision, FitError, NodeSet, Release, Remedy, Scheduler, Signature};

pub struct GangDecision {
    pub gang: Gang,
    /// To be committed in this order. Empty if the gang does not fit.
    pub seats: Vec<Seat>,
    /// The other members, each with its answer, which is never a node. They preempt only through `clearance`.
    pub left: Vec<(Arc<Pod>, Decision)>,
    /// The best there is, of a gang that keeps to one.
    pub domain: Option<Text>,
    /// `None` if it has its minimum.
    pub shortfall: Option<Shortfall>,
    /// The preemption after which it is proved to fit.
    pub clearance: Option<Clearance>,
}

pub struct Shortfall {
    /// For the group's condition.
    pub message: String,
    /// The same for people, whatever the dialect.
    pub in_plain_words: String,
    /// The members that found a node, which they don't get.
    pub fitting: Vec<Seat>,
    /// Those of the domain, if it keeps to one.
    pub nodes: Option<NodeSet>,
}

impl Scheduler {
    /// Where the gang's pending `members` should go. Those that preEnqueue holds must be left out. Nothing changes.
    pub fn decide_gang(
        &mut self,
        id: &GangId,
        members: &[Arc<Pod>],
        may_preempt: bool,
    ) -> Result<GangDecision, NotTried> {
        self.with_party(id, members, |scheduler, party, orders| scheduler.decide_party(party, orders, may_preempt))?
    }

    /// Whether [`Self::decide_gang`] would try the gang.
    pub fn admit_gang(&self, id: &GangId, members: &[Arc<Pod>]) -> Result<(), NotTried> {
        self.needs(&Gang::read(id, members, &self.cluster)?, members).map(drop)
    }

    /// Does `work` if the gang can be tried, with its own nominations out of its way, and rolls everything back.
    pub(super) fn with_party<T>(
        &mut self,
        id: &GangId,
        members: &[Arc<Pod>],
        work: impl FnOnce(&mut Self, &Party<'_>, &[Order]) -> T,
    ) -> Result<T, NotTried> {
        let gang = Gang::read(id, members, &self.cluster)?;
        self.check_agreement(&gang, members)?;
        let (needed, needed_by_role) = self.needs(&gang, members)?;
        let party = Party { gang: &gang, members, nominated: Vec::new(), needed, needed_by_role };
        Ok(self.without_own_nominations(party, work))
    }

    pub(super) fn without_own_nominations<T>(
        &mut self,
        mut party: Party<'_>,
        work: impl FnOnce(&mut Self, &Party<'_>, &[Order]) -> T,
    ) -> T {
        let checkpoint = self.cluster.checkpoint();
        for pod in party.members {
            let node = self.cluster.has_nominees().then(|| self.cluster.nominated_node(&pod.meta.key())).flatten();
            node.inspect(|_| drop(self.cluster.withdraw_nomination(&pod.meta.key())));
            party.nominated.push(node);
        }
        let orders = party.orders(&mut self.cluster);
        let outcome = work(self, &party, &orders);
        self.cluster.roll_back(checkpoint);
        outcome
    }

    fn check_agreement(&self, gang: &Gang, members: &[Arc<Pod>]) -> Result<(), NotTried> {
        let Some(first) = members.first() else { return Ok(()) };
        let must = |what: String| {
            Err(NotTried::Invalid(format!("all pods in a single pod group should have the same {what}")))
        };
        if let Some(other) = members.iter().find(|pod| pod.scheduler_name() != first.scheduler_name()) {
            return must(format!(
                ".spec.schedulerName set, got: {:?} and {:?}",
                first.scheduler_name(),
                other.scheduler_name()
            ));
        }
        let Some(priority) = gang.priority.filter(|_| self.cluster.features().release >= Release::V1_37) else {
            return Ok(());
        };
        for pod in members.iter().chain(self.cluster.placed_members(&gang.id)) {
            let (policy, of_first) = (pod.spec.preemption_policy, first.spec.preemption_policy);
            if pod.priority() != priority {
                return must(format!("priority as the pod group's priority, got {} and {priority}", pod.priority()));
            } else if policy != of_first {
                return must(format!("preemption policy, got {of_first:?} and {policy:?}"));
            }
        }
        Ok(())
    }

    /// How many more members it takes, in all and of each role.
    fn needs<'a>(&self, gang: &'a Gang, members: &[Arc<Pod>]) -> Result<(usize, BTreeMap<&'a Text, usize>), NotTried> {
        let placed = self.cluster.placed_member_count(&gang.id);
        let needed = gang.min_members.saturating_sub(placed).max(1);
        let mut needed_by_role = BTreeMap::new();
        let mut lack = (members.len() < needed).then(|| match gang.id.dialect {
            Dialect::Native => "waiting for minCount pods from a gang to appear in scheduling queue".into(),
            _ => format!(
                "the pod group {} needs {} pods, and has {} that can be tried",
                gang.id,
                gang.min_members,
                placed + members.len()
            ),
        });
        for (role, &least) in &gang.min_by_role {
            let on_nodes = self.cluster.ledger().into_iter().flat_map(|ledger| ledger.members(&gang.id));
            let placed = on_nodes.filter(|(_, member)| member.role.as_ref() == Some(role)).count();
            let all = placed + members.iter().filter(|pod| role_of(pod) == Some(role)).count();
            if all < least {
                lack.get_or_insert_with(|| {
                    format!("the pod group {} needs {least} {role} pods, and has {all} that can be tried", gang.id)
                });
            }
            needed_by_role.extend((least > placed).then(|| (role, least - placed)));
        }
        lack.map_or(Ok((needed, needed_by_role)), |lack| Err(NotTried::Incomplete(lack)))
    }

    /// The domains of which the gang must take one. `None` if it may go anywhere.
    pub(super) fn required_domains(&mut self, gang: &Gang) -> Result<Option<Vec<Domain>>, NotTried> {
        let Some(level) = &gang.required else { return Ok(None) };
        let domains = domains(level, gang, &mut self.cluster);
        if domains.is_empty() && self.cluster.placed_member_count(&gang.id) > 0 {
            let problem =
                format!("cannot determine domain for already scheduled pods: they are not all in one {level}");
            return Err(NotTried::Invalid(problem));
        }
        Ok(Some(domains))
    }

    fn decide_party(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        may_preempt: bool,
    ) -> Result<GangDecision, NotTried> {
        let gang = party.gang;
        let required = self.required_domains(gang)?;
        let untouched = self.cluster.checkpoint();
        let (domain, mut seats) = self.seat_closest(party, orders, required.as_deref());
        let mut left = self.answers_for_the_rest(party, &seats, domain.as_ref(), required.is_some());
        let has_plugin = party.members.first().and_then(|pod| self.profile_of(pod)).is_some_and(|own| own.has_gangs);
        let first_left = left.first().filter(|_| has_plugin).map(|(pod, _)| self.cluster.resident(pod.clone()));
        let objection = first_left.and_then(|pod| plugin::objection(&pod, &self.cluster));
        self.cluster.roll_back(untouched);

        let (domain, nodes) = domain.map(|domain| (domain.name, domain.nodes)).unzip();
        let mut decision = GangDecision {
            gang: gang.clone(),
            seats: Vec::new(),
            left: Vec::new(),
            domain,
            shortfall: None,
            clearance: None,
        };
        if party.is_content_with(seats.iter().map(|seat| seat.member)) {
            return Ok(GangDecision { seats, left, ..decision });
        }
        let (placed, features) = (self.cluster.placed_member_count(&gang.id), self.cluster.features());
        let has_its_minimum = placed >= gang.min_members && party.needed_by_role.is_empty();
        // As upstream, a native gang preempts for its minimum and no further.
        let is_sated = has_its_minimum && gang.min_members > 1 && gang.priority.is_some();
        if may_preempt && !is_sated && self.may_preempt_for(party) {
            decision.clearance = self.preempt_for(party, orders, required.as_deref());
        }
        if !has_its_minimum {
            let failure = Failure {
                party,
                seats: &seats,
                placed,
                objection,
                domain: decision.domain.as_ref(),
                domain_count: required.map_or(0, |domains| domains.len()),
                victim_count: decision.clearance.as_ref().map(|clearance| clearance.victims.len()),
                features,
            };
            let (message, in_plain_words) = (failure.of_group(), failure.in_plain_words());
            tell_of_the_gang(&mut left, &failure);
            decision.shortfall =
                Some(Shortfall { message, in_plain_words, fitting: std::mem::take(&mut seats), nodes });
        }
        Ok(GangDecision { left, ..decision })
    }

    fn may_preempt_for(&self, party: &Party<'_>) -> bool {
        let has_plugin = |pod| self.profile_of(pod).is_some_and(|profile| profile.spec.uses(default_preemption::NAME));
        party.gang.may_preempt
            && party.members.first().is_some_and(|pod| has_plugin(pod))
            && party.members.iter().all(|pod| pod.spec.preemption_policy != PreemptionPolicy::Never)
    }

    /// Takes the seats of the closest domain that contents the gang, or else as many as there are.
    fn seat_closest(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        required: Option<&[Domain]>,
    ) -> (Option<Domain>, Vec<Seat>) {
        // A preferred domain that left members out would be worse than none.
        let in_preferred = party.gang.preferred.iter().find_map(|level| {
            let mut close = domains(level, party.gang, &mut self.cluster);
            if let Some(required) = required {
                close =
                    close.iter().flat_map(|own| required.iter().filter_map(|outer| part_within(own, outer))).collect();
            }
            self.best_domain(party, orders, close, party.members.len())
        });
        let best = in_preferred.or_else(|| self.best_domain(party, orders, required?.to_vec(), party.needed));
        if let Some((domain, seats)) = best {
            seats.iter().for_each(|seat| self.take(seat));
            return (Some(domain), seats);
        }
        match required.map(|domains| self.roomiest_domain(party, orders, domains)) {
            None => (None, self.seat_in_any_order(party, orders, None)),
            Some(None) => (None, Vec::new()),
            Some(Some(domain)) => {
                let seats = self.seat_in_any_order(party, orders, Some(&domain.nodes));
                (Some(domain), seats)
            }
        }
    }

    /// Why each member without a seat has none, while the others have theirs.
    fn answers_for_the_rest(
        &mut self,
        party: &Party<'_>,
        seats: &[Seat],
        domain: Option<&Domain>,
        is_confined: bool,
    ) -> Vec<(Arc<Pod>, Decision)> {
        let mut is_seated = vec![false; party.members.len()];
        seats.iter().for_each(|seat| is_seated[seat.member] = true);
        let membership = Membership {
            domain: domain.map(|domain| &domain.nodes),
            favourite: None,
            neighbour: None,
            wants_reasons: true,
            bar_to_preemption: party.bar_to_preemption(self.cluster.features()),
        };
        let mut last: Option<(Signature, FitError)> = None;
        let answer = |(pod, _): (&Arc<Pod>, bool)| {
            let signature = self.signature(pod);
            let decision = match last.take().filter(|(known, _)| *known == signature) {
                Some((_, failure)) => Decision::Unschedulable(failure),
                None if is_confined && domain.is_none() => Decision::Unschedulable(FitError::saying(String::new())),
                None => self.decide_member(pod, membership),
            };
            let decision = match decision {
                Decision::Fits(_) => Decision::Unschedulable(FitError::saying("it is to be tried again".into())),
                Decision::Unschedulable(mut failure) => {
                    if !matches!(failure.remedy, Remedy::Deallocate(_)) {
                        failure.remedy = Remedy::None;
                    }
                    last = Some((signature, failure.clone()));
                    Decision::Unschedulable(failure)
                }
                other => other,
            };
            (pod.clone(), decision)
        };
        party.members.iter().zip(is_seated).filter(|(_, is_seated)| !is_seated).map(answer).collect()
    }
}

fn part_within(inner: &Domain, outer: &Domain) -> Option<Domain> {
    inner
        .nodes
        .intersects(&outer.nodes)
        .then(|| Domain { name: inner.name.clone(), nodes: inner.nodes.intersection(&outer.nodes) })
}

/// Adds the members that found a node to those that are left, and says to all what it is that failed.
fn tell_of_the_gang(left: &mut Vec<(Arc<Pod>, Decision)>, failure: &Failure<'_>) {
    let (of_group, is_native) = (failure.of_group(), failure.party.gang.id.dialect == Dialect::Native);
    for (_, decision) in left.iter_mut() {
        match decision {
            Decision::Unschedulable(own) if own.message.is_empty() || failure.objection.is_some() => {
                own.message = of_group.clone()
            }
            Decision::Unschedulable(own) if !is_native => own.message = format!("{of_group}; {}", own.message),
            _ => {}
        }
    }
    let of_fitting = FitError::saying(failure.of_fitting_member());
    left.splice(0..0, failure.seats.iter().map(|seat| (seat.pod.clone(), Decision::Unschedulable(of_fitting.clone()))));
}
