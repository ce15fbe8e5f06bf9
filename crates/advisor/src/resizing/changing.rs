//! The next step of a change that is under way.

use saihai_objects::Time;

use super::harm::kill;
use super::{Change, Entry, HoldReason, Journal, Plan, Pod, Resized, Situation, Stage, Step};
use crate::api::{Mode, ResourceName, Spec, State};

/// The journal with another state of its change, or with none.
fn with_change(journal: &Journal, resized: &Resized, change: Option<Change>) -> Journal {
    let mut journal = journal.clone();
    journal.resized = Some(Resized { change, ..resized.clone() });
    journal
}

impl Situation<'_> {
    pub(super) fn go_on(&self, journal: &Journal, resized: &Resized, change: &Change) -> Step {
        if change.stage == Stage::Restoring {
            return self.restore(journal, resized, change);
        }
        let roll_back = |reason, cause: &str| {
            let earlier = (&change.from, &change.from_template);
            Step::Record(Box::new(journal.restoring(resized, earlier, (reason, cause.into()), self.now)))
        };
        let is_on_one_pod = matches!(change.stage, Stage::Canary | Stage::Proven);
        let Some(policy) = self.active_policy().filter(|policy| policy.mode == change.mode || !is_on_one_pod) else {
            // Nobody would watch over a smaller size, while a larger one does no harm.
            return match change.stage {
                Stage::Growing => Step::record(with_change(journal, resized, None)),
                _ => roll_back(None, "no policy allows the change any more"),
            };
        };
        // `kubectl rollout undo` brings back the annotation of the old ReplicaSet, with the change at this stage.
        if is_on_one_pod && change.revision.is_some() && change.revision != self.workload.revision {
            return roll_back(Some(HoldReason::Undone), "somebody undid its rollout");
        }
        // It needs more than it had before. The kill is left unanswered, so that it grows next.
        let killed_larger = self
            .pods
            .iter()
            .filter(|pod| !pod.sizes.includes(&resized.size) && !resized.size.is_anywhere_above(&pod.sizes));
        if let Some(cause) =
            killed_larger.filter(|_| change.stage != Stage::Growing).find_map(|pod| kill(pod, change.since))
        {
            let mut entry = journal.restoring(resized, (&change.from, &change.from_template), (None, cause), self.now);
            entry.journal.raised.clone_from(&journal.raised);
            return Step::Record(Box::new(entry));
        }
        if let Some(harm) = self.harm(policy, &resized.size, change) {
            let has_grown = |pod: &Pod| pod.is_actuated && pod.sizes.includes(&resized.size);
            return match change.stage {
                // The pods that have got the memory need it, whatever holds the others up.
                Stage::Growing
                    if change.is_after_kill && change.mode == Mode::InPlace && self.live_pods().any(has_grown) =>
                {
                    Step::record(
                        with_change(journal, resized, None).after(format!("Grew in part, since {harm}"), self.now),
                    )
                }
                // Where only the writing of the template has failed, the pods may still grow in place.
                Stage::Growing if resized.size != change.from => roll_back(Some(HoldReason::GrowthFailed), &harm),
                _ => roll_back(Some(HoldReason::ShrinkFailed), &harm),
            };
        }
        if let Some(why) = self.why_no_longer_right(policy, resized, change) {
            return roll_back(None, &why);
        }
        if is_on_one_pod && self.pod_with_uid(change.canary.as_ref()).is_none() {
            return roll_back(None, "the pod that it was tried on has gone");
        }
        if change.stage == Stage::Growing
            && let Some(again @ (Step::Begin { .. } | Step::Record(_))) = self.grow_after_kill(policy, journal)
        {
            return again;
        }
        self.resize_and_watch(policy, journal, resized, change)
    }

    fn why_no_longer_right(&self, policy: &Spec, resized: &Resized, change: &Change) -> Option<String> {
        let goal = self.goal();
        let mut lowered = resized.size.iter().filter(|(part, own)| own.is_below(change.from.get(part)));
        lowered.find_map(|(part, own)| {
            let needs_more = goal.as_ref().is_some_and(|goal| own.is_below(goal.get(part)));
            self.why_not_lower(policy, part, own).or(needs_more.then(|| format!("it now needs more {}", part.1.name())))
        })
    }

    fn resize_and_watch(&self, policy: &Spec, journal: &Journal, resized: &Resized, change: &Change) -> Step {
        let (size, now) = (&resized.size, self.now);
        let update = |change| Step::record(with_change(journal, resized, Some(change)));
        let summary = if *size == change.from {
            "writing its size into the template".into()
        } else {
            size.change_from(&change.from).to_string()
        };
        let changing = |what: &str| Step::wait(State::Changing, format!("{summary}: {what}"));
        let is_rollout = change.mode == Mode::Template && matches!(change.stage, Stage::Spreading | Stage::Growing);
        let is_due = |pod: &Pod| match change.stage {
            Stage::Canary | Stage::Proven => Some(&pod.uid) == change.canary.as_ref(),
            // One that is made meanwhile needs its template's size to start with.
            Stage::Spreading => !is_rollout && pod.created < change.since,
            Stage::Growing | Stage::Restoring => !is_rollout,
        };
        let only_raises = change.stage == Stage::Growing;
        let resizes = self
            .resizes(size, |pod, part| is_due(pod) && (!only_raises || pod.sizes.get(part).is_below(size.get(part))));
        if !resizes.is_empty() {
            return Step::Resize(resizes);
        }
        let Some(asked) = change.asked else { return update(Change { asked: Some(now), ..change.clone() }) };
        let is_done = match is_rollout {
            true => self.has_rolled_out(size),
            false => self.live_pods().all(|pod| pod.is_actuated || !is_due(pod)),
        };
        let finish = |verb| Step::record(with_change(journal, resized, None).after(format!("{verb}: {summary}"), now));
        if change.stage == Stage::Growing {
            let has_waited_enough = !is_rollout && now.0 > asked.0 + i64::from(policy.resize_timeout_seconds);
            return if is_done || has_waited_enough { finish("Grew") } else { changing("growing") };
        }
        let quiet_until = match change.quiet_since {
            Some(since) => Time(since.0 + i64::from(policy.quiet_period_seconds)),
            None if is_done => return update(Change { quiet_since: Some(now), ..change.clone() }),
            None => return changing(if is_rollout { "rolling out" } else { "waiting for the kubelet" }),
        };
        let watched = self.pod_with_uid(change.canary.as_ref()).map_or("all pods", |pod| &pod.name);
        if now < quiet_until {
            return changing(&format!("watching {watched} until {quiet_until}"));
        }
        let lowers_cpu_limit =
            size.iter().any(|(part, own)| part.1 == ResourceName::Cpu && own.limit < change.from.get(part).limit);
        if lowers_cpu_limit
            && !self.throttling.is_some_and(|own| own.since == change.since && own.checked >= quiet_until)
        {
            return changing("waiting for Prometheus to show that it is not throttled");
        }
        match change.stage {
            Stage::Canary => update(Change { stage: Stage::Proven, ..change.clone() }),
            Stage::Proven => match self.why_not_now(policy, change.mode) {
                Some(why) => changing(&format!("{watched} did well, and the rest wait, since {why}")),
                None => {
                    let spreading = Change::new(Stage::Spreading, change.mode, resized, now);
                    self.give_to_all(journal, resized, Change { from: change.from.clone(), ..spreading })
                }
            },
            _ => finish(if *size == change.from { "Finished" } else { "Shrank" }),
        }
    }

    /// Gives all pods the journal's size.
    pub(super) fn give_to_all(&self, journal: &Journal, resized: &Resized, change: Change) -> Step {
        let mode = change.mode;
        let template = (mode == Mode::Template).then(|| resized.template_for(&resized.size));
        let resized = Resized { template: template.clone().unwrap_or(resized.template.clone()), ..resized.clone() };
        let entry = Entry { journal: with_change(journal, &resized, Some(change)), template };
        Step::Begin {
            plans: vec![Plan { entry, size: resized.size, mode, must_fit: Vec::new(), first: None }],
            is_urgent: false,
        }
    }

    /// What is too small is raised in place even if a rollout will replace it, since that may take long.
    fn restore(&self, journal: &Journal, resized: &Resized, change: &Change) -> Step {
        let is_rollout = change.mode == Mode::Template;
        let resizes = self.resizes(&resized.size, |pod, part| {
            let own = pod.sizes.get(part);
            own.is_below(resized.size.get(part)) || (!is_rollout && own == change.from.get(part))
        });
        match self.refusal {
            _ if resizes.is_empty() => Step::record(with_change(journal, resized, None)),
            None => Step::Resize(resizes),
            Some(_) if is_rollout => Step::record(with_change(journal, resized, None)),
            Some(refusal) => Step::wait(State::OnHold, format!("its earlier size can't be restored: {refusal}")),
        }
    }
}
