//! From the feasible nodes to a decision: narrowing, the winner and its reservation, or postFilter if there is none.

use crate::cluster::{Facet, TIE_BITS};
use crate::gangs::Membership;
use crate::plan::Plan;
use crate::plugins::default_preemption;
use crate::reservation::Nominate;
use crate::search::{self, Diagnosis};
use crate::{
    Cluster, Decision, FailedAttempt, FitError, Gate, Group, NodeId, NodeSet, Placement, Point, PostFilterResult,
    Remedy, Reservation, SchedulingError,
};

impl Plan<'_> {
    pub(crate) fn nominated_node(&self, cluster: &Cluster) -> Option<NodeId> {
        cluster.has_nominees().then(|| cluster.nominated_node(&self.pod.pod.meta.key()))?
    }

    /// The node where the pod holds room wins unscored, if it fits.
    pub(crate) fn nominated_fit(&self, cluster: &Cluster) -> Option<NodeId> {
        let of_member =
            |membership: Membership<'_>| membership.favourite.filter(|&node| self.candidates(cluster).contains(node));
        self.membership
            .map_or_else(|| self.nominated_node(cluster), of_member)
            .filter(|&node| self.refusal.is_none() && self.check(cluster.view(node)).is_ok())
    }

    /// Applies the narrowers. `visit` sees each one's place, and the nodes that it dropped.
    pub(crate) fn narrow(
        &self,
        cluster: &Cluster,
        mut nodes: NodeSet,
        mut visit: impl FnMut(usize, &NodeSet),
    ) -> NodeSet {
        for (place, narrower) in self.rules.narrowers.iter().enumerate() {
            if !nodes.is_empty() {
                let kept = narrower.rule.narrow(cluster, &nodes);
                nodes.subtract(&kept);
                visit(place, &nodes);
                nodes = kept;
            }
        }
        nodes
    }

    /// Narrows the feasible nodes, and chooses among the groups that `group` makes of the rest.
    pub(crate) fn choose_among(
        &self,
        cluster: &Cluster,
        feasible: NodeSet,
        group: impl FnOnce(&NodeSet) -> Vec<Group>,
    ) -> Result<Decision, SchedulingError> {
        let mut notes = Vec::new();
        let kept = self.narrow(cluster, feasible, |place, dropped| {
            notes.extend(self.rules.narrowers[place].rule.note(cluster, dropped));
        });
        match self.preempt_first(cluster, &kept)? {
            Some(failure) => Ok(Decision::Unschedulable(failure)),
            None => self.choose(cluster, &group(&kept), notes),
        }
    }

    pub(crate) fn choose(
        &self,
        cluster: &Cluster,
        groups: &[Group],
        mut notes: Vec<String>,
    ) -> Result<Decision, SchedulingError> {
        let Some(node) = self.best(cluster, groups, |_, _| {}) else {
            if self.membership.is_some_and(|membership| !membership.wants_reasons) {
                return Ok(Decision::Unschedulable(FitError::saying(String::new())));
            }
            if let Some(failure) = self.preempt_first(cluster, &NodeSet::default())? {
                return Ok(Decision::Unschedulable(failure));
            }
            return Ok(Decision::Unschedulable(self.fail(cluster, &search::diagnose(self, cluster)?)));
        };
        // kube-scheduler does not score a lone feasible node, and so meets no error there.
        let has_rivals = groups.len() > 1 || groups[0].size > 1;
        if let Some(error) = self.scoring_error.as_ref().filter(|_| has_rivals) {
            return Err(error.clone());
        }
        let neighbour = self.membership.and_then(|membership| membership.neighbour);
        let node = neighbour.filter(|&other| other != node && self.is_as_good(cluster, other, node)).unwrap_or(node);
        notes.extend(self.rules.scorers.iter().filter_map(|scorer| scorer.rule.note(cluster, groups, node)));
        Ok(self.place(cluster, node, notes))
    }

    /// Whether `node` is sure to fit, and to have the same total as `best`.
    fn is_as_good(&self, cluster: &Cluster, node: NodeId, best: NodeId) -> bool {
        let agree = |facet: &Facet| cluster.facet_value(*facet, node) == cluster.facet_value(*facet, best);
        self.rank(cluster, node) >> TIE_BITS == self.rank(cluster, best) >> TIE_BITS
            && search::facets(self.rules.scorers.iter().map(|scorer| scorer.rule.reads()))
                .is_some_and(|all| all.iter().all(agree))
            && self.rules.narrowers.is_empty()
            && self.candidates(cluster).contains(node)
            && self.check(cluster.view(node)).is_ok()
    }

    pub(crate) fn place(&self, cluster: &Cluster, node: NodeId, notes: Vec<String>) -> Decision {
        let mut reservation = Reservation { notes, ..Reservation::default() };
        let reserving = self.profile.at(Point::Reserve);
        for filter in self.rules.filters.iter().filter(|filter| reserving.contains(&filter.plugin)) {
            let before = reservation.preparations.len();
            filter.rule.reserve(&cluster.view(node), &mut reservation);
            if !self.profile.at(Point::PreBind).contains(&filter.plugin) {
                reservation.preparations.truncate(before);
            }
        }
        let (pod, node) = (&self.pod.pod, cluster.node(node).name().clone());
        if cluster.features().has(Gate::NominatedNodeNameForExpectation)
            && !reservation.preparations.is_empty()
            && pod.status.nominated_node_name != node
        {
            reservation.preparations.insert(0, Box::new(Nominate::new(&pod.meta, &node)));
        }
        Decision::Fits(Placement { node, reservation })
    }

    /// A narrower may prefer preempting on some nodes to the free room in `kept`. If that can be done, the pod is
    /// rejected with that preemption as its remedy.
    fn preempt_first(&self, cluster: &Cluster, kept: &NodeSet) -> Result<Option<FitError>, SchedulingError> {
        let narrowers = self.rules.narrowers.iter().filter(|_| self.membership.is_none());
        for tier in narrowers.flat_map(|narrower| narrower.rule.preempts_first(cluster, kept)) {
            let mut diagnosis = search::diagnose(self, cluster)?;
            diagnosis.rejected.iter_mut().for_each(|entry| entry.nodes = entry.nodes.intersection(&tier));
            let failure = self.fail(cluster, &diagnosis);
            let awaits_victims = self.nominated_node(cluster).is_some_and(|node| tier.contains(node));
            if matches!((&failure.remedy, awaits_victims), (Remedy::Preempt(_), _) | (Remedy::None, true)) {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    fn fail(&self, cluster: &Cluster, diagnosis: &Diagnosis) -> FitError {
        let attempt = FailedAttempt { cluster, plan: self, diagnosis };
        let (mut texts, mut remedy) = (Vec::new(), Remedy::None);
        let mut tried_preemption = false;
        for &plugin in self.profile.at(Point::PostFilter) {
            tried_preemption |= self.profile.plugin_name(plugin) == default_preemption::NAME;
            match self.profile.plugin(plugin).post_filter(&attempt) {
                PostFilterResult::Stuck(text, fallback) => {
                    texts.push(text);
                    if matches!(remedy, Remedy::None) {
                        remedy = fallback;
                    }
                }
                PostFilterResult::Helped(text, help) => {
                    (texts, remedy) = (vec![text], help);
                    break;
                }
                PostFilterResult::Failed(text) => {
                    texts = vec![text];
                    break;
                }
            }
        }
        // From 1.35 a nomination may be left from a slow binding, and no plugin would withdraw it.
        if self.profile.at(Point::PostFilter).is_empty() && cluster.features().release >= crate::Release::V1_35 {
            remedy = Remedy::WithdrawNomination;
        }
        let mut message = diagnosis.summary(self, cluster);
        // Such a member's gang preempts for it, and what the other plugins have not found is no news.
        let is_brief = self.membership.is_some_and(|membership| membership.bar_to_preemption == Some(""));
        texts.retain(|text| !text.is_empty() && !is_brief);
        if !texts.is_empty() {
            message = format!("{message} {}", texts.join(", "));
        }
        FitError {
            message,
            rejectors: diagnosis.rejectors(self),
            remedy,
            tried_preemption,
            retry_at: self.rules.expiry,
        }
    }
}
