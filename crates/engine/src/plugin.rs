//! What a plugin is.

use saihai_objects::{Pod, Text};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::Resident;
use crate::plan::Plan;
use crate::search::Diagnosis;
use crate::{Built, Change, Changes, Cluster, Features, PluginError, Remedy, Rules, Signature};

/// kube-scheduler's extension points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

impl Point {
    /// Each with its name in a configuration file.
    pub const ALL: [(Point, &str); 12] = [
        (Self::PreEnqueue, "preEnqueue"),
        (Self::QueueSort, "queueSort"),
        (Self::PreFilter, "preFilter"),
        (Self::Filter, "filter"),
        (Self::PostFilter, "postFilter"),
        (Self::PreScore, "preScore"),
        (Self::Score, "score"),
        (Self::Reserve, "reserve"),
        (Self::Permit, "permit"),
        (Self::PreBind, "preBind"),
        (Self::Bind, "bind"),
        (Self::PostBind, "postBind"),
    ];
}

/// A plugin holds its arguments and nothing else. For each pod it adds [`Rules`], and the engine applies those.
pub trait Plugin: Send + Sync {
    /// Builds any [`crate::cluster::Index`] that it reads in a method which gets no `&mut Cluster`.
    fn install(&self, _cluster: &mut Cluster) {}

    /// Adds all that it reads of a pending pod besides its spec. Pods with equal signatures share their attempts, so
    /// too little is wrong, and too much is only slow.
    fn sign(&self, pod: &Pod, _cluster: &Cluster, signature: &mut Signature) {
        signature.add_whole_pod(pod);
    }

    /// Why the pod must not be tried yet.
    fn hold(&self, _pod: &Pod, _cluster: &Cluster) -> Option<String> {
        None
    }

    /// The pod as all rules are to see it, if that differs. Only extensions that filter are asked. A change to a kind
    /// that such a plugin watches wakes every parked pod.
    fn amend(&self, _pod: &Pod, _cluster: &Cluster) -> Option<Pod> {
        None
    }

    /// Adds the filters that `pod` needs, if any.
    fn pre_filter(&self, _pod: &Resident, _cluster: &mut Cluster, _rules: &mut Rules) -> Result<(), PreFilterFailure> {
        Ok(())
    }

    /// Adds the scorer that `pod` needs, if any.
    fn pre_score(&self, _pod: &Resident, _cluster: &mut Cluster, _rules: &mut Rules) -> Result<(), PluginError> {
        Ok(())
    }

    /// The resources by which a gang's domains count as full, each with its weight.
    fn scored_resources(&self) -> Vec<(Text, i64)> {
        Vec::new()
    }

    /// Looks for a way to make a node fit, when none does.
    fn post_filter(&self, _attempt: &FailedAttempt<'_>) -> PostFilterResult {
        PostFilterResult::Stuck(String::new(), Remedy::None)
    }

    /// The types of change that can help a pod which this plugin turned away.
    fn wakes_on(&self) -> Changes {
        Changes::NONE
    }

    /// Whether this change, of one of those types, can help `pod`. A needless yes only costs an attempt.
    fn may_help(&self, _pod: &Pod, _change: &Change<'_>, _cluster: &Cluster) -> bool {
        true
    }
}

/// Why preFilter turned the pod away before any node was looked at.
#[derive(Clone, Debug)]
pub enum PreFilterFailure {
    Unresolvable(String),
    Error(PluginError),
}

/// An attempt that found no node.
pub struct FailedAttempt<'a> {
    pub cluster: &'a Cluster,
    pub(crate) plan: &'a Plan<'a>,
    pub(crate) diagnosis: &'a Diagnosis,
}

pub enum PostFilterResult {
    /// This may make a node fit. The text goes into the pod's condition.
    Helped(String, Remedy),
    /// The next plugin may try.
    Stuck(String, Remedy),
    /// No other plugin may try.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}{}{message}", if field.is_empty() { "" } else { ": " })]
pub struct ArgumentError {
    /// From the root of the plugin's arguments.
    pub field: String,
    pub message: String,
}

impl ArgumentError {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

/// Reads a plugin's arguments, which may be null.
pub fn arguments<T: DeserializeOwned + Default>(value: &Value) -> Result<T, ArgumentError> {
    if value.is_null() {
        return Ok(T::default());
    }
    saihai_objects::from_value(value).map_err(|error| ArgumentError::new(error.field, error.message))
}

/// Fails with `message` at `field` unless `holds`.
pub fn require(holds: bool, field: impl Into<String>, message: &str) -> Result<(), ArgumentError> {
    if holds { Ok(()) } else { Err(ArgumentError::new(field, message)) }
}

/// Builds a plugin that has no arguments. As upstream, any that are given are ignored.
pub fn plain<P: Plugin + Default + 'static>(_: &Value, _: Features) -> Built {
    Ok(Box::new(P::default()))
}

/// Builds a plugin that is its own arguments, when their types are all that needs checking.
pub fn from_arguments<P: Plugin + DeserializeOwned + Default + 'static>(args: &Value, _: Features) -> Built {
    Ok(Box::new(arguments::<P>(args)?))
}
