//! Cuts an object down to the fields that scheduling reads, so that it is safe to pass on.

use foldhash::HashMap;
use saihai_objects::Kind;
use serde_json::Value;

use crate::apply::LAST_APPLIED;
use crate::{KindInfo, WorkloadKind};

/// Paths with dots. Lists are looked into, and a path that ends keeps everything below it.
const METADATA: &str =
    "name namespace uid generation labels ownerReferences creationTimestamp deletionTimestamp finalizers";

const POD_SPEC: &str = "nodeName schedulerName schedulingGates priority priorityClassName preemptionPolicy resources overhead \
    nodeSelector affinity tolerations topologySpreadConstraints resourceClaims runtimeClassName hostNetwork hostUsers volumes.image.reference workloadRef schedulingGroup \
    activeDeadlineSeconds restartPolicy volumes.emptyDir volumes.name volumes.persistentVolumeClaim volumes.ephemeral.volumeClaimTemplate.spec";

const CONTAINER: &str = "name image resources restartPolicy restartPolicyRules volumeMounts.bindMountOptions \
    ports.containerPort ports.hostPort ports.hostIP ports.protocol";

const DISKS: &str = "awsElasticBlockStore.volumeID gcePersistentDisk.pdName gcePersistentDisk.readOnly azureDisk.diskURI cinder.volumeID \
    portworxVolume.volumeID iscsi.iqn iscsi.readOnly rbd.image rbd.pool rbd.monitors rbd.readOnly";

const POD_STATUS: &str = "phase resources allocatedResources nominatedNodeName startTime resourceClaimStatuses conditions.type conditions.status conditions.reason \
    containerStatuses.name containerStatuses.resources containerStatuses.allocatedResources \
    containerStatuses.state.waiting.reason initContainerStatuses.state.waiting.reason \
    containerStatuses.lastState.terminated.reason containerStatuses.lastState.terminated.finishedAt \
    initContainerStatuses.lastState.terminated.reason initContainerStatuses.lastState.terminated.finishedAt \
    initContainerStatuses.name initContainerStatuses.resources initContainerStatuses.allocatedResources";

const WORKLOAD: &str = "spec.replicas spec.selector spec.ordinals spec.parallelism spec.completions spec.suspend \
    spec.volumeClaimTemplates.metadata.name spec.volumeClaimTemplates.spec spec.jobTemplate.spec.parallelism \
    spec.jobTemplate.spec.completions status.succeeded status.conditions.type status.conditions.status spec.paused \
    spec.updateStrategy spec.podManagementPolicy spec.backoffLimit spec.backoffLimitPerIndex spec.podFailurePolicy status.failed \
    status.updateRevision status.updatedNumberScheduled status.currentNumberScheduled status.conditions.message \
    spec.workloadRef spec.completionMode";

/// A Rollout's steps and a DeploymentConfig's hooks can hold arguments and environment.
const STRATEGY: &str = "type rollingUpdate rollingParams.maxSurge rollingParams.maxUnavailable canary.maxSurge \
    canary.maxUnavailable canary.dynamicStableScale canary.trafficRouting.maxTrafficWeight blueGreen.activeService";

/// The annotations that a plugin or a command reads start with one of these.
const ANNOTATIONS: [&str; 32] = [
    "scheduling.k8s.io/group-name",
    "volcano.sh/task-spec",
    "resource.kubernetes.io/extended-resource-claim",
    "autoscaling.alpha.kubernetes.io/metrics",
    "rollout.argoproj.io/revision",
    "openshift.io/deployment-config.latest-version",
    "deprecated.daemonset.template.generation",
    "scheduler.alpha.kubernetes.io/node-selector",
    "openshift.io/node-selector",
    "cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/do-not-",
    "saihai.dev/",
    "hami.io/",
    "nvidia.com/use-gputype",
    "nvidia.com/nouse-gputype",
    "nvidia.com/use-gpuuuid",
    "nvidia.com/nouse-gpuuuid",
    "nvidia.com/numa-bind",
    "nvidia.com/vgpu-mode",
    "nvidia.com/mig-profile-preference",
    "pv.kubernetes.io/bind-completed",
    "volume.kubernetes.io/selected-node",
    "volume.beta.kubernetes.io/storage-class",
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "deployment.kubernetes.io/revision",
    "kubernetes.io/config.mirror",
    "controller.kubernetes.io/pod-deletion-cost",
    "scheduler.alpha.kubernetes.io/preferAvoidPods",
    "network.alibabacloud.com/vswitch-ids",
    "k8s.aliyun.com/eci-vswitch",
    "alibabacloud.com/",
];

fn under(prefix: &str, paths: &str) -> Vec<String> {
    paths.split_whitespace().map(|path| format!("{prefix}{path}")).collect()
}

fn pod_paths(prefix: &str) -> Vec<String> {
    let parts = [
        ("spec.", POD_SPEC),
        ("spec.containers.", CONTAINER),
        ("spec.initContainers.", CONTAINER),
        ("spec.volumes.", DISKS),
    ];
    let own = parts.into_iter().chain([("metadata.", "labels annotations"), ("status.", POD_STATUS)]);
    own.flat_map(|(part, paths)| under(&format!("{prefix}{part}"), paths)).collect()
}

