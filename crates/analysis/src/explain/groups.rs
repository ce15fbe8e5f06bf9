//! Why a pod group waits: how many of its members fit and where, and what stops the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use saihai_engine::gangs::{Dialect, Gang, GangId, Level, NotTried, Shortfall};
use saihai_engine::{Decision, NodeJudgement};
use saihai_objects::{Key, Pod, Text};
use serde::Serialize;

use super::causes::{IntendedNodes, group_causes};
use super::group_fixes::GroupFix;
use super::{CauseGroup, why_pending};
use crate::{Error, EvictionReason, Outcome, Result, Target, World, abridged, counted};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExplainedGroup {
    pub namespace: Text,
    pub name: Text,
    pub dialect: Dialect,
    pub outcome: Outcome,
    /// The answer in a sentence, for people.
    pub summary: String,
    /// What the scheduler says of it.
    pub message: Option<String>,
    /// `None` if its object is missing.
    pub min_members: Option<usize>,
    pub running: Vec<MemberOnNode>,
    pub pending: usize,
    /// The pending members that find a node. Unless the outcome is `fits`, they don't get it.
    pub fitting: Vec<MemberOnNode>,
    /// The value of its topology label, or the HyperNode, where those are.
    pub domain: Option<Text>,
    pub victims: Vec<String>,
    /// What rules out each node for the first member that finds none.
    pub causes: Vec<CauseGroup>,
    pub fixes: Vec<GroupFix>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct MemberOnNode {
    pub name: Text,
    pub node: Text,
}

fn on_its_node(pod: &Arc<Pod>) -> MemberOnNode {
    MemberOnNode { name: pod.meta.name.clone(), node: pod.node_name.clone() }
}

impl World {
    /// The groups of that name, whether an object or only their pods tell of them.
    fn find_groups(&self, target: &Target) -> Result<BTreeSet<GangId>> {
        let keys = |dialect: Dialect| dialect.kind().map(|kind| self.cluster().keys(kind)).unwrap_or_default();
        let described = Dialect::ALL
            .into_iter()
            .flat_map(|dialect| keys(dialect).into_iter().map(move |key| GangId { key, dialect }));
        let named = self.pending.iter().chain(self.cluster().placed_pods()).filter_map(|pod| GangId::of(pod));
        let found =
            BTreeSet::from_iter(described.chain(named).filter(|id| target.matches(&id.key.namespace, &id.key.name)));
        let namespaces = Vec::from_iter(BTreeSet::from_iter(found.iter().map(|id| id.key.namespace.clone())));
        match namespaces.len() {
            0 => Err(Error::GroupNotFound(Key::new(target.namespace.clone().unwrap_or_default(), target.name.clone()))),
            1 => Ok(found),
            _ => Err(Error::AmbiguousGroup { name: target.name.clone(), namespaces }),
        }
    }

    /// Groups compete for the same room, so each is explained by how it ends up, as `simulate` has it.
    pub(super) fn explain_groups(&mut self, targets: &[Target]) -> Result<Vec<ExplainedGroup>> {
        let ids = targets.iter().map(|target| self.find_groups(target)).collect::<Result<Vec<_>>>()?;
        let as_they_are = Vec::from_iter(
            ids.into_iter().flatten().map(|id| (self.group_as_it_is(&id), self.pending_members(&id), id)),
        );
        if as_they_are.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.rehearse(|world| {
            world.run_to_rest();
            as_they_are.into_iter().map(|(group, waited, id)| world.group_at_rest(group, &id, &waited)).collect()
        }))
    }

    fn group_as_it_is(&mut self, id: &GangId) -> ExplainedGroup {
        let placed = self
            .cluster()
            .placed_pods()
            .filter(|pod| GangId::of(pod).as_ref() == Some(id) && !pod.meta.is_terminating());
        let mut running = Vec::from_iter(placed.cloned());
        running.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
        let pending = self.pending_members(id);
        let gang = Gang::read(id, &[&pending[..], &running[..]].concat(), self.cluster());
        let admitted = self.admitted_members(&pending);
        let alone = self.scheduler.decide_gang(id, &admitted, true).ok();
        let mut notes = Vec::new();
        if admitted.len() < pending.len() {
            notes.push(format!("Scheduling gates hold back {}.", counted(pending.len() - admitted.len(), "pod")));
        }
        let fits_alone = alone.as_ref().is_some_and(|own| own.shortfall.is_none() || own.clearance.is_some());
        ExplainedGroup {
            namespace: id.key.namespace.clone(),
            name: id.key.name.clone(),
            dialect: id.dialect,
            outcome: if fits_alone { Outcome::Fits } else { Outcome::Unschedulable },
            summary: String::new(),
            message: None,
            min_members: gang.ok().map(|gang| gang.min_members),
            running: running.iter().map(on_its_node).collect(),
            pending: pending.len(),
            fitting: Vec::new(),
            domain: None,
            victims: Vec::new(),
            causes: Vec::new(),
            fixes: Vec::new(),
            notes,
        }
    }

    /// `group` has the outcome that it would have if no other pod waited.
    fn group_at_rest(&mut self, mut group: ExplainedGroup, id: &GangId, waited: &[Arc<Pod>]) -> ExplainedGroup {
        let placed =
            Vec::from_iter(waited.iter().filter_map(|pod| self.cluster().placed_pod(&pod.meta.key())).cloned());
        let members = self.pending_members(id);
        let (running, least) = (group.running.len(), group.min_members.unwrap_or(0));
        if let Some(first) = members.first().filter(|first| self.gang_of(first).is_none()) {
            let tried = self.try_pod(first, false);
            let why = tried.message.filter(|_| tried.outcome != Outcome::Unschedulable);
            let why = why.unwrap_or("its PodGroup is not in the input".into());
            let outcome = if tried.outcome == Outcome::OtherScheduler { tried.outcome } else { Outcome::Unsupported };
            return ExplainedGroup {
                outcome,
                summary: format!("is not judged as a group: {why}."),
                message: Some(why),
                ..group
            };
        }
        if let Some(first) = placed.first() {
            group.fitting = placed.iter().map(on_its_node).collect();
            group.domain = self.gang_around(first).and_then(|gang| self.scheduler.domain_of(&gang));
            let names = BTreeSet::from_iter(waited.iter().map(|pod| pod.meta.key().to_string()));
            let preempted = self.evicted.iter().filter(|own| own.reason == EvictionReason::Preempted);
            let own = preempted.filter(|own| own.by.as_ref().is_some_and(|by| names.contains(by)));
            group.victims = own.map(|own| format!("{}/{}", own.namespace, own.name)).collect();
            let place = group.domain.as_ref().map(|domain| format!(" in {domain}")).unwrap_or_default();
            let price = match &group.victims[..] {
                [] => String::new(),
                victims => format!(", once it has preempted {}", abridged(victims, 3)),
            };
            let count = if members.is_empty() { "all".into() } else { placed.len().to_string() };
            let summary =
                format!("fits: {count} of its {} get a node{place}{price}.", counted(waited.len(), "pending pod"));
            return ExplainedGroup { outcome: Outcome::Fits, summary, ..group };
        }
        if members.is_empty() {
            let (outcome, summary) = match running {
                0 => (Outcome::Gated, "has no pods yet.".into()),
                _ if running < least => {
                    (Outcome::Running, format!("runs {running} of the {least} pods that it needs, and no more exist."))
                }
                _ => (Outcome::Running, format!("runs, with {}.", counted(running, "pod"))),
            };
            return ExplainedGroup { outcome, summary, ..group };
        }
        self.group_that_waits(group, id, &members)
    }

    fn group_that_waits(&mut self, mut group: ExplainedGroup, id: &GangId, members: &[Arc<Pod>]) -> ExplainedGroup {
        let admitted = self.admitted_members(members);
        let decision = match self.scheduler.decide_gang(id, &admitted, false) {
            Ok(decision) => decision,
            Err(why) => {
                let outcome = if matches!(why, NotTried::Incomplete(_)) { Outcome::Gated } else { Outcome::Error };
                return ExplainedGroup {
                    outcome,
                    summary: format!("is not tried: {why}."),
                    message: Some(why.to_string()),
                    ..group
                };
            }
        };
        if group.outcome == Outcome::Fits && decision.shortfall.is_some() {
            group.notes.push("It would fit alone, but the pods before it take the room.".into());
        }
        let shortfall = decision.shortfall.unwrap_or_else(|| {
            let words = format!("it has its minimum, and there is no room for {} more", counted(admitted.len(), "pod"));
            Shortfall { message: words.clone(), in_plain_words: words, fitting: Vec::new(), nodes: None }
        });
        let mut why = String::new();
        match decision.left.get(shortfall.fitting.len()) {
            Some((_, Decision::Unsupported(unsupported))) => why = unsupported.to_string(),
            Some((_, Decision::Error(error))) => why = error.to_string(),
            Some((first_left, _)) if decision.gang.required.is_none() || decision.domain.is_some() => {
                let nodes = self.nodes_for_the_rest(first_left, &shortfall);
                group.causes = group_causes(&nodes, &IntendedNodes::among(&nodes), |node| {
                    self.cluster().node(node.node).name().clone()
                });
                why.extend(
                    (!group.causes.is_empty())
                        .then(|| format!("For {}, {}", first_left.meta.name, why_pending(&group.causes, nodes.len()))),
                );
            }
            _ => {}
        }
        // A queue's objection has been told already.
        if why.contains(&shortfall.in_plain_words) {
            why.clear();
            group.causes.clear();
        }
        if matches!(decision.gang.required, Some(Level::Tier(_))) {
            group.notes.push("A new node helps only if a HyperNode selects it.".into());
        }
        let seats = shortfall.fitting.iter();
        ExplainedGroup {
            outcome: Outcome::Unschedulable,
            summary: format!(
                "is Pending: {}.{}",
                shortfall.in_plain_words,
                if why.is_empty() { why } else { format!(" {why}.") }
            ),
            fitting: seats
                .map(|seat| MemberOnNode { name: seat.pod.meta.name.clone(), node: seat.placement.node.clone() })
                .collect(),
            fixes: if group.running.len() < decision.gang.min_members {
                self.group_fixes(id, &admitted)
            } else {
                Vec::new()
            },
            message: Some(shortfall.message),
            domain: decision.domain,
            ..group
        }
    }

    /// The nodes of its domain as they are to `pod`, once the members that fit are on them.
    fn nodes_for_the_rest(&mut self, pod: &Arc<Pod>, shortfall: &Shortfall) -> Vec<NodeJudgement> {
        self.trial(|world| {
            shortfall.fitting.iter().for_each(|seat| world.commit(&seat.pod, &seat.placement));
            let mut nodes = world.scheduler.judge(pod, None).nodes;
            nodes.retain(|node| shortfall.nodes.as_ref().is_none_or(|domain| domain.contains(node.node)));
            nodes
        })
    }
}
