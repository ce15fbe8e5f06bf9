//! What the scheduler answers.

use saihai_objects::{Pod, Text, Time};

use crate::{Remedy, Reservation, SchedulingError, Unsupported};

/// Whether a pod is the scheduler's to try.
#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    Admitted,
    OtherScheduler,
    /// A preEnqueue plugin holds it back, for this reason.
    Held(String, PluginSet),
}

pub enum Decision {
    Fits(Placement),
    Unschedulable(FitError),
    Unsupported(Unsupported),
    Error(SchedulingError),
}

pub struct Placement {
    pub node: Text,
    pub reservation: Reservation,
}

impl Placement {
    /// `pod` as it will be once it is bound.
    pub fn apply_to(&self, pod: &Pod) -> Pod {
        let mut placed = pod.on_node(self.node.clone());
        let Reservation { annotations, labels, .. } = &self.reservation;
        for (target, more) in [(&mut placed.meta.annotations, annotations), (&mut placed.meta.labels, labels)] {
            if !more.is_empty() {
                target.extend(more.iter().map(|(key, value)| (key.clone(), value.clone())));
            }
        }
        placed
    }
}

#[derive(Clone, Debug)]
pub struct FitError {
    /// As kube-scheduler writes it in the PodScheduled condition.
    pub message: String,
    /// The plugins that rejected the pod on any node.
    pub rejectors: PluginSet,
    pub remedy: Remedy,
    /// Whether DefaultPreemption had its turn, whatever came of it.
    pub tried_preemption: bool,
    /// When to try again even if nothing changes.
    pub retry_at: Option<Time>,
}

impl FitError {
    /// One for which no plugin answers.
    pub(crate) fn saying(message: String) -> Self {
        Self { message, rejectors: PluginSet::default(), remedy: Remedy::None, tried_preemption: false, retry_at: None }
    }
}

/// A set of plugins, by their places in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PluginSet(pub(crate) u64);

impl PluginSet {
    /// The place that stands for the extenders. We can't know what they read, so any change wakes a pod that they rejected.
    pub(crate) const EXTENDER: usize = 63;

    pub(crate) fn insert(&mut self, plugin: usize) {
        self.0 |= 1 << plugin;
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        crate::node_set::bits(self.0)
    }

    pub(crate) fn contains(self, plugin: usize) -> bool {
        self.0 & 1 << plugin != 0
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<usize> for PluginSet {
    fn from_iter<I: IntoIterator<Item = usize>>(plugins: I) -> Self {
        Self(plugins.into_iter().fold(0, |bits, plugin| bits | 1 << plugin))
    }
}
