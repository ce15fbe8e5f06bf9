//! Gangs in questions: turning them on for an input that has some, and placing one.

mod growing;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use saihai_config::Config;
use saihai_engine::gangs::{self, Clearance, Dialect, Gang, GangId, NotTried};
use saihai_engine::{Admission, NodeId, NodeSet, Preemption, Remedy};
use saihai_manifests::Dump;
use saihai_objects::{Key, Pod, Resources};

pub(crate) use self::growing::Goal;
use crate::new_nodes::is_open_to;
use crate::usage::pool_of;
use crate::{Outcome, Tried, Warning, World};

/// The schedulers whose dialects we read. No profile need serve them for their gangs to be judged.
const GANG_SCHEDULERS: [&str; 3] = ["volcano", "scheduler-plugins-scheduler", "koord-scheduler"];

/// The configuration with Gangs on if the input has groups for it, and what to say of that.
pub(crate) fn config_for<'a>(dump: &Dump, config: &'a Config) -> (Cow<'a, Config>, Option<Warning>) {
    let templates = dump.workloads.iter().map(|workload| &workload.blueprint.pod);
    let named = dump.all::<Pod>().map(|pod| &**pod).chain(templates).filter_map(GangId::of);
    let named = Vec::from_iter(named.map(|id| id.dialect).filter(|dialect| *dialect != Dialect::Native));
    let mut described = dump.objects.iter().filter_map(GangId::of_object);
    let has_groups = named.contains(&Dialect::Labels) || described.any(|id| id.dialect != Dialect::Native);
    if has_groups && !config.profiles.iter().all(|profile| profile.spec.uses(gangs::NAME)) {
        let note = (!config.uses(gangs::NAME)).then_some(Warning::GangsTurnedOn);
        return (Cow::Owned(config.with_plugin(&gangs::REGISTRATION)), note);
    }
    let lacks_groups = !has_groups && !named.is_empty() && !dump.is_listed && !config.uses(gangs::NAME);
    (Cow::Borrowed(config), lacks_groups.then_some(Warning::PodGroupsMissing))
}

/// What came of one attempt at a gang.
pub(crate) struct TriedGang {
    /// Those that got a node come first.
    pub members: Vec<Tried>,
    pub clearance: Option<Clearance>,
}

impl World {
    /// The gang with which a pending pod is placed.
    pub fn gang_of(&self, pod: &Pod) -> Option<GangId> {
        if self.scheduler.profile_of(pod).is_some() {
            return self.scheduler.gang_of(pod);
        }
        let id = GangId::of(pod)?;
        let stands_in = self.stands_in_for_other_schedulers || GANG_SCHEDULERS.contains(&pod.scheduler_name());
        let profile = self.stand_in_profile().filter(|_| stands_in)?;
        self.scheduler.speaks(profile, id.dialect).then_some(id)
    }

    /// What the pod's gang asks for, if it is in one that can be read.
    pub fn gang_around(&self, pod: &Arc<Pod>) -> Option<Gang> {
        Gang::read(&self.gang_of(pod)?, std::slice::from_ref(pod), self.cluster()).ok()
    }

    /// The nodes that a plan for fewer nodes must leave to the gangs that run, each with the reason.
    ///
    /// A plan moves pods one by one, and counts only those that exist.
    pub fn nodes_kept_for_gangs(&mut self) -> HashMap<NodeId, String> {
        let mut by_gang = BTreeMap::<GangId, Vec<Arc<Pod>>>::new();
        for pod in self.cluster().placed_pods().filter(|pod| !pod.meta.is_terminating()) {
            self.gang_of(pod).into_iter().for_each(|id| by_gang.entry(id).or_default().push(pod.clone()));
        }
        let mut kept = HashMap::default();
        for (id, members) in by_gang {
            let Ok(gang) = Gang::read(&id, &members, self.cluster()) else { continue };
            let homes = NodeSet::from_iter(members.iter().filter_map(|pod| self.cluster().node_id(&pod.node_name)));
            let (around, why) = match (&gang.required, gang.preferred.first()) {
                _ if self.cluster().unused_min_resources(&id) != Resources::default() => {
                    (self.cluster().all_nodes().clone(), "has minResources that its pods don't use yet".to_owned())
                }
                (Some(level), _) => (
                    self.scheduler.nodes_of_required_domain(&gang).unwrap_or(homes.clone()),
                    format!("keeps to one {level}"),
                ),
                (None, Some(level)) => (homes.clone(), format!("keeps to one {level}")),
                (None, None) => continue,
            };
            let pool = |node| pool_of(&self.cluster().node(node).node);
            let pools = BTreeSet::from_iter(homes.iter().map(pool));
            let requests = members[0].spec.requests();
            let could_serve = |&node: &NodeId| {
                let own = &self.cluster().node(node).node;
                let is_large_enough = requests.iter().all(|(name, amount)| amount <= own.allocatable.get(name));
                pools.contains(&pool(node))
                    || (gang.required.is_some() && is_large_enough && is_open_to(own, &members[0]))
            };
            for node in around.iter().filter(could_serve) {
                kept.entry(node).or_insert_with(|| format!("the pod group {id} {why}"));
            }
        }
        kept
    }

