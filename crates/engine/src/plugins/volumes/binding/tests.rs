mod writes;

use crate::Release;
use crate::testing::{Scenario, ask};

/// The pod's claim for 10Gi waits for it. Its class makes no volumes, and there are none.
fn two_zones() -> Scenario {
    let within = |key: &str, value: &str| {
        let term = format!("{{matchExpressions: [{{key: {key}, operator: In, values: [{value}]}}]}}");
        format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}")
    };
    Scenario::of("VolumeBinding")
        .define("$inEast", &within("zone", "east"))
        .define("$onA", &within("kubernetes.io/hostname", "a"))
        .define("$onB", &within("kubernetes.io/hostname", "b"))
        .define("$claim", "PersistentVolumeClaim data")
        .define("$volume", "PersistentVolume disk")
        .define(
            "$wants10Gi",
            "storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}",
        )
        .define("$free", "storageClassName: fast, accessModes: [ReadWriteOnce], status: {phase: Available}")
        .define("$10Gi", "capacity: {storage: 10Gi}")
        .define("$20Gi", "capacity: {storage: 20Gi}")
        .define("$bound", "volumeName: disk, annotations: {pv.kubernetes.io/bind-completed: 'yes'}")
        .define("$selectedNode", "volume.kubernetes.io/selected-node")
        .define("$provisioned", "StorageClass fast, provisioner: csi.example.com")
        .define("$data", "{persistentVolumeClaim: {claimName: data}}")
        .define(
            "$twoClaims",
            "volumes: [$data, {persistentVolumeClaim: {claimName: logs}}]; PersistentVolumeClaim logs, $wants10Gi",
        )
        .given("Node a, labels: {zone: east}; Node b, labels: {zone: west}; volumes: [$data]; $claim, $wants10Gi")
        .given("StorageClass fast, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer")
}

