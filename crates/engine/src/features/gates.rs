//! The feature gates that bear on scheduling.

use std::str::FromStr;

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

/// Each gate, its name, and the first release in which it is on by default.
const GATES: [(Gate, &str, Option<Release>); 21] = [
    (Gate::DraConsumableCapacity, "DRAConsumableCapacity", Some(V1_36)),
    (Gate::DraDeviceBindingConditions, "DRADeviceBindingConditions", Some(V1_36)),
    (Gate::DraDeviceTaintRules, "DRADeviceTaintRules", Some(V1_37)),
    (Gate::DraDeviceTaints, "DRADeviceTaints", Some(V1_36)),
    (Gate::DraExtendedResource, "DRAExtendedResource", Some(V1_36)),
    (Gate::DraPartitionableDevices, "DRAPartitionableDevices", Some(V1_36)),
    (Gate::DraPrioritizedList, "DRAPrioritizedList", Some(V1_34)),
    (Gate::DynamicResourceAllocation, "DynamicResourceAllocation", Some(V1_34)),
    (Gate::GangScheduling, "GangScheduling", None),
    (Gate::GenericWorkload, "GenericWorkload", None),
    (Gate::InPlacePodLevelResourcesVerticalScaling, "InPlacePodLevelResourcesVerticalScaling", Some(V1_36)),
    (Gate::InPlacePodVerticalScaling, "InPlacePodVerticalScaling", Some(V1_33)),
    (Gate::MatchLabelKeysInPodTopologySpread, "MatchLabelKeysInPodTopologySpread", Some(V1_32)),
    (Gate::NodeDeclaredFeatures, "NodeDeclaredFeatures", Some(V1_36)),
    (Gate::NominatedNodeNameForExpectation, "NominatedNodeNameForExpectation", Some(V1_35)),
    (Gate::PodLevelResources, "PodLevelResources", Some(V1_34)),
    (Gate::StorageCapacityScoring, "StorageCapacityScoring", Some(V1_37)),
    (Gate::TaintTolerationComparisonOperators, "TaintTolerationComparisonOperators", None),
    (Gate::TopologyAwareWorkloadScheduling, "TopologyAwareWorkloadScheduling", None),
    (Gate::VolumeLimitScaling, "VolumeLimitScaling", Some(V1_37)),
    (Gate::WorkloadAwarePreemption, "WorkloadAwarePreemption", None),
];

/// Gates that change how fast kube-scheduler works, or what other components do, but no decision.
const WITHOUT_EFFECT: &str = "SchedulerQueueingHints SchedulerAsyncPreemption SchedulerPopFromBackoffQ \
    SchedulerAsyncAPICalls SchedulerPreQueueingHints InterPodAffinityHostnameFastPath WatchListClient \
    ClearingNominatedNodeNameAfterBinding MutableCSINodeAllocatableCount WorkloadWithJob PodGroupPreemptionPolicy";

/// Gates that can't be honoured when they are set to this value, and what saihai does instead.
const NOT_HONOURED: [(&str, bool, &str); 9] = [
    ("AllAlpha", true, "only the gates that are named one by one are turned on"),
    ("DRAAdminAccess", false, "requests for admin access are met all the same"),
    ("OpportunisticBatching", true, "every pod is scored afresh"),
    ("DRAWorkloadResourceClaims CompositePodGroup", true, "the pods of a group that uses it stay Pending"),
    ("DRAListTypeAttributes DRADerivedAttributes", true, "selectors and constraints see only plain attributes"),
    ("DRANodeAllocatableResources", true, "the CPU and memory that devices bring are not counted"),
    ("DRADeviceCompatibilityGroups DRAOptionalNodeOperations", true, "devices are allocated without regard to it"),
    ("InPlacePodVerticalScalingSchedulerPreemption", true, "a Deferred resize preempts no pod"),
    ("VolumeCapacityPriority", true, "volumes are scored only under StorageCapacityScoring"),
];

impl Gate {
    pub fn name(self) -> &'static str {
        GATES[self as usize].1
    }

    pub(super) fn bit(self) -> u64 {
        1 << self as u32
    }

    pub(super) fn defaults(release: Release) -> u64 {
        let on = GATES.into_iter().filter(|(_, _, since)| since.is_some_and(|since| since <= release));
        on.map(|(gate, ..)| gate.bit()).sum()
    }
}

/// One `Name=true` of `--feature-gates`.
#[derive(Clone, Debug, PartialEq)]
pub struct GateSetting {
    name: String,
    pub is_on: bool,
}

impl GateSetting {
    pub fn gate(&self) -> Option<Gate> {
        GATES.into_iter().find(|(_, name, _)| *name == self.name).map(|(gate, ..)| gate)
    }

    /// What will differ from a kube-scheduler that has this setting.
    pub fn difference(&self) -> Option<String> {
        let Self { name, is_on } = self;
        let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
        if name.is_empty() || self.gate().is_some() || is_among(WITHOUT_EFFECT) {
            return None;
        }
        let Some((_, value, instead)) = NOT_HONOURED.into_iter().find(|(names, ..)| is_among(names)) else {
            return Some(format!("the feature gate {name} is not known, so the rules stay as they are without it"));
        };
        (value == *is_on).then(|| format!("the feature gate {name}={is_on} is not honoured: {instead}"))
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
        let difference = |text: &str| text.parse::<GateSetting>().unwrap().difference().unwrap_or_default();
        assert_eq!(["", "CompositePodGroup=false", "SchedulerQueueingHints=false"].map(difference), ["", "", ""]);
        assert!(difference("CompositePodGroup=true").ends_with("the pods of a group that uses it stay Pending"));
        assert!(difference("Mystery=false").contains("Mystery is not known"));
    }
}
