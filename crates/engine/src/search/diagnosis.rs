//! Why each node was turned down, and kube-scheduler's way of saying it.

use std::borrow::Cow;

use crate::plan::Plan;
use crate::{Cluster, Code, NodeSet, PluginSet, Rejection};

/// A reason, and for how many nodes it was given.
type ReasonCount = (Cow<'static, str>, usize);

#[derive(Default)]
pub(crate) struct Diagnosis {
    pub rejected: Vec<RejectedNodes>,
}

/// The nodes that one filter turned down in the same way.
pub(crate) struct RejectedNodes {
    /// The filter's place in the plan.
    pub filter: usize,
    pub rejection: Rejection,
    pub nodes: NodeSet,
}

impl RejectedNodes {
    /// The place in the profile of the plugin that made the filter.
    pub fn plugin(&self, plan: &Plan<'_>) -> usize {
        plan.rules.filters[self.filter].plugin
    }
}

impl Diagnosis {
    pub fn nodes(&mut self, filter: usize, rejection: Rejection) -> &mut NodeSet {
        let known = self.rejected.iter().rposition(|entry| entry.filter == filter && entry.rejection == rejection);
        let index = known.unwrap_or_else(|| {
            self.rejected.push(RejectedNodes { filter, rejection, nodes: NodeSet::default() });
            self.rejected.len() - 1
        });
        &mut self.rejected[index].nodes
    }

    /// The nodes where removing pods may help.
    pub fn resolvable(&self) -> NodeSet {
        let with = |code: Code| self.rejected.iter().filter(move |entry| entry.rejection.code == code);
        let mut nodes = NodeSet::default();
        with(Code::Unschedulable).for_each(|entry| nodes.unite(&entry.nodes));
        with(Code::Unresolvable).for_each(|entry| nodes.subtract(&entry.nodes));
        nodes
    }

    pub fn rejectors(&self, plan: &Plan<'_>) -> PluginSet {
        let mut rejectors = PluginSet::default();
        let filters = self.rejected.iter().map(|entry| entry.plugin(plan));
        let early = plan.refusal.iter().map(|(plugin, _)| *plugin).chain(plan.rules.only.iter().map(|only| only.1));
        filters.chain(early).for_each(|plugin| rejectors.insert(plugin));
        rejectors
    }

    /// Each reason with its number of nodes, in the order of the reasons. `others` are those that no filter gave.
    fn counts(&self, plan: &Plan<'_>, others: Vec<ReasonCount>) -> Vec<ReasonCount> {
        let mut counts = others;
        for RejectedNodes { filter, rejection, nodes } in &self.rejected {
            counts.extend(rejection.reasons().map(|r| (plan.rules.filters[*filter].rule.reason(r), nodes.len())));
        }
        counts.sort();
        let same_reasons = counts.chunk_by(|a, b| a.0 == b.0);
        let totals = same_reasons.map(|same| (same[0].0.clone(), same.iter().map(|(_, count)| count).sum()));
        totals.filter(|(_, count)| *count > 0).collect()
    }

    /// All reasons, those from preFilter too.
    pub fn all_counts(&self, plan: &Plan<'_>, cluster: &Cluster) -> Vec<ReasonCount> {
        match &plan.refusal {
            Some((_, refusal)) => vec![(refusal.clone().into(), cluster.node_count())],
            None => self.counts(plan, plan.left_out(cluster)),
        }
    }

    /// `others` are reasons that no filter gave.
    pub fn message(&self, plan: &Plan<'_>, cluster: &Cluster, others: Vec<ReasonCount>) -> String {
        let counts = self.counts(plan, others);
        let mut items: Vec<String> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        // As upstream, by the whole string: "10 x" comes before "2 y".
        items.sort();
        unavailable(plan.node_count(cluster), &items.join(", "))
    }

    /// The first sentence of the pod's condition.
    pub fn summary(&self, plan: &Plan<'_>, cluster: &Cluster) -> String {
        if let Some((_, refusal)) = &plan.refusal {
            return unavailable(plan.node_count(cluster), refusal);
        }
        self.message(plan, cluster, plan.left_out(cluster))
    }
}

impl Plan<'_> {
    /// The nodes that preFilter found not worth looking at.
    fn left_out(&self, cluster: &Cluster) -> Vec<ReasonCount> {
        let count = |only: &NodeSet| self.node_count(cluster) - self.confined_to.as_ref().unwrap_or(only).len();
        self.rules.only.iter().map(|(only, _)| (self.left_out_reason(), count(only))).collect()
    }

    pub(crate) fn left_out_reason(&self) -> Cow<'static, str> {
        let plugin = self.rules.only.as_ref().map_or("", |(_, plugin)| self.profile.plugin_name(*plugin));
        format!("node(s) didn't satisfy plugin(s) [{plugin}]").into()
    }
}

fn unavailable(node_count: usize, body: &str) -> String {
    format!("0/{node_count} nodes are available: {body}.")
}
