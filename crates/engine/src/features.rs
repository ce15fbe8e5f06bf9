//! Which of Kubernetes' rules apply: a release, and its feature gates.
//!
//! A plugin gets them with its arguments, and a rule through [`crate::Cluster::features`]. Each difference between
//! releases stands beside the rule that it changes, as a comparison with a [`Release`] or a question about a [`Gate`].

mod gates;
mod release;

pub use self::gates::{Gate, GateDifference, GateSetting, InvalidGateSetting};
pub use self::release::{Release, UnknownRelease};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    pub release: Release,
    /// Whether the user chose the release, so that it does not follow the cluster's.
    is_pinned: bool,
    /// A bit for each gate that is on.
    gates: u64,
    /// A bit for each gate that the user set. The others have the release's defaults.
    set_gates: u64,
}

impl Default for Features {
    /// Those for a cluster whose version is not known yet.
    fn default() -> Self {
        Self { is_pinned: false, ..Self::of(Release::default()) }
    }
}

impl Features {
    /// The release with its default gates, whatever the cluster's version.
    pub fn of(release: Release) -> Self {
        Self { release, is_pinned: true, gates: Gate::defaults(release), set_gates: 0 }
    }

    pub fn with(self, gate: Gate, is_on: bool) -> Self {
        let gates = if is_on { self.gates | gate.bit() } else { self.gates & !gate.bit() };
        Self { gates, set_gates: self.set_gates | gate.bit(), ..self }
    }

    pub fn has(self, gate: Gate) -> bool {
        self.gates & gate.bit() != 0
    }

    /// Whether the gate is off only for want of a setting. A cluster does not tell its gates, so it may have it on.
    pub fn is_off_by_default(self, gate: Gate) -> bool {
        (self.gates | self.set_gates) & gate.bit() == 0
    }

    pub fn follows_the_cluster(self) -> bool {
        !self.is_pinned
    }

    /// Another release, with the gates that the user set.
    pub fn in_release(self, release: Release) -> Self {
        let gates = self.gates & self.set_gates | Gate::defaults(release) & !self.set_gates;
        Self { release, gates, ..self }
    }

    /// The same, and it no longer follows the cluster.
    pub fn pinned_to(self, release: Release) -> Self {
        Self { is_pinned: true, ..self.in_release(release) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_that_was_set_keeps_its_value_in_another_release_and_the_others_follow() {
        let features = Features::default().with(Gate::DraPrioritizedList, false).with(Gate::VolumeLimitScaling, true);
        assert!(!features.has(Gate::DraDeviceTaints));
        let later = features.in_release(Release::V1_36);
        assert!(later.has(Gate::DraDeviceTaints) && later.has(Gate::VolumeLimitScaling));
        assert!(!later.has(Gate::DraPrioritizedList));
        assert_eq!(later.in_release(Release::V1_34), features);
    }
}
