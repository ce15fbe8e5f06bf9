//! Has the engine place every pod on a plan's nodes: in several orders, and again after each loss that it must survive.

use std::collections::{BTreeMap, BTreeSet};

use saihai_analysis::is_tied_to_node;
use saihai_analysis::usage::{self, Usage};
use saihai_engine::cluster::Fork;
use saihai_engine::{Cluster, Decision, Scheduler};
use saihai_objects::{Key, Kind, Text};

use super::Survive;
use super::load::Load;
use super::machines::Blank;
use super::mixes::Mix;
use super::problem::Problem;
use crate::prices::{PodBilling, pool_of};

/// A small cluster is tried in many orders, since one pod weighs more there. A large one averages out by itself.
const PLACEMENTS_FOR_SHUFFLES: usize = 16_000;
const MAX_SHUFFLES: usize = 16;
/// Looking into more of the pods that fit nowhere would tell nothing new.
const MAX_DIAGNOSED: usize = 2000;
const MAX_FAILED_LOSSES: usize = 50;

#[derive(Clone, Default)]
pub struct Proof {
    pub orders: usize,
    /// In any one random order.
    pub most_pending: usize,
    pub losses: usize,
    /// The tenants that some loss leaves with no place, however many nodes there are.
    pub exposed: BTreeSet<usize>,
    pub usage: BTreeMap<Text, Usage>,
}

/// Empty unless a diagnosis was asked for.
#[derive(Default)]
pub struct Failure {
    /// For a group and a zone, the loads of the pods that a new node there would take.
    pub shortages: BTreeMap<(usize, usize), Vec<Load>>,
    /// The tenants that no new node would take, with the scheduler's message.
    pub stuck: Vec<(usize, String)>,
}

pub struct Trials<'a> {
    problem: &'a Problem<'a>,
    tries_random_orders: bool,
    /// Decisions made and pods indexed so far. Effort is measured in these, so that the plan does not hang on the clock.
    pub work: usize,
    pub diagnoses: bool,
    /// For a last look at a plan, in orders that the search has not seen.
    pub is_checking: bool,
}

fn add_node(cluster: &mut Cluster, blank: &Blank, name: &Text) {
    blank.template.add_to(cluster, name);
    for (number, pod) in blank.pods.iter().enumerate() {
        let mut pod = pod.on_node(name.clone());
        pod.meta.name = format!("{name} {number}").into();
        cluster.apply(pod);
    }
}

impl<'a> Trials<'a> {
    pub fn new(problem: &'a Problem<'a>, tries_random_orders: bool) -> Self {
        Self { problem, tries_random_orders, work: 0, diagnoses: true, is_checking: false }
    }

    pub fn run(&mut self, plan: &[Mix]) -> Result<Proof, Failure> {
        let (empty, mut proof) = (self.build(plan), Proof { orders: 1, ..Proof::default() });
        let (mut packed, tries_random_orders) = (self.largest_first(&empty, 0)?, self.tries_random_orders);
        let shuffles = (PLACEMENTS_FOR_SHUFFLES / self.problem.movers.len().max(1)).clamp(1, MAX_SHUFFLES);
        let first = if self.is_checking { MAX_SHUFFLES } else { 0 };
        for round in (first..first + shuffles).filter(|_| tries_random_orders) {
            proof.most_pending = proof.most_pending.max(self.at_random(&empty, round)?);
            proof.orders += 1;
            if round % 2 == 1 {
                self.largest_first(&empty, round)?;
                proof.orders += 1;
            }
        }
        proof.usage = usage::by(&mut packed.cluster, pool_of);
        self.survive_losses(&mut packed, &mut proof)?;
        Ok(proof)
    }

    fn largest_first(&mut self, empty: &Fork, round: usize) -> Result<Scheduler, Failure> {
        let (mut scheduler, left) = self.fill(empty, &self.problem.movers, round, vec![0; self.problem.groups.len()]);
        if left.is_empty() { Ok(scheduler) } else { Err(self.diagnose(&mut scheduler, &left)) }
    }

