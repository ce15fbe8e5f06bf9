//! The verdict on one decision.

use std::sync::Arc;

use saihai_engine::gangs::dialects::HyperNode;
use saihai_engine::gangs::{Gang, GangId};
use saihai_engine::queue::Instant;
use saihai_engine::{
    ActiveFilter, Admission, Cause, Change, Changes, Decision, FilterFailure, NodeId, Scheduler, Survey,
};
use saihai_objects::{Pod, Resource, Text};

use super::doubts::{Doubts, UncertainPod};
use super::timeline::{PendingPod, Timeline, Tolerance};
use super::views;

/// How many of the nodes that fit a rejected pod are tried for one that fits it in every view.
const MAX_WITNESSES: usize = 4;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Agreed,
    /// The node fits, but is not our best. The difference is there if neither sampling nor a change explains that.
    Feasible {
        unexplained: Option<String>,
    },
    Disagreed(String),
    Inconclusive(String),
}

pub struct Case<'a> {
    pub pending: &'a PendingPod,
    /// When we saw the decision. The scheduler's cluster is as it was just before.
    pub at: Instant,
    /// Whether kube-scheduler scores only some of the nodes.
    pub is_sampled: bool,
    /// The shadow calls none, since a call may change what they hold.
    pub has_extenders: bool,
    pub scheduler: &'a mut Scheduler,
    pub timeline: &'a Timeline,
}

