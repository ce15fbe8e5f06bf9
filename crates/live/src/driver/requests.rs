//! Jobs and events as requests to the API server.

use std::sync::Arc;

use saihai_client::{Client, Error, Patch, Request, escape};
use saihai_engine::WriteMethod;
use saihai_engine::plugins::default_preemption::PREEMPTION_BY_SCHEDULER;
use saihai_engine::queue::Instant;
use saihai_objects::{DISRUPTION_TARGET, Decoder, Key, Kind, Labels, POD_SCHEDULED, Pod};
use saihai_runtime::{micro_time_ago, wall_time};
use serde::Serialize;
use serde_json::{Value, json};

use super::startup::Served;
use crate::cut;
use crate::jobs::{Event, EventReason, Job, NotScheduled, Report};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 253;
/// A dot and sixteen hexadecimal digits.
const SERIAL_BYTES: usize = 17;
const MAX_INSTANCE_BYTES: usize = 128;

fn path(kind: Kind, api_version: &str, key: &Key, subresource: &str) -> String {
    let mut path = kind.path_in(api_version, &key.namespace);
    path.extend(["/", &escape(&key.name), subresource]);
    path
}

fn pod_path(pod: &Pod, subresource: &str) -> String {
    path(Kind::Pod, Kind::Pod.api_version(), &pod.meta.key(), subresource)
}

