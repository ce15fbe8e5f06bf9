//! What goes into a decision, and what comes out.

use std::cmp::Reverse;

use saihai_economy::sizing::ContainerAdvice;
use saihai_objects::{Text, Time};

use super::sizes::Part;
use super::{Journal, Pod, Setting, Sizes, Throttling, Workload};
use crate::api::{Mode, ResourceName, Spec, State};

/// After so many, the pods are looked at again before more are resized.
const PODS_AT_ONCE: usize = 100;

/// What `rightsize` says of a workload.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// The size that it had when this was worked out.
    pub given: Sizes,
    pub wanted: Sizes,
    /// Why something is not lowered, or not recommended.
    pub reason: Option<String>,
    pub freed_per_month: f64,
    /// Whether the history would show throttling.
    pub sees_throttling: bool,
    /// What an HPA scales by, or a VPA sets.
    pub managed_elsewhere: Vec<Part>,
    /// Whether not even growth is the advisor's to give, as under a VPA.
    pub is_left_alone: bool,
}

impl Advice {
    pub fn of<'a>(containers: impl IntoIterator<Item = &'a ContainerAdvice>, sees_throttling: bool) -> Self {
        let (mut given, mut wanted) = (Vec::new(), Vec::new());
        let mut advice = Self { sees_throttling, ..Self::default() };
        for own in containers {
            let Some(current) = own.current else { continue };
            let recommended =
                (own.recommended.unwrap_or(current), own.recommended_limits.unwrap_or(own.current_limits));
            for (list, (requests, limits)) in [(&mut given, (current, own.current_limits)), (&mut wanted, recommended)]
            {
                let mut add = |resource, request: i64, limit| {
                    list.push((
                        (own.container.clone(), resource),
                        Setting { request: (request > 0).then_some(request), limit },
                    ));
                };
                add(ResourceName::Cpu, requests.cpu_millis, limits.cpu_millis);
                add(ResourceName::Memory, requests.memory_bytes, limits.memory_bytes);
            }
            advice.reason = advice.reason.or_else(|| Some(format!("{}: {}", own.container, own.reason.as_ref()?)));
            let managed =
                ResourceName::BOTH.into_iter().filter(|resource| own.managed_elsewhere.contains(&resource.name()));
            advice.managed_elsewhere.extend(managed.map(|resource| (own.container.clone(), resource)));
            advice.is_left_alone |= own.is_left_alone;
            advice.freed_per_month += own.freed_per_month;
        }
        Self { given: given.into_iter().collect(), wanted: wanted.into_iter().collect(), ..advice }
    }
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub workload: &'a Workload,
    /// With those that have ended.
    pub pods: &'a [&'a Pod],
    /// `None` if no policy selects it.
    pub policy: Option<&'a Spec>,
    pub advice: Option<&'a Advice>,
    pub throttling: Option<&'a Throttling>,
    /// What the API server said when it last refused to resize one of the pods.
    pub refusal: Option<&'a str>,
    /// The true journal, if the workload has been given an older one.
    pub lost_journal: Option<&'a Journal>,
    pub now: Time,
}

/// One write to the workload.
#[derive(Clone, Debug)]
pub struct Entry {
    pub journal: Journal,
    /// `None` to leave it alone.
    pub template: Option<Sizes>,
}

/// The start of a change, or of its spread to all pods.
#[derive(Clone, Debug)]
pub struct Plan {
    pub entry: Entry,
    /// The size to be proved, and how all pods will get it.
    pub size: Sizes,
    pub mode: Mode,
    /// The pods for which there has to be room. Empty for all.
    pub must_fit: Vec<Text>,
    /// The first pod that will be resized in place, for a dry run.
    pub first: Option<PodResize>,
}

#[derive(Clone, Debug)]
pub struct PodResize {
    pub pod: Pod,
    pub size: Sizes,
}

impl PodResize {
    /// Only the memory that it raises, if it changes more. A lack of CPU must not leave a pod to be killed.
    pub fn memory_alone(&self) -> Option<Self> {
        let size = self.pod.sizes.map(|part, own| match part.1 {
            ResourceName::Memory => own.at_least(self.size.get(part)),
            ResourceName::Cpu => own,
        });
        (size != self.size && size != self.pod.sizes).then(|| Self { pod: self.pod.clone(), size })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub state: State,
    pub message: String,
}

#[derive(Clone, Debug)]
pub enum Step {
    Wait(Standing),
    Record(Box<Entry>),
    /// It needs a slot under the cap. The first of the plans that is proved is carried out.
    Begin {
        plans: Vec<Plan>,
        is_urgent: bool,
    },
    Resize(Vec<PodResize>),
}

impl Step {
    pub(super) fn wait(state: State, message: impl Into<String>) -> Self {
        Self::Wait(Standing { state, message: message.into() })
    }