impl<'a> Case<'a> {
    fn pod(&self) -> &'a Arc<Pod> {
        &self.pending.pod
    }

    fn doubts(&self, tolerance: Tolerance) -> Doubts {
        self.timeline.doubts(self.pending, self.at, tolerance, &self.scheduler.cluster)
    }

    pub fn judge_binding(&mut self, node: &Text) -> Verdict {
        let Some(id) = self.scheduler.cluster.node_id(node) else {
            return Verdict::Inconclusive(format!("it was bound to {node}, which we don't know"));
        };
        let gang = self.scheduler.gang_of(self.pod());
        if let Some(verdict) = gang.as_ref().and_then(|gang| self.judge_domain(gang, node, id)) {
            return verdict;
        }
        let ours = match self.scheduler.decide(self.pod(), None) {
            Decision::Fits(placement) if placement.node == *node => return Verdict::Agreed,
            Decision::Fits(placement) => self.scheduler.cluster.node_id(&placement.node),
            Decision::Unschedulable(_) => None,
            Decision::Unsupported(unsupported) => return Verdict::Inconclusive(unsupported.to_string()),
            Decision::Error(error) => return Verdict::Inconclusive(error.to_string()),
        };
        let survey = self.scheduler.survey(self.pod(), None);
        let Some(total) = survey.total(id) else { return self.judge_binding_ruled_out(node, id) };
        let is_as_good = ours.is_some_and(|ours| survey.total(ours) == Some(total));
        if is_as_good || self.pod().status.nominated_node_name == *node {
            return Verdict::Agreed;
        }
        // A member's node was chosen with the rest of its gang in view.
        let is_explained = gang.is_some() || self.is_sampled || self.has_extenders || self.could_have_been_best(node);
        Verdict::Feasible { unexplained: (!is_explained).then(|| describe_scores(node, total, &survey)) }
    }

    fn judge_binding_ruled_out(&mut self, node: &Text, id: NodeId) -> Verdict {
        let difference = |why: &dyn std::fmt::Display| format!("it was bound to {node}, which we rule out: {why}");
        let failures = self.scheduler.judge_node(self.pod(), id);
        let Some(first) = failures.first() else {
            let is_narrowed =
                self.scheduler.judge(self.pod(), None).nodes.iter().any(|n| n.node == id && !n.is_feasible());
            return if is_narrowed {
                Verdict::Feasible { unexplained: None }
            } else {
                Verdict::Disagreed(difference(&"our search drops it, although it passes every filter"))
            };
        };
        let doubts = self.doubts(Tolerance::WIDE);
        match failures.iter().find(|failure| !self.could_have_passed(node, failure, &doubts)) {
            Some(failure) => Verdict::Disagreed(difference(&failure.cause.gist())),
            None => Verdict::Inconclusive(difference(&first.cause.gist())),
        }
    }

    /// Whether some view of the cluster lacks this objection to the node.
    fn could_have_passed(&mut self, node: &Text, failure: &FilterFailure, doubts: &Doubts) -> bool {
        let mut filters = self.scheduler.active_filters(self.pod());
        filters.retain(|filter| filter.plugin == failure.plugin);
        if self.is_beyond_views(&filters, doubts) {
            return true;
        }
        let mut doubts = self.relevant_doubts(&filters, node, doubts);
        views::retain_those_that_fit(self.scheduler, &mut doubts, None);
        let unlocated_pods = std::mem::take(&mut doubts.unlocated_pods);
        if is_mutual(&failure.cause) {
            // Whichever of two such pods was decided second should have been kept off, and more pods can't help.
            doubts.pods.retain(|pod| !pod.is_only_reordered);
        } else if unlocated_pods.iter().any(|pod| self.may_lift(&filters, &Change::Pod(None, Some(pod)))) {
            return true;
        }
        let pod = self.pod();
        views::any(self.scheduler, &doubts, pod, node, |scheduler| {
            let Some(id) = scheduler.cluster.node_id(node) else { return false };
            !scheduler.judge_node(pod, id).iter().any(|other| is_same_objection(failure, other))
        })
    }

    fn could_have_been_best(&mut self, node: &Text) -> bool {
        let (pod, mut doubts) = (self.pod(), self.doubts(Tolerance::USUAL));
        if doubts.stale.overlaps(Changes::NODE | Changes::POD) {
            return true;
        }
        views::retain_those_that_fit(self.scheduler, &mut doubts, None);
        views::any(self.scheduler, &doubts, pod, node, |scheduler| {
            let survey = scheduler.survey(pod, None);
            let total = scheduler.cluster.node_id(node).and_then(|id| survey.total(id));
            survey.best.first().is_some_and(|best| Some(best.total) == total)
        })
    }

    /// A verdict only if the node is outside the domain to which the gang must keep.
    fn judge_domain(&mut self, id: &GangId, node: &Text, node_id: NodeId) -> Option<Verdict> {
        let gang = Gang::read(id, std::slice::from_ref(self.pod()), &self.scheduler.cluster).ok()?;
        let level = self.scheduler.level_broken_by(&gang, node_id)?;
        let difference = format!("it was bound to {node}, which is not in the same {level} as its pod group");
        let doubts = self.doubts(Tolerance::WIDE);
        let tree = HyperNode::KIND;
        let is_in_doubt =
            !doubts.nodes.earlier.is_empty() || doubts.changed_kinds.contains(&tree) || doubts.stale != Changes::NONE;
        Some(if is_in_doubt { Verdict::Inconclusive(difference) } else { Verdict::Disagreed(difference) })
    }

    /// Which of its members the other scheduler knew of can't be told, so a gang that fits is no disagreement.
    fn judge_rejection_of_member(&mut self, id: &GangId) -> Verdict {
        let others = self.timeline.pending.values().map(|pending| &pending.pod);
        let is_member = |pod: &&Arc<Pod>| {
            self.scheduler.gang_of(pod).as_ref() == Some(id) && self.scheduler.admit(pod) == Admission::Admitted
        };
        let mut members = Vec::from_iter(others.filter(is_member).cloned());
        members.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
        // Last, so that it is the one left over if not all fit.
        members.push(self.pod().clone());
        let seats = self.scheduler.decide_gang(id, &members, false).map(|decision| decision.seats).unwrap_or_default();
        match seats.iter().find(|seat| Arc::ptr_eq(&seat.pod, self.pod())) {
            Some(seat) => Verdict::Inconclusive(format!(
                "it was rejected, but we fit it on {} with its pod group",
                seat.placement.node
            )),
            None => Verdict::Agreed,
        }
    }

    pub fn judge_rejection(&mut self) -> Verdict {
        if let Some(id) = self.scheduler.gang_of(self.pod()) {
            return self.judge_rejection_of_member(&id);
        }
        let difference = |node: &Text| format!("it was rejected, but we fit it on {node}");
        let ours = match self.scheduler.decide(self.pod(), None) {
            Decision::Fits(placement) => placement.node,
            Decision::Unschedulable(_) => return Verdict::Agreed,
            Decision::Unsupported(unsupported) => return Verdict::Inconclusive(unsupported.to_string()),
            Decision::Error(error) => return Verdict::Inconclusive(error.to_string()),
        };
        let (doubts, filters) = (self.doubts(Tolerance::WIDE), self.scheduler.active_filters(self.pod()));
        if self.has_extenders || doubts.has_pod_changed || self.is_beyond_views(&filters, &doubts) {
            return Verdict::Inconclusive(difference(&ours));
        }
        let mut witnesses = views::shortlist_when_fullest(self.scheduler, &doubts, self.pod());
        let has_changed = |name: &Text| doubts.nodes.earlier.iter().any(|version| version.key.name == *name);
        witnesses.sort_by_cached_key(has_changed);
        match witnesses.iter().take(MAX_WITNESSES).find(|node| !self.could_have_failed(node, &filters, &doubts)) {
            Some(node) => Verdict::Disagreed(difference(node)),
            None => Verdict::Inconclusive(difference(&ours)),
        }
    }

    fn could_have_failed(&mut self, node: &Text, filters: &[ActiveFilter], doubts: &Doubts) -> bool {
        let (pod, mut doubts) = (self.pod(), self.relevant_doubts(filters, node, doubts));
        views::retain_those_that_fit(self.scheduler, &mut doubts, Some(node));
        views::any(self.scheduler, &doubts, pod, node, |scheduler| {
            scheduler.cluster.node_id(node).is_none_or(|id| !scheduler.judge_node(pod, id).is_empty())
        })
    }

    fn may_lift(&self, filters: &[ActiveFilter], change: &Change<'_>) -> bool {
        filters.iter().any(|filter| self.scheduler.may_lift(filter, self.pod(), change))
    }

    /// Whether the filters read something that may have differed, and that views don't vary.
    fn is_beyond_views(&self, filters: &[ActiveFilter], doubts: &Doubts) -> bool {
        filters.iter().any(|filter| filter.wakes_on.overlaps(doubts.stale))
            || doubts.changed_kinds.iter().any(|&kind| self.may_lift(filters, &Change::Other(kind)))
    }

    /// The doubts that can bear on what these filters say of the node.
    fn relevant_doubts(&self, filters: &[ActiveFilter], node: &Text, doubts: &Doubts) -> Doubts {
        let mut doubts = doubts.clone();
        doubts.pods.retain(|UncertainPod { earliest, latest, .. }| {
            let comes_or_goes = |pod: &Arc<Pod>| {
                self.may_lift(filters, &Change::Pod(Some(pod), None))
                    || self.may_lift(filters, &Change::Pod(None, Some(pod)))
            };
            comes_or_goes(earliest) || latest.as_ref().is_some_and(comes_or_goes)
        });
        if filters.iter().all(|filter| filter.ignores_other_nodes) {
            doubts.nodes.retain(|version| version.key.name == *node);
        }
        doubts.groupings.retain(|version| self.may_lift(filters, &Change::Other(version.kind)));
        doubts
    }
}

/// Whether two pods that clash in this way do so whichever came first.
fn is_mutual(cause: &Cause) -> bool {
    matches!(cause, Cause::Short { .. } | Cause::Full { .. } | Cause::PortTaken { .. } | Cause::Repelled { .. })
}

/// A plugin may have several rules for a pod, each with its topology. Each may pass in a view of its own.
fn is_same_objection(a: &FilterFailure, b: &FilterFailure) -> bool {
    fn topology_key(cause: &Cause) -> Option<&Text> {
        match cause {
            Cause::Skew { key, .. } | Cause::NoCompanion { key, .. } => Some(key),
            _ => None,
        }
    }
    a.plugin == b.plugin && a.reason == b.reason && topology_key(&a.cause) == topology_key(&b.cause)
}

fn describe_scores(node: &Text, total: i64, survey: &Survey) -> String {
    let best = survey.best.first().map(|best| format!(", and {} has {}", best.node, best.total));
    format!("it was bound to {node}, which has {total} points{}", best.unwrap_or_default())
}
