//! PodDisruptionBudgets, as the disruption controller counts them and the Eviction API applies them.
//!
//! Must equal `pkg/controller/disruption/disruption.go` and `pkg/registry/core/pod/storage/eviction.go`.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::cluster::{Direction, Index, Namespaces, PodMatcher, Scope, SelectorIndex};
use saihai_manifests::WorkloadKind;
use saihai_objects::{CountOrPercent, Key, Kind, Object, Phase, Pod, PodDisruptionBudget, Shared};

use super::resolve;
use crate::World;

/// Why the Eviction API keeps a pod.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EvictionRefusal {
    #[error("the PodDisruptionBudget {0} allows no more disruptions")]
    NoneAllowed(saihai_objects::Text),
    #[error("the PodDisruptionBudget {0} allows no disruption: its controller can't tell how many pods to expect")]
    NotSynced(saihai_objects::Text),
    #[error("several PodDisruptionBudgets cover it, which the Eviction API refuses")]
    SeveralBudgets,
}

impl EvictionRefusal {
    pub fn budget(&self) -> Option<&saihai_objects::Text> {
        match self {
            Self::NoneAllowed(name) | Self::NotSynced(name) => Some(name),
            Self::SeveralBudgets => None,
        }
    }
}

/// Why a budget allows no disruption as things stand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deadlock {
    /// It wants all the pods that there will ever be.
    WantsAll {
        wanted: i64,
        pods: i64,
    },
    /// It is relative to a number of replicas that its pods' owners don't have.
    NoScale,
    Unhealthy {
        wanted: i64,
        healthy: i64,
    },
}

impl Deadlock {
    pub fn is_for_ever(self) -> bool {
        !matches!(self, Self::Unhealthy { .. })
    }

    pub fn message(self) -> String {
        match self {
            Self::WantsAll { wanted, pods } => {
                format!("it wants {wanted} of {pods} pods to stay, so it can never allow a disruption")
            }
            Self::NoScale => {
                "it needs a number of replicas, which its pods' owners lack, so it can never allow a disruption".into()
            }
            Self::Unhealthy { wanted, healthy } => {
                format!("it wants {wanted} pods to be ready, and with {healthy} has none to spare")
            }
        }
    }

    pub fn fix(self) -> String {
        match self {
            Self::WantsAll { wanted, .. } => {
                format!("set maxUnavailable to 1; or use minAvailable: {wanted} with {} replicas", wanted + 1)
            }
            Self::NoScale => "give minAvailable as a number below that of its pods, or narrow its selector".into(),
            Self::Unhealthy { .. } => "mend the pods that are not ready, or let the budget allow more".into(),
        }
    }
}

#[derive(Clone, Copy)]
struct Count {
    healthy: i64,
    desired: i64,
    /// How many pods the input has under the budget.
    pods: usize,
    /// How many its workloads want, if they all have a scale.
    expected: Option<usize>,
    /// False if the controller can't work out `desired`.
    is_synced: bool,
    /// Whether the input changes one of its workloads, so that the stored status is out of date.
    is_changed: bool,
}

/// For each budget, by how many healthy pods its stored status differs from our count at the start of a drain.
#[derive(Default)]
pub struct Corrections(HashMap<Key, i64>);

#[derive(Default)]
struct Budgets(SelectorIndex<Key, Arc<PodDisruptionBudget>>);

impl Index for Budgets {
    fn kinds(&self) -> &'static [Kind] {
        &[Kind::PodDisruptionBudget]
    }

    fn object(&mut self, object: &Object, direction: Direction) {
        let Some(budget) = object.get::<PodDisruptionBudget>() else { return };
        let (key, scope) = (budget.meta.key(), Scope::namespace(&budget.meta.namespace));
        match (&budget.spec.selector, direction) {
            (Some(selector), Direction::Added) => self.0.insert(key, scope, selector, budget.clone()),
            _ => self.0.remove(&key),
        }
    }
}

impl World {
    fn budgets_of(&mut self, Pod { meta, .. }: &Pod) -> Vec<Arc<PodDisruptionBudget>> {
        let covers = |budget: &&Arc<PodDisruptionBudget>| {
            let selector = budget.spec.selector.as_ref();
            budget.meta.namespace == meta.namespace && selector.is_some_and(|selector| selector.matches(&meta.labels))
        };
        let candidates = self.scheduler.cluster.index_mut::<Budgets>().0.candidates(&meta.namespace, &meta.labels);
        candidates.map(|(_, budget)| budget).filter(covers).cloned().collect()
    }

    /// To be called before any of `pods` is evicted.
    pub(crate) fn budget_corrections(&mut self, pods: &[Arc<Pod>]) -> Corrections {
        let mut corrections = Corrections::default();
        for budget in pods.iter().flat_map(|pod| self.budgets_of(pod)).collect::<Vec<_>>() {
            if budget.status.observed_generation == 0 || corrections.0.contains_key(&budget.meta.key()) {
                continue;
            }
            let (status, count) = (&budget.status, self.count_under(&budget));
            let stored = i64::from(
                status.current_healthy.saturating_sub(status.desired_healthy).min(status.disruptions_allowed),
            );
            let difference = stored - (count.healthy - count.desired);
            // The stricter of the two stands, unless the input lacks some of the pods.
            let is_partial = usize::try_from(status.expected_pods).is_ok_and(|expected| expected > count.pods);
            let correction = if count.is_changed {
                0
            } else if is_partial && self.evicted.is_empty() {
                difference
            } else {
                difference.min(0)
            };
            corrections.0.insert(budget.meta.key(), correction);
        }
        corrections
    }

