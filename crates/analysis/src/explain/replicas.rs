//! A workload's replicas compete for the same room, so each is explained by how it ends up, as `simulate` has it.

use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::Signature;
use saihai_objects::{Key, Pod, Text};

use super::{ExplainedPod, Preemption, Question};
use crate::{Outcome, World, lift_off_node};

/// A pod that waits, or is yet to be made, with what is said of it.
pub(super) struct Subject {
    pub pod: Arc<Pod>,
    pub answer: ExplainedPod,
}

/// Pods that are sure to get the same answer from the same cluster are judged once.
#[derive(Default)]
pub(super) struct Twins(HashMap<Signature, ExplainedPod>);

impl Twins {
    pub fn explain(&mut self, world: &mut World, pod: &Arc<Pod>, question: &Question) -> ExplainedPod {
        let is_brief = self.is_past_limit(question);
        self.get_or(world, pod, |world| world.explain_waiting(pod, question, is_brief))
    }

    fn is_past_limit(&self, question: &Question) -> bool {
        question.max_in_full.is_some_and(|most| self.0.len() >= most)
    }

    fn get_or(&mut self, world: &mut World, pod: &Pod, judge: impl FnOnce(&mut World) -> ExplainedPod) -> ExplainedPod {
        let twin = self.0.entry(world.signature(pod)).or_insert_with(|| judge(world));
        ExplainedPod { namespace: pod.meta.namespace.clone(), name: pod.meta.name.clone(), ..twin.clone() }
    }
}

impl ExplainedPod {
    pub(super) fn refused(pod: &Pod, refusal: &str) -> Self {
        Self {
            namespace: pod.meta.namespace.clone(),
            name: pod.meta.name.clone(),
            outcome: Outcome::Refused,
            summary: format!("would be refused: {refusal}."),
            node: None,
            message: Some(refusal.into()),
            preemption: None,
            notes: Vec::new(),
            feasible_nodes: 0,
            causes: Vec::new(),
            fixes: Vec::new(),
            nodes: Arc::default(),
            nodes_omitted: 0,
        }
    }

    /// The answer for a pod that would go elsewhere if it were the only one.
    fn after_others(mut self, node: &Text) -> Self {
        if self.node.as_ref() != Some(node) {
            self.summary = format!("fits, and goes to {node} once the pods before it have their places.");
        }
        self.outcome = Outcome::Fits;
        self.node = Some(node.clone());
        (self.message, self.preemption) = (None, None);
        self.fixes.clear();
        self
    }
}

impl World {
    /// Whether it is a workload's replica or a gang's member.
    pub(super) fn competes(&self, pod: &Pod) -> bool {
        self.plane.is_replica(pod) || self.gang_of(pod).is_some()
    }

    fn explain_waiting(&mut self, pod: &Arc<Pod>, question: &Question, is_brief: bool) -> ExplainedPod {
        if !is_brief {
            return self.explain_pod(pod, question);
        }
        let crate::Tried { outcome, node, message, remedy, .. } = self.try_pod(pod, false);
        ExplainedPod {
            summary: message.clone().unwrap_or_else(|| "fits.".into()),
            preemption: Preemption::of(&remedy),
            // Answers that share their list are told as one.
            nodes: Arc::from(Vec::new()),
            outcome,
            node,
            message,
            ..ExplainedPod::refused(pod, "")
        }
    }

    /// The replicas and the refused pods that the question is about.
    pub(super) fn explain_replicas(&mut self, question: &Question) -> Vec<Subject> {
        let mut twins = Twins::default();
        let waiting = self.pending.iter().filter(|pod| question.is_about(pod) && self.competes(pod));
        let waiting: Vec<Arc<Pod>> = waiting.cloned().collect();
        let places = waiting.iter().map(|pod| pod.meta.key()).zip(0..).collect();
        let alone = waiting.iter().map(|pod| (pod.meta.key(), twins.explain(self, pod, question))).collect();
        self.rehearse(|world| {
            if world.pending.iter().any(|pod| world.competes(pod)) {
                world.run_to_rest();
            }
            let refused = world.refused_pods().filter(|(pod, _)| question.is_about(pod));
            let mut subjects = Vec::from_iter(
                refused.map(|(pod, refusal)| Subject { pod: pod.clone(), answer: ExplainedPod::refused(pod, refusal) }),
            );
            subjects.extend(world.explain_at_rest(alone, &places, question));
            subjects
        })
    }

    /// `alone` has what is said of each waiting replica if it is the only one, and `places` their order.
    fn explain_at_rest(
        &mut self,
        mut alone: HashMap<Key, ExplainedPod>,
        places: &HashMap<Key, usize>,
        question: &Question,
    ) -> Vec<Subject> {
        let mut attempts = self.plane.attempts();
        attempts.retain(|tried| question.is_about(&tried.pod) && self.competes(&tried.pod));
        attempts.sort_by_cached_key(|tried| places.get(&tried.pod.meta.key()).copied().unwrap_or(usize::MAX));
        let (mut stuck, mut placed) = (Twins::default(), Twins::default());
        let mut subjects = Vec::new();
        for crate::Tried { pod, node, .. } in attempts {
            let alone = alone.remove(&pod.meta.key());
            let would_fit = |alone: &ExplainedPod| alone.node.is_some() || alone.preemption.is_some();
            let answer = match (node, alone) {
                (None, alone) => {
                    let mut answer = stuck.explain(self, &pod, question);
                    if alone.is_some_and(|alone| would_fit(&alone)) {
                        answer.notes.push("It would fit alone, but the pods before it take the room.".into());
                    }
                    answer
                }
                (Some(_), Some(alone)) if alone.preemption.is_some() && self.has_preempted(&pod) => alone,
                (Some(node), Some(alone)) if alone.node.is_some() => alone.after_others(&node),
                (Some(node), _) => {
                    let is_brief = placed.is_past_limit(question);
                    let without_it = |world: &mut World| {
                        lift_off_node(&mut world.scheduler.cluster, &pod);
                        world.explain_waiting(&pod, question, is_brief)
                    };
                    placed.get_or(self, &pod, |world| world.trial(without_it)).after_others(&node)
                }
            };
            subjects.push(Subject { pod, answer });
        }
        subjects
    }

    fn has_preempted(&self, pod: &Pod) -> bool {
        let name = pod.meta.key().to_string();
        self.evicted.iter().any(|eviction| eviction.by.as_ref() == Some(&name))
    }
}
