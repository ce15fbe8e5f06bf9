//! The objects that group pods: namespaces, Services, controllers and disruption budgets.

use serde::Deserialize;

use crate::{Labels, Meta, Selector, Text};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespace {
    #[serde(rename = "metadata")]
    pub meta: Meta,
}

/// The part of a spec that says which pods belong to the object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Selecting<S: Default> {
    pub selector: Option<S>,
}

macro_rules! selecting {
    ($($name:ident: $selector:ty),*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default)]
        pub struct $name {
            #[serde(rename = "metadata")]
            pub meta: Meta,
            pub spec: Selecting<$selector>,
        }
    )*};
}

selecting!(Service: Labels, ReplicationController: Labels, ReplicaSet: Selector, StatefulSet: Selector);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodDisruptionBudget {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: BudgetSpec,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    pub selector: Option<Selector>,
    pub min_available: Option<CountOrPercent>,
    pub max_unavailable: Option<CountOrPercent>,
    pub unhealthy_pod_eviction_policy: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    /// 0 until the disruption controller has looked at the budget.
    pub observed_generation: i64,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected_pods: i32,
    /// The pods whose eviction is already counted, with its time.
    pub disrupted_pods: Labels,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a number or a percentage")]
pub enum CountOrPercent {
    Count(i32),
    Percent(Text),
}
