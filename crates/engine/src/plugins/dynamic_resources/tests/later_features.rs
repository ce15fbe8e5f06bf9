//! Device taints, partitions, shared capacity, scored alternatives and binding conditions.

use super::allocation::devices;
use super::{exactly, requests, three_gpus};
use crate::Release;
use crate::testing::{Scenario, ask};

fn in_1_36() -> Scenario {
    three_gpus().in_release(Release::V1_36).define("$slice", "ResourceSlice local")
}

#[test]
fn a_tainted_device_goes_only_to_a_request_that_tolerates_it() {
    let tainted = |effect: &str| {
        format!("$slice, devices: [{{name: g0, taints: [{{key: hot, effect: {effect}}}]}}, {{name: g1}}]")
    };
    in_1_36().given(&tainted("NoExecute")).check(
        devices,
        &[
            ("passed over", "", "r=g1"),
            ("tolerated", &exactly("tolerations: [{key: hot, operator: Exists}]"), "r=g0"),
            ("another key", &exactly("tolerations: [{key: cold, operator: Exists}]"), "r=g1"),
            ("all of them", &exactly("allocationMode: All"), "$cannot"),
            ("an admin's", &exactly("adminAccess: true"), "r=g1"),
            ("without effect", &tainted("None"), "r=g0"),
        ],
    );
}

#[test]
fn a_rule_taints_the_devices_that_it_selects() {
    let scenario = in_1_36()
        .define("$rule", "DeviceTaintRule repair")
        .given("$rule, taint: {key: repair, effect: NoSchedule}, deviceSelector: {pool: a, device: g0}");
    scenario.check(devices, &[("its gate is off in 1.36", "", "r=g0")]);
    let scenario = scenario.in_release(Release::V1_37);
    scenario.check(devices, &[("selected", "", "r=g1"), ("another pool", "$rule, deviceSelector: {pool: b}", "r=g0")]);
    scenario.given("$rule, deviceSelector: {device: null}").check_wakes(&[("it goes", "delete $rule", true)]);
}

#[test]
fn partitions_draw_on_the_counters_of_their_pool() {
    let part = |name: &str, slots: u8| {
        format!("{{name: {name}, consumesCounters: [{{counterSet: card, counters: {{slots: {{value: {slots}}}}}}}]}}")
    };
    let [whole, left, right] = [part("g0", 2), part("left", 1), part("right", 1)];
    in_1_36()
        .define("$pool", "pool: {name: a, generation: 1, resourceSliceCount: 2}")
        .define("$counters", "ResourceSlice counters")
        .define("$invalid", "0/1 nodes are available: 1 invalid resource pools were encountered. still not schedulable")
        .given("$counters, nodeName: a, driver: $driver, $pool, sharedCounters: [{name: card, counters: {slots: {value: 2}}}]")
        .given(&format!("$slice, $pool, devices: [{whole}, {left}, {right}]"))
        .check(
            devices,
            &[
                ("the first", "", "r=g0"),
                ("two are the halves", &exactly("count: 2"), "r=left r=right"),
                ("the whole card is taken", "ResourceClaim other, $holdsG0", "$cannot"),
                ("the pool is incomplete", "delete $counters", "$cannot"),
                ("a counter is unknown", "$counters, sharedCounters: [{name: other}]", "$invalid"),
            ],
        );
}

#[test]
fn up_to_1_36_a_tainted_partition_that_is_passed_over_still_takes_its_counters() {
    let scenario = in_1_36()
        .define("$card", "{counterSet: card, counters: {slots: {value: 1}}}")
        .given("$slice, sharedCounters: [{name: card, counters: {slots: {value: 1}}}]")
        .given(
            "$slice, devices: [
                {name: g0, consumesCounters: [$card], taints: [{key: hot, effect: NoSchedule}]},
                {name: g1, consumesCounters: [$card]}]",
        );
    scenario.check(devices, &[("as upstream", "", "$cannot")]);
    scenario.in_release(Release::V1_37).check(devices, &[("mended", "", "r=g1")]);
}

#[test]
fn a_shared_device_serves_requests_until_its_capacity_is_used_up() {
    let link = |policy: &str| {
        format!(
            "$slice, devices: [{{name: g0, allowMultipleAllocations: true, capacity: {{gbps: {{value: 10, {policy}}}}}}}];"
        )
    };
    let two_of = |gbps: u8| {
        let wanted = format!("exactly: {{$gpu, capacity: {{requests: {{gbps: {gbps}}}}}}}");
        requests(&format!("{{name: r, {wanted}}}, {{name: s, {wanted}}}"))
    };
    in_1_36().given(&link("")).check(
        devices,
        &[
            ("two halves", &two_of(5), "r=g0 s=g0"),
            ("too much", &two_of(6), "$cannot"),
            ("no amount means all of it", &requests("$one, {name: s, exactly: {$gpu}}"), "$cannot"),
            ("rounded up to a step", &(link("requestPolicy: {validRange: {min: 2, step: 4}}") + &two_of(3)), "$cannot"),
            ("rounded up to a value", &(link("requestPolicy: {validValues: [5, 10]}") + &two_of(3)), "r=g0 s=g0"),
            ("a result without a share holds it all", &(two_of(1) + "ResourceClaim other, $holdsG0"), "$cannot"),
        ],
    );
}

#[test]
fn from_1_35_a_node_that_meets_an_earlier_alternative_scores_higher() {
    let scenario = three_gpus()
        .given("Node b; ResourceSlice other, nodeName: b, driver: $driver, pool: {name: b, resourceSliceCount: 1}, devices: [{name: g0}]")
        .given(&requests("{name: r, firstAvailable: [{name: two, $gpu, count: 2}, {name: one, $gpu}]}"));
    scenario.check(ask::scores, &[("before", "", "a=0 b=0")]);
    scenario.in_release(Release::V1_35).check(ask::scores, &[("8 and 7", "", "a=100 b=87")]);
}

#[test]
fn a_pod_is_nominated_and_then_waits_until_its_devices_are_attached() {
    let reports = |kind: &str| {
        let condition = format!("{{type: {kind}, status: 'True', reason: Because, message: so}}");
        format!(
            "$allocated; $claim, status: {{devices: [{{driver: $driver, pool: a, device: g0, conditions: [{condition}]}}]}}"
        )
    };
    in_1_36()
        .define("$allocated", "then; then; then")
        .given("$slice, devices: [{name: g0, bindingConditions: [Attached], bindingFailureConditions: [Broken]}]")
        .check_steps(&[
            ("first", "", "write Pod default/p {metadata: {uid: uid-p}, status: {nominatedNodeName: a}}"),
            ("no word yet", "$allocated", "wait"),
            ("attached", &reports("Attached"), "done"),
            ("broken", &reports("Broken"), r#"fail: device binding failed: claim=gpus, reason=Because, message="so""#),
        ]);
}

#[test]
fn in_1_37_a_failure_says_nothing_of_deallocation() {
    let scenario = three_gpus().in_release(Release::V1_37);
    let bare = "0/1 nodes are available: 1 cannot allocate all claims.";
    scenario.check(ask::decision, &[("too few devices", &exactly("count: 4"), bare)]);
}