    /// Returns how many pods are left. Each group has its own allowance, or a small one could lose all its pods.
    fn at_random(&mut self, empty: &Fork, round: usize) -> Result<usize, Failure> {
        let Problem { movers, groups, group_of, settings, .. } = self.problem;
        let mut order = movers.clone();
        fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
        // The search aims at half of what is allowed, which leaves room for the orders that it has not seen.
        let share = settings.pending_percent / if self.is_checking { 100.0 } else { 200.0 };
        let allowance = |pods: usize| (share * pods as f64) as usize;
        let allowed = Vec::from_iter(groups.iter().map(|group| allowance(group.tenants.len())));
        let (mut scheduler, mut left) = self.fill(empty, &order, round, allowed.clone());
        let (pending, mut counts) = (left.len(), vec![0; groups.len()]);
        left.iter().filter_map(|&tenant| group_of[tenant]).for_each(|group| counts[group] += 1);
        left.retain(|&tenant| group_of[tenant].is_some_and(|group| counts[group] > allowed[group]));
        if left.is_empty() { Ok(pending) } else { Err(self.diagnose(&mut scheduler, &left)) }
    }

    fn build(&mut self, plan: &[Mix]) -> Fork {
        let mut cluster = self.problem.base.clone().into_cluster();
        for (group, mix) in self.problem.groups.iter().zip(plan) {
            for (&(zone, machine), &count) in &mix.0 {
                for _ in 0..count {
                    // No real name has a space.
                    let name = format!("new {}", cluster.node_count()).into();
                    add_node(&mut cluster, &group.machines[machine].blanks[zone], &name);
                }
            }
        }
        self.work += cluster.node_count() + 1;
        cluster.fork()
    }

    /// Returns the tenants that are left. Ties fall differently in each round.
    fn fill(
        &mut self,
        empty: &Fork,
        order: &[usize],
        round: usize,
        mut allowed: Vec<usize>,
    ) -> (Scheduler, Vec<usize>) {
        let mut scheduler = Scheduler::new(self.problem.inventory.profiles.clone(), empty.clone().into_cluster());
        (0..round).for_each(|_| scheduler.redraw_ties());
        self.work += scheduler.cluster.placed_pod_count() / 4;
        let mut left = Vec::new();
        for &tenant in order {
            if self.place(&mut scheduler, tenant) {
                continue;
            }
            left.push(tenant);
            // A pod that waits for its companions may yet fit. For any other, the plan is all but lost.
            let waits = !self.problem.inventory.tenants[tenant].pod.spec.affinity.pod_affinity.required.is_empty();
            if let Some(group) = self.problem.group_of[tenant].filter(|_| !self.diagnoses && !waits) {
                let Some(rest) = allowed[group].checked_sub(1) else { return (scheduler, left) };
                allowed[group] = rest;
            }
        }
        self.place_until_none_fits(&mut scheduler, &mut left);
        (scheduler, left)
    }

    fn place_until_none_fits(&mut self, scheduler: &mut Scheduler, tenants: &mut Vec<usize>) {
        let mut before = usize::MAX;
        while tenants.len() < before {
            before = tenants.len();
            tenants.retain(|&tenant| !self.place(scheduler, tenant));
        }
    }

    fn place(&mut self, scheduler: &mut Scheduler, tenant: usize) -> bool {
        self.work += 1;
        let pod = &self.problem.inventory.tenants[tenant].pod;
        let Decision::Fits(placement) = scheduler.decide(pod, None) else { return false };
        scheduler.commit(pod, &placement);
        true
    }

