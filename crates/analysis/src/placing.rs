//! One attempt at one pod, and what comes of it.

use std::sync::Arc;

use saihai_engine::plugins::dynamic_resources::{made_for, needs_a_made_up_claim};
use saihai_engine::{
    Admission, Cluster, Decision, ExtenderAdvice, Placement, Preemption, Profile, Remedy, Reservation, Signature,
};
use saihai_manifests::WorkloadName;
use saihai_objects::{DEFAULT_SCHEDULER, Kind, Labels, Node, Pod, ResourceClaim, Text};
use serde::Serialize;

use crate::{Warning, World};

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
    /// Why its gang does not fit, for people.
    pub(crate) gang_problem: Option<String>,
}

impl Tried {
    pub(crate) fn blank(pod: &Arc<Pod>) -> Self {
        Self {
            pod: pod.clone(),
            outcome: Outcome::Fits,
            node: None,
            message: None,
            annotations: Labels::default(),
            labels: Labels::default(),
            notes: Vec::new(),
            remedy: Remedy::None,
            is_rejected_node_by_node: false,
            gang_problem: None,
        }
    }

    pub(crate) fn not_placed(self, outcome: Outcome, message: String) -> Self {
        Self { outcome, message: Some(message), ..self }
    }

    pub(crate) fn on(self, Placement { node, reservation }: Placement) -> Self {
        let Reservation { annotations, labels, notes, .. } = reservation;
        Self { node: Some(node), annotations, labels, notes, ..self }
    }

    pub(crate) fn answered(self, decision: Decision) -> Self {
        match decision {
            Decision::Fits(placement) => self.on(placement),
            Decision::Unschedulable(failure) => {
                Self { remedy: failure.remedy, ..self.not_placed(Outcome::Unschedulable, failure.message) }
            }
            Decision::Unsupported(unsupported) => self.not_placed(Outcome::Unsupported, unsupported.to_string()),
            Decision::Error(error) => self.not_placed(Outcome::Error, error.to_string()),
        }
    }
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

    pub(crate) fn stand_in_profile(&self) -> Option<&Profile> {
        let profiles = self.scheduler.profiles();
        profiles.iter().find(|profile| profile.name() == DEFAULT_SCHEDULER).or(profiles.first())
    }

    /// The pod, handed to the default profile if none serves its own scheduler.
    pub fn under_own_scheduler(&mut self, pod: &Arc<Pod>) -> Arc<Pod> {
        let Some(profile) = self.stand_in_profile().filter(|_| self.scheduler.profile_of(pod).is_none()) else {
            return pod.clone();
        };
        let (scheduler, profile) = (Text::from(pod.scheduler_name()), profile.name().clone());
        let mut own = Pod::clone(pod);
        own.spec.edit(|spec| spec.scheduler_name = profile.clone());
        self.warn(Warning::ForeignScheduler { scheduler, profile });
        Arc::new(own)
    }

    /// One decision. If `commits`, a pod that fits takes its place.
    pub(crate) fn try_pod(&mut self, pod: &Arc<Pod>, commits: bool) -> Tried {
        if let Some(id) = self.gang_of(pod) {
            return self.try_member(&id, pod, commits);
        }
        let blank = Tried::blank(pod);
        let pod = &if self.stands_in_for_other_schedulers { self.under_own_scheduler(pod) } else { pod.clone() };
        let not_placed = |outcome, message: String| blank.clone().not_placed(outcome, message);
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
                    self.commit(pod, &placement);
                }
                blank.on(placement)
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
            other => blank.answered(other),
        }
    }
}