#[test]
fn an_unusable_claim_fails_every_node() {
    two_zones()
        .define("$none", "0/1 nodes are available:")
        .define("$immediate", "$none pod has unbound immediate PersistentVolumeClaims.")
        .define("$ephemeral", "volumes: [{name: tmp, ephemeral: {}}]")
        .define("$itsClaim", "$ephemeral; PersistentVolumeClaim p-tmp, $wants10Gi")
        .define("$notOwner", "$none PVC default/p-tmp was not created for pod default/p (pod is not owner).")
        .given("delete Node b; $provisioned")
        .check(
            ask::decision,
            &[
                ("a usable one", "", "on a"),
                ("missing", "delete $claim", r#"$none persistentvolumeclaim "data" not found."#),
                (
                    "lost",
                    "$claim, $bound, status: {phase: Lost}",
                    r#"$none persistentvolumeclaim "data" bound to non-existent persistentvolume "disk"."#,
                ),
                (
                    "being deleted",
                    "$claim, deletionTimestamp: '2025-01-01T00:00:00Z'",
                    r#"$none persistentvolumeclaim "data" is being deleted."#,
                ),
                ("its class binds at once", "StorageClass fast, volumeBindingMode: Immediate", "$immediate"),
                ("its class is missing", "delete StorageClass fast", "$immediate"),
                ("its binding is not complete", "$claim, volumeName: disk; $volume", "$immediate"),
                (
                    "an ephemeral one is not made yet",
                    "$ephemeral",
                    r#"$none waiting for ephemeral volume controller to create the persistentvolumeclaim "p-tmp"."#,
                ),
                ("it is the pod's", "$itsClaim, ownerReferences: [{uid: uid-p, controller: true}]", "on a"),
                ("it is another's", "$itsClaim, ownerReferences: [{uid: uid-q, controller: true}]", "$notOwner"),
                ("it is nobody's", "$itsClaim", "$notOwner"),
            ],
        );
}

#[test]
fn a_node_must_reach_a_bound_volume() {
    let terms = |terms: &str| format!("$volume, nodeAffinity: {{required: {{nodeSelectorTerms: [{terms}]}}}}");
    two_zones().given("$claim, $bound; $volume").check(
        ask::fitting_nodes,
        &[
            ("no affinity", "", "a b"),
            ("a zone", "$volume, $inEast", "a"),
            ("a host", "$volume, $onB", "b"),
            (
                "matchFields are ignored",
                &terms("{matchFields: [{key: metadata.name, operator: In, values: [a]}]}"),
                "a b",
            ),
            ("an empty term", &terms("{}"), "none"),
            ("a term that can't be parsed", &terms("{matchExpressions: [{key: zone, operator: NotIn}]}"), "none"),
            ("the volume has gone", "delete $volume", "none"),
        ],
    );
}

#[test]
fn a_waiting_claim_needs_a_free_volume_that_suits_it() {
    two_zones()
        .define("$setAside", "PersistentVolume mine, storageClassName: fast,
             claimRef: {namespace: default, name: data}")
        .given("$volume, $free, $10Gi, $inEast")
        .check(ask::fitting_nodes, &[
            ("in a zone", "", "a"),
            ("on a host", "$volume, $onB", "b"),
            ("anywhere", "$volume, nodeAffinity: null", "a b"),
            (
                "on any other host",
                "$volume, nodeAffinity: {required: {nodeSelectorTerms:
                    [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [a]}]}]}}",
                "b",
            ),
            ("larger", "$volume, $20Gi", "a"),
            ("smaller", "$volume, capacity: {storage: 9Gi}", "none"),
            ("another class", "$volume, storageClassName: slow", "none"),
            ("another volumeMode", "$volume, volumeMode: Block", "none"),
            ("another attributes class", "$volume, volumeAttributesClassName: gold", "none"),
            ("more access modes", "$volume, accessModes: [ReadOnlyMany, ReadWriteOnce]", "a"),
            ("fewer", "$claim, accessModes: [ReadOnlyMany, ReadWriteOnce]", "none"),
            ("released", "$volume, status: {phase: Released}", "none"),
            ("being deleted", "$volume, deletionTimestamp: '2025-01-01T00:00:00Z'", "none"),
            ("selected", "$claim, selector: {matchLabels: {tier: gold}}; $volume, labels: {tier: gold}", "a"),
            ("not selected", "$claim, selector: {matchLabels: {tier: gold}}", "none"),
            ("another claim's", "$volume, claimRef: {namespace: default, name: logs}", "none"),
            ("one that is set aside is the only choice", "$setAside, $10Gi, $onB", "b"),
            ("unless it is too small", "$setAside, capacity: {storage: 9Gi}, $onB", "a"),
            ("two claims can't share one", "$twoClaims", "none"),
            ("each has its own", "$twoClaims; PersistentVolume more, $free, $10Gi", "a"),
            (
                "an earlier pod has taken it",
                "Pod q, volumes: [{persistentVolumeClaim: {claimName: logs}}]; PersistentVolumeClaim logs, $wants10Gi;
                 place Pod q",
                "none",
            ),
        ]);
}

#[test]
fn or_a_class_that_can_make_one_there() {
    two_zones()
        .define("$allowed", "StorageClass fast, allowedTopologies")
        .define("$east", "{key: zone, values: [east]}")
        .given("$provisioned")
        .check(
            ask::fitting_nodes,
            &[
                ("anywhere", "", "a b"),
                ("no provisioner", "StorageClass fast, provisioner: null", "none"),
                ("allowedTopologies", "$allowed: [{matchLabelExpressions: [$east]}]", "a"),
                ("all of a term", "$allowed: [{matchLabelExpressions: [$east, {key: rack, values: [r1]}]}]", "none"),
                ("either term", "$allowed: [{}, {matchLabelExpressions: [$east]}]", "a"),
                (
                    "a free volume elsewhere",
                    "$allowed: [{matchLabelExpressions: [$east]}]; $volume, $free, $10Gi, $onB",
                    "a b",
                ),
                ("it is being made for a node", "$claim, annotations: {$selectedNode: b}", "b"),
                ("an earlier pod chose its node", "delete Node a; Pod q, volumes: [$data]; place Pod q; Node a", "b"),
            ],
        );
}

fn room_in_the_east() -> Scenario {
    two_zones()
        .define("$room", "CSIStorageCapacity room")
        .given("$provisioned; CSIDriver csi.example.com, storageCapacity: true")
        .given("$room, storageClassName: fast, capacity: 10Gi, nodeTopology: {matchLabels: {zone: east}}")
}