    fn survive_losses(&mut self, scheduler: &mut Scheduler, proof: &mut Proof) -> Result<(), Failure> {
        let (mut losses, mut zones) = (Vec::new(), BTreeMap::<Option<Text>, Vec<Text>>::new());
        let survive = self.problem.settings.survive;
        for (_, info) in scheduler.cluster.nodes().filter(|(_, info)| PodBilling::of(&info.node).is_none()) {
            if survive == Survive::Zone {
                zones.entry(info.node.zone().cloned()).or_default().push(info.name().clone());
            }
            // Zones alone would not do: a pod that is lost with its zone should still outlive its node.
            if survive != Survive::None {
                let offered = Load::new(&info.node.allocatable, 0, 0);
                let sizes = info.pods().map(|pod| Load::new(&pod.spec.requests(), 0, 0).size_among(offered));
                losses.push((sizes.fold(0.0, f64::max), info.name().clone()));
            }
        }
        // The nodes with the largest pods come first, since a plan that fails had better do so soon.
        losses.sort_by(|a, b| b.0.total_cmp(&a.0));
        let losses = losses.into_iter().map(|(_, node)| (None, vec![node]));
        let (mut failure, mut failed) = (Failure::default(), 0);
        for (zone, nodes) in zones.into_iter().map(|(zone, nodes)| (Some(zone), nodes)).chain(losses) {
            let checkpoint = scheduler.cluster.checkpoint();
            let mut displaced = self.remove(&mut scheduler.cluster, &nodes);
            self.place_until_none_fits(scheduler, &mut displaced);
            if !displaced.is_empty() {
                let shortages = self.look_into(scheduler, &displaced, zone.as_ref()).shortages;
                failed += usize::from(!shortages.is_empty());
                failure.shortages.extend(shortages);
                if failed > if self.diagnoses { MAX_FAILED_LOSSES } else { 0 } {
                    break;
                }
                proof.exposed.extend(displaced);
            }
            scheduler.cluster.roll_back(checkpoint);
            proof.losses += 1;
        }
        if failed > 0 { Err(failure) } else { Ok(()) }
    }

    /// Returns the tenants that were on the nodes, in the order in which they had been placed.
    fn remove(&self, cluster: &mut Cluster, nodes: &[Text]) -> Vec<usize> {
        let mut displaced = Vec::new();
        for name in nodes {
            for pod in Vec::from_iter(cluster.node_named(name).into_iter().flat_map(|info| info.pods()).cloned()) {
                let key = pod.meta.key();
                displaced.extend(self.problem.tenant_named.get(&key).filter(|_| !is_tied_to_node(&pod)));
                saihai_analysis::lift_off_node(cluster, &pod);
            }
            cluster.remove(Kind::Node, &Key::cluster_scoped(name.clone()));
        }
        displaced
    }

    fn diagnose(&mut self, scheduler: &mut Scheduler, left: &[usize]) -> Failure {
        if self.diagnoses {
            self.look_into(scheduler, &left[..left.len().min(MAX_DIAGNOSED)], None)
        } else {
            Failure::default()
        }
    }

    /// Offers each pod an empty node of its group in every zone, to tell a lack of room from any other hindrance.
    fn look_into(&mut self, scheduler: &mut Scheduler, left: &[usize], lost_zone: Option<&Option<Text>>) -> Failure {
        let (problem, mut failure) = (self.problem, Failure::default());
        let mut offered = BTreeMap::<Text, (usize, usize)>::new();
        for &tenant in left {
            let (own, number) = (&problem.inventory.tenants[tenant], problem.group_of[tenant].unwrap_or(usize::MAX));
            if let Some(group) = problem.groups.get(number) {
                let takes = |load: Load| group.machines.iter().position(|machine| load.fits_in(machine.room));
                let machine = takes(group.largest_pod.max(own.load)).or_else(|| takes(own.load));
                let zones = (0..group.zones.len()).filter(|&zone| Some(&group.zones[zone].name) != lost_zone);
                for (zone, machine) in zones.filter_map(|zone| Some((zone, machine?))) {
                    let name = format!("offer {number} {zone} {machine}").into();
                    if offered.insert(Text::clone(&name), (number, zone)).is_none() {
                        add_node(&mut scheduler.cluster, &group.machines[machine].blanks[zone], &name);
                    }
                }
            }
            self.work += 1;
            match scheduler.decide(&own.pod, None) {
                Decision::Fits(placement) => {
                    // A new node may also help by changing what a spread constraint counts.
                    let place = offered.get(&placement.node).or(offered.values().next());
                    place.into_iter().for_each(|&place| failure.shortages.entry(place).or_default().push(own.load));
                }
                Decision::Unschedulable(error) => failure.stuck.push((tenant, error.message)),
                Decision::Unsupported(unsupported) => failure.stuck.push((tenant, unsupported.to_string())),
                Decision::Error(error) => failure.stuck.push((tenant, error.to_string())),
            }
        }
        failure
    }
}
