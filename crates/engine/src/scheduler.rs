//! One attempt at one pod, from its rules to a decision.

use std::sync::Arc;

use saihai_objects::{Pod, Text, Toleration};

use crate::gangs::Membership;
use crate::plan::Plan;
use crate::search::{self, Rankings, Sweep};
use crate::{
    Admission, Cluster, Decision, ExtenderAdvice, Features, FitError, Gate, Mismatch, NodeSet, Placement, PluginSet,
    Point, Profile, Release, SchedulingError, Unsupported,
};

const NO_NODES: &str = "no nodes available to schedule pods";

pub struct Scheduler {
    pub cluster: Cluster,
    profiles: Arc<[Profile]>,
    pub(crate) rankings: Rankings,
    pub(crate) sweep: Sweep,
    mismatch: Option<Mismatch>,
}

impl Scheduler {
    pub fn new(profiles: Arc<[Profile]>, mut cluster: Cluster) -> Self {
        profiles.iter().for_each(|profile| profile.install(&mut cluster));
        Self { cluster, profiles, rankings: Rankings::default(), sweep: Sweep::default(), mismatch: None }
    }

    pub fn profiles(&self) -> &Arc<[Profile]> {
        &self.profiles
    }

    /// Switches to other profiles, and returns those that it had.
    pub fn replace_profiles(&mut self, profiles: Arc<[Profile]>) -> Arc<[Profile]> {
        self.rankings = Rankings::default();
        profiles.iter().for_each(|profile| profile.install(&mut self.cluster));
        std::mem::replace(&mut self.profiles, profiles)
    }

    /// Makes every cache and index anew from the cluster's objects.
    pub(crate) fn rebuild_caches(&mut self) {
        self.cluster.rebuild();
        self.replace_profiles(self.profiles.clone());
    }

    /// Lets every tie fall anew. Otherwise a cluster in the same state gives the same node, which is what a question
    /// wants, but not a pod whose last node turned it away.
    pub fn redraw_ties(&mut self) {
        self.cluster.nodes.redraw_ties();
        self.rankings = Rankings::default();
    }

    pub fn profile_of(&self, pod: &Pod) -> Option<&Profile> {
        profile_of(&self.profiles, pod)
    }

    /// Runs the preEnqueue plugins.
    pub fn admit(&self, pod: &Pod) -> Admission {
        let Some(profile) = self.profile_of(pod) else { return Admission::OtherScheduler };
        let held = |&plugin: &usize| Some((profile.plugin(plugin).hold(pod, &self.cluster)?, plugin));
        match profile.at(Point::PreEnqueue).iter().find_map(held) {
            Some((reason, plugin)) => Admission::Held(reason, PluginSet(1 << plugin)),
            None => Admission::Admitted,
        }
    }

    /// Makes the room that a pending pod holds agree with its `status.nominatedNodeName`.
    pub fn track_nomination(&mut self, pod: &Arc<Pod>) {
        let node = self.cluster.node_id(&pod.status.nominated_node_name);
        if let Some(node) = node.filter(|_| self.profile_of(pod).is_some()) {
            self.cluster.nominate(pod.clone(), node);
        } else {
            self.cluster.withdraw_nomination(&pod.meta.key());
        }
    }

    /// Where `pod` should go. Nothing changes until the driver acts on the answer.
    pub fn decide(&mut self, pod: &Arc<Pod>, advice: Option<&Arc<ExtenderAdvice>>) -> Decision {
        let mut decision = self.decide_checked(pod, advice, None);
        // Extenders have been offered the candidates as they are, so with them the victims are only made whole.
        if let (Decision::Unschedulable(failure), None) = (&mut decision, advice) {
            self.keep_gangs_whole(pod, &mut failure.remedy);
        }
        decision
    }

    pub(crate) fn decide_member(&mut self, pod: &Arc<Pod>, membership: Membership<'_>) -> Decision {
        self.decide_checked(pod, None, Some(membership))
    }

    fn decide_checked(
        &mut self,
        pod: &Arc<Pod>,
        advice: Option<&Arc<ExtenderAdvice>>,
        membership: Option<Membership<'_>>,
    ) -> Decision {
        self.decide_quickly(pod, advice, membership).unwrap_or_else(|mismatch| {
            self.mismatch = Some(mismatch);
            self.rebuild_caches();
            self.decide_plainly(pod, advice, membership)
        })
    }

    /// What the last look at a winner found wrong, if anything. A driver asks after each decision, and reports it.
    pub fn take_mismatch(&mut self) -> Option<Mismatch> {
        self.mismatch.take()
    }

    fn decide_quickly(
        &mut self,
        pod: &Arc<Pod>,
        advice: Option<&Arc<ExtenderAdvice>>,
        membership: Option<Membership<'_>>,
    ) -> Result<Decision, Mismatch> {
        let cache_epoch = self.cluster.trim_caches();
        let plan = match make_plan(&self.profiles, pod, &mut self.cluster, advice) {
            Ok(plan) => plan.for_member(membership, &self.cluster),
            Err(decision) => return Ok(decision),
        };
        let cluster = &self.cluster;
        if let Some(node) = plan.nominated_fit(cluster) {
            return Ok(plan.place(cluster, node, Vec::new()));
        }
        let outcome = match self.rankings.groups(&plan, cluster, cache_epoch) {
            Some(groups) => plan.choose(cluster, &groups, Vec::new()),
            None => search::feasible(&plan, cluster).and_then(|feasible| {
                plan.choose_among(cluster, feasible, |kept| self.sweep.groups(&plan, cluster, kept))
            }),
        };
        if let Ok(Decision::Fits(placement)) = &outcome {
            plan.check_winner(cluster, &placement.node)?;
        }
        Ok(outcome.unwrap_or_else(Decision::Error))
    }

