//! The next step for a workload with no change under way.

use saihai_economy::history::{DAY, HOUR, START_UP_SECONDS};
use saihai_objects::Time;

use super::sizes::Part;
use super::targets::Targets;
use super::{Advice, Change, Entry, Journal, Plan, Pod, Resized, Situation, Sizes, Stage, Step};
use crate::api::{Mode, ResourceName, Spec, State};

/// What had to grow is not lowered for a week, which has every day of the week in it.
const KEPT_AFTER_RAISE: i64 = 7 * DAY;

impl Situation<'_> {
    pub(super) fn at_rest(&self, journal: &Journal) -> Step {
        let is_left_alone = self.advice.is_some_and(|advice| advice.is_left_alone);
        let urgent = self.active_policy().filter(|_| !is_left_alone).and_then(|policy| {
            match self.grow_after_kill(policy, journal) {
                // The hold comes first, so that no more pods are lowered.
                Some(hold @ Step::Record(_)) => Some(hold),
                growth => self.catch_up(policy, journal).or(growth),
            }
        });
        let step = urgent.unwrap_or_else(|| self.follow_advice(journal));
        let Step::Wait(_) = step else { return step };
        match (&journal.hold, self.lagging_pod()) {
            (Some(hold), Some(lag)) => Step::wait(State::OnHold, format!("{}, and {lag}", hold.message)),
            (Some(hold), None) => Step::wait(State::OnHold, &hold.message),
            (None, Some(lag)) => Step::wait(State::HeldBack, lag),
            (None, None) => step,
        }
    }

    /// A pod that can't get the size which the advisor means it to have, and why.
    pub fn lagging_pod(&self) -> Option<String> {
        let resized = self.workload.journal()?.resized.as_ref()?;
        self.live_pods().find_map(|pod| {
            let of_kubelet =
                pod.resize_problem.as_ref().map(|(reason, message)| format!("its resize is {reason}: {message}"));
            let of_server = self.refusal.filter(|_| resized.size.is_anywhere_above(&pod.sizes)).map(String::from);
            Some(format!("{} has yet to get its size, since {}", pod.name, of_kubelet.or(of_server)?))
        })
    }

    /// The recommendation within the policy's bounds. `None` if it is the size that it has, or for another size.
    pub fn goal(&self) -> Option<Sizes> {
        let size = self.size();
        let goal = self.targets(self.policy?, &size).goal(&self.advice_for(&size)?.wanted);
        (goal != size).then_some(goal)
    }

    fn advice_for(&self, size: &Sizes) -> Option<&Advice> {
        // An amount of zero is as good as none.
        let nonzero = |amount: Option<i64>| amount.filter(|&amount| amount > 0);
        let size = size.map(|_, own| super::Setting { request: nonzero(own.request), limit: nonzero(own.limit) });
        self.advice.filter(|advice| advice.given.includes(&size))
    }

    pub(super) fn targets<'a>(&'a self, policy: &'a Spec, size: &'a Sizes) -> Targets<'a> {
        let resized = self.workload.journal().and_then(|journal| journal.resized.as_ref());
        Targets { policy, size, original: resized.map_or(size, |resized| &resized.original) }
    }

    /// New pods come with the template's size. They get more at once, and less once they have started.
    fn catch_up(&self, policy: &Spec, journal: &Journal) -> Option<Step> {
        let resized = journal.resized.as_ref().filter(|_| self.refusal.is_none())?;
        let (size, after) = (&resized.size, self.kills_count_after(journal));
        let may_lower = policy.mode == Mode::InPlace && journal.hold.is_none() && policy.is_open_at(self.now);
        let resizes = self.resizes(size, |pod, part| {
            let (own, original) = (pod.sizes.get(part), resized.original.get(part));
            if own.is_below(size.get(part)) {
                // What a rollout is about to replace would only take the room that the rollout needs.
                let was_shrunk = own.is_below(original) || resized.template != resized.original_template;
                let is_being_replaced = self.workload.is_rolling && self.workload.rolls_out_by_itself;
                return !is_being_replaced || !was_shrunk || !pod.is_ready || !pod.deaths.is_empty();
            }
            let is_as_made = own == original || own == resized.template.get(part);
            let is_allowed =
                may_lower && self.advice.is_some() && self.why_not_lower(policy, part, size.get(part)).is_none();
            let was_killed = pod.deaths.iter().any(|death| death.is_oom_kill);
            is_as_made && is_allowed && !was_killed && self.is_steady(policy, pod)
        });
        if after < self.now && resizes.iter().any(|resize| resize.pod.kills_after(after).next().is_some()) {
            // Otherwise that kill would count against the size that the pod is about to get.
            let mut journal = journal.clone();
            journal.raised.insert(ResourceName::Memory, self.now);
            return Some(Step::record(journal));
        }
        (!resizes.is_empty()).then_some(Step::Resize(resizes))
    }

    fn follow_advice(&self, journal: &Journal) -> Step {
        let size = self.size();
        let Some(policy) = self.policy else { return Step::wait(State::Settled, "no policy selects it") };
        if let Some(step) = self.write_size_into_template(policy, journal) {
            return step;
        }
        let Some(advice) = self.advice_for(&size) else {
            return Step::wait(State::Settled, "it has no recommendation for its present size yet");
        };
        let Some(goal) = self.goal() else {
            return match &advice.reason {
                Some(reason) => Step::wait(State::HeldBack, reason),
                None => Step::wait(State::Settled, "its size is near enough to the recommendation"),
            };
        };
        let summary = goal.change_from(&size).to_string();
        if policy.mode == Mode::Recommend {
            return Step::wait(State::Recommended, summary);
        }
        match self.towards(policy, journal, advice, &goal) {
            Ok(plan) => Step::Begin { plans: vec![plan], is_urgent: false },
            Err(why) => Step::wait(State::HeldBack, format!("{summary} waits, since {why}")),
        }
    }

    /// What has to grow goes first, and all at once. The error says why nothing can begin.
    fn towards(&self, policy: &Spec, journal: &Journal, advice: &Advice, goal: &Sizes) -> Result<Plan, String> {
        let size = self.size();
        let rest_until = |seconds: i64| match Time(journal.last_action_time.0 + seconds) {
            end if self.now < end => Err(format!("it rests until {end}")),
            _ => self.why_not_now(policy, policy.mode).map_or(Ok(()), Err),
        };
        let can_grow = |part: &Part| journal.may_grow() && (policy.mode == Mode::Template || !self.needs_restart(part));
        let grown = size.map(|part, own| if can_grow(part) { own.at_least(goal.get(part)) } else { own });
        if grown != size {
            rest_until(HOUR.min(policy.cooldown_seconds.into()))?;
            return Ok(self.plan(journal, Stage::Growing, policy.mode, &grown, false));
        }

        let why_stays = |part @ (_, resource): &Part| {
            let kept_until = journal.raised.get(resource).map(|time| Time(time.0 + KEPT_AFTER_RAISE));
            let lowers_cpu_limit = *resource == ResourceName::Cpu && goal.get(part).limit < size.get(part).limit;
            match kept_until.filter(|&end| self.now < end) {
                _ if journal.hold.is_some() => Some("it is on hold".into()),
                _ if self.needs_restart(part) => Some("its resizePolicy would restart it".into()),
                _ if lowers_cpu_limit && !advice.sees_throttling => {
                    Some("no history would show throttling under a lower limit".into())
                }
                end => end.map(|end| format!("its {} was raised, and stays until {end}", resource.name())),
            }
        };
        let shrunk = self.targets(policy, &size).shrunk(goal, |part| why_stays(part).is_none());
        if shrunk == size {
            let why = goal.differences(&size).find_map(|(part, _)| why_stays(part));
            return Err(why.unwrap_or("a whole core is more than maxStepPercent".into()));
        }
        if let Some(pod) = self.live_pods().find(|pod| !pod.sizes.includes(&size)) {
            return Err(format!("{} has another size than the workload", pod.name));
        }
        rest_until(policy.cooldown_seconds.into())?;
        Ok(self.plan(journal, Stage::Canary, policy.mode, &shrunk, false))
    }

    /// After growth in place, or a change of the policy's mode.
    fn write_size_into_template(&self, policy: &Spec, journal: &Journal) -> Option<Step> {
        let resized = journal.resized.as_ref().filter(|own| own.template != own.template_for(&own.size))?;
        if policy.mode != Mode::Template || journal.hold.is_some() {
            return None;
        }
        let with_growth_only = resized.size.at_least(&resized.size_of_template());
        let forbidden =
            resized.size.differences(&with_growth_only).find_map(|(part, own)| self.why_not_lower(policy, part, own));
        if let Some(why) = forbidden {
            let entry = journal.restoring(resized, (&with_growth_only, &resized.template), (None, why), self.now);
            return Some(Step::Record(Box::new(entry)));
        }
        let lowers = with_growth_only != resized.size;
        let is_unsurveyed = (lowers && self.advice.is_none()).then(|| "it has not been surveyed".into());
        if let Some(why) = self.why_not_now(policy, Mode::Template).or(is_unsurveyed) {
            return Some(Step::wait(State::HeldBack, format!("its template has yet to get its size, since {why}")));
        }
        let mut change = Change::new(Stage::Growing, Mode::Template, resized, self.now);
        if lowers {
            // If the smaller settings are taken back, the larger ones stay.
            (change.stage, change.from_template) = (Stage::Spreading, resized.template_for(&with_growth_only));
            change.from = with_growth_only;
        }
        Some(self.give_to_all(journal, resized, change))
    }

    fn is_steady(&self, policy: &Spec, pod: &Pod) -> bool {
        let since = Time(self.now.0 - START_UP_SECONDS.min(policy.quiet_period_seconds.into()));
        // A pod from this very second could not be told from those that a change makes.
        let is_new = pod.created >= self.now || !pod.has_been_ready_since(since);
        !is_new && pod.is_actuated && pod.deaths.iter().all(|death| death.time <= since)
    }

    pub(super) fn why_template_stays(&self, policy: &Spec) -> Option<String> {
        match &self.workload.owner {
            Some(owner) if !policy.force => {
                Some(format!("{owner} would undo a change to its template; use InPlace, or force"))
            }
            _ if !self.workload.rolls_out_by_itself => Some("it is paused, partitioned or updated on deletion".into()),
            _ => None,
        }
    }

    /// Harm can be put down to a change only if all was well before it.
    pub(super) fn why_not_now(&self, policy: &Spec, mode: Mode) -> Option<String> {
        let is_unsteady = |pod: &&Pod| !self.is_steady(policy, pod);
        if let Some(why) = self.why_template_stays(policy).filter(|_| mode == Mode::Template) {
            Some(why)
        } else if !policy.is_open_at(self.now) {
            Some("no maintenance window is open".into())
        } else if self.live_pods().next().is_none() {
            Some("it has no pods".into())
        } else if self.workload.is_rolling && self.workload.rolls_out_by_itself {
            Some("it is rolling out".into())
        } else {
            self.live_pods().find(is_unsteady).map(|pod| format!("{} has not been ready for long", pod.name))
        }
    }

    pub(super) fn plan(&self, journal: &Journal, stage: Stage, mode: Mode, size: &Sizes, is_after_kill: bool) -> Plan {
        let (workload, from) = (self.workload, self.size());
        let mut resized = journal.resized.clone().unwrap_or_else(|| Resized {
            size: from.clone(),
            previous: None,
            original: from.clone(),
            original_template: workload.template.clone(),
            template: workload.template.clone(),
            release: workload.release.clone(),
            change: None,
        });
        let mut change = Change { is_after_kill, ..Change::new(stage, mode, &resized, self.now) };
        // A StatefulSet's own rollout starts with its last pod too.
        let canary = self.live_pods().max_by_key(|pod| (pod.name.len(), &pod.name)).filter(|_| stage == Stage::Canary);
        (change.canary, change.revision) = (canary.map(|pod| pod.uid.clone()), canary.and(workload.revision.clone()));
        let template = (mode == Mode::Template && stage == Stage::Growing).then(|| resized.template_for(size));
        let is_first = |pod: &Pod| template.is_none() && canary.is_none_or(|canary| canary.uid == pod.uid);
        let first = self.resizes(size, |pod, _| is_first(pod)).into_iter().next();
        let verb = if stage == Stage::Growing { "grow" } else { "shrink" };
        let occasion = if is_after_kill { " for lack of memory" } else { "" };
        let action = format!("Began to {verb}{occasion}: {}", size.change_from(&from));
        resized.template = template.clone().unwrap_or(resized.template);
        (resized.previous, resized.change) = (Some(from), Some(change));
        let journal = journal.clone().with_size(resized, size.clone(), self.now).after(action, self.now);
        Plan { entry: Entry { journal, template }, size: size.clone(), mode, must_fit: Vec::new(), first }
    }
}
