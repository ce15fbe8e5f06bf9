//! The advice for one workload, before its rollout is tried.

use saihai_manifests::{WorkloadName, is_best_effort};
use saihai_objects::{CPU, Container, MEMORY, PodSpec, Text};
use serde::Serialize;

use super::autoscaling::{self, MatchingTarget};
use super::evidence::{Evidence, Risk};
use super::resizing::{Resizer, is_guaranteed, limit, request};
use super::{Policies, Settings, Subject};
use crate::GIB;
use crate::history::History;
use crate::prices::{HOURS_A_MONTH, UnitPrices, cents};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Size<T = i64> {
    pub cpu_millis: T,
    pub memory_bytes: T,
}

impl<T> Size<T> {
    fn of(container: &Container, read: fn(&Container, &str) -> T) -> Self {
        Self { cpu_millis: read(container, CPU), memory_bytes: read(container, MEMORY) }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerAdvice {
    pub namespace: Text,
    pub kind: Text,
    pub name: Text,
    pub container: Text,
    pub replicas: usize,
    /// Zero for a request that is not set. `None` if none of the workload's pods is in the input.
    pub current: Option<Size>,
    pub recommended: Option<Size>,
    pub current_limits: Size<Option<i64>>,
    pub recommended_limits: Option<Size<Option<i64>>>,
    /// Why nothing is recommended, or nothing is lowered.
    pub reason: Option<String>,
    /// CPU's high percentile, and memory's peak.
    pub used: Size<Option<i64>>,
    pub hours_of_history: usize,
    pub risks: Vec<Risk>,
    pub notes: Vec<String>,
    /// Those of its workload.
    pub autoscaler_targets: Vec<MatchingTarget>,
    pub has_patch: bool,
    /// `None` if there is no patch to try, or no node to try it on.
    pub rolls_out: Option<bool>,
    /// The worth of the requests that it frees, at unit prices. It is money only once a node goes.
    pub freed_per_month: f64,
    /// The resources that an autoscaler keeps from changing.
    #[serde(skip)]
    pub managed_elsewhere: Vec<&'static str>,
    /// Whether none of its workload's sizes is ours to set, as under a VPA.
    #[serde(skip)]
    pub is_left_alone: bool,
}

pub struct Advice<'a> {
    pub subject: &'a Subject,
    pub containers: Vec<ContainerAdvice>,
    /// The subject's spec, with the changes that a patch can make.
    pub patched: PodSpec,
    pub targets: Vec<MatchingTarget>,
}

/// Why its containers get no size at all.
pub fn why_left_alone(subject: &Subject) -> Option<String> {
    let pod_level = &subject.spec.resources;
    match &subject.vertical_autoscaler {
        Some(name) => Some(format!("VerticalPodAutoscaler {name} manages it")),
        None if pod_level.requests.is_empty() && pod_level.limits.is_empty() => None,
        None => Some("its pods have resources of their own, which count in place of their containers'".into()),
    }
}

fn why_unpatched(subject: &Subject, container: &Text, settings: &Settings) -> Option<String> {
    if subject.why_unpatchable.is_some() {
        subject.why_unpatchable.clone()
    } else if subject.injected.contains(container) {
        Some("it is not in the template; set the size where it is injected".into())
    } else if is_best_effort(&subject.spec) && !settings.includes_best_effort {
        Some("requests would take it out of the QoS class BestEffort; --include-best-effort does so".into())
    } else {
        None
    }
}

impl ContainerAdvice {
    fn without_size(subject: &Subject, container: &Container, evidence: &Evidence) -> Self {
        let [cpu_millis, memory_bytes] = [evidence.cpu, evidence.memory].map(|need| Some(need?.used.round() as i64));
        Self {
            namespace: subject.name.namespace.clone(),
            kind: subject.name.kind.clone(),
            name: subject.name.name.clone(),
            container: container.name.clone(),
            replicas: subject.replicas,
            current: Some(Size::of(container, request)),
            recommended: None,
            current_limits: Size::of(container, limit),
            recommended_limits: None,
            reason: why_left_alone(subject).or_else(|| evidence.doubt.clone()),
            used: Size { cpu_millis, memory_bytes },
            hours_of_history: evidence.hours,
            risks: evidence.risks.clone(),
            notes: Vec::new(),
            autoscaler_targets: Vec::new(),
            has_patch: false,
            rolls_out: None,
            freed_per_month: 0.0,
            managed_elsewhere: Vec::new(),
            is_left_alone: why_left_alone(subject).is_some(),
        }
    }

    fn recommend(&mut self, subject: &Subject, (old, new): (&Container, &Container), evidence: &Evidence) {
        // A large init container can make the whole pod ask for as much as before.
        let mut spec = subject.spec.clone();
        spec.lasting_containers_mut().filter(|own| own.name == old.name).for_each(|own| *own = new.clone());
        let (before, after) = (subject.spec.requests(), spec.requests());
        let (millicores, bytes) = (before.cpu as f64 - after.cpu as f64, before.memory as f64 - after.memory as f64);
        let per_hour = UnitPrices::ON_DEMAND.of(millicores / 1000.0, bytes / GIB, 0.0);
        let replicas = match subject.is_batch() {
            true => evidence.mean_pods,
            false if per_hour > 0.0 => autoscaling::replicas_that_save(subject) as f64,
            false => subject.replicas as f64,
        };
        self.freed_per_month = cents(per_hour * replicas * HOURS_A_MONTH);
        (self.recommended, self.recommended_limits) = (Some(Size::of(new, request)), Some(Size::of(new, limit)));
    }

