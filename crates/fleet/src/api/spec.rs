//! What a user asks of a Placement. The doc comments are the descriptions that `kubectl explain` shows.

use saihai_objects::Selector;
use serde_json::{Value, json};

use super::schema::{choices, objects};

const MAX_CLUSTERS: u32 = 10_000;
const MAX_REPLICAS: u32 = 100_000;
const YEAR_SECONDS: u32 = 365 * 24 * 3600;
const LABEL_VALUE: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

objects! {
    /// Which clusters to choose, and how to change that choice.
    #[schema(
        rule("!has(self.spread) || size(self.spread) == 0 || has(self.numberOfClusters)", "spread needs numberOfClusters"),
        rule(
            "!has(self.preferences) || self.preferences.all(p, !has(p.freeCapacity)) \
             || (has(self.workload) && has(self.workload.template))",
            "a freeCapacity preference needs workload.template",
        ),
    )]
    pub struct Spec {
        /// Selects ClusterProfiles by label. Absent means every profile that the Placement sees.
        pub cluster_selector: Option<Selector>,
        /// How many clusters to choose; for a divided workload, the most to use. Absent means all.
        #[schema(range(0, MAX_CLUSTERS))]
        pub number_of_clusters: Option<u32>,
        /// The slices' multicluster.x-k8s.io/placement-key label. Put the same label on the workload.
        #[schema(range(1, 63), pattern(LABEL_VALUE))]
        pub placement_key: Option<String>,
        /// CEL conditions that a cluster must meet.
        #[schema(range(0, 16))]
        pub requirements: Vec<Requirement>,
        #[schema(defaults_to(json!({})))]
        pub health: Health,
        /// Tolerations for the taints in a ClusterProfile's saihai.dev/taints annotation.
        #[schema(range(0, 64))]
        pub tolerations: Vec<Toleration>,
        /// A cluster's score, from 0 to 100, is the weighted mean of its scores for these.
        #[schema(range(0, 32))]
        pub preferences: Vec<Preference>,
        /// Spreads the chosen clusters over the values of labels.
        #[schema(range(0, 8))]
        pub spread: Vec<Spread>,
        /// Groups of clusters, best first. A later tier is used only for what the earlier ones cannot take.
        #[schema(range(0, 16), keyed_by(&["name"]))]
        pub tiers: Vec<Tier>,
        /// Whether to return to a better tier once it has been healthy for health.stablePeriodSeconds.
        #[schema(defaults_to("Automatic"))]
        pub fail_back: FailBack,
        pub workload: Option<Workload>,
        pub rebalance: Option<Rebalance>,
        pub rollout: Option<Rollout>,
        /// How long a cluster stays in the decision once it is no longer chosen, so that its replacement can start.
        #[schema(range(0, YEAR_SECONDS), defaults_to(0))]
        pub removal_delay_seconds: u32,
        /// How status.decisions names a cluster: name, namespace/name or namespace.name.
        #[schema(defaults_to("Name"))]
        pub cluster_name_format: NameFormat,
        /// Whether deleting the Placement deletes its PlacementDecisions.
        #[schema(defaults_to("Delete"))]
        pub deletion_policy: DeletionPolicy,
    }

    pub struct Requirement {
        /// A condition on cluster.name, .namespace, .version, .labels and .properties. A cluster for which it cannot
        /// be evaluated is neither added nor removed.
        #[schema(required(), range(1, 4096))]
        pub expression: String,
    }

    /// When a cluster counts as unhealthy, and how soon that changes the decision.
    pub struct Health {
        /// A cluster is unhealthy while one of these conditions is present and not True.
        #[schema(range(0, 16), defaults_to(vec!["ControlPlaneHealthy", "Joined"]))]
        pub condition_types: Vec<String>,
        /// How long a chosen cluster may stay unhealthy before it is replaced.
        #[schema(range(0, YEAR_SECONDS), defaults_to(300))]
        pub grace_period_seconds: u32,
        /// How long a cluster must have been healthy before it takes the place of a working one.
        #[schema(range(0, YEAR_SECONDS), defaults_to(300))]
        pub stable_period_seconds: u32,
        /// While more than this share of the fleet, and more than one cluster, is unhealthy, nothing fails over, fails
        /// back or is rebalanced.
        #[schema(range(0, 100), defaults_to(50))]
        pub max_unhealthy_percent: u32,
    }

    #[schema(
        rule("self.operator == 'Exists' || has(self.key)", "without a key the operator must be Exists"),
        rule("self.operator == 'Equal' || !has(self.value)", "the operator Exists takes no value"),
    )]
    pub struct Toleration {
        /// Absent means every key.
        #[schema(range(1, 317))]
        pub key: Option<String>,
        #[schema(defaults_to("Equal"))]
        pub operator: TolerationOperator,
        #[schema(range(0, 63))]
        pub value: String,
        /// Absent means every effect.
        pub effect: Option<TaintEffect>,
    }

    #[schema(rule(
        "(has(self.clusterSelector) ? 1 : 0) + (has(self.property) ? 1 : 0) + (has(self.freeCapacity) ? 1 : 0) == 1",
        "set exactly one of clusterSelector, property and freeCapacity",
    ))]
    pub struct Preference {
        #[schema(range(1, 100), defaults_to(1))]
        pub weight: u32,
        /// Scores 100 for the clusters that match, and 0 for the rest.
        pub cluster_selector: Option<Selector>,
        pub property: Option<PropertyPreference>,
        pub free_capacity: Option<CapacityPreference>,
    }

    /// Scores a numeric property against the best cluster's: twice the lowest cost scores 50.
    pub struct PropertyPreference {
        /// A property whose value is a number or a quantity. A cluster without it scores 0.
        #[schema(required(), range(1, 253))]
        pub name: String,
        #[schema(required())]
        pub prefer: Direction,
    }

    /// Scores how many of the workload's replicas a cluster has room for, against the best cluster.
    pub struct CapacityPreference {
        #[schema(defaults_to("Highest"))]
        pub prefer: Direction,
    }

    pub struct Spread {
        /// The label of the ClusterProfiles whose values are the domains.
        #[schema(required(), range(1, 317))]
        pub topology_key: String,
        /// How many more clusters one domain may hold than another.
        #[schema(range(1, MAX_CLUSTERS), defaults_to(1))]
        pub max_skew: u32,
        /// DoNotSchedule chooses fewer clusters rather than exceed maxSkew.
        #[schema(defaults_to("DoNotSchedule"))]
        pub when_unsatisfiable: WhenUnsatisfiable,
    }

    pub struct Tier {
        #[schema(required(), range(1, 63), pattern(LABEL_VALUE))]
        pub name: String,
        /// A cluster belongs to the first tier that selects it, and is not chosen if none does. Absent selects all.
        pub cluster_selector: Option<Selector>,
    }

    /// The pods that the clusters are chosen for. Consumers of the decision create them.
    #[schema(
        rule("self.strategy != 'ByCapacity' || has(self.template)", "the strategy ByCapacity needs a template"),
        rule("self.strategy == 'ByWeight' || !has(self.weights)", "weights need the strategy ByWeight"),
    )]
    pub struct Workload {
        /// The replicas in each cluster if Duplicated, and in all of them together otherwise.
        #[schema(range(0, MAX_REPLICAS), defaults_to(1))]
        pub replicas: u32,
        #[schema(defaults_to("Duplicated"))]
        pub strategy: Strategy,
        /// A cluster has the weight of the first entry that selects it, or else 1.
        #[schema(range(0, 64))]
        pub weights: Vec<Weight>,
        /// A pod template, as in a Deployment. Without one, capacity is not considered.
        pub template: Option<Value>,
        /// The workload's namespace in the member clusters. Absent means the Placement's.
        #[schema(range(1, 63), pattern(DNS_LABEL))]
        pub namespace: Option<String>,
        /// Recognises the workload's pods in the member clusters. Absent means the template's labels.
        pub selector: Option<Selector>,
    }

    pub struct Weight {
        #[schema(required())]
        pub cluster_selector: Selector,
        #[schema(required(), range(0, 10_000))]
        pub weight: u32,
    }

    /// Lets a working workload move to a better cluster. Absent means that it stays where it is.
    pub struct Rebalance {
        /// By how many points a cluster must outscore the one that it replaces.
        #[schema(range(0, 100), defaults_to(20))]
        pub margin: u32,
        /// How long to wait after a cluster or replicas were last added.
        #[schema(range(0, YEAR_SECONDS), defaults_to(600))]
        pub cooldown_seconds: u32,
    }

    /// Admits the chosen clusters to the decision step by step. After the last step, the rest follow.
    pub struct Rollout {
        /// Shown in status.decisions for each cluster that the rollout has reached. Changing it starts the steps
        /// again; clusters keep their place and their old revision until their turn.
        #[schema(range(1, 253))]
        pub revision: Option<String>,
        #[schema(required(), range(1, 32), keyed_by(&["name"]))]
        pub steps: Vec<Step>,
        #[schema(range(0, 64))]
        pub approvals: Vec<Approval>,
    }

    #[schema(rule("!(has(self.clusters) && has(self.percent))", "set clusters or percent, not both"))]
    pub struct Step {
        #[schema(required(), range(1, 63), pattern(LABEL_VALUE))]
        pub name: String,
        /// The chosen clusters that this step may admit. Absent means all of them.
        pub cluster_selector: Option<Selector>,
        /// How many of the step's clusters are admitted once it has begun, counting earlier steps. Absent means all.
        #[schema(range(1, MAX_CLUSTERS))]
        pub clusters: Option<u32>,
        /// The same as a share, rounded up.
        #[schema(range(1, 100))]
        pub percent: Option<u32>,
        /// How long every admitted cluster must stay healthy before the next step.
        #[schema(range(0, YEAR_SECONDS), defaults_to(0))]
        pub soak_seconds: u32,
        /// Whether the next step also waits for this one to be listed in approvals.
        #[schema(defaults_to(false))]
        pub require_approval: bool,
    }

    pub struct Approval {
        #[schema(required(), range(1, 63))]
        pub step: String,
        /// Must equal the rollout's revision, so that an old approval lets no new revision through.
        #[schema(range(1, 253))]
        pub revision: Option<String>,
    }
}

choices! {
    pub enum DeletionPolicy { Delete, Orphan, }
    pub enum Direction { Highest, Lowest, }
    pub enum FailBack { Automatic, Never, }
    pub enum NameFormat { Name, NamespaceSlashName, NamespaceDotName, }
    pub enum Strategy { Duplicated, ByWeight, ByCapacity, Packed, }
    pub enum TaintEffect { NoSchedule, PreferNoSchedule, NoExecute, }
    pub enum TolerationOperator { Equal, Exists, }
    pub enum WhenUnsatisfiable { DoNotSchedule, ScheduleAnyway, }
}

impl Spec {
    /// The workload, if its replicas are shared out among the clusters.
    pub fn divided(&self) -> Option<&Workload> {
        self.workload.as_ref().filter(|workload| workload.strategy != Strategy::Duplicated)
    }
}
