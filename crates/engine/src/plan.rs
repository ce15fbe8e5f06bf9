//! The rules for one attempt at one pod, and their verdict on one node.

use std::sync::Arc;

use saihai_objects::Pod;
use smallvec::SmallVec;

use crate::cluster::{NodeInfo, NodeView, Resident, TIE_BITS};
use crate::gangs::Membership;
use crate::profile::Turn;
use crate::{
    Cluster, ExtenderAdvice, Group, NodeId, NodeSet, PreFilterFailure, Profile, Rejection, Rules, SchedulingError,
};

pub(crate) struct Plan<'a> {
    pub profile: &'a Profile,
    pub pod: Resident,
    pub rules: Rules,
    /// The plugin that turned the pod away before any node was looked at, and its words.
    pub refusal: Option<(usize, String)>,
    /// It fails the attempt only if there are nodes to score.
    pub scoring_error: Option<SchedulingError>,
    pub wants_all_preemptions: bool,
    /// `None` for a pod that is decided alone.
    pub membership: Option<Membership<'a>>,
    /// The candidates in its gang's domain, if that has one.
    pub confined_to: Option<NodeSet>,
}

/// A filter's place in the plan, and what it said.
pub(crate) type RejectionByFilter = (usize, Rejection);

impl<'a> Plan<'a> {
    pub fn new(
        profile: &'a Profile,
        pod: &Arc<Pod>,
        cluster: &mut Cluster,
        advice: Option<&Arc<ExtenderAdvice>>,
    ) -> Result<Self, SchedulingError> {
        let pod = profile.amended(pod, cluster).map_or_else(|| pod.clone(), Arc::new);
        let pod = cluster.resident(pod);
        let mut rules = Rules { filters: Vec::with_capacity(8), ..Rules::default() };
        let (mut refusal, mut scoring_error) = (None, None);
        for &turn @ Turn { plugin, .. } in &profile.filtering {
            rules.turn = turn;
            match profile.plugin(plugin).pre_filter(&pod, cluster, &mut rules) {
                Ok(()) => {}
                Err(PreFilterFailure::Unresolvable(message)) => {
                    refusal = Some((plugin, message));
                    break;
                }
                Err(PreFilterFailure::Error(error)) => {
                    return Err(SchedulingError::PreFilter { plugin: profile.plugin_name(plugin), error });
                }
            }
        }
        rules.filters.sort_by_key(|filter| filter.factor);
        for &turn @ Turn { plugin, .. } in &profile.scoring {
            rules.turn = turn;
            if let Err(error) = profile.plugin(plugin).pre_score(&pod, cluster, &mut rules) {
                scoring_error = Some(SchedulingError::PreScore { plugin: profile.plugin_name(plugin), error });
            }
        }
        if let Some(advice) = advice {
            advice.add_to(&mut rules);
        }
        let wants_all_preemptions = advice.is_some_and(|advice| advice.wants_all_preemptions);
        Ok(Self {
            profile,
            pod,
            rules,
            refusal,
            scoring_error,
            wants_all_preemptions,
            membership: None,
            confined_to: None,
        })
    }

    pub fn for_member(mut self, membership: Option<Membership<'a>>, cluster: &Cluster) -> Self {
        let domain = membership.and_then(|membership| membership.domain);
        self.confined_to = domain.map(|domain| domain.intersection(self.candidates(cluster)));
        Self { membership, ..self }
    }

    /// How many nodes its messages speak of.
    pub fn node_count(&self, cluster: &Cluster) -> usize {
        self.membership.and_then(|membership| membership.domain).map_or(cluster.node_count(), NodeSet::len)
    }

    /// The nodes that are worth filtering.
    pub fn candidates<'c>(&'c self, cluster: &'c Cluster) -> &'c NodeSet {
        let only = self.confined_to.as_ref().or(self.rules.only.as_ref().map(|(only, _)| only));
        if self.refusal.is_some() { NodeSet::NONE } else { only.unwrap_or(cluster.all_nodes()) }
    }

