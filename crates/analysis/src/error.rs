//! Why a question can't be answered, and what an answer leaves out.

use saihai_engine::{Mismatch, Release, join};
use saihai_manifests::{MAX_PODS, TooManyPods, UnknownWorkloadKind, WorkloadName};
use saihai_objects::{Kind, Text};
use serde::{Serialize, Serializer};

use crate::what_if::MAX_ADDED_NODES;
use crate::{Target, abridged, audit, counted};

fn hint_of_kind(target: &Target) -> &'static str {
    if target.kind.is_none() { "; a workload is named with its kind, as in deployment/web" } else { "" }
}

fn hint_of_label(query: &str) -> &'static str {
    if query.starts_with("zone=") { "; a zone's label is topology.kubernetes.io/zone" } else { "" }
}

/// The question can't be answered as it was asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] saihai_config::UnfitForRelease),
    #[error("the input has no {0}{hint}", hint = hint_of_kind(.0))]
    TargetNotFound(Target),
    #[error("there is a {target} in each of {}; choose one with -n", abridged(.namespaces, 5))]
    AmbiguousTarget { target: Target, namespaces: Vec<Text> },
    #[error("the input has no pod group {0}")]
    GroupNotFound(saihai_objects::Key),
    #[error("there is a pod group {name} in each of {}; choose one with -n", abridged(.namespaces, 5))]
    AmbiguousGroup { name: Text, namespaces: Vec<Text> },
    #[error("the input has no node {0:?}")]
    NodeNotFound(Text),
    #[error("no node has the name or the labels {0:?}{hint}", hint = hint_of_label(.0))]
    NoNodeSelected(String),
    #[error("{0:?} selects only nodes that --add-nodes adds, and those are never drained")]
    OnlyAddedNodes(String),
    #[error("no node has the label {0:?}")]
    NoNodeHasLabel(String),
    #[error("there is no rule {:?}; the rules are {}", .0, join(audit::rule_names()))]
    UnknownRule(String),
    #[error("listing nodes is forbidden, and this question needs them; --live -f FILE adds them from a file")]
    NodesForbidden,
    #[error("no pod runs in the namespace {0}")]
    EmptyNamespace(String),
    #[error("with no surge and no node unavailable, no node could be drained")]
    NoRoomForWaves,
    #[error("at most {MAX_ADDED_NODES} nodes can be added")]
    TooManyNodes,
    #[error(transparent)]
    TooManyPods(#[from] TooManyPods),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An argument on the command line is not in the form that its flag takes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("expected NAME, NAMESPACE/NAME, KIND/NAME or NAMESPACE/KIND/NAME")]
    Target,
    #[error(transparent)]
    Kind(#[from] UnknownWorkloadKind),
    #[error("expected KIND/NAME=REPLICAS, such as deployment/web=50")]
    Scale,
    #[error("the replicas must be from 0 to {MAX_PODS}")]
    Replicas,
    #[error("name a workload that has replicas, such as deployment/web")]
    NotScalable,
    #[error("expected a node's name, or a selector such as pool=spot or 'zone in (a,b)'")]
    NodeQuery,
    #[error("expected NODE=key=value:Effect, such as node-1=maintenance=true:NoExecute; a selector may stand for NODE")]
    Taint,
    #[error("expected max, or a factor above 0 such as 1.5")]
    Peak,
    #[error("expected error, warning or info")]
    Severity,
    #[error("the effect must be NoSchedule, PreferNoSchedule or NoExecute")]
    Effect,
}

/// Something that bears on how far an answer can be trusted. In a report it is its text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    #[error(transparent)]
    Config(saihai_config::Warning),
    #[error(transparent)]
    Input(saihai_manifests::Warning),
    #[error("the input has no nodes, so no pod can be placed; add the output of `kubectl get nodes -o yaml`")]
    NoNodes,
    #[error("pods run on {} not in the input ({}); they count for nothing", counted(.0.len(), "node"), abridged(.0, 3))]
    UnknownNodes(Vec<Text>),
    #[error("the input has no running pods, so every node is taken to be empty")]
    NoRunningPods,
    #[error("the input lacks the ResourceClaims of running pods, so their devices are taken to be free")]
    DeviceClaimsMissing,
    #[error("the input has no HorizontalPodAutoscaler of a workload that runs, so --hpa changes nothing")]
    NoAutoscalers,
    #[error(transparent)]
    EvictionsHalted(crate::control_plane::Halt),
    #[error("the input has no {kind} objects, so {effect}")]
    KindMissing { kind: Kind, effect: &'static str },
    #[error("the input has {kind} objects, but no profile enables the plugin that reads them; --config can")]
    PluginOff { kind: Kind },
    #[error("the input has {sign}, which {release} ignores by default; say --feature-gates {gate}=true, or =false")]
    GateLikelyOn { sign: &'static str, gate: &'static str, release: Release },
    #[error("pods ask for {0}, a share of a GPU, but no profile enables the plugin GPUShare; --config can")]
    GpuShareOff(&'static str),
    #[error("a pod's volumes of the class {0} each fit on its node, but not together, so it may never start")]
    StorageOverdrawn(Text),
    #[error("Kubernetes sees no progress in the rollout of {}; here, a pod that has a node starts", abridged(.0, 3))]
    Stalled(Vec<WorkloadName>),
    #[error("no pod was placed, so none was compared; --afresh places the running ones again")]
    NothingCompared,
    #[error(
        "the input has pod groups, so the plugin Gangs is turned on; kube-scheduler would place their pods one by one"
    )]
    GangsTurnedOn,
    #[error("pods name pod groups, but the input has no PodGroup, so they are placed one by one")]
    PodGroupsMissing,
    #[error("the plan has room for the pods of the pod group {0}, but maybe not in one domain")]
    GroupPlannedApart(saihai_objects::Key),
    #[error("the {kind} {object} is invalid: {problem}")]
    InvalidSpec { kind: Kind, object: saihai_objects::Key, problem: String },
    #[error("the configuration has extenders, which are left out; --call-extenders asks them")]
    ExtendersLeftOut,
    #[error(transparent)]
    SelfCheck(Mismatch),
    #[error("pods kept displacing each other, so the answer is of a cluster that has not come to rest")]
    NeverAtRest,
    #[error("the ResourceQuota {0} limits claims, and is not applied to those that new pods bring")]
    ClaimQuota(saihai_objects::Key),
    #[error("the ResourceQuota {quota} has no room for each new {kind}, which is taken to be made all the same")]
    ObjectQuota { quota: saihai_objects::Key, kind: &'static str },
    #[error("pods on two nodes use the ReadWriteOnce claim {claim}; if it is a disk, that of {workload} can't start")]
    SharedDisk { workload: WorkloadName, claim: Text },
    #[error("the input changes {0}, which does not complete, and which -n leaves out")]
    HiddenByNamespace(WorkloadName),
    #[error("{0} is short of pods before any drain, which does not count against one")]
    ShortAlready(WorkloadName),
    #[error("over {0} replacements fit nowhere, and were tried again only at the end; a real drain may strand others")]
    HurriedDrain(usize),
    #[error("{0} pods are Pending, and are taken not to use the room that a rollout frees")]
    PendingLeftOutOfRollouts(usize),
    #[error("{0} pods wait for room, and are taken not to use the nodes that the upgrade empties or adds")]
    PendingLeftOutOfUpgrade(usize),
    #[error("no node has {unmatched}, so --taint gives {taint} to every node that has the label {label}")]
    TaintOfAllWithLabel { unmatched: String, taint: String, label: String },
    #[error("the pod template of {0} is changed, which the API server refuses unless the Job is deleted first")]
    JobTemplateChanged(WorkloadName),
    #[error("{0} is suspended, so its pods are left out")]
    Suspended(WorkloadName),
    #[error("{0} is not in the input, so it is taken to survive the loss of a pod")]
    JobMissing(WorkloadName),
    #[error("{workload} has the condition ReplicaFailure{}: {message}",
        if *may_be_mended { ", which its new template is taken to mend" } else { "" })]
    ReplicaFailure { workload: WorkloadName, message: Text, may_be_mended: bool },
    #[error("no profile serves the scheduler {scheduler}, so its pods are judged by the profile {profile}")]
    ForeignScheduler { scheduler: Text, profile: Text },
}

