//! DefaultPreemption: finds the node where removing the least important pods would make room.
//!
//! Must equal `defaultpreemption/default_preemption.go`, with `../preemption/preemption.go`.

mod budgets;
mod memory;
mod victims;

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use saihai_objects::{DISRUPTION_TARGET, PreemptionPolicy};

pub(crate) use self::budgets::Budgets;
use self::memory::{Memory, Recall};
use self::victims::{Candidate, Lineup, Prospect, may_preempt};
use super::prelude::*;
use crate::plan::{Plan, RejectionByFilter};
use crate::search::Diagnosis;
use crate::{FailedAttempt, Harm, PluginSet, PostFilterResult, Preemption, Remedy};

pub(crate) const NAME: &str = "DefaultPreemption";

pub const REGISTRATION: Registration = Registration::upstream(NAME, &[Point::PreEnqueue, Point::PostFilter], build);

/// The reason in a victim's DisruptionTarget condition.
pub const PREEMPTION_BY_SCHEDULER: &str = "PreemptionByScheduler";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct DefaultPreemption {
    min_candidate_nodes_percentage: usize,
    min_candidate_nodes_absolute: usize,
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self { min_candidate_nodes_percentage: 10, min_candidate_nodes_absolute: 100 }
    }
}

fn build(args: &Value, _: Features) -> Built {
    let plugin: DefaultPreemption = arguments(args)?;
    let (percentage, absolute) = (plugin.min_candidate_nodes_percentage, plugin.min_candidate_nodes_absolute);
    require(percentage <= 100, "minCandidateNodesPercentage", "must be from 0 to 100")?;
    require(percentage > 0 || absolute > 0, "minCandidateNodesAbsolute", "can't be 0 when the percentage is")?;
    Ok(Box::new(plugin))
}

impl Plugin for DefaultPreemption {
    fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}

    fn install(&self, cluster: &mut Cluster) {
        cluster.index_mut::<Budgets>();
        cluster.index_mut::<Memory>();
    }

    fn post_filter(&self, attempt: &FailedAttempt<'_>) -> PostFilterResult {
        let &FailedAttempt { cluster, plan, diagnosis } = attempt;
        if let Some(reason) = why_not_eligible(attempt) {
            let full_stop = if plan.membership.is_some() { "" } else { "." };
            return PostFilterResult::Stuck(
                format!("preemption: not eligible due to {reason}{full_stop}"),
                Remedy::None,
            );
        }
        let mut nodes = diagnosis.resolvable();
        let by_extenders = diagnosis.rejected.iter().filter(|entry| entry.plugin(plan) == PluginSet::EXTENDER);
        by_extenders.for_each(|entry| nodes.subtract(&entry.nodes));

        let search = self.search(plan, cluster, &nodes);
        if search.candidates.is_empty() {
            let still_failing: usize = search.failures.rejected.iter().map(|entry| entry.nodes.len()).sum();
            let others = vec![
                ("No preemption victims found for incoming pod".into(), nodes.len() - still_failing),
                ("Preemption is not helpful for scheduling".into(), plan.node_count(cluster) - nodes.len()),
            ];
            let message = search.failures.message(plan, cluster, others);
            return PostFilterResult::Stuck(format!("preemption: {message}"), Remedy::WithdrawNomination);
        }
        let preemption = |candidate: Candidate<'_>| Preemption {
            node: cluster.node(candidate.node).name().clone(),
            victims: candidate.victims.iter().map(|victim| victim.pod.clone()).collect(),
            violations: candidate.violations,
        };
        let candidates = Vec::from_iter(search.candidates.into_iter().map(preemption));
        let announced = candidates.first().filter(|_| cluster.features().release >= Release::V1_37);
        let text = announced.map_or(String::new(), |Preemption { node, victims, .. }| {
            format!(
                "preemption: found a potential placement for pod on node {node}, preempting {} victims",
                victims.len()
            )
        });
        PostFilterResult::Helped(text, Remedy::Preempt(candidates))
    }
}

