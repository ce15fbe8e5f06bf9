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
    pub fn keeps_out(&self, tolerations: &[DeviceToleration]) -> bool {
        let tolerates = |toleration: &DeviceToleration| {
            (toleration.effect.is_empty() || toleration.effect == self.effect)
                && (toleration.key.is_empty() || toleration.key == self.key)
                && match toleration.operator.as_str() {
                    "" | "Equal" => toleration.value == self.value,
                    operator => operator == "Exists",
                }
        };
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute") && !tolerations.iter().any(tolerates)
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
    /// The API's documentation says that a rule without one selects nothing, but the scheduler applies it to all.
    pub device_selector: TaintedDevices,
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
