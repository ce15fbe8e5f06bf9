//! SIG Multicluster's ClusterProfile (KEP-4322) and PlacementDecision (KEP-5313), less their metadata.
//!
//! Both have the same shape in v1alpha1 and v1alpha2. Unknown fields are ignored, which also accepts the `apiVersion`
//! and `kind` that older examples put inside `clusterProfileRef`.

use serde::Serialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::schema::objects;
use super::{Condition, Time};

pub const GROUP: &str = "multicluster.x-k8s.io";
/// The versions that we can speak, the preferred one first.
pub const VERSIONS: [&str; 2] = ["v1alpha2", "v1alpha1"];

pub const DECISION_KEY: &str = "multicluster.x-k8s.io/decision-key";
pub const DECISION_INDEX: &str = "multicluster.x-k8s.io/decision-index";
pub const PLACEMENT_KEY: &str = "multicluster.x-k8s.io/placement-key";
/// Marks the profiles that stand for one cluster.
pub const MEMBER_ID: &str = "multicluster.x-k8s.io/inventory-member-id";

/// The most clusters that one PlacementDecision may hold.
pub const SLICE_CAPACITY: usize = 100;

objects! {
    /// One cluster of a fleet.
    pub struct ClusterProfile {
        #[schema(required())]
        pub spec: ProfileSpec,
        pub status: ProfileStatus,
    }

    pub struct ProfileSpec {
        pub display_name: String,
        #[schema(required())]
        pub cluster_manager: ClusterManager,
    }

    pub struct ClusterManager {
        #[schema(required())]
        pub name: String,
    }

    pub struct ProfileStatus {
        pub version: Version,
        #[schema(keyed_by(&["type"]))]
        pub conditions: Vec<Condition>,
        #[schema(keyed_by(&["name"]))]
        pub properties: Vec<Property>,
        #[schema(keyed_by(&["name"]))]
        pub access_providers: Vec<AccessProvider>,
        /// The older name of accessProviders, which wins where both have an entry.
        #[schema(keyed_by(&["name"]))]
        pub credential_providers: Vec<AccessProvider>,
    }

    pub struct Version {
        pub kubernetes: SmolStr,
    }

    pub struct Property {
        #[schema(required(), range(1, 253))]
        pub name: SmolStr,
        #[schema(required(), range(1, 1024))]
        pub value: SmolStr,
        pub last_observed_time: Option<Time>,
    }

    #[derive(PartialEq)]
    pub struct AccessProvider {
        #[schema(required())]
        pub name: String,
        /// A cluster entry, as in a kubeconfig.
        pub cluster: Value,
    }

    /// One slice of the clusters that a scheduler chose.
    #[derive(PartialEq, Serialize)]
    pub struct PlacementDecision {
        #[schema(required(), range(0, SLICE_CAPACITY as u32))]
        pub decisions: Vec<ClusterDecision>,
        pub scheduler_name: SmolStr,
    }

    #[derive(PartialEq, Serialize)]
    pub struct ClusterDecision {
        #[schema(required())]
        pub cluster_profile_ref: ProfileReference,
        pub reason: SmolStr,
    }

    #[derive(PartialEq, Serialize)]
    pub struct ProfileReference {
        #[schema(required())]
        pub name: SmolStr,
        /// Absent means the decision's own namespace.
        #[serde(skip_serializing_if = "SmolStr::is_empty")]
        pub namespace: SmolStr,
    }
}
