mod allocation;
mod extended;
mod later_features;
mod writes;

use crate::testing::{Scenario, ask};

/// The node `a` has three GPUs: `g0` and `g2` are big, and `g1` and `g2` share a NUMA node. The pod claims one.
fn three_gpus() -> Scenario {
    Scenario::of("DynamicResources")
        .define("$driver", "gpu.example.com")
        .define("$claim", "ResourceClaim gpus")
        .define("$gpu", "deviceClassName: gpu")
        .define("$one", "{name: r, exactly: {$gpu}}")
        .define("$big", r#"selectors: [{cel: {expression: "device.attributes['$driver'].big"}}]"#)
        .define("$small", r#"selectors: [{cel: {expression: "!device.attributes['$driver'].big"}}]"#)
        .define(
            "$onlyA",
            "nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}",
        )
        .define("$g0", "device: g0, driver: $driver, pool: a, request: r")
        .define("$holdsG0", "status: {allocation: {devices: {results: [{$g0}]}, $onlyA}}")
        .define("$cannot", "0/1 nodes are available: 1 cannot allocate all claims. still not schedulable")
        .define("$error", r#"error: running "DynamicResources" filter plugin:"#)
        .given(r#"Node a; DeviceClass gpu, selectors: [{cel: {expression: "device.driver == '$driver'"}}]"#)
        .given(
            "ResourceSlice local, nodeName: a, driver: $driver, pool: {name: a, generation: 1, resourceSliceCount: 1},
             devices: [
                {name: g0, attributes: {big: {bool: true}, numa: {int: 0}}},
                {name: g1, attributes: {big: {bool: false}, numa: {int: 1}}},
                {name: g2, attributes: {big: {bool: true}, $driver/numa: {int: 1}}}]",
        )
        .given("resourceClaims: [{name: gpus, resourceClaimName: gpus}]; $claim, devices: {requests: [$one]}")
}

/// The statement that gives the claim these requests.
fn requests(requests: &str) -> String {
    format!("$claim, devices: {{requests: [{requests}]}};")
}

fn exactly(fields: &str) -> String {
    requests(&format!("{{name: r, exactly: {{$gpu, {fields}}}}}"))
}

#[test]
fn holds_a_pod_until_its_claims_exist() {
    three_gpus()
        .define("$template", "resourceClaims: [{name: t, resourceClaimTemplateName: t}]")
        .define("$made", "$template, status: {resourceClaimStatuses: [{name: t, resourceClaimName: gpus}]}")
        .define("$notOwner", "ResourceClaim default/gpus was not created for pod default/p (pod is not owner)")
        .check(
            ask::admission,
            &[
                ("it exists", "", "admitted"),
                ("missing", "delete $claim", r#"could not find ResourceClaim "default/gpus""#),
                (
                    "being deleted",
                    "$claim, deletionTimestamp: '2025-01-01T00:00:00Z'",
                    r#"resourceclaim "gpus" is being deleted"#,
                ),
                ("not made from its template yet", "$template", r#"pod "default/p": ResourceClaim not created yet"#),
                ("none is needed", "$template, status: {resourceClaimStatuses: [{name: t}]}", "admitted"),
                ("made for the pod", "$made; $claim, ownerReferences: [{uid: uid-p, controller: true}]", "admitted"),
                ("made for another", "$made; $claim, ownerReferences: [{uid: uid-q, controller: true}]", "$notOwner"),
                ("made for nobody", "$made", "$notOwner"),
            ],
        );
}

#[test]
fn a_node_must_see_the_devices() {
    three_gpus()
        .define("$shared", "ResourceSlice local, nodeName: null")
        .define("$inRack", "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}")
        .given("Node b")
        .check(
            ask::fitting_nodes,
            &[
                ("its own", "", "a"),
                ("no claim", "resourceClaims: []", "a b"),
                ("those for all nodes", "$shared, allNodes: true", "a b"),
                ("those that select it", "$shared, $inRack; Node b, labels: {rack: r1}", "b"),
                ("an allocated claim's", "$claim, $holdsG0", "a"),
                ("which may be in reach of all", "$claim, status: {allocation: {devices: {results: [{$g0}]}}}", "a b"),
            ],
        );
}

#[test]
fn a_later_attempt_sees_what_has_changed() {
    three_gpus()
        .define("$shared", "ResourceSlice local, nodeName: null, allNodes: true")
        .define("$inRack", "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}")
        .given("Node b")
        .given(&exactly("count: 3"))
        .check(
            ask::fitting_nodes,
            &[
                ("a device is taken", "then; ResourceClaim other, $holdsG0", "none"),
                ("it is freed", "ResourceClaim other, $holdsG0; then; delete ResourceClaim other", "a"),
                ("a shared one is taken", "$shared; then; ResourceClaim other, $holdsG0", "none"),
                (
                    "one of two holders goes",
                    "ResourceClaim other, $holdsG0; ResourceClaim more, $holdsG0; then; delete ResourceClaim other",
                    "none",
                ),
                (
                    "a device is taken after another slice of its pool went",
                    "ResourceSlice far, nodeName: b, driver: $driver, pool: {name: a}; delete ResourceSlice far;
                 then; ResourceClaim other, $holdsG0",
                    "none",
                ),
                ("the slice goes", "then; delete ResourceSlice local", "none"),
                ("it moves", "then; ResourceSlice local, nodeName: b", "b"),
                ("it is shared", "then; $shared", "a b"),
                (
                    "a node is relabelled",
                    "ResourceSlice local, nodeName: null, $inRack; then; Node b, labels: {rack: r1}",
                    "b",
                ),
                ("the request differs", &format!("then; {}", exactly("count: 4")), "none"),
                ("its selector differs", &format!("then; {}", exactly("count: 3, $big")), "none"),
            ],
        );
}

#[test]
fn names_the_claim_and_the_request_that_is_not_met() {
    let scenario =
        three_gpus().define("$tooFew", "claim default/gpus: too few free devices suit the request").given("Node b");
    scenario.check(
        ask::rejections,
        &[
            ("no device", "", "b: cannot allocate all claims (unresolvable)"),
            ("allocated", "$claim, $holdsG0", "b: resourceclaim not available on the node (unresolvable)"),
        ],
    );
    scenario.check(ask::causes, &[
        ("the furthest request", &requests("$one, {name: s, exactly: {$gpu, count: 3}}"), "a: $tooFew s; b: $tooFew r"),
        ("allocated", "$claim, $holdsG0", "b: claim default/gpus: its devices are allocated elsewhere"),
        (
            "beside a claim that is allocated",
            "resourceClaims: [{resourceClaimName: other}, {resourceClaimName: gpus}]; ResourceClaim other, $holdsG0",
            "b: $tooFew r",
        ),
        (
            "a device with rules of a later release",
            "delete Node b; ResourceSlice local, devices: [{name: g0, taints: [{key: hot}]}]",
            "a: $tooFew r; devices with taints are never allocated, since the gate DRADeviceTaints is off",
        ),
    ]);
}

#[test]
fn refuses_a_claim_that_no_node_could_meet() {
    three_gpus()
        .define("$none", "0/1 nodes are available:")
        .define("$lacks", "$none claim default/gpus, request r: saihai does not implement")
        .define("$isOff", "while the gate DRAConsumableCapacity is off")
        .define("$after", "no new claims to deallocate")
        .check(
            ask::decision,
            &[
                ("no class", "delete DeviceClass gpu", "$none request r: device class gpu does not exist. $after"),
                (
                    "capacity",
                    &exactly("capacity: {requests: {memory: 1}}"),
                    "$lacks consumable capacity $isOff. $after",
                ),
                ("a mode", &exactly("allocationMode: Some"), "$lacks the allocation mode Some. $after"),
                (
                    "a constraint",
                    "$claim, devices: {constraints: [{distinctAttribute: $driver/numa}]}",
                    "$lacks distinctAttribute $isOff. $after",
                ),
            ],
        );
}

#[test]
fn as_upstream_preemption_does_not_run_after_an_earlier_plugin_refuses() {
    Scenario::in_default_profile("DynamicResources").given("Node a").check(
        ask::decision,
        &[(
            "a missing volume claim",
            "volumes: [{persistentVolumeClaim: {claimName: data}}]",
            r#"0/1 nodes are available: persistentvolumeclaim "data" not found. not found"#,
        )],
    );
}

#[test]
fn wakes_for_nodes_and_devices() {
    three_gpus().given(&exactly("count: 4")).given("Pod old, nodeName: a").check_wakes(&[
        ("a slice", "ResourceSlice more", true),
        ("a claim", "ResourceClaim other, $holdsG0; then; delete ResourceClaim other", true),
        ("the claim that held it back", "delete $claim; then; $claim", true),
        ("a class", "DeviceClass gpu, selectors: []", true),
        ("a node", "Node b", true),
        ("a pod goes", "delete Pod old", false),
    ]);
}

#[test]
fn checks_its_arguments() {
    let error = saihai_objects::parse_duration("soon").expect_err("it is no duration");
    three_gpus().check_arguments(&[
        ("a duration", "filterTimeout: 1m30s", "ok"),
        ("not one", "filterTimeout: soon", &format!("filterTimeout: {error}")),
    ]);
}
