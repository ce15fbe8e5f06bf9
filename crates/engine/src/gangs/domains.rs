//! The domains among which a gang chooses, and how full each would be.
//!
//! The scores must equal those of `topologyaware`, `podgrouppodscount` and `noderesources` at the placement points.

use std::cmp::Reverse;
use std::sync::Arc;

use saihai_objects::{Pod, Text, is_scalar_resource};

use super::gang::{Gang, Level};
use super::hyper_nodes;
use super::reach::Reach;
use super::seating::{Order, Party, Seat};
use crate::cluster::GaugeId;
use crate::node_set::BLOCK;
use crate::{Cluster, MAX_SCORE, NodeId, NodeSet, Scheduler};

#[derive(Clone)]
pub(super) struct Domain {
    pub name: Text,
    pub nodes: NodeSet,
}

/// By name. Once a member is on a node, only those that have that node are left.
pub(super) fn domains(level: &Level, gang: &Gang, cluster: &mut Cluster) -> Vec<Domain> {
    let mut domains: Vec<Domain> = match level {
        Level::Label(key) => {
            let topology = cluster.topology_of(key);
            let topology = cluster.topology(topology);
            topology
                .domains()
                .map(|id| Domain { name: topology.value(id).clone(), nodes: topology.nodes_in(id) })
                .collect()
        }
        Level::Tier(highest) => {
            let branches = hyper_nodes::branches(cluster);
            let low = branches.iter().filter(|branch| branch.tier <= *highest);
            low.map(|branch| Domain { name: branch.name.clone(), nodes: branch.nodes.clone() }).collect()
        }
    };
    for (_, member) in cluster.ledger().into_iter().flat_map(|ledger| ledger.members(&gang.id)) {
        domains.retain(|domain| domain.nodes.contains(member.node));
    }
    domains.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    domains
}

/// One of the resources that NodeResourcesFit scores.
struct Weighed {
    gauge: GaugeId,
    weight: i64,
    /// What each member adds.
    requests: Vec<i64>,
}

/// What a domain has of each such resource, and what its pods request.
struct Fill(Vec<(f64, f64)>);

impl Fill {
    fn of(domain: &Domain, resources: &[Weighed], cluster: &Cluster) -> Self {
        let of_resource = |resource: &Weighed| {
            let gauge = cluster.gauges.get(resource.gauge);
            domain.nodes.iter().map(|node| (node / BLOCK, node % BLOCK)).fold(
                (0.0, 0.0),
                |(size, used), (block, lane)| {
                    (size + gauge.allocatable[block][lane], used + gauge.non_zero_requested[block][lane])
                },
            )
        };
        Self(resources.iter().map(of_resource).collect())
    }

    /// MostAllocated, with the domain as one big node.
    fn score(&self, resources: &[Weighed], added: impl Fn(&[i64]) -> i128) -> i64 {
        let (mut sum, mut weights) = (0, 0);
        for (resource, &(size, used)) in resources.iter().zip(&self.0).filter(|(_, (size, _))| *size > 0.0) {
            let taken = (used as i128 + added(&resource.requests)).min(size as i128);
            sum += resource.weight * (taken * i128::from(MAX_SCORE) / size as i128) as i64;
            weights += resource.weight;
        }
        sum / weights.max(1)
    }
}

impl Scheduler {
    /// The nodes to which the further pods of a gang that has started are confined.
    pub fn nodes_of_required_domain(&mut self, gang: &Gang) -> Option<NodeSet> {
        let possible = domains(gang.required.as_ref()?, gang, &mut self.cluster);
        possible.into_iter().map(|domain| domain.nodes).max_by_key(NodeSet::len)
    }

    /// The closest of the domains that the gang asks for, in which all its placed pods are.
    pub fn domain_of(&mut self, gang: &Gang) -> Option<Text> {
        let mut levels = gang.preferred.iter().chain(&gang.required);
        levels
            .find_map(|level| domains(level, gang, &mut self.cluster).into_iter().min_by_key(|own| own.nodes.len()))
            .map(|own| own.name)
    }

    /// The level of which the gang must keep to one domain, if its pods and this node are not all in one.
    pub fn level_broken_by(&mut self, gang: &Gang, node: NodeId) -> Option<Level> {
        let level = gang.required.as_ref()?;
        domains(level, gang, &mut self.cluster).iter().all(|own| !own.nodes.contains(node)).then(|| level.clone())
    }

