//! The feature gates that bear on scheduling.

use std::str::FromStr;

use super::Features;
use super::Release::{self, *};

/// A feature gate whose rules are implemented both when it is on and when it is off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    DraConsumableCapacity,
    DraDeviceBindingConditions,
    DraDeviceTaintRules,
    DraDeviceTaints,
    DraExtendedResource,
    DraPartitionableDevices,
    DraPrioritizedList,
    DynamicResourceAllocation,
    GangScheduling,
    GenericWorkload,
    InPlacePodLevelResourcesVerticalScaling,
    InPlacePodVerticalScaling,
    MatchLabelKeysInPodTopologySpread,
    NodeDeclaredFeatures,
    NominatedNodeNameForExpectation,
    PodLevelResources,
    StorageCapacityScoring,
    TaintTolerationComparisonOperators,
    TopologyAwareWorkloadScheduling,
    VolumeLimitScaling,
    WorkloadAwarePreemption,
}

/// Each gate, its name, the first of our releases that has it, and the first in which it is on by default.
const GATES: [(Gate, &str, Release, Option<Release>); 21] = [
    (Gate::DraConsumableCapacity, "DRAConsumableCapacity", V1_34, Some(V1_36)),
    (Gate::DraDeviceBindingConditions, "DRADeviceBindingConditions", V1_34, Some(V1_36)),
    (Gate::DraDeviceTaintRules, "DRADeviceTaintRules", V1_35, Some(V1_37)),
    (Gate::DraDeviceTaints, "DRADeviceTaints", V1_33, Some(V1_36)),
    (Gate::DraExtendedResource, "DRAExtendedResource", V1_34, Some(V1_36)),
    (Gate::DraPartitionableDevices, "DRAPartitionableDevices", V1_33, Some(V1_36)),
    (Gate::DraPrioritizedList, "DRAPrioritizedList", V1_33, Some(V1_34)),
    (Gate::DynamicResourceAllocation, "DynamicResourceAllocation", V1_32, Some(V1_34)),
    (Gate::GangScheduling, "GangScheduling", V1_35, None),
    (Gate::GenericWorkload, "GenericWorkload", V1_35, None),
    (Gate::InPlacePodLevelResourcesVerticalScaling, "InPlacePodLevelResourcesVerticalScaling", V1_35, Some(V1_36)),
    (Gate::InPlacePodVerticalScaling, "InPlacePodVerticalScaling", V1_32, Some(V1_33)),
    (Gate::MatchLabelKeysInPodTopologySpread, "MatchLabelKeysInPodTopologySpread", V1_32, Some(V1_32)),
    (Gate::NodeDeclaredFeatures, "NodeDeclaredFeatures", V1_35, Some(V1_36)),
    (Gate::NominatedNodeNameForExpectation, "NominatedNodeNameForExpectation", V1_34, Some(V1_35)),
    (Gate::PodLevelResources, "PodLevelResources", V1_32, Some(V1_34)),
    (Gate::StorageCapacityScoring, "StorageCapacityScoring", V1_33, Some(V1_37)),
    (Gate::TaintTolerationComparisonOperators, "TaintTolerationComparisonOperators", V1_35, None),
    (Gate::TopologyAwareWorkloadScheduling, "TopologyAwareWorkloadScheduling", V1_36, None),
    (Gate::VolumeLimitScaling, "VolumeLimitScaling", V1_35, Some(V1_37)),
    (Gate::WorkloadAwarePreemption, "WorkloadAwarePreemption", V1_36, None),
];

/// Gates that change how fast kube-scheduler works, or what other components do, but no decision.
const WITHOUT_EFFECT: &str = "SchedulerQueueingHints SchedulerAsyncPreemption SchedulerPopFromBackoffQ \
    SchedulerAsyncAPICalls SchedulerPreQueueingHints InterPodAffinityHostnameFastPath WatchListClient \
    ClearingNominatedNodeNameAfterBinding MutableCSINodeAllocatableCount WorkloadWithJob PodGroupPreemptionPolicy \
    DRAResourceClaimDeviceStatus DRAResourceClaimGranularStatusAuthorization DRASchedulerFilterTimeout ContextualLogging";

/// An unknown gate whose name is at most so many edits from a known one is taken for a misspelling of it.
const MOST_TYPOS: usize = 3;

/// Gates that can't be honoured when they are set to this value, what saihai does instead, and what that risks.
const NOT_HONOURED: [(&str, bool, &str, Risk); 10] = [
    ("AllAlpha AllBeta", true, "only the gates that are named one by one are turned on", Risk::FalseFit),
    ("AllBeta", false, "only the gates that are named one by one are turned off", Risk::FalseFit),
    ("DRAAdminAccess", false, "requests for admin access are met all the same", Risk::FalseFit),
    ("OpportunisticBatching", true, "every pod is scored afresh", Risk::Harmless),
    (
        "DRAWorkloadResourceClaims CompositePodGroup",
        true,
        "the pods of a group that uses it stay Pending",
        Risk::Harmless,
    ),
    (
        "DRAListTypeAttributes DRADerivedAttributes",
        true,
        "selectors and constraints see only plain attributes",
        Risk::FalseFit,
    ),
    ("DRANodeAllocatableResources", true, "the CPU and memory that devices bring are not counted", Risk::FalseFit),
    (
        "DRADeviceCompatibilityGroups DRAOptionalNodeOperations",
        true,
        "devices are allocated without regard to it",
        Risk::FalseFit,
    ),
    ("InPlacePodVerticalScalingSchedulerPreemption", true, "a Deferred resize preempts no pod", Risk::FalseFit),
    ("VolumeCapacityPriority", true, "volumes are scored only under StorageCapacityScoring", Risk::Harmless),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Risk {
    /// At worst a pod gets another node that fits, or is said to wait.
    Harmless,
    /// A pod may be said to have a place where it has none.
    FalseFit,
}

/// How saihai differs from a kube-scheduler that has the same setting of a gate.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the feature gate {words}")]
pub struct GateDifference {
    words: String,
    risk: Risk,
}

impl GateDifference {
    pub fn may_give_a_false_fit(&self) -> bool {
        self.risk == Risk::FalseFit
    }
}

impl Gate {
    pub fn name(self) -> &'static str {
        GATES[self as usize].1
    }

    pub(super) fn bit(self) -> u64 {
        1 << self as u32
    }

    pub(super) fn defaults(release: Release) -> u64 {
        let on = GATES.into_iter().filter(|(.., since)| since.is_some_and(|since| since <= release));
        on.map(|(gate, ..)| gate.bit()).sum()
    }
}

