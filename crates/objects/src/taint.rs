//! Taints and tolerations.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Text;

pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub enum Effect {
    /// In a toleration, every effect.
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Any => "",
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }

    /// Whether it keeps new pods off the node.
    pub fn is_hard(self) -> bool {
        matches!(self, Self::NoSchedule | Self::NoExecute)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Effect,
}

impl Taint {
    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

/// As `kubectl taint` takes it: `key=value:Effect`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    /// Tolerates a taint whose value is a greater number than the toleration's.
    Gt,
    Lt,
    /// From a later release. It tolerates nothing.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: Text,
    pub operator: TolerationOperator,
    pub value: Text,
    pub effect: Effect,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect == Effect::Any || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator {
                TolerationOperator::Equal => self.value == taint.value,
                TolerationOperator::Exists => true,
                TolerationOperator::Gt => compare_numbers(&taint.value, &self.value) == Some(Ordering::Greater),
                TolerationOperator::Lt => compare_numbers(&taint.value, &self.value) == Some(Ordering::Less),
                TolerationOperator::Unknown => false,
            }
    }

    pub fn compares_numbers(&self) -> bool {
        matches!(self.operator, TolerationOperator::Gt | TolerationOperator::Lt)
    }
}

/// Only the shortest spelling of a number counts as one: not `0950`, `+1` or `-0`.
fn compare_numbers(a: &str, b: &str) -> Option<Ordering> {
    let number = |text: &str| text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    Some(number(a)?.cmp(&number(b)?))
}

/// The seconds after which `NoExecute` taints evict a pod: 0 for at once, `None` for never.
///
/// Only the first toleration that matches a taint counts, as in kube-controller-manager.
pub fn seconds_until_eviction(taints: &[Taint], tolerations: &[Toleration]) -> Option<i64> {
    let evicting = taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    evicting
        .filter_map(|taint| match tolerations.iter().find(|toleration| toleration.tolerates(taint)) {
            Some(toleration) => toleration.toleration_seconds.map(|seconds| seconds.max(0)),
            None => Some(0),
        })
        .min()
}