    pub(crate) fn check_eviction(&mut self, pod: &Pod, corrections: &Corrections) -> Result<(), EvictionRefusal> {
        let budget = match &self.budgets_of(pod)[..] {
            _ if pod.meta.is_terminating() => return Ok(()),
            // No budget covers a Pending pod, but one that is merely starting may run by the time of the drain.
            _ if pod.status.phase == Phase::Pending && pod.status.is_failing => return Ok(()),
            [] => return Ok(()),
            [only] => only.clone(),
            _ => return Err(EvictionRefusal::SeveralBudgets),
        };
        let (count, name) = (self.count_under(&budget), budget.meta.name.clone());
        let is_synced = count.is_synced
            && (budget.meta.uid.is_empty() || budget.status.observed_generation >= budget.meta.generation);
        let spare = count.healthy - count.desired + corrections.0.get(&budget.meta.key()).unwrap_or(&0);
        let is_always_allowed = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow";
        if !self.plane.is_ready(pod) && (is_always_allowed || (is_synced && spare >= 0 && count.desired > 0)) {
            return Ok(());
        }
        match (is_synced, spare > 0) {
            (false, _) => Err(EvictionRefusal::NotSynced(name)),
            (true, false) => Err(EvictionRefusal::NoneAllowed(name)),
            (true, true) => Ok(()),
        }
    }

    /// `None` if it allows a disruption, or has no pod.
    pub(crate) fn deadlock_of(&mut self, budget: &PodDisruptionBudget) -> Option<Deadlock> {
        let count =
            Some(budget).filter(|budget| budget.spec.selector.is_some()).map(|budget| self.count_under(budget))?;
        let Count { desired: wanted, healthy, .. } = count;
        // The stored status counts the pods that a partial dump lacks.
        let stored = if count.is_changed { 0 } else { budget.status.expected_pods.into() };
        let pods = (count.expected.unwrap_or(0).max(count.pods) as i64).max(stored);
        match count {
            Count { pods: 0, .. } => None,
            Count { is_synced: false, .. } => Some(Deadlock::NoScale),
            _ if wanted >= pods => Some(Deadlock::WantsAll { wanted, pods }),
            _ => (wanted >= healthy).then_some(Deadlock::Unhealthy { wanted, healthy }),
        }
    }

    fn count_under(&mut self, budget: &PodDisruptionBudget) -> Count {
        let namespaces = Some(Namespaces::only(&budget.meta.namespace));
        let matcher = PodMatcher {
            namespaces,
            selector: budget.spec.selector.clone().unwrap_or_default(),
            skips_terminating: false,
        };
        let pending = self.pending.iter().filter(|pod| matcher.matches(pod));
        let pending = Vec::from_iter(pending.chain(self.plane.set_aside.matching(&matcher)).cloned());
        let placed = self.scheduler.cluster.matching_pods(Shared::new(matcher), None);
        let pods: Vec<Arc<Pod>> = placed.into_iter().map(|(_, resident)| resident.pod.clone()).chain(pending).collect();

        let controllers = pods.iter().filter_map(|pod| self.plane.controller_of(pod));
        let controllers: BTreeMap<_, _> = controllers.map(|controller| (&controller.name, controller)).collect();
        let is_changed =
            controllers.values().any(|controller| controller.workload.as_ref().is_some_and(|own| own.alters_pods()));
        // Only these kinds lack a scale, from which a percentage or a maximum is reckoned.
        let has_scale = |kind: &str| {
            !matches!(
                WorkloadKind::from_name(kind),
                Some(WorkloadKind::Job | WorkloadKind::CronJob | WorkloadKind::DaemonSet)
            )
        };
        let expected: usize = controllers
            .values()
            .map(|controller| controller.workload.as_ref().map_or(controller.scaled_for, |w| w.replicas))
            .sum();
        let is_scaled = expected > 0 && controllers.keys().all(|name| has_scale(&name.kind));
        let (desired, is_synced) = match (&budget.spec.max_unavailable, &budget.spec.min_available) {
            (Some(most), _) => (expected.saturating_sub(resolve(most, expected, true)), is_scaled),
            (None, Some(least @ CountOrPercent::Count(_))) => (resolve(least, 0, true), true),
            (None, Some(least)) => (resolve(least, expected, true), is_scaled),
            (None, None) => (0, false),
        };
        let healthy = pods.iter().filter(|pod| self.plane.is_ready(pod)).count() as i64;
        Count {
            healthy,
            desired: desired as i64,
            pods: pods.len(),
            expected: is_scaled.then_some(expected),
            is_synced,
            is_changed,
        }
    }
}