    /// The node's nominees that count against this pod: all others of its priority or higher.
    pub fn rivals<'n>(&self, node: &'n NodeInfo) -> SmallVec<[&'n Resident; 2]> {
        let own = &self.pod.pod.meta;
        let is_rival = |nominee: &&Resident| {
            nominee.priority() >= self.pod.priority()
                && (&nominee.pod.meta.name, &nominee.pod.meta.namespace) != (&own.name, &own.namespace)
        };
        node.nominees.iter().filter(is_rival).collect()
    }

    /// The first filter that the node fails. It must pass both with its nominees, who may come, and without them.
    pub fn check(&self, node: NodeView<'_>) -> Result<(), RejectionByFilter> {
        self.check_some(0..self.rules.filters.len(), node)
    }

    /// As [`Self::check`], with only the filters at these places.
    pub fn check_some(
        &self,
        places: impl Iterator<Item = usize> + Clone,
        node: NodeView<'_>,
    ) -> Result<(), RejectionByFilter> {
        let first_failure = |node: NodeView<'_>| {
            let check =
                |place: usize| self.rules.filters[place].rule.check(&node).map_err(|rejection| (place, rejection));
            places.clone().try_for_each(check)
        };
        let rivals = self.rivals(node.info);
        if !rivals.is_empty() {
            first_failure(NodeView { added: &rivals, ..node })?;
        }
        first_failure(node)
    }

    /// Every filter that the node fails, each with the view in which it does.
    pub fn check_all(&self, node: NodeView<'_>, mut visit: impl FnMut(RejectionByFilter, &NodeView<'_>)) {
        let rivals = self.rivals(node.info);
        let crowded = NodeView { added: &rivals, ..node };
        for (place, filter) in self.rules.filters.iter().enumerate() {
            let mut views = [&crowded, &node].into_iter().skip(rivals.is_empty().into());
            if let Some((rejection, view)) = views.find_map(|view| Some((filter.rule.check(view).err()?, view))) {
                visit((place, rejection), view);
            }
        }
    }

    /// The node's weighted total from the [`crate::NodeScorer`]s in the high bits, and its tie-break in the low ones.
    pub fn rank(&self, cluster: &Cluster, node: NodeId) -> i64 {
        let info = cluster.node(node);
        let total: i64 = self.rules.node_scorers.iter().map(|scorer| scorer.factor * scorer.rule.score(info)).sum();
        (total << TIE_BITS) + i64::from(cluster.nodes.tie(node))
    }

    pub fn group_of_one(&self, cluster: &Cluster, node: NodeId) -> Group {
        Group { node, size: 1, rank: self.rank(cluster, node) }
    }

    /// Each group's rank with all scores in it. `visit` sees each scorer's place, and its scores before they are weighted.
    pub fn total_ranks(
        &self,
        cluster: &Cluster,
        groups: &[Group],
        mut visit: impl FnMut(usize, &[i64]),
    ) -> SmallVec<[i64; 16]> {
        let mut totals: SmallVec<[i64; 16]> = groups.iter().map(|group| group.rank).collect();
        let mut scores = totals.clone();
        for (place, scorer) in self.rules.scorers.iter().enumerate() {
            scorer.rule.score(cluster, groups, &mut scores);
            visit(place, &scores);
            for (total, score) in totals.iter_mut().zip(&scores) {
                *total = total.saturating_add(score.saturating_mul(scorer.factor << TIE_BITS));
            }
        }
        totals
    }

    /// The node with the highest total. `visit` is as for [`Self::total_ranks`].
    pub fn best(&self, cluster: &Cluster, groups: &[Group], visit: impl FnMut(usize, &[i64])) -> Option<NodeId> {
        let totals = self.total_ranks(cluster, groups, visit);
        let ranked = totals.iter().zip(groups).map(|(total, group)| (*total, std::cmp::Reverse(group.node)));
        ranked.max().map(|(_, node)| node.0)
    }
}
