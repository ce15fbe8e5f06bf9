//! Lets the chosen clusters into the decision step by step.

use super::Case;
use crate::api::{Assignment, Phase, RolloutStatus, Step};
use crate::capacity::Ledger;

impl Case<'_, '_> {
    /// Takes out of `chosen` the new clusters whose turn has not come, and gives the revision to those whose has.
    pub(super) fn roll_out(&self, chosen: &mut Vec<(usize, Assignment)>, ledger: &Ledger<'_>) -> Option<RolloutStatus> {
        let rollout = self.placement.spec.rollout.as_ref()?;
        let before = self.placement.status.rollout.as_ref().filter(|before| before.revision == rollout.revision);
        let revision = rollout.revision.as_deref().map(Into::into);
        let mut admitted: Vec<bool> = chosen
            .iter()
            .map(|(place, new)| self.candidates[*place].current.is_some() && new.revision == revision)
            .collect();
        let first = match before {
            Some(before) if before.phase == Phase::Complete => rollout.steps.len(),
            _ => before
                .and_then(|before| rollout.steps.iter().position(|step| Some(&step.name) == before.step.as_ref()))
                .unwrap_or(0),
        };
        let mut healthy_since = before.and_then(|before| before.healthy_since);
        let mut status = RolloutStatus {
            revision: rollout.revision.clone(),
            step: None,
            phase: Phase::Complete,
            healthy_since: None,
        };
        for step in &rollout.steps[first..] {
            let has_failure = |admitted: &[bool]| {
                chosen.iter().zip(admitted).any(|((place, _), is_in)| *is_in && !self.candidates[*place].is_healthy)
            };
            if !has_failure(&admitted) && self.admit(step, chosen, &mut admitted) {
                healthy_since = None;
            }
            let is_ready = |(_, new): &(usize, Assignment)| {
                self.demand.is_none_or(|demand| ledger.is_ready(&new.id(), demand, new.replicas.unwrap_or(0)))
            };
            let are_ready = admitted.contains(&true)
                && chosen.iter().zip(&admitted).all(|(entry, is_in)| !is_in || is_ready(entry));
            let was_healthy = healthy_since.is_some() || before.is_some_and(|before| before.phase == Phase::Paused);
            let since = healthy_since.take().unwrap_or(self.now);
            let is_approved = rollout
                .approvals
                .iter()
                .any(|approval| approval.step == step.name && approval.revision == rollout.revision);
            (status.phase, status.healthy_since) = if has_failure(&admitted) || (!are_ready && was_healthy) {
                (Phase::Paused, None)
            } else if !are_ready {
                (Phase::Progressing, None)
            } else if self.now.0 - since.0 < step.soak_seconds.into() {
                (Phase::Soaking, Some(since))
            } else if step.require_approval && !is_approved {
                (Phase::AwaitingApproval, Some(since))
            } else {
                continue;
            };
            status.step = Some(step.name.clone());
            break;
        }
        let mut admitted = admitted.into_iter();
        chosen.retain_mut(|(place, new)| {
            let is_in = admitted.next() == Some(true) || status.phase == Phase::Complete;
            if is_in {
                new.revision.clone_from(&revision);
            }
            is_in || self.candidates[*place].current.is_some()
        });
        Some(status)
    }

    /// Admits as many of the step's clusters as it asks for. Returns whether any is new.
    fn admit(&self, step: &Step, chosen: &[(usize, Assignment)], admitted: &mut [bool]) -> bool {
        let is_in_step = |index: &usize| {
            step.cluster_selector
                .as_ref()
                .is_none_or(|s| s.matches(&self.candidates[chosen[*index].0].member.meta.labels))
        };
        let (done, waiting): (Vec<usize>, Vec<usize>) =
            (0..chosen.len()).filter(is_in_step).partition(|index| admitted[*index]);
        let all = done.len() + waiting.len();
        let goal = step
            .clusters
            .map(|count| count as usize)
            .or(step.percent.map(|percent| (all * percent as usize).div_ceil(100)))
            .unwrap_or(all);
        let next = &waiting[..goal.saturating_sub(done.len()).min(waiting.len())];
        next.iter().for_each(|index| admitted[*index] = true);
        !next.is_empty()
    }
}