impl Warning {
    /// Whether it tells of something left out or guessed that could turn a bad answer into a good one.
    pub fn is_gap(&self) -> bool {
        match self {
            Self::Input(warning) => warning.is_gap(),
            Self::ReplicaFailure { may_be_mended, .. } => *may_be_mended,
            Self::Config(saihai_config::Warning::Gate(difference)) => difference.may_give_a_false_fit(),
            Self::UnknownNodes(_)
            | Self::GateLikelyOn { .. }
            | Self::NothingCompared
            | Self::StorageOverdrawn(_)
            | Self::NoRunningPods
            | Self::DeviceClaimsMissing
            | Self::NoAutoscalers
            | Self::PluginOff { .. }
            | Self::PodGroupsMissing
            | Self::GroupPlannedApart(_)
            | Self::ExtendersLeftOut
            | Self::NeverAtRest
            | Self::PendingLeftOutOfRollouts(_)
            | Self::PendingLeftOutOfUpgrade(_)
            | Self::ClaimQuota(_)
            | Self::ObjectQuota { .. }
            | Self::SharedDisk { .. }
            | Self::HiddenByNamespace(_)
            | Self::JobTemplateChanged(_)
            | Self::JobMissing(_) => true,
            // With no nodes, or without the claims of a pod, the pod stays Pending.
            Self::NoNodes | Self::KindMissing { .. } | Self::GpuShareOff(_) => false,
            Self::Config(_)
            | Self::InvalidSpec { .. }
            | Self::GangsTurnedOn
            | Self::SelfCheck(_)
            | Self::Suspended(_)
            | Self::Stalled(_)
            | Self::TaintOfAllWithLabel { .. }
            | Self::EvictionsHalted(_)
            | Self::ShortAlready(_)
            | Self::HurriedDrain(_)
            | Self::ForeignScheduler { .. } => false,
        }
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