/// The uid can't change, so naming it keeps the patch from a later pod of the same name.
fn patch_status(pod: &Pod, status: Value) -> Request {
    Request::patch(
        Patch::StrategicMerge,
        pod_path(pod, "/status"),
        json!({"metadata": {"uid": pod.meta.uid}, "status": status}).to_string(),
    )
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Gives a pod the labels and annotations that it is to have when it is bound.
pub async fn decorate(client: &Client, pod: &Pod, labels: &Labels, annotations: &Labels) -> Result<(), Error> {
    if labels.is_empty() && annotations.is_empty() {
        return Ok(());
    }
    let patch = json!({"metadata": {"uid": pod.meta.uid, "labels": labels, "annotations": annotations}});
    client.send(Request::patch(Patch::Merge, pod_path(pod, ""), patch.to_string())).await.map(drop)
}

pub async fn perform(client: &Client, served: &Served, job: &Job) -> Result<Option<Arc<Pod>>, Error> {
    let request = match job {
        Job::Bind { pod, annotations, labels, .. } => {
            decorate(client, pod, labels, &Labels::default()).await?;
            // The API server copies a binding's annotations to the pod, in the same write.
            let (name, uid, node) = (to_json(&pod.meta.name), to_json(&pod.meta.uid), to_json(&pod.node_name));
            let metadata = format!(r#"{{"name":{name},"uid":{uid},"annotations":{}}}"#, to_json(annotations));
            let body = format!(
                r#"{{"apiVersion":"v1","kind":"Binding","metadata":{metadata},"target":{{"kind":"Node","name":{node}}}}}"#
            );
            Request::post(pod_path(pod, "/binding"), body)
        }
        Job::Verify(pod) => {
            let current = Decoder::default().decode(Kind::Pod, &client.send(Request::get(pod_path(pod, ""))).await?);
            return Ok(current.map_err(|error| Error::Decode(error.to_string()))?.get().cloned());
        }
        Job::PreBind { patch, .. } | Job::Patch(patch) => {
            let (body, subresource) = (patch.body.to_string(), if patch.is_of_status { "/status" } else { "" });
            let version = served.get(&patch.kind).copied().unwrap_or(patch.kind.api_version());
            match patch.method {
                WriteMethod::Merge => {
                    Request::patch(Patch::Merge, path(patch.kind, version, &patch.key, subresource), body)
                }
                WriteMethod::Create => Request::post(patch.kind.path(&patch.key.namespace), body),
                WriteMethod::Delete => Request::delete(path(patch.kind, version, &patch.key, ""), body),
            }
        }
        Job::Report(report) => patch_status(&report.pod, status_of(report)),
        Job::Preempt { victim, preemptor } => {
            let what = if preemptor.spec.scheduling_group.is_some() { "podgroup" } else { "pod" };
            let message = format!("{}: preempting to accommodate a higher priority {what}", preemptor.scheduler_name());
            client.send(mark_as_disrupted(victim, PREEMPTION_BY_SCHEDULER, &message)).await?;
            delete(victim)
        }
        Job::EvictForTaint(victim) => {
            let message = "Taint manager: deleting due to NoExecute taint";
            client.send(mark_as_disrupted(victim, "DeletionByTaintManager", message)).await?;
            delete(victim)
        }
    };
    client.send(request).await.map(|_| None)
}

fn mark_as_disrupted(pod: &Pod, reason: &str, message: &str) -> Request {
    let condition = json!({
        "type": DISRUPTION_TARGET, "status": "True", "reason": reason, "message": message,
        "lastTransitionTime": wall_time(), "observedGeneration": pod.meta.generation,
    });
    patch_status(pod, json!({"conditions": [condition]}))
}

fn delete(pod: &Pod) -> Request {
    Request::delete(pod_path(pod, ""), json!({"preconditions": {"uid": pod.meta.uid}}).to_string())
}

fn status_of(Report { pod, condition, nominated_node }: &Report) -> Value {
    let mut status = json!({});
    if let Some(NotScheduled { reason, message }) = condition {
        let mut condition = json!({
            "type": POD_SCHEDULED, "status": "False", "reason": reason, "message": message,
            "observedGeneration": pod.meta.generation,
        });
        if pod.status.condition(POD_SCHEDULED).is_none() {
            condition["lastTransitionTime"] = json!(wall_time());
        }
        status["conditions"] = json!([condition]);
    }
    if let Some(node) = nominated_node {
        status["nominatedNodeName"] = json!(Some(node).filter(|node| !node.is_empty()));
    }
    status
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

#[derive(Serialize)]
struct Named {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireEvent<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Named,
    event_time: String,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    note: String,
    regarding: Reference<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    related: Option<Reference<'a>>,
}

/// The fields of an event that say what happened.
struct Wording {
    r#type: &'static str,
    reason: &'static str,
    action: &'static str,
    note: String,
}

fn wording(event: &Event) -> Wording {
    let normal = |reason, action, note| Wording { r#type: "Normal", reason, action, note };
    let warning = |reason, action, note| Wording { r#type: "Warning", reason, action, note };
    let key = &event.regarding;
    match &event.reason {
        EventReason::Scheduled { node, notes } => {
            let notes: String = notes.iter().flat_map(|note| ["; ", note]).collect();
            normal("Scheduled", "Binding", format!("Successfully assigned {key} to {node}{notes}"))
        }
        EventReason::FailedScheduling(message) => warning("FailedScheduling", "Scheduling", message.to_string()),
        EventReason::Preempted { preemptor, node, is_requeued } => {
            let how = if *is_requeued { " (in kube-scheduler memory)." } else { "" };
            normal("Preempted", "Preempting", format!("Preempted by pod {} on node {node}{how}", preemptor.meta.uid))
        }
        EventReason::Preparing { reason, note } => normal(reason, "Scheduling", note.clone()),
        EventReason::TaintManagerEviction { is_cancelled } => {
            let verb = if *is_cancelled { "Cancelling deletion of" } else { "Marking for deletion" };
            normal("TaintManagerEviction", "Evicting", format!("{verb} Pod {key}"))
        }
        EventReason::InvalidSpec(problem) => warning("InvalidSpec", "Validating", problem.to_string()),
    }
}

/// `serial` makes the event's name unique.
pub fn event(event: &Event, hostname: &str, serial: u64, now: Instant) -> Request {
    let Event { kind, regarding: key, uid, profile, .. } = event;
    let Wording { r#type, reason, action, note } = wording(event);
    let reference = |kind: Kind, namespace, name, uid| Reference {
        api_version: kind.api_version(),
        kind: kind.name(),
        namespace,
        name,
        uid,
    };
    let stem = key.name[..key.name.floor_char_boundary(MAX_NAME_BYTES - SERIAL_BYTES)].trim_end_matches(['.', '-']);
    let instance = format!("{profile}-{hostname}");
    let wire = WireEvent {
        api_version: "events.k8s.io/v1",
        kind: "Event",
        metadata: Named { name: format!("{stem}.{serial:x}") },
        event_time: micro_time_ago(now.saturating_sub(event.happened_at)),
        reporting_controller: profile,
        reporting_instance: &instance[..instance.floor_char_boundary(MAX_INSTANCE_BYTES)],
        regarding: reference(*kind, &key.namespace, &key.name, uid),
        related: match &event.reason {
            EventReason::Preempted { preemptor: by, .. } => {
                Some(reference(Kind::Pod, &by.meta.namespace, &by.meta.name, &by.meta.uid))
            }
            _ => None,
        },
        r#type,
        reason,
        action,
        note: cut(note, MAX_NOTE_BYTES),
    };
    Request::post(format!("/apis/events.k8s.io/v1/namespaces/{}/events", key.namespace), to_json(&wire))
}