fn why_not_eligible(&FailedAttempt { cluster, plan, diagnosis }: &FailedAttempt<'_>) -> Option<&'static str> {
    if let Some(bar) = plan.membership.and_then(|membership| membership.bar_to_preemption) {
        return Some(bar);
    }
    if plan.pod.pod.spec.preemption_policy == PreemptionPolicy::Never {
        return Some("preemptionPolicy=Never");
    }
    let node = plan.nominated_node(cluster).filter(|&node| diagnosis.resolvable().contains(node))?;
    let is_leaving_victim = |resident: &Resident| {
        let mark = resident.pod.status.condition(DISRUPTION_TARGET);
        may_preempt(plan, resident)
            && resident.pod.meta.is_terminating()
            && mark.is_some_and(|mark| mark.is_true() && mark.reason == PREEMPTION_BY_SCHEDULER)
    };
    cluster.node(node).residents.iter().any(is_leaving_victim).then_some("a terminating pod on the nominated node")
}

#[derive(Default)]
struct Search<'a> {
    /// The best first.
    candidates: Vec<Candidate<'a>>,
    /// The nodes that fail even without their less important pods.
    failures: Diagnosis,
}

impl DefaultPreemption {
    fn search<'a>(&self, plan: &Plan<'_>, cluster: &'a Cluster, nodes: &NodeSet) -> Search<'a> {
        if cluster.lowest_priority().is_none_or(|lowest| lowest >= plan.pod.priority()) && plan.rules.yielding.is_none()
        {
            return Search::default();
        }
        let plainly = |node| Prospect::from(victims_on(node, plan, cluster));
        let recalled = Recall::new(plan, cluster).and_then(|mut recall| {
            self.search_with(plan, cluster, nodes, |node| {
                let prospect = recall.prospect(node);
                debug_assert_eq!(prospect, plainly(node), "what was remembered of a node is wrong");
                prospect
            })
        });
        recalled.or_else(|| self.search_with(plan, cluster, nodes, plainly)).unwrap_or_default()
    }

    /// `None` if the victims on a chosen node belie its prospect.
    fn search_with<'a>(
        &self,
        plan: &Plan<'_>,
        cluster: &'a Cluster,
        nodes: &NodeSet,
        mut prospect: impl FnMut(NodeId) -> Prospect,
    ) -> Option<Search<'a>> {
        let enough = (nodes.len() * self.min_candidate_nodes_percentage / 100).max(self.min_candidate_nodes_absolute);
        let start = FixedState::with_seed(cluster.seed()).hash_one(plan.pod.pod.meta.name.as_str()) as usize
            % cluster.nodes.bound();
        let from_start =
            nodes.iter().skip_while(|&node| node < start).chain(nodes.iter().take_while(|&node| node < start));
        let (mut chosen, mut failures) = (Vec::<(Harm, NodeId)>::new(), Diagnosis::default());
        let (mut found, mut spares_budgets) = (0, false);
        for node in from_start {
            match prospect(node) {
                Prospect::Costs(harm) => {
                    found += 1;
                    spares_budgets |= harm.budget_violations == 0;
                    match chosen.first_mut().filter(|_| !plan.wants_all_preemptions) {
                        Some(best) if harm < best.0 => *best = (harm, node),
                        Some(_) => {}
                        None => chosen.push((harm, node)),
                    }
                }
                Prospect::NoVictims => {}
                Prospect::Fails((place, rejection)) => failures.nodes(place, rejection).insert(node),
            }
            if found >= enough && spares_budgets {
                break;
            }
        }
        chosen.sort_by_key(|(harm, _)| *harm);
        let confirm = |(harm, node)| victims_on(node, plan, cluster).ok()?.filter(|candidate| candidate.harm() == harm);
        Some(Search { candidates: chosen.into_iter().map(confirm).collect::<Option<_>>()?, failures })
    }
}

fn victims_on<'a>(
    node: NodeId,
    plan: &Plan<'_>,
    cluster: &'a Cluster,
) -> Result<Option<Candidate<'a>>, RejectionByFilter> {
    Lineup::of(plan, cluster.view(node)).choose_victims(0..plan.rules.filters.len(), plan, cluster.view(node))
}

#[cfg(test)]
mod tests;
