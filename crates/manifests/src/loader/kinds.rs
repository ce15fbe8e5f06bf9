//! The kinds that the loader reads.

use saihai_objects::Kind;

use super::Options;

/// Old releases served workloads in this group, under the same names and in the same shapes.
const FORMER_GROUP: &str = "extensions";

#[derive(Clone, Copy, Debug)]
pub struct KindInfo {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
    /// `None` for a kind that the scheduler does not read.
    pub kind: Option<Kind>,
}

const fn namespaced(name: &'static str, api_version: &'static str, plural: &'static str) -> KindInfo {
    KindInfo { name, api_version, plural, is_namespaced: true, kind: None }
}

const fn cluster_scoped(name: &'static str, api_version: &'static str, plural: &'static str) -> KindInfo {
    KindInfo { is_namespaced: false, ..namespaced(name, api_version, plural) }
}

/// What questions need besides the scheduler's own kinds, in order to make and admit pods.
const FOR_QUESTIONS: [KindInfo; 12] = [
    namespaced("Deployment", "apps/v1", "deployments"),
    namespaced("DaemonSet", "apps/v1", "daemonsets"),
    namespaced("Job", "batch/v1", "jobs"),
    namespaced("CronJob", "batch/v1", "cronjobs"),
    namespaced("Rollout", "argoproj.io/v1alpha1", "rollouts"),
    namespaced("DeploymentConfig", "apps.openshift.io/v1", "deploymentconfigs"),
    cluster_scoped("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses"),
    cluster_scoped("RuntimeClass", "node.k8s.io/v1", "runtimeclasses"),
    namespaced("ResourceQuota", "v1", "resourcequotas"),
    namespaced("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers"),
    namespaced("LimitRange", "v1", "limitranges"),
    namespaced("ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates"),
];

/// What only the questions about sizes and cost need.
const FOR_SIZING: [KindInfo; 3] = [
    namespaced("ScaledObject", "keda.sh/v1alpha1", "scaledobjects"),
    namespaced("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", "verticalpodautoscalers"),
    cluster_scoped("NodePool", "karpenter.sh/v1", "nodepools"),
];

impl KindInfo {
    pub(super) fn all(options: &Options) -> Vec<Self> {
        let of_scheduler = Kind::BUILT_IN.iter().chain(&options.custom_kinds).map(|&kind| Self {
            name: kind.name(),
            api_version: kind.api_version(),
            plural: kind.plural(),
            is_namespaced: kind.is_namespaced(),
            kind: Some(kind),
        });
        let for_sizing = FOR_SIZING.into_iter().filter(|_| options.reads_kinds_for_sizing);
        of_scheduler.chain(FOR_QUESTIONS).chain(for_sizing).collect()
    }

    /// Its name, unless that of another kind may be the same: several projects have a PodGroup.
    pub(crate) fn id(&self) -> &'static str {
        if self.is_namesake() { self.api_version } else { self.name }
    }

    fn is_namesake(&self) -> bool {
        self.kind.is_some_and(Kind::is_foreign) && Kind::from_name(self.name).is_some()
    }

    pub fn is_only_for_sizing(&self) -> bool {
        FOR_SIZING.iter().any(|info| info.api_version == self.api_version)
    }

    /// The API versions of other projects, or of older releases, that have this kind too.
    pub fn also_read_from(&self) -> &'static [&'static str] {
        match self.kind {
            Some(Kind::Custom(kind)) => kind.also_read_from,
            kind => kind.map_or(&[], Kind::earlier_api_versions),
        }
    }

    /// Whether an object with this `kind` and `apiVersion` is one of these. Any version of the group will do.
    pub(super) fn describes(&self, name: &str, api_version: &str) -> bool {
        let is_in_group_of = |known: &&str| group(known) == group(api_version);
        self.name == name
            && (api_version.is_empty()
                || is_in_group_of(&self.api_version)
                || group(api_version) == Some(FORMER_GROUP)
                || self.also_read_from().iter().any(is_in_group_of))
    }
}

fn group(api_version: &str) -> Option<&str> {
    api_version.rsplit_once('/').map(|(group, _)| group)
}