#[test]
fn a_driver_that_reports_capacity_must_have_room() {
    room_in_the_east().check(
        ask::fitting_nodes,
        &[
            ("just enough", "", "a"),
            ("too little", "$room, capacity: 9Gi", "none"),
            ("maximumVolumeSize comes first", "$room, maximumVolumeSize: 9Gi", "none"),
            ("another class's", "$room, storageClassName: slow", "none"),
            ("no topology selects no node", "$room, nodeTopology: null", "none"),
            ("claims are not summed", "$twoClaims", "a"),
            ("a driver that does not report", "CSIDriver csi.example.com, storageCapacity: false", "a b"),
            ("a free volume needs no room", "$volume, $free, $10Gi, $onB", "a b"),
        ],
    );
}

#[test]
fn names_the_claim_and_its_problem() {
    let scenario = room_in_the_east()
        .define("$outOfReach", "node(s) didn't match PersistentVolume's node affinity")
        .define("$noVolume", "node(s) didn't find available persistent volumes to bind")
        .define("$static", "StorageClass fast, provisioner: kubernetes.io/no-provisioner")
        .define("$of", "b: claim default/data:")
        .given("delete Node a");
    scenario.check(
        ask::rejections,
        &[
            ("out of reach", "$claim, $bound; $volume, $inEast", "b: $outOfReach (unresolvable)"),
            (
                "gone",
                "$claim, $bound",
                "b: node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s) (unresolvable)",
            ),
            ("no volume", "$static", "b: $noVolume (unresolvable)"),
            ("no room", "", "b: node(s) did not have enough free storage (unresolvable)"),
            (
                "two reasons",
                "$twoClaims; $static; $claim, $bound; $volume, $inEast",
                "b: $outOfReach, $noVolume (unresolvable)",
            ),
        ],
    );
    scenario.check(
        ask::causes,
        &[
            ("out of reach", "$claim, $bound; $volume, $inEast", "$of its volume needs zone=east"),
            ("gone", "$claim, $bound", "$of its volume does not exist"),
            ("no volume", "$static", "$of no free volume of the class fast there suits it"),
            ("no room", "", "$of the class fast has too little capacity there"),
            (
                "no room on its own node",
                "$claim, annotations: {$selectedNode: b}",
                "$of the class fast has too little capacity there",
            ),
            (
                "not allowed",
                "StorageClass fast, allowedTopologies: [{}]",
                "$of the class fast can't make a volume there",
            ),
            (
                "another node's",
                "$claim, annotations: {$selectedNode: a}",
                "$of its volume is being made for the node a",
            ),
        ],
    );
}

#[test]
fn wakes_for_nodes_and_storage() {
    two_zones().given("Pod old, nodeName: a").check_wakes(&[
        ("a volume", "$volume, $free, $10Gi", true),
        ("the claim", "$claim, $bound", true),
        ("the class", "$provisioned", true),
        ("capacity", "CSIStorageCapacity room", true),
        ("a driver", "CSIDriver csi.example.com", true),
        ("a CSINode", "CSINode a", true),
        ("a node", "Node c", true),
        ("a pod goes", "delete Pod old", false),
    ]);
}

#[test]
fn checks_its_arguments() {
    two_zones().check_arguments(&[
        ("no wait", "bindTimeoutSeconds: 0", "ok"),
        ("a negative one", "bindTimeoutSeconds: -1", "bindTimeoutSeconds: invalid value: integer `-1`, expected u32"),
        (
            "a shape",
            "shape: [{utilization: 0, score: 0}]",
            "shape: belongs to StorageCapacityScoring, which is off in Kubernetes 1.34",
        ),
    ]);
}

#[test]
fn from_1_37_the_roomiest_storage_scores_highest() {
    let scenario = two_zones().given("$volume, $free, $20Gi, $onA; PersistentVolume snug, $free, $10Gi, $onB");
    scenario.clone().in_release(Release::V1_36).check(ask::scores, &[("before", "", "a=0 b=0")]);
    scenario.in_release(Release::V1_37).check(
        ask::scores,
        &[
            ("half full, or full", "", "a=50 b=0"),
            (
                "the fullest by choice",
                "Arguments, shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]",
                "a=50 b=100",
            ),
        ],
    );
}
