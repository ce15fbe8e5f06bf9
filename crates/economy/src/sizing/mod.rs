//! Requests and limits for each container, from its history.

mod advice;
mod autoscaling;
mod estimate;
mod evidence;
mod patches;
mod resizing;
mod subjects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use saihai_analysis::{Preamble, World};
use saihai_manifests::WorkloadName;
use saihai_objects::{Container, PodSpec, Text};
use serde::Serialize;

use self::advice::Advice;
pub use self::advice::{ContainerAdvice, Size, why_left_alone};
pub use self::autoscaling::MatchingTarget;
pub use self::evidence::{Risk, RiskKind};
pub use self::patches::Patch;
pub use self::resizing::memory_after_kill;
pub use self::subjects::{Ownership, Policies, Subject, Subjects, deployed_by};
use crate::history::{DAY, History, Period};
use crate::prices::cents;

#[derive(Clone, Copy)]
pub struct Settings {
    /// In seconds. With less, nothing is lowered.
    pub least_history: i64,
    /// Whether pods with no requests at all are given some, and so another QoS class.
    pub includes_best_effort: bool,
    /// Whether an autoscaler's target may change to match a new request. If not, that request stays.
    pub edits_autoscalers: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { least_history: 3 * DAY, includes_best_effort: false, edits_autoscalers: true }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sizing {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub period: Period,
    /// Of the changes that have a patch.
    pub freed_per_month: f64,
    /// Those at risk first, the gravest first, and then by the worth of the change.
    pub containers: Vec<ContainerAdvice>,
    /// To be applied in this order, each workload once the one before it has rolled out.
    pub patches: Vec<Patch>,
    /// The spec of each workload that has a patch.
    #[serde(skip)]
    pub(crate) patched: BTreeMap<WorkloadName, PodSpec>,
}

/// Leaves `world` as it would be once the patches have rolled out.
pub fn rightsize(
    world: &mut World,
    subjects: &Subjects,
    policies: &Policies,
    history: &History,
    settings: &Settings,
) -> Sizing {
    let mut all: Vec<Advice> = subjects.iter().map(|own| Advice::new(own, history, policies, settings)).collect();
    let patches = roll_out(world, policies, &mut all);
    let applied = all.iter().filter(|advice| advice.containers.iter().any(|own| own.has_patch));
    let patched = applied.map(|advice| (advice.subject.name.clone(), advice.patched.clone())).collect();
    let mut containers: Vec<ContainerAdvice> = all.into_iter().flat_map(|advice| advice.containers).collect();
    for subject in seen_only_in_history(subjects, history) {
        let unknown = |advice| ContainerAdvice { current: None, risks: Vec::new(), freed_per_month: 0.0, ..advice };
        let advice = Advice::new(&subject, history, policies, settings).containers.into_iter();
        // With no size to hold it against, a doubtful history can't be said to lower nothing.
        let trusted = |advice: ContainerAdvice| match advice.reason {
            Some(_) => ContainerAdvice { recommended: None, recommended_limits: None, notes: Vec::new(), ..advice },
            None => advice,
        };
        containers.extend(advice.map(unknown).map(trusted));
    }
    containers.sort_by(|a, b| {
        let gravity =
            |advice: &ContainerAdvice| advice.risks.first().map_or((true, None), |risk| (false, Some(risk.kind)));
        gravity(a).cmp(&gravity(b)).then(b.freed_per_month.abs().total_cmp(&a.freed_per_month.abs()))
    });
    let freed_per_month =
        cents(containers.iter().filter(|advice| advice.has_patch).map(|advice| advice.freed_per_month).sum());
    Sizing { preamble: world.preamble(), period: history.period, freed_per_month, containers, patches, patched }
}

/// The sizes for one workload, with no rollout tried.
pub fn advise(subject: &Subject, history: &History, policies: &Policies, settings: &Settings) -> Vec<ContainerAdvice> {
    Advice::new(subject, history, policies, settings).containers
}

/// Each rollout starts from what the ones before it left. Those that shrink go first, to make room for the others.
fn roll_out(world: &mut World, policies: &Policies, all: &mut [Advice<'_>]) -> Vec<Patch> {
    let mut changes: Vec<&mut Advice> = all.iter_mut().filter(|advice| advice.has_patch()).collect();
    changes.sort_by_key(|advice| advice.grows());
    world.come_to_rest();
    let progress = std::mem::replace(&mut world.progress, Box::new(|_, _| {}));
    // With no nodes in the input there is nothing to try a rollout on, which the preamble says.
    let has_nodes = world.cluster().node_count() > 0;
    let (mut resizing, mut patches, count) = (world.resizing(), Vec::new(), changes.len());
    for (done, advice) in changes.into_iter().enumerate() {
        progress(done, count);
        let subject = advice.subject;
        let cap = advice.grows().then(|| why_quota_would_cap(resizing.world(), policies, advice)).flatten();
        let can_try = has_nodes && !subject.gets_own_nodes && cap.is_none();
        let outcome = can_try.then(|| resizing.resize(&subject.name, |spec| advice.apply_to(spec))).flatten();
        let was_tried = outcome.is_some();
        let hindrance = cap.or(outcome.and_then(Result::err).map(|stuck| format!("its rollout would stick: {stuck}")));
        advice.note_rollout(was_tried, hindrance.as_deref());
        if hindrance.is_none() {
            patches.extend(patches::of(advice));
        }
    }
    drop(resizing);
    world.progress = progress;
    patches
}

fn why_quota_would_cap(world: &World, policies: &Policies, advice: &Advice<'_>) -> Option<String> {
    let Subject { name, autoscalers, .. } = advice.subject;
    if autoscalers.is_empty() || policies.quotas.iter().all(|quota| quota.meta.namespace != name.namespace) {
        return None;
    }
    let pods = world.cluster().placed_pods().map(|pod| &**pod).filter(|pod| pod.meta.namespace == name.namespace);
    let others = Vec::from_iter(pods.filter(|pod| world.owner_of(pod).as_ref() != Some(name)));
    autoscaling::why_quota_would_cap(advice.subject, &advice.patched, &policies.quotas, &others)
}

/// The Spark applications and Airflow tasks that are not running just now.
fn seen_only_in_history(subjects: &Subjects, history: &History) -> Vec<Subject> {
    let container = |name: &Text| Container { name: name.clone(), ..Container::default() };
    let namespaces: foldhash::HashSet<&Text> = subjects.iter().map(|subject| &subject.name.namespace).collect();
    let mut found = Vec::new();
    for (name, containers) in history.containers() {
        if !subjects.contains(name) && namespaces.contains(&name.namespace) {
            let mut spec = PodSpec::default();
            spec.containers = containers.keys().map(container).collect();
            found.push(Subject::new(name.clone(), spec, Some("none of its pods is in the input".into())));
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found
}
