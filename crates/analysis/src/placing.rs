//! Placing pods one after another, as the live scheduler would over time.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use saihai_engine::plugins::dynamic_resources::{made_for, needs_a_made_up_claim};
use saihai_engine::{Admission, Cluster, Decision, ExtenderAdvice, Preemption, Remedy, Signature};
use saihai_manifests::WorkloadName;
use saihai_objects::{DEFAULT_SCHEDULER, Kind, Labels, Node, Pod, ResourceClaim, Text};
use serde::Serialize;

use crate::{Warning, World};

/// A pod may preempt and give up claims this many times in a row. Once is the rule.
const MAX_REMEDIES: usize = 8;

const NODE_BY_NODE_PLUGINS: [&str; 7] =
    ["NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "VolumeZone"];

/// Why a call to an extender failed. It becomes the pod's message.
pub type ExtenderError = Box<dyn std::error::Error + Send + Sync>;

/// Stands in for the extenders.
pub trait ExtenderClient: Send {
    /// `None` if no extender has a say about the pod.
    fn advise(&self, pod: &Pod, feasible: Vec<Arc<Node>>) -> Result<Option<ExtenderAdvice>, ExtenderError>;

    /// The candidates that the extenders agree to, the best first.
    fn review(
        &self,
        pod: &Pod,
        candidates: Vec<Preemption>,
        cluster: &Cluster,
    ) -> Result<Vec<Preemption>, ExtenderError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Fits,
    Unschedulable,
    Running,
    Gated,
    OtherScheduler,
    Unsupported,
    /// It would never be created.
    Refused,
    Error,
}

#[derive(Clone, Debug)]
pub struct Tried {
    pub pod: Arc<Pod>,
    pub outcome: Outcome,
    pub node: Option<Text>,
    pub message: Option<String>,
    /// What the scheduler would write on the pod.
    pub annotations: Labels,
    pub labels: Labels,
    pub notes: Vec<String>,
    pub(crate) remedy: Remedy,
    /// Whether it was rejected only for what each node is or holds, whatever runs on the others.
    pub(crate) is_rejected_node_by_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum EvictionReason {
    Preempted,
    NoExecute,
    NodeRemoved,
    Drained,
    /// Its node has stopped answering, and its toleration for that has run out.
    NodeUnreachable,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: Text,
    pub name: Text,
    pub node: Text,
    pub reason: EvictionReason,
    pub after_seconds: i64,
    /// The pod that preempted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip)]
    pub workload: WorkloadName,
}

/// Whether the pod is a DaemonSet's or a static one, which never moves.
pub fn is_tied_to_node(pod: &Pod) -> bool {
    pod.meta.controller().is_some_and(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"))
        || pod.meta.annotations.contains_key("kubernetes.io/config.mirror")
}

/// Takes a pod off its node, so that it can be judged as a new one. The claim that was made for its extended resources
/// goes too: it would bar the pod from every node.
pub fn lift_off_node(cluster: &mut Cluster, pod: &Pod) {
    let key = pod.meta.key();
    cluster.remove(Kind::Pod, &key);
    if needs_a_made_up_claim(pod, cluster) {
        let mut claims = cluster.in_namespace::<ResourceClaim>(&key.namespace);
        let own = claims.find(|claim| made_for(claim).as_ref() == Some(&key)).map(|claim| claim.meta.key());
        drop(claims);
        own.iter().for_each(|claim| _ = cluster.remove(Kind::ResourceClaim, claim));
    }
}

impl World {
    /// Equal for pending pods that are sure to get the same answer from the same cluster.
    pub(crate) fn signature(&self, pod: &Pod) -> Signature {
        if self.extenders.is_some() { Signature::of_whole_pod(pod) } else { self.scheduler.signature(pod) }
    }

    pub(crate) fn advice(&mut self, pod: &Arc<Pod>) -> Result<Option<Arc<ExtenderAdvice>>, ExtenderError> {
        let Some(extenders) = &self.extenders else { return Ok(None) };
        let names = self.scheduler.shortlist(pod);
        let nodes =
            names.iter().filter_map(|name| Some(self.scheduler.cluster.node_named(name)?.node.clone())).collect();
        Ok(extenders.advise(pod, nodes)?.map(Arc::new))
    }

    /// The pod, handed to the default profile if none serves its own scheduler.
    pub fn under_own_scheduler(&mut self, pod: &Arc<Pod>) -> Arc<Pod> {
        let profiles = self.scheduler.profiles();
        let default = profiles.iter().find(|profile| profile.name() == DEFAULT_SCHEDULER).or(profiles.first());
        let Some(profile) = default.filter(|_| self.scheduler.profile_of(pod).is_none()) else { return pod.clone() };
        let (scheduler, profile) = (Text::from(pod.scheduler_name()), profile.name().clone());
        let mut own = Pod::clone(pod);
        own.spec.edit(|spec| spec.scheduler_name = profile.clone());
        self.warn(Warning::ForeignScheduler { scheduler, profile });
        Arc::new(own)
    }

    /// One decision. If `commits`, a pod that fits takes its place.
    pub(crate) fn try_pod(&mut self, pod: &Arc<Pod>, commits: bool) -> Tried {
        let (annotations, labels, notes, remedy) = Default::default();
        let blank = Tried {
            pod: pod.clone(),
            outcome: Outcome::Fits,
            node: None,
            message: None,
            annotations,
            labels,
            notes,
            remedy,
            is_rejected_node_by_node: false,
        };
        let pod = &if self.stands_in_for_other_schedulers { self.under_own_scheduler(pod) } else { pod.clone() };
        let not_placed = |outcome, message: String| Tried { outcome, message: Some(message), ..blank.clone() };
        let decision = match self.scheduler.admit(pod) {
            Admission::Admitted => match self.advice(pod) {
                Ok(advice) => self.scheduler.decide(pod, advice.as_ref()),
                Err(error) => return not_placed(Outcome::Error, error.to_string()),
            },
            Admission::Held(reason, _) => return not_placed(Outcome::Gated, reason),
            Admission::OtherScheduler => {
                let name = pod.scheduler_name();
                return not_placed(
                    Outcome::OtherScheduler,
                    format!("its scheduler is {name}, which no profile in the configuration serves"),
                );
            }
        };
        if let Some(mismatch) = self.scheduler.take_mismatch() {
            self.warnings.push(Warning::SelfCheck(mismatch));
        }
        match decision {
            Decision::Fits(placement) => {
                if commits {
                    self.scheduler.commit(pod, &placement);
                }
                let taken = placement.reservation;
                Tried {
                    node: Some(placement.node),
                    annotations: taken.annotations,
                    labels: taken.labels,
                    notes: taken.notes,
                    ..blank
                }
            }
            Decision::Unschedulable(failure) => {
                let remedy = match (failure.remedy, &self.extenders) {
                    (Remedy::Preempt(candidates), Some(extenders)) => {
                        match extenders.review(pod, candidates, self.cluster()) {
                            Ok(agreed) if agreed.is_empty() => Remedy::WithdrawNomination,
                            Ok(agreed) => Remedy::Preempt(agreed),
                            Err(error) => return not_placed(Outcome::Error, error.to_string()),
                        }
                    }
                    (remedy, _) => remedy,
                };
                let is_rejected_node_by_node = self.scheduler.profile_of(pod).is_some_and(|profile| {
                    profile.names(failure.rejectors).all(|plugin| NODE_BY_NODE_PLUGINS.contains(&plugin))
                });
                Tried { remedy, is_rejected_node_by_node, ..not_placed(Outcome::Unschedulable, failure.message) }
            }
            Decision::Unsupported(unsupported) => not_placed(Outcome::Unsupported, unsupported.to_string()),
            Decision::Error(error) => not_placed(Outcome::Error, error.to_string()),
        }
    }

    /// Places pods by priority, then in order, until none of those left fits. The placed ones come first, in order.
    pub(crate) fn place_all(&mut self, mut pods: Vec<Arc<Pod>>, may_preempt: bool) -> Vec<Tried> {
        let mut placed: Vec<Tried> = Vec::with_capacity(pods.len());
        loop {
            pods.sort_by_key(|pod| Reverse(pod.priority()));
            let (mut queue, mut left, placed_before) = (VecDeque::from(pods), Vec::<Tried>::new(), placed.len());
            // How many pods had been placed when the first of those left, and the last, were tried.
            let (mut at_first_failure, mut at_last_failure) = (None, 0);
            while let Some(pod) = queue.pop_front() {
                (self.progress)(placed.len() + left.len(), placed.len() + left.len() + queue.len() + 1);
                let last_failure = left.last().filter(|_| at_last_failure == placed.len());
                let twin = last_failure.filter(|last| self.signature(&last.pod) == self.signature(&pod));
                let tried = match twin {
                    Some(twin) => Tried { pod, ..twin.clone() },
                    None => self.place(&pod, may_preempt, &mut queue, &mut placed),
                };
                if tried.node.is_some() {
                    placed.push(tried);
                } else {
                    left.push(tried);
                    at_last_failure = placed.len();
                    at_first_failure.get_or_insert(placed.len());
                }
            }
            if placed.len() <= placed_before || at_first_failure.is_none_or(|then| then == placed.len()) {
                placed.extend(left);
                return placed;
            }
            pods = left.into_iter().map(|tried| tried.pod).collect();
        }
    }

    fn place(
        &mut self,
        pod: &Arc<Pod>,
        may_preempt: bool,
        queue: &mut VecDeque<Arc<Pod>>,
        placed: &mut Vec<Tried>,
    ) -> Tried {
        for _ in 0..MAX_REMEDIES {
            let tried = self.try_pod(pod, true);
            if tried.outcome != Outcome::Unschedulable || !may_preempt {
                return tried;
            }
            let follow_up = self.scheduler.act_on(pod, tried.remedy.clone());
            if let Some(deallocation) = follow_up.deallocation {
                self.scheduler.cluster.apply(deallocation.claim);
                continue;
            }
            let victims = if follow_up.victims.is_empty() { self.leaving_for(pod) } else { follow_up.victims };
            if victims.is_empty() {
                return tried;
            }
            for victim in victims {
                // A pod that was placed in this same turn is listed once, with how it ends up.
                let is_victim = |tried: &Tried| {
                    tried.pod.meta.name == victim.meta.name && tried.pod.meta.namespace == victim.meta.namespace
                };
                if let Some(position) =
                    victim.status.start_time.is_none().then(|| placed.iter().rposition(is_victim)).flatten()
                {
                    self.scheduler.cluster.remove(Kind::Pod, &victim.meta.key());
                    self.release_devices(&victim);
                    queue.push_back(placed.remove(position).pod);
                } else {
                    self.evict(&victim, EvictionReason::Preempted, 0).by = Some(pod.meta.key().to_string());
                }
            }
        }
        self.try_pod(pod, true)
    }

    /// The less important pods that are already on their way off the node where this one holds room.
    fn leaving_for(&self, pod: &Pod) -> Vec<Arc<Pod>> {
        let Some(node) = self.cluster().nominated_node(&pod.meta.key()) else { return Vec::new() };
        let is_leaving = |other: &&Arc<Pod>| other.meta.is_terminating() && other.priority() < pod.priority();
        self.cluster().node(node).pods().filter(is_leaving).cloned().collect()
    }
}