impl Features {
    /// The gates that the user turned on though the release lacks them. Its kube-scheduler would not start.
    pub fn premature_gates(self) -> impl Iterator<Item = GateDifference> {
        let release = self.release;
        let premature = GATES.into_iter().filter(move |&(gate, _, first, _)| self.has(gate) && release < first);
        premature.map(move |(_, name, first, _)| GateDifference {
            words: format!("{name} comes with Kubernetes {first}; it is honoured, but no cluster of {release} has it"),
            risk: Risk::FalseFit,
        })
    }
}

/// A cluster's list of gates has many for its other components. A misspelt one, or a new one for devices, may matter.
fn unknown(name: &str) -> GateDifference {
    let mut known = GATES.into_iter().map(|(_, known, ..)| known);
    let meant = known.find(|known| strsim::levenshtein(&known.to_lowercase(), &name.to_lowercase()) <= MOST_TYPOS);
    let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
    let risk = if meant.is_some() || name.starts_with("DRA") { Risk::FalseFit } else { Risk::Harmless };
    GateDifference { words: format!("{name} is not known, so the rules stay as they are without it{hint}"), risk }
}

/// One `Name=true` of `--feature-gates`.
#[derive(Clone, Debug, PartialEq)]
pub struct GateSetting {
    name: String,
    pub is_on: bool,
}

impl GateSetting {
    pub fn gate(&self) -> Option<Gate> {
        GATES.into_iter().find(|(_, name, ..)| *name == self.name).map(|(gate, ..)| gate)
    }

    /// What will differ from a kube-scheduler that has this setting.
    pub fn difference(&self) -> Option<GateDifference> {
        let Self { name, is_on } = self;
        let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
        if name.is_empty() || self.gate().is_some() || is_among(WITHOUT_EFFECT) {
            return None;
        }
        let mut not_honoured = NOT_HONOURED.into_iter().filter(|(names, ..)| is_among(names)).peekable();
        if not_honoured.peek().is_none() {
            return Some(unknown(name));
        }
        let (_, _, instead, risk) = not_honoured.find(|(_, value, ..)| value == is_on)?;
        Some(GateDifference { words: format!("{name}={is_on} is not honoured: {instead}"), risk })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a gate is set as in Name=true or Name=false")]
pub struct InvalidGateSetting;

impl FromStr for GateSetting {
    type Err = InvalidGateSetting;

    /// As in kube-scheduler, an empty entry is allowed, and so is the component's name before the gate's.
    fn from_str(text: &str) -> Result<Self, InvalidGateSetting> {
        let (name, is_on) = match text.split_once('=').map(|(name, value)| (name, value.trim())) {
            Some((name, "1" | "t" | "T" | "true" | "True" | "TRUE")) => (name, true),
            Some((name, "0" | "f" | "F" | "false" | "False" | "FALSE")) => (name, false),
            None if text.trim().is_empty() => ("", false),
            _ => return Err(InvalidGateSetting),
        };
        Ok(Self { name: name.trim().trim_start_matches("kube:").into(), is_on })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gate_is_found_by_its_name() {
        for (gate, ..) in GATES {
            let setting: GateSetting = format!("kube:{} = True", gate.name()).parse().unwrap();
            assert_eq!((setting.gate(), setting.is_on, setting.difference()), (Some(gate), true, None));
        }
        assert_eq!("DRADeviceTaints".parse::<GateSetting>(), Err(InvalidGateSetting));
    }

    #[test]
    fn only_a_setting_that_makes_a_difference_is_warned_of() {
        let difference = |text: &str| text.parse::<GateSetting>().unwrap().difference();
        assert_eq!(["", "CompositePodGroup=false", "SchedulerQueueingHints=false"].map(difference), [None, None, None]);
        for (setting, words, is_risky) in [
            ("CompositePodGroup=true", "the pods of a group that uses it stay Pending", false),
            ("DRANodeAllocatableResources=true", "are not counted", true),
            ("PodLevelResource=true", "did you mean PodLevelResources?", true),
            ("DRAMystery=true", "is not known", true),
            ("RotateKubeletServerCertificate=true", "is not known", false),
            ("AllBeta=false", "are turned off", true),
        ] {
            let found = difference(setting).unwrap();
            assert!(found.to_string().contains(words), "{found}");
            assert_eq!(found.may_give_a_false_fit(), is_risky, "{found}");
        }
    }

    #[test]
    fn a_gate_is_premature_only_when_it_is_on_before_its_first_release() {
        let count = |release, is_on| {
            Features::of(release).with(Gate::TaintTolerationComparisonOperators, is_on).premature_gates().count()
        };
        assert_eq!([count(V1_34, true), count(V1_34, false), count(V1_35, true)], [1, 0, 0]);
        assert!(Release::ALL.into_iter().all(|release| Features::of(release).premature_gates().count() == 0));
    }
}
