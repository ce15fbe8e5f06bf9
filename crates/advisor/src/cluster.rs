//! Reads one workload as it is now, and makes the writes of its steps.
//!
//! Each write names the resource version that it was decided on, so one that rests on an old view is refused.

use std::time::{Duration, Instant};

use saihai_client::{Client, Error, Patch, Query, Request, Resource};
use saihai_manifests::WorkloadName;
use saihai_objects::Time;
use saihai_runtime::wall_time;
use serde_json::json;
use tokio::time::sleep;

use crate::resizing::{ANNOTATION, Entry, Journal, KINDS, Pod, PodResize, Situation, Step, UndoError, Workload};

pub const PODS: Resource = Resource::new("", "v1", "pods");
const AS_ADVISOR: &str = "fieldManager=saihai-advisor";
/// Enough for an undo of 100,000 pods.
const MAX_STEPS_OF_UNDO: usize = 1000;
const WAIT_FOR_KUBELETS: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error(transparent)]
    Request(#[from] Error),
    #[error("there is no such Deployment, StatefulSet or DaemonSet")]
    NotFound,
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Undo(#[from] UndoError),
    #[error("its pods have been asked to go back, but {0}")]
    NotActuated(String),
    #[error("it is not on hold")]
    NotOnHold,
    #[error("it keeps changing; try again")]
    KeepsChanging,
}

/// A workload and its pods.
pub struct Observed {
    pub workload: Workload,
    pub pods: Vec<Pod>,
}

fn path_of(name: &WorkloadName) -> Option<String> {
    let (_, resource) = KINDS.into_iter().find(|(kind, _)| *kind == name.kind)?;
    Some(resource.object_path(Some(&name.namespace), &name.name))
}

impl Observed {
    pub async fn read(client: &Client, name: &WorkloadName) -> Result<Self, ActionError> {
        let json = match client.send(Request::get(path_of(name).ok_or(ActionError::NotFound)?)).await {
            Err(error) if error.is_not_found() => return Err(ActionError::NotFound),
            outcome => outcome?,
        };
        let workload = Workload::read(&name.kind, &json).ok_or(ActionError::NotFound)?;
        let query = Query::all(PODS).namespace(&*name.namespace).labels(&workload.selector.to_string());
        let mut pods = Vec::new();
        client.list(&query, |json| pods.extend(Pod::read(json).filter(|pod| workload.owns(pod)))).await?;
        Ok(Self { workload, pods })
    }

    /// Returns the workload as it then is.
    pub async fn record(
        &self,
        client: &Client,
        Entry { journal, template }: &Entry,
    ) -> Result<Option<Workload>, Error> {
        let Workload { name, resource_version, generation, template: old, sidecars, .. } = &self.workload;
        let mut journal = journal.clone();
        journal.generation = *generation;
        let annotations = json!({ANNOTATION: json!(journal).to_string()});
        let mut patch = json!({"metadata": {"resourceVersion": resource_version, "annotations": annotations}});
        if let Some(template) = template.as_ref().filter(|&template| template != old) {
            patch["spec"] = json!({"template": {"spec": template.patch_from(old, sidecars)}});
        }
        let path = format!("{}?{AS_ADVISOR}", path_of(name).unwrap_or_default());
        let json = client.send(Request::patch(Patch::StrategicMerge, path, patch.to_string())).await?;
        Ok(Workload::read(&name.kind, &json))
    }
}

impl PodResize {
    pub async fn send(&self, client: &Client) -> Result<(), Error> {
        self.send_with(client, "", Some(&self.pod.resource_version)).await
    }

    /// Has the API server judge it, with its admission plugins and webhooks, and change nothing.
    pub async fn dry_run(&self, client: &Client) -> Result<(), Error> {
        self.send_with(client, "&dryRun=All", None).await
    }

    async fn send_with(&self, client: &Client, parameters: &str, version: Option<&str>) -> Result<(), Error> {
        let Self { pod, size } = self;
        let mut patch = json!({"spec": size.patch_from(&pod.sizes, &pod.sidecars)});
        version.into_iter().for_each(|version| patch["metadata"] = json!({"resourceVersion": version}));
        let path =
            format!("{}/resize?{AS_ADVISOR}{parameters}", PODS.object_path(Some(&pod.workload.namespace), &pod.name));
        client.send(Request::patch(Patch::StrategicMerge, path, patch.to_string())).await.map(drop)
    }
}

/// A pod that has changed or gone since it was read is left for the next look.
pub async fn resize_all(client: &Client, resizes: &[PodResize]) -> Result<(), Error> {
    let mut first_failure = None;
    for resize in resizes {
        match resize.send(client).await {
            Err(error) if error.is_transient() => return Err(error),
            // One pod that can't be resized must not keep the others from being restored.
            Err(error) if !error.is_conflict() && !is_gone(&error, &resize.pod) => {
                first_failure.get_or_insert(error);
                if let Some(memory) = resize.memory_alone() {
                    // If this fails too, the first refusal says why.
                    _ = memory.send(client).await;
                }
            }
            _ => {}
        }
    }
    first_failure.map_or(Ok(()), Err)
}

/// A server without `pods/resize` answers 404 too, but names no pod.
fn is_gone(error: &Error, pod: &Pod) -> bool {
    error.status().is_some_and(|status| status.code == 404 && status.message.contains(&*pod.name))
}

/// Writes what `edit` makes of the journal, and returns the action that it notes.
async fn edit_journal(
    client: &Client,
    name: &WorkloadName,
    edit: impl Fn(&Workload, Journal, Time) -> Result<Entry, ActionError>,
) -> Result<String, ActionError> {
    const ATTEMPTS: usize = 10;
    for _ in 0..ATTEMPTS {
        let observed = Observed::read(client, name).await?;
        let workload = &observed.workload;
        let journal = workload.journal.clone().map_err(ActionError::Unreadable)?;
        let entry = edit(workload, journal.unwrap_or_else(|| Journal::new(workload.uid.clone())), wall_time())?;
        match observed.record(client, &entry).await {
            Err(error) if error.is_conflict() => {}
            outcome => return Ok(outcome.map(|_| entry.journal.last_action)?),
        }
    }
    Err(ActionError::KeepsChanging)
}

/// Takes the last change back, or all of them, and puts the workload on hold. No advisor need be running.
pub async fn undo(client: &Client, name: &WorkloadName, to_original: bool) -> Result<String, ActionError> {
    let begin = |workload: &Workload, journal: Journal, now| match journal.undone(&workload.template, to_original, now)
    {
        // An earlier undo was cut short.
        Err(_) if journal.is_restoring() => Ok(Entry { journal, template: None }),
        outcome => Ok(outcome?),
    };
    let action = edit_journal(client, name, begin).await?;
    let mut deadline = None;
    for _ in 0..MAX_STEPS_OF_UNDO {
        let observed = Observed::read(client, name).await?;
        let pods = Vec::from_iter(&observed.pods);
        let situation = Situation::without_policy(&observed.workload, &pods, wall_time());
        let unactuated = pods.iter().find(|pod| pod.is_live && !pod.is_actuated);
        let written = match situation.next_step() {
            Step::Record(entry) => observed.record(client, &entry).await.map(drop),
            Step::Resize(resizes) => resize_all(client, &resizes).await,
            _ if unactuated.is_none() => return Ok(action),
            _ if Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + WAIT_FOR_KUBELETS) => {
                sleep(WAIT_FOR_KUBELETS / 20).await;
                Ok(())
            }
            _ => {
                let silent = || format!("the kubelet has yet to resize {}", unactuated.map_or("", |pod| &pod.name));
                return Err(ActionError::NotActuated(situation.lagging_pod().unwrap_or_else(silent)));
            }
        };
        written.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })?;
    }
    Err(ActionError::KeepsChanging)
}

/// Ends a hold.
pub async fn resume(client: &Client, name: &WorkloadName) -> Result<String, ActionError> {
    let end_hold = |_: &Workload, mut journal: Journal, now| {
        let hold = journal.hold.take().ok_or(ActionError::NotOnHold)?;
        Ok(Entry { journal: journal.after(format!("Ended the hold from when {}", hold.message), now), template: None })
    };
    edit_journal(client, name, end_hold).await
}
