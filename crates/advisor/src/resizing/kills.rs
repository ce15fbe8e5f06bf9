//! Growth after an OOM kill, which waits for no window.

use saihai_economy::history::HOUR;
use saihai_objects::Time;

use super::harm::kill;
use super::sizes::Part;
use super::{Hold, HoldReason, Journal, Pod, Situation, Sizes, Stage, Step};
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

    /// If the advisor had lowered the memory, it goes back to what it first was, as far as that fits, and stays there.
    pub(super) fn grow_after_kill(&self, policy: &Spec, journal: &Journal) -> Option<Step> {
        let (size, after) = (self.size(), self.kills_count_after(journal));
        let original = journal.resized.as_ref().map_or(&size, |resized| &resized.original);
        let was_lowered = |part: &Part| size.get(part).is_below(original.get(part));
        let ran_out = |pod: &Pod, part @ (container, resource): &Part| {
            // A pod that had yet to get the size says nothing against it.
            let has_size = pod.sizes.get(part) == size.get(part) && pod.is_actuated;
            let was_evicted = pod.is_evicted_for_memory && pod.ready_changed > after && was_lowered(part);
            let was_killed = pod.is_live && pod.kills_after(after).any(|kill| kill.container == *container);
            *resource == ResourceName::Memory && has_size && (was_killed || was_evicted)
        };
        let is_short = |part: &Part| self.pods.iter().any(|pod| ran_out(pod, part));
        let victim = self.pods.iter().find(|pod| size.iter().any(|(part, _)| ran_out(pod, part)))?;
        let cause = kill(victim, Time(after.0 + 1)).filter(|_| journal.may_grow())?;

        let grown = self.targets(policy, &size).after_kills(is_short);
        let restored = grown.map(|part, own| if is_short(part) { own.at_least(original.get(part)) } else { own });
        let mut journal = journal.clone();
        if size.iter().any(|(part, _)| is_short(part) && was_lowered(part)) {
            journal.hold = Some(Hold { reason: HoldReason::ShrinkFailed, message: cause.clone(), since: self.now });
        }
        let mut candidates = vec![restored, grown];
        candidates.dedup();
        candidates.retain(|candidate| *candidate != size);
        let plans_for = |larger: &Sizes| {
            // In place is quicker, and reaches a StatefulSet whose rollout would wait for the failing pod.
            let restarts = larger.differences(&size).any(|(part, _)| self.needs_restart(part));
            let may_roll_out = policy.mode == Mode::Template && self.why_template_stays(policy).is_none();
            let modes = [(!restarts).then_some(Mode::InPlace), may_roll_out.then_some(Mode::Template)];
            modes.map(|mode| Some(self.plan(&journal, Stage::Growing, mode?, larger, " after an OOM kill")))
        };
        let plans = Vec::from_iter(candidates.iter().flat_map(plans_for).flatten());
        let stays = |why| Step::wait(State::HeldBack, format!("{cause}, but {why}"));
        Some(match (candidates.is_empty(), plans.is_empty()) {
            (true, _) => stays("its memory is unset, or at the most that the policy allows"),
            (_, true) => stays("its resizePolicy would restart it"),
            _ => Step::Begin { plans, is_urgent: true },
        })
    }
}
