//! The volumes in a pod's spec.

use serde::Deserialize;

use crate::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: Text,
    pub persistent_volume_claim: Option<ClaimVolume>,
    pub ephemeral: Option<EphemeralVolume>,
}

impl Volume {
    /// Whether any plugin reads it. Secrets, ConfigMaps, projections and the like fit on every node.
    pub fn affects_scheduling(&self) -> bool {
        *self != Self { name: self.name.clone(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimVolume {
    pub claim_name: Text,
}

/// Its claim is named `<pod>-<volume>`, and made by a controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct EphemeralVolume {}
