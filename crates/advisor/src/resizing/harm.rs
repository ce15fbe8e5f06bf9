//! Whether a change has done harm. Each answer completes "rolled back, since …".

use saihai_economy::history::{START_UP_SECONDS, THROTTLED_SHARE};
use saihai_history::Throttled;
use saihai_objects::{Text, Time};

use super::{Change, Pod, Situation, Sizes, Stage};
use crate::api::{Mode, Spec};

/// A rollout that has made no pod for so long is stuck.
const STUCK_SECONDS: i64 = 1800;
/// Throttling is new if it is this much above the worst of the hour before.
const RISE_IN_THROTTLING: f64 = 0.1;

/// What Prometheus showed of a change.
#[derive(Clone, Debug)]
pub struct Throttling {
    /// That of the change.
    pub since: Time,
    pub checked: Time,
    pub found: Option<String>,
}

impl Throttling {
    /// `pods` are those of the workload, and `series` covers an hour before `since` too.
    pub fn judge(series: &[Throttled], pods: &[&Pod], size: &Sizes, since: Time, checked: Time) -> Self {
        let of_pods =
            Vec::from_iter(series.iter().filter_map(|own| Some((own, *pods.iter().find(|pod| pod.name == own.pod)?))));
        let worst = |own: &Throttled, counts: &dyn Fn(i64) -> bool| {
            own.shares.iter().filter(|(time, _)| counts(*time)).map(|(_, share)| *share).fold(0.0, f64::max)
        };
        let before = |container: &Text| {
            let alike = series.iter().filter(|own| own.container == *container);
            alike.map(|own| worst(own, &|time| time <= since.0)).fold(0.0, f64::max)
        };
        let found = of_pods.iter().filter(|(_, pod)| pod.sizes.includes(size)).find_map(|(own, pod)| {
            // Many programs are throttled as they start, at any size.
            let after =
                worst(own, &|time| time > since.0 && (pod.created < since || time > pod.created.0 + START_UP_SECONDS));
            (after >= THROTTLED_SHARE && after > before(&own.container) + RISE_IN_THROTTLING).then(|| {
                format!("{} of {} was throttled in {:.0}% of its periods", own.container, pod.name, 100.0 * after)
            })
        });
        Self { since, checked, found }
    }
}

pub(super) fn kill(pod: &Pod, since: Time) -> Option<String> {
    if pod.is_evicted_for_memory && pod.ready_changed >= since {
        return Some(format!("{} was evicted for lack of memory", pod.name));
    }
    // Times are in whole seconds, so one in the change's own second counts.
    pod.kills_after(Time(since.0 - 1)).next().map(|kill| format!("{} of {} was OOM-killed", kill.container, pod.name))
}

fn lost_readiness(pod: &Pod, since: Time, now: Time) -> Option<String> {
    if let Some(death) = pod.deaths.iter().find(|death| death.time >= since) {
        return Some(format!("{} of {} restarted", death.container, pod.name));
    }
    if pod.created < since {
        return (!pod.has_been_ready_since(since)).then(|| format!("{} lost its readiness", pod.name));
    }
    let is_overdue = !pod.is_ready && now.0 > pod.created.0 + START_UP_SECONDS;
    is_overdue.then(|| format!("{} is not ready", pod.name))
}

fn failed_resize(pod: &Pod, is_overdue: bool, stage: Stage) -> Option<String> {
    match &pod.resize_problem {
        Some((reason, message)) if reason == "Infeasible" || is_overdue => {
            Some(format!("the resize of {} is {reason}: {message}", pod.name))
        }
        // A dead node is no reason to take memory back from the pods that needed it.
        None if is_overdue && !pod.is_actuated && stage != Stage::Growing => {
            Some(format!("the kubelet has not resized {}", pod.name))
        }
        _ => None,
    }
}

impl Situation<'_> {
    pub(super) fn harm(&self, policy: &Spec, size: &Sizes, change: &Change) -> Option<String> {
        let Change { stage, mode, since, asked, .. } = *change;
        let is_rollout = mode == Mode::Template && matches!(stage, Stage::Spreading | Stage::Growing);
        let changed = || self.pods.iter().copied().filter(|pod| pod.sizes.includes(size));
        let live = || changed().filter(|pod| pod.is_live);
        if stage != Stage::Growing {
            let throttling = self.throttling.filter(|own| own.since == since).and_then(|own| own.found.clone());
            let unready = || live().find_map(|pod| lost_readiness(pod, since, self.now));
            if let Some(harm) = changed().find_map(|pod| kill(pod, since)).or_else(unready).or(throttling) {
                return Some(harm);
            }
        }
        if is_rollout {
            let last_progress = live().map(|pod| pod.created).fold(since, Time::max);
            let is_stuck = change.quiet_since.is_none() && self.now.0 > last_progress.0 + STUCK_SECONDS;
            return (is_stuck && !self.has_rolled_out(size)).then(|| "its rollout has stuck".into());
        }
        let is_overdue = asked.is_some_and(|asked| self.now.0 > asked.0 + i64::from(policy.resize_timeout_seconds));
        let refusal = self.refusal.map(|refusal| format!("the API server refused to resize a pod: {refusal}"));
        refusal.or_else(|| live().find_map(|pod| failed_resize(pod, is_overdue, stage)))
    }

    pub(super) fn has_rolled_out(&self, size: &Sizes) -> bool {
        self.workload.is_complete && self.live_pods().all(|pod| pod.sizes.includes(size) && pod.is_ready)
    }
}
