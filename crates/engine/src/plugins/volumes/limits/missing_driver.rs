//! A CSI driver may ask that its volumes keep pods off the nodes where it is not installed.

use saihai_objects::{CsiDriver, CsiNode};

use super::unique_volumes;
use crate::plugins::prelude::*;

#[derive(PartialEq)]
pub struct HasDriver(Text);

impl HasDriver {
    /// In the order of the pod's volumes.
    pub fn all_required_by(pod: &Pod, cluster: &Cluster) -> Vec<Self> {
        let (features, mut required) = (cluster.features(), Vec::new());
        if !features.has(Gate::VolumeLimitScaling) {
            return required;
        }
        // Before the field came, every driver with an object was required.
        let asks =
            |driver: &CsiDriver| features.release < Release::V1_36 || driver.spec.prevent_pod_scheduling_if_missing;
        for filter in unique_volumes(pod, cluster).map(|(driver, _)| Self(driver)) {
            if cluster.named::<CsiDriver>(&filter.0).is_some_and(|driver| asks(driver)) && !required.contains(&filter) {
                required.push(filter);
            }
        }
        required
    }
}

impl Filter for HasDriver {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        let installed = node.cluster.named::<CsiNode>(node.info.name()).into_iter().flat_map(|own| &own.spec.drivers);
        pass_if(installed.map(|driver| &driver.name).any(|name| *name == self.0), 0, Code::Unschedulable)
    }

    fn reason(&self, _: Reason) -> Cow<'static, str> {
        format!("{} CSI driver is not installed on the node", self.0).into()
    }

    fn cause(&self, _: &NodeView<'_>, _: Reason) -> Cause {
        Cause::Other(format!("its CSINode does not list the driver {}", self.0))
    }
}