fn allowed_paths(info: &KindInfo) -> Vec<String> {
    let own = match info.name {
        _ if info.kind.is_some_and(Kind::is_foreign) => under("", "spec status.phase status.succeeded status.state"),
        _ if matches!(info.kind, Some(Kind::Custom(_))) => under("", "spec"),
        "Pod" => pod_paths(""),
        "Node" => under(
            "",
            "spec.unschedulable spec.taints status.capacity status.allocatable status.images status.declaredFeatures \
            status.nodeInfo.kubeletVersion status.conditions.type status.conditions.status",
        ),
        "Service" => under("", "spec.selector"),
        "PodDisruptionBudget" => under(
            "",
            "spec status.observedGeneration status.disruptionsAllowed status.currentHealthy status.desiredHealthy status.expectedPods status.disruptedPods",
        ),
        "PersistentVolume" => {
            let spec = "capacity storageClassName accessModes volumeMode volumeAttributesClassName claimRef nodeAffinity csi.driver csi.volumeHandle";
            [under("spec.", spec), under("spec.", DISKS), under("", "status.phase")].concat()
        }
        "PersistentVolumeClaim" => under("", "spec status.phase"),
        "StorageClass" => under("", "provisioner reclaimPolicy volumeBindingMode allowedTopologies"),
        "CSINode" => under("spec.drivers.", "name allocatable"),
        "CSIDriver" => under("", "spec.attachRequired spec.storageCapacity spec.preventPodSchedulingIfMissing"),
        "CSIStorageCapacity" => under("", "storageClassName nodeTopology capacity maximumVolumeSize"),
        "VolumeAttachment" => under("spec.", "attacher nodeName source.persistentVolumeName"),
        "DeviceClass" => under("", "spec.selectors spec.extendedResourceName"),
        "ResourceClaim" => under(
            "",
            "spec.devices.requests spec.devices.constraints status.reservedFor status.allocation.nodeSelector status.allocation.devices.results \
            status.allocation.allocationTimestamp status.devices.driver status.devices.pool status.devices.device \
            status.devices.conditions.type status.devices.conditions.status",
        ),
        "ResourceClaimTemplate" => under("spec.spec.devices.", "requests constraints"),
        "ResourceSlice" | "DeviceTaintRule" | "LimitRange" | "PodGroup" => under("", "spec"),
        "ResourceQuota" => under("", "spec status.used"),
        "HorizontalPodAutoscaler" => under(
            "spec.",
            "scaleTargetRef minReplicas maxReplicas targetCPUUtilizationPercentage metrics.type metrics.resource metrics.containerResource",
        ),
        // The rest of a trigger's metadata can hold addresses and passwords.
        "ScaledObject" => under(
            "spec.",
            "scaleTargetRef minReplicaCount maxReplicaCount triggers.type triggers.metricType triggers.metadata.type \
            triggers.metadata.value triggers.metadata.containerName",
        ),
        "VerticalPodAutoscaler" => under("spec.", "targetRef updatePolicy.updateMode"),
        "NodePool" => under("", "spec.template.spec.requirements"),
        "PriorityClass" => under("", "value globalDefault preemptionPolicy"),
        "RuntimeClass" => under("", "overhead scheduling"),
        "Namespace" => Vec::new(),
        _ => [
            under("", WORKLOAD),
            under("spec.", "podReplacementPolicy"),
            under("spec.strategy.", STRATEGY),
            pod_paths("spec.template."),
            pod_paths("spec.jobTemplate.spec.template."),
        ]
        .concat(),
    };
    [own, under("", "apiVersion kind metadata.annotations"), under("metadata.", METADATA)].concat()
}

/// The paths of an allow-list as a tree, so that a field costs one look-up.
#[derive(Default)]
struct Allowed {
    /// Whether a path ends here.
    is_whole: bool,
    fields: HashMap<String, Allowed>,
}

impl Allowed {
    fn of(info: &KindInfo) -> Self {
        let mut root = Self::default();
        for path in allowed_paths(info) {
            path.split('.').fold(&mut root, |parent, name| parent.fields.entry(name.into()).or_default()).is_whole =
                true;
        }
        root
    }
}

/// Holds the allow-list of each kind that it has met.
#[derive(Default)]
pub struct Pruner(HashMap<&'static str, Allowed>);

impl Pruner {
    pub fn prune(&mut self, info: &KindInfo, object: &mut Value) {
        let allowed = self.0.entry(info.id()).or_insert_with(|| Allowed::of(info));
        if let Some(kind) = WorkloadKind::from_name(info.name) {
            crate::template_digest::record(object, kind);
        }
        // The last applied manifest holds the whole object again, secrets and all. Only a workload's is of use.
        let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        if let Some(annotations) = annotations
            && let Some(Value::String(json)) = annotations.remove(LAST_APPLIED)
            && WorkloadKind::from_name(info.name).is_some()
            && let Ok(mut last_applied @ Value::Object(_)) = serde_json::from_str(&json)
        {
            keep(&mut last_applied, allowed, false);
            annotations.insert(LAST_APPLIED.into(), last_applied.to_string().into());
        }
        keep(object, allowed, true);
    }
}

/// `has_own_metadata` if the annotations under `metadata` have had their last applied manifest pruned.
fn keep(value: &mut Value, allowed: &Allowed, has_own_metadata: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, allowed, false)),
        Value::Object(fields) => fields.retain(|key, field| {
            let Some(inner) = allowed.fields.get(key) else { return false };
            if !inner.is_whole {
                keep(field, inner, has_own_metadata && key == "metadata");
                // Nearly all mounts have nothing that is kept.
                if let (Value::Array(mounts), "volumeMounts") = (field, key.as_str()) {
                    return mounts.iter().any(|mount| mount.as_object().is_some_and(|kept| !kept.is_empty()));
                }
            } else if let (Value::Object(annotations), "annotations") = (field, key.as_str()) {
                annotations.retain(|name, _| {
                    (has_own_metadata && name == LAST_APPLIED)
                        || ANNOTATIONS.iter().any(|prefix| name.starts_with(prefix))
                });
                return !annotations.is_empty();
            }
            true
        }),
        _ => {}
    }
}