    pub(crate) fn pending_members(&self, id: &GangId) -> Vec<Arc<Pod>> {
        self.pending.iter().filter(|pod| GangId::of(pod).as_ref() == Some(id)).cloned().collect()
    }

    /// The members as the engine is to see them, without those that are gated.
    pub(crate) fn admitted_members(&mut self, members: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let mut own = Vec::from_iter(members.iter().map(|pod| self.under_own_scheduler(pod)));
        own.retain(|pod| self.scheduler.admit(pod) == Admission::Admitted);
        own.sort_by_key(|pod| std::cmp::Reverse(pod.priority()));
        own
    }

    /// One decision for all `members`. Those that `commits` picks take their places, if the gang fits.
    pub(crate) fn try_gang(
        &mut self,
        id: &GangId,
        members: &[Arc<Pod>],
        may_preempt: bool,
        commits: impl Fn(&Pod) -> bool,
    ) -> TriedGang {
        let admitted = self.admitted_members(members);
        let mut untried: HashMap<Key, &Arc<Pod>> = members.iter().map(|pod| (pod.meta.key(), pod)).collect();
        let mut blank = |pod: &Arc<Pod>| Tried::blank(untried.remove(&pod.meta.key()).unwrap_or(pod));
        let (mut tried, mut clearance) = (Vec::new(), None);
        match self.scheduler.decide_gang(id, &admitted, may_preempt) {
            Ok(decision) => {
                for seat in decision.seats {
                    if commits(&seat.pod) {
                        self.commit(&seat.pod, &seat.placement);
                    }
                    tried.push(blank(&seat.pod).on(seat.placement));
                }
                let of_gang = decision.shortfall.map(|shortfall| shortfall.in_plain_words);
                let left = decision.left.into_iter().map(|(pod, answer)| blank(&pod).answered(answer));
                tried.extend(left.map(|own| Tried { gang_problem: of_gang.clone(), ..own }));
                clearance = decision.clearance;
            }
            Err(why) => {
                let outcome = if matches!(why, NotTried::Incomplete(_)) { Outcome::Gated } else { Outcome::Error };
                // With gates, it is someone else's turn.
                let gang_problem = (admitted.len() == members.len()).then(|| why.to_string());
                let answer = |pod| Tried {
                    gang_problem: gang_problem.clone(),
                    ..blank(pod).not_placed(outcome, why.to_string())
                };
                tried.extend(admitted.iter().map(answer));
            }
        }
        for gated in members.iter().filter(|pod| untried.contains_key(&pod.meta.key())) {
            let own = self.under_own_scheduler(gated);
            if let Admission::Held(reason, _) = self.scheduler.admit(&own) {
                tried.push(Tried::blank(gated).not_placed(Outcome::Gated, reason));
            }
        }
        self.warnings.extend(self.scheduler.take_mismatch().map(Warning::SelfCheck));
        TriedGang { members: tried, clearance }
    }

    /// What becomes of one pod, when it is tried with the pending pods of its gang.
    pub(crate) fn try_member(&mut self, id: &GangId, pod: &Arc<Pod>, commits: bool) -> Tried {
        let is_it = |other: &Pod| other.meta.name == pod.meta.name;
        let mut members = self.pending_members(id);
        members.retain(|other| is_it(other) || self.cluster().placed_pod(&other.meta.key()).is_none());
        match members.iter_mut().find(|other| is_it(other)) {
            Some(listed) => *listed = pod.clone(),
            None => members.push(pod.clone()),
        }
        let TriedGang { members, clearance } = self.try_gang(id, &members, true, |other| commits && is_it(other));
        let mut tried = members.into_iter().find(|tried| is_it(&tried.pod)).unwrap_or_else(|| Tried::blank(pod));
        if let Some(Clearance { nominations, victims, violations, .. }) = clearance
            && let Some((_, node)) = nominations.into_iter().find(|(nominee, _)| is_it(nominee))
        {
            tried.remedy = Remedy::Preempt(vec![Preemption { node, victims, violations }]);
        }
        tried
    }
}
