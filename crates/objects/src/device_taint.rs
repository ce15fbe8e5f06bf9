//! The taints of devices, the rules that add them, and the tolerations of claims.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Meta, Text};

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceTaint {
    pub key: Text,
    pub value: Text,
    /// Unlike a node's, it may be one that we don't know, and then it has none.
    pub effect: Text,
}

impl DeviceTaint {
    fn is_tolerated_by(&self, toleration: &DeviceToleration) -> bool {
        (toleration.effect.is_empty() || toleration.effect == self.effect)
            && (toleration.key.is_empty() || toleration.key == self.key)
            && match toleration.operator.as_str() {
                "" | "Equal" => toleration.value == self.value,
                operator => operator == "Exists",
            }
    }

    pub fn evicts(&self) -> bool {
        self.effect == "NoExecute"
    }

    pub fn keeps_out(&self, tolerations: &[DeviceToleration]) -> bool {
        (self.effect == "NoSchedule" || self.evicts()) && !tolerations.iter().any(|own| self.is_tolerated_by(own))
    }

    /// `None` for never. Unlike the scheduler, the eviction controller heeds only a toleration that names the effect.
    pub fn seconds_until_eviction(&self, tolerations: &[DeviceToleration]) -> Option<i64> {
        let matching = tolerations.iter().filter(|own| own.effect == self.effect && self.is_tolerated_by(own));
        // `None`, which tolerates for ever, is the least.
        let seconds = matching.map(|own| own.toleration_seconds).min().unwrap_or(Some(0));
        seconds.filter(|_| self.evicts()).map(|seconds| seconds.max(0))
    }
}

impl fmt::Display for DeviceTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceToleration {
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub key: Text,
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub operator: Text,
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub value: Text,
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub effect: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceTaintRule {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: DeviceTaintRuleSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceTaintRuleSpec {
    /// Without one a rule evicts nothing, as the API's documentation says, but the scheduler applies it to all devices.
    pub device_selector: Option<TaintedDevices>,
    pub taint: DeviceTaint,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TaintedDevices {
    device: Option<Text>,
    driver: Option<Text>,
    pool: Option<Text>,
}

impl TaintedDevices {
    /// `id` is a device's name, driver and pool.
    pub fn include(&self, id: [&Text; 3]) -> bool {
        let wanted = [&self.device, &self.driver, &self.pool];
        wanted.into_iter().zip(id).all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == own))
    }
}
