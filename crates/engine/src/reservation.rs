//! What a pod takes besides room on a node, and the writes that make it so.

use std::time::Duration;

use saihai_objects::{Key, Kind, Labels, Meta, Object};
use serde_json::{Value, json};

use crate::Cluster;

#[derive(Default)]
pub struct Reservation {
    /// Volumes and claims as they will be once the pod has them.
    pub objects: Vec<Object>,
    pub annotations: Labels,
    /// Annotations whose value is the time of binding, in seconds since 1970.
    pub timestamps: Vec<&'static str>,
    pub labels: Labels,
    /// Labels that the pod can do without. They are written once it is bound, so a refusal can't hold it up.
    pub optional_labels: Labels,
    /// What must be done, in order, before the pod is bound.
    pub preparations: Vec<Box<dyn Preparation>>,
    /// Words for the Scheduled event.
    pub notes: Vec<String>,
}

/// Work at the preBind point, without the I/O: the driver does each step, and asks again when the cluster changes.
pub trait Preparation: Send {
    fn plugin(&self) -> &'static str;

    /// How long it may take, and the message if it takes longer.
    fn timeout(&self) -> (Duration, &'static str);

    /// The next step, judged by what the API server holds.
    fn next(&self, cluster: &Cluster) -> Step;

    /// The reason and the note of an event, for when it begins to wait.
    fn notice(&self) -> Option<(&'static str, String)> {
        None
    }

    /// Whether the pod is bound even if this fails.
    fn is_optional(&self) -> bool {
        false
    }

    /// A write that gives up what it took, should the pod not be bound after all.
    fn undo(&self, _cluster: &Cluster) -> Option<Patch> {
        None
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Write(Patch),
    /// A write whose effect the cluster does not show. Once it has succeeded, the work is done.
    FinishWith(Patch),
    Wait,
    Done,
    Fail(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMethod {
    Merge,
    Create,
    Delete,
}

/// A write to one object, as a rule a JSON merge patch. One from [`Patch::new`] applies only to the version of the
/// object that it was made from.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    pub method: WriteMethod,
    pub kind: Kind,
    pub key: Key,
    pub is_of_status: bool,
    pub body: Value,
}

impl Patch {
    pub fn new(kind: Kind, meta: &Meta, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = json!(meta.resource_version);
        Self { method: WriteMethod::Merge, kind, key: meta.key(), is_of_status: body.get("status").is_some(), body }
    }

    pub fn creation(kind: Kind, key: Key, body: Value) -> Self {
        Self { method: WriteMethod::Create, kind, key, is_of_status: false, body }
    }

    /// It deletes only this version of the object.
    pub fn deletion(kind: Kind, meta: &Meta) -> Self {
        let body = json!({"preconditions": {"uid": meta.uid, "resourceVersion": meta.resource_version}});
        Self { method: WriteMethod::Delete, kind, key: meta.key(), is_of_status: false, body }
    }

    /// Sets fields of a pod's status, whatever else has changed in it.
    pub fn of_pod_status(pod: &Meta, status: Value) -> Self {
        let body = json!({"metadata": {"uid": pod.uid}, "status": status});
        Self { method: WriteMethod::Merge, kind: Kind::Pod, key: pod.key(), is_of_status: true, body }
    }

    /// Adds labels to a pod, whatever else has changed in it.
    pub fn labelling(pod: &Meta, labels: &Labels) -> Self {
        let body = json!({"metadata": {"uid": pod.uid, "labels": labels}});
        Self { method: WriteMethod::Merge, kind: Kind::Pod, key: pod.key(), is_of_status: false, body }
    }
}

/// Tells autoscalers and other schedulers where a pod is going, before work that may take long.
pub(crate) struct Nominate(Patch);

impl Nominate {
    pub fn new(pod: &Meta, node: &str) -> Self {
        Self(Patch::of_pod_status(pod, json!({"nominatedNodeName": node})))
    }
}

impl Preparation for Nominate {
    fn plugin(&self) -> &'static str {
        ""
    }

    fn timeout(&self) -> (Duration, &'static str) {
        (Duration::MAX, "")
    }

    fn next(&self, _: &Cluster) -> Step {
        Step::FinishWith(self.0.clone())
    }

    fn is_optional(&self) -> bool {
        true
    }
}
