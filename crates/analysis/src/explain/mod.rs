//! Why a pod is Pending, or why it gets the node that it does.

mod causes;
mod edits;
mod fixes;
mod group_fixes;
mod groups;
mod mistakes;
mod pinned;
mod platform;
mod replicas;
mod typos;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::gangs::GangId;
use saihai_engine::{Cause, NodeJudgement, Remedy};
use saihai_objects::{Key, Pod, Text};
use serde::Serialize;

pub(crate) use self::causes::why_pending;
pub use self::causes::{CauseGroup, by_relevance};
use self::causes::{IntendedNodes, group_causes};
pub use self::fixes::Fix;
pub use self::group_fixes::GroupFix;
pub use self::groups::ExplainedGroup;
use self::mistakes::{bad_bounds, mistakes_of};
use self::replicas::{Subject, Twins};
use crate::{Error, Outcome, Preamble, Result, Target, World, abridged, counted, lift_off_node};

/// Unless all are asked for.
const MAX_NODES: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Question {
    /// With none of these and no group, every pending pod.
    pub targets: Vec<Target>,
    /// Pod groups, each by its namespace and name.
    pub groups: Vec<Target>,
    pub namespace: Option<Text>,
    /// A node to account for, whatever its rank.
    pub node: Option<Text>,
    /// `None` for the usual number.
    pub max_nodes: Option<usize>,
    /// After so many different answers, the rest get only their outcome and the scheduler's message. `None` for no limit.
    pub max_in_full: Option<usize>,
}

