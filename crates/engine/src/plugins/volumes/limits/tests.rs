use crate::Release;
use crate::testing::{Scenario, ask};

fn volumes(claims: &[&str]) -> String {
    let volume = |claim| format!("{{persistentVolumeClaim: {{claimName: {claim}}}}}");
    format!("volumes: [{}];", crate::join(claims.iter().map(volume)))
}

/// The node `a` can attach two EBS volumes, and a pod there uses `c1`. The claims `c1` to `c3` have the volumes `v1`
/// to `v3`. The node `b` has no CSINode.
fn room_for_one_more() -> Scenario {
    let bound = |n| {
        format!(
            "PersistentVolumeClaim c{n}, volumeName: v{n};
             PersistentVolume v{n}, csi: {{driver: $ebs, volumeHandle: h{n}}};"
        )
    };
    Scenario::of("NodeVolumeLimits")
        .define("$ebs", "ebs.csi.aws.com")
        .define("$limitOfOne", "CSINode a, drivers: [{name: $ebs, allocatable: {count: 1}}]")
        .define("$attached", "VolumeAttachment one, nodeName: a, attacher: $ebs")
        .given("Node a; Node b; CSINode a, drivers: [{name: $ebs, allocatable: {count: 2}}]")
        .given(&(1..=3).map(bound).collect::<String>())
        .given(&format!("Pod old, nodeName: a, {}", volumes(&["c1"])))
}

#[test]
fn distinct_volumes_of_a_driver_must_stay_within_its_limit() {
    room_for_one_more().given(&volumes(&["c2", "c3"])).check(
        ask::fitting_nodes,
        &[
            ("one too many", "", "b"),
            ("up to the limit", &volumes(&["c2"]), "a b"),
            ("a volume that is there counts once", &volumes(&["c1", "c2"]), "a b"),
            ("so does one that is listed twice", &volumes(&["c2", "c2"]), "a b"),
            ("another driver's", "PersistentVolume v3, csi: {driver: nfs}", "a b"),
            ("another driver's on the node", "PersistentVolume v1, csi: {driver: nfs}", "a b"),
            ("not a CSI volume", "PersistentVolume v3, csi: null", "a b"),
            ("a driver without a limit", "CSINode a, drivers: [{name: $ebs}]", "a b"),
            ("the CSINode has gone", "then; delete CSINode a", "a b"),
            ("the pod's own are too many", "delete Pod old; $limitOfOne", "b"),
            (
                "nothing new on a node that is over its limit",
                &format!("$limitOfOne; Pod old, {}", volumes(&["c1", "c2", "c3"])),
                "a b",
            ),
        ],
    );
}

#[test]
fn unbound_claims_and_in_tree_disks_count_for_their_driver() {
    room_for_one_more()
        .define("$unbound", "PersistentVolumeClaim c2, volumeName: null, storageClassName: fast")
        .given("$limitOfOne")
        .given(&volumes(&["c2"]))
        .check(
            ask::fitting_nodes,
            &[
                ("the class's provisioner", "$unbound; StorageClass fast, provisioner: $ebs", "b"),
                ("an in-tree provisioner", "$unbound; StorageClass fast, provisioner: kubernetes.io/aws-ebs", "b"),
                ("another provisioner", "$unbound; StorageClass fast, provisioner: nfs", "a b"),
                ("no class", "$unbound", "a b"),
                ("an in-tree volume", "PersistentVolume v2, csi: null, awsElasticBlockStore: {volumeID: h2}", "b"),
                ("an inline disk", "volumes: [{awsElasticBlockStore: {volumeID: h2}}]", "b"),
                ("an inline CSI volume", "volumes: [{csi: {driver: $ebs}}]", "a b"),
                (
                    "an ephemeral volume",
                    "volumes: [{name: tmp, ephemeral: {}}]; PersistentVolumeClaim p-tmp, volumeName: v2",
                    "b",
                ),
            ],
        );
}

#[test]
fn a_volume_counts_for_as_long_as_it_is_attached() {
    room_for_one_more()
        .define("$second", "VolumeAttachment two, nodeName: a, attacher: $ebs, source: {persistentVolumeName: v1}")
        .given(&volumes(&["c2"]))
        .given("$attached, source: {persistentVolumeName: v3}")
        .check(
            ask::fitting_nodes,
            &[
                ("without a pod", "", "b"),
                ("with its pod, once", "$attached, source: {persistentVolumeName: v1}", "a b"),
                ("as upstream, the pod's own counts twice", "$attached, source: {persistentVolumeName: v2}", "b"),
                ("to another node", "VolumeAttachment one, nodeName: b", "a b"),
                ("by another driver", "VolumeAttachment one, attacher: nfs", "a b"),
                ("detached", "then; delete VolumeAttachment one", "a b"),
                ("another is detached", "$second; then; delete VolumeAttachment two", "b"),
                ("attachments alone fill it", "$second; delete Pod old", "b"),
            ],
        );
}

#[test]
fn names_the_driver_and_its_limit() {
    let scenario = room_for_one_more().given(&volumes(&["c2", "c3"]));
    scenario.check(ask::rejections, &[("the reason", "", "a: node(s) exceed max volume count (resolvable)")]);
    scenario.check(ask::causes, &[("the cause", "", "a: $ebs attaches at most 2 volumes")]);
}

#[test]
fn wakes_when_a_slot_may_have_been_freed() {
    room_for_one_more().given(&volumes(&["c2", "c3"])).given("delete Node b; Pod bystander, nodeName: a").check_wakes(
        &[
            ("a pod with volumes goes", "delete Pod old", true),
            ("a pod without any goes", "delete Pod bystander", false),
            ("the limit rises", "CSINode a, drivers: [{name: $ebs, allocatable: {count: 3}}]", true),
            ("an attachment goes", "$attached; then; delete VolumeAttachment one", true),
            ("a new node", "Node c", true),
            ("a Service", "Service web", false),
        ],
    );
}

#[test]
fn from_1_37_a_driver_may_ask_to_be_installed_first() {
    let scenario = room_for_one_more().given(&volumes(&["c2"]));
    let asks = "CSIDriver $ebs, preventPodSchedulingIfMissing: true";
    scenario.clone().in_release(Release::V1_36).check(ask::rejections, &[("before", asks, "none")]);
    scenario
        .in_release(Release::V1_37)
        .define("$missing", "b: $ebs CSI driver is not installed on the node (resolvable)")
        .check(
            ask::rejections,
            &[
                ("no CSINode", asks, "$missing"),
                ("other drivers", &format!("{asks}; CSINode b, drivers: [{{name: nfs}}]"), "$missing"),
                ("installed", &format!("{asks}; CSINode b, drivers: [{{name: $ebs}}]"), "none"),
                ("it does not ask", "CSIDriver $ebs", "none"),
            ],
        );
}