    /// Filters and scores one node at a time.
    fn decide_plainly(
        &mut self,
        pod: &Arc<Pod>,
        advice: Option<&Arc<ExtenderAdvice>>,
        membership: Option<Membership<'_>>,
    ) -> Decision {
        let plan = match make_plan(&self.profiles, pod, &mut self.cluster, advice) {
            Ok(plan) => plan.for_member(membership, &self.cluster),
            Err(decision) => return decision,
        };
        let cluster = &self.cluster;
        let one_by_one = |kept: &NodeSet| kept.iter().map(|node| plan.group_of_one(cluster, node)).collect();
        let feasible = plan.plainly_feasible(cluster);
        feasible.and_then(|feasible| plan.choose_among(cluster, feasible, one_by_one)).unwrap_or_else(Decision::Error)
    }

    /// The nodes that pass the filters, for an extender to choose from.
    pub fn shortlist(&mut self, pod: &Arc<Pod>) -> Vec<Text> {
        self.cluster.trim_caches();
        let Ok(plan) = make_plan(&self.profiles, pod, &mut self.cluster, None) else { return Vec::new() };
        let feasible = search::feasible(&plan, &self.cluster).unwrap_or_default();
        let kept = plan.narrow(&self.cluster, feasible, |_, _| {});
        kept.iter().map(|node| self.cluster.node(node).name().clone()).collect()
    }

    /// Carries out a placement for good, as a simulation does.
    pub fn commit(&mut self, pod: &Pod, placement: &Placement) {
        for object in &placement.reservation.objects {
            self.cluster.apply(object.clone());
        }
        self.cluster.apply(placement.apply_to(pod));
    }

    /// Every node's rank for `pod`, from the vector kernels or from the plain code that they must equal.
    pub fn ranks(&mut self, pod: &Arc<Pod>, is_vectorised: bool) -> Vec<i64> {
        let Ok(plan) = make_plan(&self.profiles, pod, &mut self.cluster, None) else { return Vec::new() };
        let (cluster, nodes) = (&self.cluster, self.cluster.all_nodes());
        if !is_vectorised {
            return nodes.iter().map(|node| plan.rank(cluster, node)).collect();
        }
        let ranks = self.sweep.rank(&plan, cluster, nodes);
        nodes.iter().map(|node| ranks[node]).collect()
    }

    pub(crate) fn plan(
        &mut self,
        pod: &Arc<Pod>,
        advice: Option<&Arc<ExtenderAdvice>>,
    ) -> Option<(Plan<'_>, &Cluster)> {
        self.cluster.trim_caches();
        Some((make_plan(&self.profiles, pod, &mut self.cluster, advice).ok()?, &self.cluster))
    }
}

fn profile_of<'a>(profiles: &'a [Profile], pod: &Pod) -> Option<&'a Profile> {
    profiles.iter().find(|profile| profile.name() == pod.scheduler_name())
}

/// The plan for a pod, or the decision if no node needs looking at.
#[allow(clippy::result_large_err, reason = "the error is the answer, and is returned at once")]
pub(crate) fn make_plan<'a>(
    profiles: &'a [Profile],
    pod: &Arc<Pod>,
    cluster: &mut Cluster,
    advice: Option<&Arc<ExtenderAdvice>>,
) -> Result<Plan<'a>, Decision> {
    let Some(profile) = profile_of(profiles, pod) else {
        return Err(Decision::Error(SchedulingError::NoProfile(pod.scheduler_name().into())));
    };
    let features = cluster.features();
    if let Some(field) = pod.spec.unsupported_field().or_else(|| field_without_its_gate(pod, features)) {
        return Err(Decision::Unsupported(Unsupported { release: features.release, field }));
    }
    if cluster.node_count() == 0 {
        return Err(Decision::Unschedulable(FitError::saying(NO_NODES.into())));
    }
    Plan::new(profile, pod, cluster, advice).map_err(Decision::Error)
}

/// An API server stores such a field only with its gate on, and a pod that is placed without regard to it may not start.
fn field_without_its_gate(pod: &Pod, features: Features) -> Option<&'static str> {
    let knows_comparisons =
        features.release >= Release::V1_35 || features.has(Gate::TaintTolerationComparisonOperators);
    if !knows_comparisons && pod.spec.tolerations.iter().any(Toleration::compares_numbers) {
        Some("a toleration operator other than Equal and Exists")
    } else if pod.spec.scheduling_group.is_some() && !features.has(Gate::GenericWorkload) {
        Some("spec.schedulingGroup (a pod group) without the feature gate GenericWorkload")
    } else if !pod.spec.resource_claims.is_empty() && features.is_off_by_default(Gate::DynamicResourceAllocation) {
        Some("spec.resourceClaims without the feature gate DynamicResourceAllocation")
    } else {
        None
    }
}
