//! Which kube-scheduler saihai is held against: its version, and its feature gates.

use std::collections::BTreeMap;

use saihai_testbed::corpus::Case;
use saihai_testbed::{ControlPlane, binaries};

/// With each of these, 1.34 decides as the releases do that have it on by default.
const ALPHA_GATES: [&str; 4] =
    ["DRADeviceTaints", "DRAExtendedResource", "DRAPartitionableDevices", "StorageCapacityScoring"];

#[derive(clap::Args)]
pub struct Judge {
    /// The full version of the control plane and its scheduler, such as 1.32.3 or 1.33.4
    #[arg(long, default_value = binaries::CURRENT, value_name = "VERSION")]
    kubernetes: String,
    /// Turn on device taints, partitions, extended resources through DRA and storage scoring, which are alpha in 1.34
    #[arg(long, conflicts_with = "kubernetes")]
    pub alpha_gates: bool,
}

impl Judge {
    /// The version without its patch.
    pub fn release(&self) -> &str {
        self.kubernetes.rsplit_once('.').map_or(&self.kubernetes, |(release, _)| release)
    }

    pub fn serves_devices(&self) -> bool {
        !matches!(self.release(), "1.32" | "1.33")
    }

    pub fn is_default(&self) -> bool {
        self.kubernetes == binaries::CURRENT && !self.alpha_gates
    }

    pub fn feature_gates(&self) -> BTreeMap<String, bool> {
        ALPHA_GATES.into_iter().filter(|_| self.alpha_gates).map(|name| (name.into(), true)).collect()
    }

    /// A control plane that stores the fields of the case's gates.
    pub fn start_for(&self, case: &Case) -> anyhow::Result<ControlPlane> {
        let mut options = ControlPlane::options().version(&self.kubernetes);
        if let Some(gates) = case.gates_flag() {
            // DeviceTaintRules are served in that version only.
            options = options.flag(&gates).flag("--runtime-config=resource.k8s.io/v1alpha3=true");
        }
        options.try_start()
    }
}