    pub fn workload(&self) -> WorkloadName {
        WorkloadName { namespace: self.namespace.clone(), kind: self.kind.clone(), name: self.name.clone() }
    }

    pub fn is_a_change(&self) -> bool {
        let limits_differ = self.recommended_limits.is_some_and(|limits| limits != self.current_limits);
        self.recommended.is_some() && (self.recommended != self.current || limits_differ)
    }
}

impl<'a> Advice<'a> {
    pub fn new(subject: &'a Subject, history: &History, policies: &Policies, settings: &Settings) -> Self {
        let limit_ranges = policies.limits_in(&subject.name.namespace);
        let resizer = Resizer { is_guaranteed: is_guaranteed(&subject.spec), limit_ranges: &limit_ranges };
        let (mut patched, mut containers) = (subject.spec.clone(), Vec::new());
        for container in patched.lasting_containers_mut() {
            let evidence = Evidence::of(subject, container, history, settings);
            let mut advice = ContainerAdvice::without_size(subject, container, &evidence);
            let is_managed = |resource: &&str| {
                why_left_alone(subject)
                    .or(autoscaling::why_frozen(subject, &container.name, resource, settings))
                    .is_some()
            };
            advice.managed_elsewhere = [CPU, MEMORY].into_iter().filter(is_managed).collect();
            let mut resized = container.clone();
            let mut frozen = Vec::new();
            for resource in [CPU, MEMORY].into_iter().filter(|_| why_left_alone(subject).is_none()) {
                let mut tried = resized.clone();
                let notes = resizer.resize(&mut tried, resource, &evidence);
                let lowers_limit = limit(&tried, resource) < limit(container, resource);
                let of_limit =
                    || autoscaling::why_limit_stays(subject, &container.name, resource).filter(|_| lowers_limit);
                match autoscaling::why_frozen(subject, &container.name, resource, settings).or_else(of_limit) {
                    Some(why) => frozen.push(why),
                    None => {
                        resized = tried;
                        advice.notes.extend(notes);
                    }
                }
            }
            advice.reason = advice.reason.or(frozen.into_iter().next());
            if advice.reason.is_none() || resized != *container {
                advice.recommend(subject, (container, &resized), &evidence);
            }
            match why_unpatched(subject, &container.name, settings) {
                Some(why) => advice.notes.extend(advice.is_a_change().then_some(why)),
                None => *container = resized,
            }
            containers.push(advice);
        }
        let mut advice =
            Self { subject, containers, targets: autoscaling::matching_targets(subject, &patched), patched };
        // A bound on the whole pod, or a maximum that meets the request, shows only now.
        let breach = policies.breach(&subject.name.namespace, &advice.patched);
        if let Some(breach) = breach.filter(|_| advice.has_patch()) {
            advice.withdraw(&format!("a LimitRange would refuse its pods: {breach}"));
        } else if is_guaranteed(&advice.patched) != resizer.is_guaranteed {
            advice.withdraw("within its LimitRange, the new size would change its QoS class");
        }
        advice
    }

    fn withdraw(&mut self, reason: &str) {
        (self.patched, self.targets) = (self.subject.spec.clone(), Vec::new());
        for advice in self.containers.iter_mut().filter(|advice| advice.is_a_change()) {
            (advice.recommended, advice.recommended_limits, advice.freed_per_month) = (None, None, 0.0);
            advice.reason = Some(reason.into());
        }
    }

    pub fn has_patch(&self) -> bool {
        self.patched != self.subject.spec
    }

    /// Whether its pods would ask for more of anything.
    pub fn grows(&self) -> bool {
        let (old, new) = (self.subject.spec.requests(), self.patched.requests());
        new.cpu > old.cpu || new.memory > old.memory
    }

    /// Gives the template its new sizes, and the sidecars that its pods would be injected with.
    pub fn apply_to(&self, spec: &mut PodSpec) {
        spec.containers.clone_from(&self.patched.containers);
        spec.init_containers.clone_from(&self.patched.init_containers);
    }

    pub fn note_rollout(&mut self, was_tried: bool, hindrance: Option<&str>) {
        let is_patched = |name: &Text| {
            let mut pairs = self.subject.spec.all_containers().zip(self.patched.all_containers());
            pairs.any(|(old, new)| old.name == *name && old != new)
        };
        for advice in self.containers.iter_mut().filter(|advice| is_patched(&advice.container)) {
            advice.has_patch = hindrance.is_none();
            advice.rolls_out = was_tried.then_some(hindrance.is_none());
            advice.autoscaler_targets.clone_from(&self.targets);
            if hindrance.is_none() && !self.subject.rolls_out_by_itself && !self.subject.is_batch() {
                advice.notes.push(
                    "it is paused, partitioned or updated on deletion, so its pods keep their size until you act"
                        .into(),
                );
            }
            match (hindrance, self.subject.deployed_by) {
                (Some(why), _) => advice.notes.push(format!("it gets no patch, since {why}")),
                (None, Some(tool)) => advice.notes.push(format!("{tool} would undo a patch; change its source")),
                (None, None) => {}
            }
        }
    }
}