    pub(super) fn record(journal: Journal) -> Self {
        Self::Record(Box::new(Entry { journal, template: None }))
    }
}

impl<'a> Situation<'a> {
    /// All that it can lead to is the end of a change that is under way.
    pub fn without_policy(workload: &'a Workload, pods: &'a [&'a Pod], now: Time) -> Self {
        Self { workload, pods, policy: None, advice: None, throttling: None, refusal: None, lost_journal: None, now }
    }

    pub fn next_step(&self) -> Step {
        if let Some(journal) = self.lost_journal {
            return Step::record(journal.clone());
        }
        let fresh = Journal::new(self.workload.uid.clone());
        let journal = match &self.workload.journal {
            Ok(journal) => journal.as_ref().unwrap_or(&fresh),
            Err(problem) => return Step::wait(State::HeldBack, problem),
        };
        if let Some(resized) = &journal.resized
            && (resized.change.is_some() || self.active_policy().is_some())
            && let Some(step) = self.follow_edits(journal, resized)
        {
            return step;
        }
        match journal.resized.as_ref().zip(journal.change()) {
            Some((resized, change)) => self.go_on(journal, resized, change),
            None => self.at_rest(journal),
        }
    }

    /// What its pods should have now.
    pub fn size(&self) -> Sizes {
        let template = &self.workload.template;
        let resized = self.workload.journal().and_then(|journal| journal.resized.as_ref());
        if let Some(resized) = resized.filter(|own| own.template == *template) {
            return resized.size.clone();
        }
        let Some(newest) = self.live_pods().max_by_key(|pod| pod.created) else { return template.clone() };
        template.map(|part, written| {
            let admitted = newest.sizes.get(part);
            Setting { request: written.request.or(admitted.request), limit: written.limit.or(admitted.limit) }
        })
    }

    /// Why a setting that was lowered must not be given to any more pods.
    pub(super) fn why_not_lower(&self, policy: &Spec, part @ (_, resource): &Part, to: Setting) -> Option<String> {
        let name = resource.name();
        if !policy.resources.contains(resource) || to.request < resource.amount_in(&policy.min_allowed) {
            return Some(format!("its policy no longer allows so little {name}"));
        }
        let is_managed = self.advice.is_some_and(|advice| advice.managed_elsewhere.contains(part));
        is_managed.then(|| format!("an autoscaler now depends on its {name}"))
    }

    /// The policy, if it lets the advisor write.
    pub(super) fn active_policy(&self) -> Option<&Spec> {
        self.policy.filter(|policy| policy.mode != Mode::Recommend)
    }

    pub(super) fn live_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().copied().filter(|pod| pod.is_live)
    }

    pub(super) fn needs_restart(&self, part: &Part) -> bool {
        self.live_pods().any(|pod| pod.needs_restart.contains(part))
    }

    /// The writes that give pods each setting of `size` that they are due, but none that would restart a container.
    pub(super) fn resizes(&self, size: &Sizes, is_due: impl Fn(&Pod, &Part) -> bool) -> Vec<PodResize> {
        let resize = |pod: &Pod| {
            let has_same_shape = |own: Setting, wanted: Setting| {
                (own.request.is_some(), own.limit.is_some()) == (wanted.request.is_some(), wanted.limit.is_some())
            };
            let new = pod.sizes.map(|part, own| match size.get(part) {
                // A resize can't take away the limit that an edit has taken from the template, so that rises too.
                Setting { request, limit: None }
                    if own.is_tied()
                        && own.request < request
                        && !pod.needs_restart.contains(part)
                        && is_due(pod, part) =>
                {
                    Setting { request, limit: request }
                }
                wanted if has_same_shape(own, wanted) && !pod.needs_restart.contains(part) && is_due(pod, part) => {
                    wanted
                }
                _ => own,
            });
            (new != pod.sizes).then(|| PodResize { pod: pod.clone(), size: new })
        };
        let mut pods = Vec::from_iter(self.live_pods().filter(|pod| pod.is_bound));
        // There may be room for only some, and those that were killed need it most.
        pods.sort_by_key(|pod| Reverse(pod.kills_after(Time(0)).map(|kill| kill.time).max()));
        pods.into_iter().filter_map(resize).take(PODS_AT_ONCE).collect()
    }

    pub(super) fn pod_with_uid(&self, uid: Option<&Text>) -> Option<&Pod> {
        self.live_pods().find(|pod| Some(&pod.uid) == uid)
    }
}