    fn weighed_resources(&mut self, members: &[Arc<Pod>]) -> Vec<Weighed> {
        let profile = members.first().and_then(|pod| self.profile_of(pod));
        let configured =
            profile.map(|own| Vec::from_iter(own.enabled().flat_map(|place| own.plugin(place).scored_resources())));
        let shapes = Vec::from_iter(members.iter().map(|pod| self.cluster.resident(pod.clone()).shape));
        let weigh = |(name, weight): (Text, i64)| {
            let requests = Vec::from_iter(shapes.iter().map(|shape| shape.scored_requests.get(&name)));
            let counts = !is_scalar_resource(&name) || requests.iter().any(|&amount| amount > 0);
            counts.then(|| Weighed { gauge: self.cluster.gauge(&name), weight, requests })
        };
        configured.into_iter().flatten().filter_map(weigh).collect()
    }

    /// The best domain that takes `fewest` members or more and contents the gang, with its seats, which are not taken.
    pub(super) fn best_domain(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        mut domains: Vec<Domain>,
        fewest: usize,
    ) -> Option<(Domain, Vec<Seat>)> {
        let profiles = self.profiles().clone();
        let reach = Reach::of(party.members, &profiles, &mut self.cluster);
        domains.retain(|domain| reach.within(&domain.nodes, &self.cluster) >= fewest);
        let resources = self.weighed_resources(party.members);
        let of_all = |requests: &[i64]| requests.iter().copied().map(i128::from).sum();
        let with_fill = |domain| (Fill::of(&domain, &resources, &self.cluster), domain);
        let mut domains = Vec::from_iter(domains.into_iter().map(with_fill));
        let is_nominated = |domain: &Domain| party.nominated.iter().flatten().any(|&node| domain.nodes.contains(node));
        domains.sort_by_cached_key(|(fill, domain)| Reverse((is_nominated(domain), fill.score(&resources, of_all))));

        let mut fitting = Vec::new();
        for (fill, domain) in domains {
            let checkpoint = self.cluster.checkpoint();
            let seats = self.seat_in_any_order(party, orders, Some(&domain.nodes));
            self.cluster.roll_back(checkpoint);
            if seats.len() < fewest || !party.is_content_with(seats.iter().map(|seat| seat.member)) {
                continue;
            }
            let of_seated = |requests: &[i64]| seats.iter().map(|seat| i128::from(requests[seat.member])).sum();
            // No later domain takes more members or is fuller. And room that was made for the gang is to be used.
            let is_unbeatable = seats.len() == party.members.len() || is_nominated(&domain);
            fitting.push((fill.score(&resources, of_seated), domain, seats));
            if is_unbeatable {
                break;
            }
        }
        let placed = self.cluster.placed_member_count(&party.gang.id);
        let most = placed + fitting.iter().map(|(.., seats)| seats.len()).max()?;
        let total = |(fullness, _, seats): &(i64, Domain, Vec<Seat>)| {
            Reverse(fullness + MAX_SCORE * (placed + seats.len()) as i64 / most as i64)
        };
        fitting.into_iter().min_by_key(total).map(|(_, domain, seats)| (domain, seats))
    }

    /// The domain that could take the most members, for saying how near the gang is to fitting.
    pub(super) fn roomiest_domain(
        &mut self,
        party: &Party<'_>,
        orders: &[Order],
        domains: &[Domain],
    ) -> Option<Domain> {
        let profiles = self.profiles().clone();
        let reach = Reach::of(party.members, &profiles, &mut self.cluster);
        let mut bounded = Vec::from_iter(domains.iter().map(|own| (reach.within(&own.nodes, &self.cluster), own)));
        bounded.sort_by_cached_key(|(bound, domain)| {
            Reverse((*bound, domain.nodes.iter().filter(|&node| reach.is_meant_for(node)).count()))
        });
        let mut best: Option<(usize, &Domain)> = None;
        for (bound, domain) in bounded {
            if best.is_some_and(|(seated, _)| seated >= bound) {
                break;
            }
            let checkpoint = self.cluster.checkpoint();
            let seated = self.seat_in_any_order(party, orders, Some(&domain.nodes)).len();
            self.cluster.roll_back(checkpoint);
            best = best.filter(|(most, _)| *most >= seated).or(Some((seated, domain)));
        }
        best.map(|(_, domain)| domain.clone())
    }
}
