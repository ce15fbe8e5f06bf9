//! Growth after an OOM kill, which waits for no window.

use saihai_economy::history::HOUR;
use saihai_objects::Time;

use super::harm::kill;
use super::sizes::Part;
use super::{Hold, HoldReason, Journal, Plan, Pod, Situation, Sizes, Stage, Step};
use crate::api::{Mode, ResourceName, Spec, State};

/// An older kill is left to the recommendation.
const RECENT_KILL_SECONDS: i64 = HOUR;
/// A kill this soon after memory was raised may have come before the kubelet acted.
const ACTUATION_SECONDS: i64 = 5;

impl Situation<'_> {
    pub(super) fn kills_count_after(&self, journal: &Journal) -> Time {
        let raised = journal.raised.get(&ResourceName::Memory).map_or(0, |time| time.0 + ACTUATION_SECONDS);
        Time(raised.max(self.now.0 - RECENT_KILL_SECONDS))
    }

    /// A pod that had yet to get the size says nothing against it, and one with more says all the more.
    fn was_killed(pod: &Pod, part: &Part, size: &Sizes, after: Time) -> bool {
        let has_size = pod.is_live && pod.is_actuated && !pod.sizes.get(part).is_below(size.get(part));
        part.1 == ResourceName::Memory && has_size && pod.kills_after(after).any(|kill| kill.container == part.0)
    }

    /// What else a container does that has too little: its pod is evicted, or it exits when its heap is full.
    fn sign_of_want(pod: &Pod, (container, _): &Part, after: Time) -> Option<String> {
        let has_exited = pod.deaths.iter().any(|death| death.container == *container && death.time > after);
        let is_failing = pod.is_live && !pod.is_ready && has_exited;
        kill(pod, Time(after.0 + 1))
            .or_else(|| is_failing.then(|| format!("{container} of {} exited, and is not ready", pod.name)))
    }

    /// If the advisor had lowered the memory, it goes back to what it first was, as far as that fits, and stays there.
    pub(super) fn grow_after_kill(&self, policy: &Spec, journal: &Journal) -> Option<Step> {
        let (size, after) = (self.size(), self.kills_count_after(journal));
        let original = journal.resized.as_ref().map_or(&size, |resized| &resized.original);
        let killed =
            |part: &Part| Vec::from_iter(self.pods.iter().filter(|pod| Self::was_killed(pod, part, &size, after)));
        let harm_of_lowering = |part: &Part| {
            let was_lowered = part.1 == ResourceName::Memory && size.get(part).is_below(original.get(part));
            self.pods.iter().filter(|_| was_lowered).find_map(|pod| Self::sign_of_want(pod, part, after))
        };
        let victims = Vec::from_iter(size.iter().flat_map(|(part, _)| killed(part)));
        let harm = size.iter().find_map(|(part, _)| harm_of_lowering(part));
        let cause =
            harm.clone().or_else(|| kill(victims.first()?, Time(after.0 + 1))).filter(|_| journal.may_grow())?;

        // There may be no room to grow, and the killed pod may be gone by the time that there is.
        if let Some(message) = harm.filter(|_| journal.hold.is_none()) {
            let action = format!("Put it on hold, since {message}");
            let hold = Some(Hold { reason: HoldReason::ShrinkFailed, message, since: self.now });
            return Some(Step::record(Journal { hold, ..journal.clone() }.after(action, self.now)));
        }

        let reached = size.map(|part, own| killed(part).iter().fold(own, |own, pod| own.at_least(pod.sizes.get(part))));
        let grown = self.targets(policy, &reached).after_kills(|part| !killed(part).is_empty());
        let restored = grown.map(|part, own| harm_of_lowering(part).map_or(own, |_| own.at_least(original.get(part))));
        let mut candidates = vec![restored, grown];
        candidates.dedup();
        candidates.retain(|candidate| *candidate != size);
        let plans_for = |larger: &Sizes| {
            // In place is quicker, and reaches a StatefulSet whose rollout would wait for the failing pod.
            let restarts = larger.differences(&size).any(|(part, _)| self.needs_restart(part));
            let may_roll_out = policy.mode == Mode::Template && self.why_template_stays(policy).is_none();
            let modes = [(!restarts).then_some(Mode::InPlace), may_roll_out.then_some(Mode::Template)];
            modes.map(|mode| Some(self.plan(journal, Stage::Growing, mode?, larger, true)))
        };
        let mut plans = Vec::from_iter(candidates.iter().flat_map(plans_for).flatten());
        // Some node of a large DaemonSet is always full. Its kubelet defers the resize, which does no harm.
        let least = plans.iter().rfind(|plan| plan.mode == Mode::InPlace && !victims.is_empty()).cloned();
        plans.extend(least.map(|plan| Plan { must_fit: victims.iter().map(|pod| pod.name.clone()).collect(), ..plan }));
        let stays = |why| Step::wait(State::HeldBack, format!("{cause}, but {why}"));
        Some(match (candidates.is_empty(), plans.is_empty()) {
            (true, _) => stays("its memory is unset, or at the most that the policy allows"),
            (_, true) => stays("its resizePolicy would restart it"),
            _ => Step::Begin { plans, is_urgent: true },
        })
    }
}