impl Question {
    /// Its targets must have been given its namespace.
    fn is_about(&self, pod: &Pod) -> bool {
        match &self.targets[..] {
            [] => self.namespace.as_ref().is_none_or(|wanted| pod.meta.namespace == *wanted),
            targets => targets.iter().any(|target| target.means(pod)),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub pods: Vec<ExplainedPod>,
    /// Those that were asked about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<ExplainedGroup>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExplainedPod {
    pub namespace: Text,
    pub name: Text,
    pub outcome: Outcome,
    /// The answer in a sentence, for people.
    pub summary: String,
    pub node: Option<Text>,
    pub message: Option<String>,
    pub preemption: Option<Preemption>,
    pub notes: Vec<String>,
    pub feasible_nodes: usize,
    /// The nodes by what rules them out, the commonest first. A node can be under several.
    pub causes: Vec<CauseGroup>,
    pub fixes: Vec<Fix>,
    /// The feasible ones from the best down, then the others from the nearest miss, which is one that the pod is meant for.
    pub nodes: Arc<[ExplainedNode]>,
    pub nodes_omitted: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Preemption {
    pub node: Text,
    pub victims: Vec<String>,
}

impl Preemption {
    fn of(remedy: &Remedy) -> Option<Self> {
        let Remedy::Preempt(candidates) = remedy else { return None };
        let best = candidates.first()?;
        let victims = best.victims.iter().map(|victim| victim.meta.key().to_string());
        Some(Self { node: best.node.clone(), victims: victims.collect() })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ExplainedNode {
    pub name: Text,
    pub feasible: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedFilter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scores: Option<BTreeMap<&'static str, i64>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FailedFilter {
    pub plugin: &'static str,
    pub reason: Cow<'static, str>,
    pub detail: String,
}

/// How far a node is from fitting. The fields count in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    failures: usize,
    /// The failures that would remain if the node were empty.
    lasting: usize,
    /// The sum of the shares by which each request is short, in millionths.
    shortfall: i64,
}

fn distance(node: &NodeJudgement) -> Distance {
    const WHOLE: i64 = 1_000_000;
    let room_mends = |cause: &&Cause| match **cause {
        Cause::Short { requested, allocatable, .. } => requested <= allocatable,
        Cause::Full { .. }
        | Cause::Skew { .. }
        | Cause::Repelled { .. }
        | Cause::PortTaken { .. }
        | Cause::NoCard { .. } => true,
        _ => false,
    };
    let shortfall = |cause: &Cause| match *cause {
        Cause::Short { requested, free, .. } => (WHOLE as f64 * (1.0 - free as f64 / requested as f64)) as i64,
        _ => WHOLE,
    };
    let causes = || node.failures.iter().map(|failure| &failure.cause);
    let lasting = causes().filter(|cause| !room_mends(cause)).count();
    Distance { failures: causes().count(), lasting, shortfall: causes().map(shortfall).fold(0, i64::saturating_add) }
}

impl World {
    pub fn explain(&mut self, question: &Question) -> Result<Explanation> {
        if let Some(node) = question.node.as_ref().filter(|node| self.cluster().node_id(node).is_none()) {
            return Err(Error::NodeNotFound(node.clone()));
        }
        let groups =
            Vec::from_iter(question.groups.iter().map(|own| own.clone().within(question.namespace.as_deref())));
        let groups = self.explain_groups(&groups)?;
        if question.targets.is_empty() && !groups.is_empty() {
            return Ok(Explanation { preamble: self.preamble(), pods: Vec::new(), groups });
        }
        let targets =
            Vec::from_iter(question.targets.iter().map(|own| own.clone().within(question.namespace.as_deref())));
        let question = &Question { targets, ..question.clone() };
        let mut explained = self.explain_replicas(question);

        // Any other pod is judged alone, against the cluster as it is.
        let is_alone = |pod: &&Arc<Pod>| question.is_about(pod) && !self.competes(pod);
        let alone: Vec<Arc<Pod>> = self.pending.iter().filter(is_alone).cloned().collect();
        let mut twins = Twins::default();
        for (index, pod) in alone.iter().enumerate() {
            (self.progress)(index, alone.len());
            let answer = twins.explain(self, pod, question);
            explained.push(Subject { pod: pod.clone(), answer });
        }
        let places: HashMap<Key, usize> = self.pending.iter().map(|pod| pod.meta.key()).zip(0..).collect();
        explained.sort_by_cached_key(|subject| places.get(&subject.pod.meta.key()).copied().unwrap_or(usize::MAX));

        let pods = match &question.targets[..] {
            [] => explained.into_iter().map(|subject| subject.answer).collect(),
            targets => {
                let of_each = targets.iter().map(|target| self.answers_for(target, &explained, question));
                of_each.collect::<Result<Vec<_>>>()?.concat()
            }
        };
        Ok(Explanation { preamble: self.preamble(), pods, groups })
    }

    /// Of a workload: the pods that wait, or else one that runs, or else one that it would make.
    fn answers_for(&mut self, target: &Target, waiting: &[Subject], question: &Question) -> Result<Vec<ExplainedPod>> {
        let existing = self.find_pods(target)?;
        let meant: Vec<&Subject> = waiting.iter().filter(|subject| target.means(&subject.pod)).collect();
        target.only_one_namespace(meant.iter().map(|subject| &subject.pod.meta.namespace))?;
        if !meant.is_empty() {
            return Ok(meant.into_iter().map(|subject| subject.answer.clone()).collect());
        }
        if let Some(pod) = existing.first() {
            return Ok(vec![self.explain_pod(pod, question)]);
        }
        let blueprint = self.blueprint(target)?;
        Ok(vec![self.rehearse(|world| {
            let pod = world.admit_replica(blueprint.replica(format!("{}-0", target.name)));
            match blueprint.refusal.clone().or_else(|| world.charge_quotas(&pod)) {
                Some(refusal) => ExplainedPod::refused(&pod, &refusal),
                None => world.explain_pod(&pod, question),
            }
        })])
    }

    pub fn explain_pod(&mut self, pod: &Arc<Pod>, question: &Question) -> ExplainedPod {
        if !pod.is_bound() {
            return self.explain_pending(pod, question.node.as_ref(), question.max_nodes);
        }
        let home = pod.node_name.clone();
        let afresh = self.trial(|world| {
            lift_off_node(&mut world.scheduler.cluster, pod);
            world.explain_pending(
                &Arc::new(pod.on_node("")),
                Some(question.node.as_ref().unwrap_or(&home)),
                question.max_nodes,
            )
        });
        if let Some(obstacle) = self.obstacle(pod) {
            let fixes = self.trial(|world| {
                lift_off_node(&mut world.scheduler.cluster, pod);
                world.fixes_for_node_name(pod)
            });
            return ExplainedPod {
                outcome: Outcome::Unschedulable,
                summary: format!("is Pending on {home}: {obstacle}."),
                node: Some(home),
                message: None,
                preemption: None,
                fixes,
                ..afresh
            };
        }
        let total = |name: &Text| afresh.nodes.iter().find(|node| node.name == *name).and_then(|node| node.total);
        let today = match &afresh.node {
            Some(best) if total(best) == total(&home) => "which is still a best choice".into(),
            Some(best) => format!("but placed again today it would go to {best}"),
            None if afresh.outcome == Outcome::Unschedulable => "but placed again today it would fit nowhere".into(),
            None => format!("and {}", afresh.message.as_deref().unwrap_or_default()),
        };
        let summary = format!("runs on {home}, {today}.");
        ExplainedPod {
            outcome: Outcome::Running,
            summary,
            node: Some(home),
            message: None,
            preemption: None,
            fixes: Vec::new(),
            ..afresh
        }
    }

    fn explain_pending(&mut self, pod: &Arc<Pod>, focus: Option<&Text>, max_nodes: Option<usize>) -> ExplainedPod {
        let tried = self.try_pod(pod, false);
        let gang = self.gang_of(pod);
        let pod = &if gang.is_some() { self.under_own_scheduler(pod) } else { pod.clone() };
        let advice = self.advice(pod).ok().flatten();
        let mut nodes = self.scheduler.judge(pod, advice.as_ref()).nodes;
        let name = |node: &NodeJudgement| self.scheduler.cluster.node(node.node).name().clone();
        let intended = IntendedNodes::among(&nodes);
        nodes.sort_by_cached_key(|node| {
            let is_chosen = Some(name(node)) == tried.node;
            (!is_chosen, !intended.contains(node.node), distance(node), Reverse(node.total()), name(node))
        });
        let causes = group_causes(&nodes, &intended, name);
        let feasible_nodes = nodes.iter().filter(|node| node.is_feasible()).count();

        let most = max_nodes.unwrap_or(MAX_NODES);
        let focused = nodes.iter().skip(most).find(|node| Some(&name(node)) == focus);
        let shown = nodes.iter().take(most.saturating_sub(focused.iter().len())).chain(focused);
        let shown: Arc<[ExplainedNode]> = shown.map(|node| describe(node, name(node))).collect();
        let preemption = Preemption::of(&tried.remedy);
        let is_stuck = tried.outcome == Outcome::Unschedulable && preemption.is_none();
        let mistakes = if is_stuck { mistakes_of(pod, self.cluster()) } else { bad_bounds(pod) };
        // A mistake is the answer if its plugin is what stops the pod. The others are noted.
        let main_plugin = by_relevance(&causes).first().map(|group| group.plugin).filter(|_| is_stuck);
        let decisive = mistakes.iter().find(|mistake| main_plugin.is_some_and(|plugin| mistake.is_behind(plugin)));
        let others = mistakes.iter().filter(|mistake| Some(*mistake) != decisive);
        let mut notes =
            Vec::from_iter(tried.notes.into_iter().chain(others.map(|mistake| format!("Also, {mistake}."))));
        let about_gang = |id: &GangId| {
            format!("For the whole group: saihai explain -n {} podgroup/{}", id.key.namespace, id.key.name)
        };
        notes.extend(gang.as_ref().filter(|_| tried.node.is_none()).map(about_gang));
        let message = tried.message.clone().unwrap_or_default();
        let summary = match (tried.outcome, &tried.node, &preemption) {
            (_, Some(node), _) if feasible_nodes <= 1 => format!("fits on {node} alone."),
            (_, Some(node), _) => {
                format!("fits on {feasible_nodes} of {}, and goes to {node}.", counted(nodes.len(), "node"))
            }
            (_, _, Some(Preemption { node, victims })) => {
                format!("fits nowhere as things are, so it preempts {} on {node}.", abridged(victims, 3))
            }
            (Outcome::Unschedulable, ..) if let Some((id, problem)) = gang.as_ref().zip(tried.gang_problem) => {
                format!("is Pending with its pod group {id}: {problem}.")
            }
            (Outcome::Unschedulable, ..) if !causes.is_empty() && (gang.is_none() || feasible_nodes == 0) => {
                let why = decisive.map_or_else(|| why_pending(&causes, nodes.len()), ToString::to_string);
                format!("is Pending: {why}.")
            }
            (Outcome::Gated, ..) => format!("is not tried yet: {message}."),
            _ => format!("is Pending: {}.", message.trim_end_matches('.')),
        };
        ExplainedPod {
            fixes: if is_stuck && gang.is_none() { self.fixes(pod, &nodes, &intended, &mistakes) } else { Vec::new() },
            namespace: pod.meta.namespace.clone(),
            name: pod.meta.name.clone(),
            outcome: tried.outcome,
            node: tried.node,
            message: tried.message,
            notes,
            nodes_omitted: nodes.len() - shown.len(),
            nodes: shown,
            summary,
            preemption,
            feasible_nodes,
            causes,
        }
    }

    /// What rules out each node, for a pod that fits none.
    pub(crate) fn causes(&mut self, pod: &Arc<Pod>) -> Vec<CauseGroup> {
        let nodes = self.scheduler.judge(pod, None).nodes;
        group_causes(&nodes, &IntendedNodes::among(&nodes), |node| self.cluster().node(node.node).name().clone())
    }
}

fn describe(node: &NodeJudgement, name: Text) -> ExplainedNode {
    let failures = node.failures.iter().map(|c| FailedFilter {
        plugin: c.plugin,
        reason: c.reason.clone(),
        detail: c.cause.to_string(),
    });
    let feasible = node.is_feasible();
    let scores = feasible.then(|| node.scores.iter().copied().collect());
    ExplainedNode { name, feasible, failures: failures.collect(), total: feasible.then(|| node.total()), scores }
}
