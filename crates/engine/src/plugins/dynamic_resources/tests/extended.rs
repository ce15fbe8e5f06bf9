//! Extended resources that a DeviceClass provides.

use super::allocation::devices;
use super::three_gpus;
use crate::testing::{Scenario, ask};
use crate::{Gate, Release};

fn scenario() -> Scenario {
    three_gpus().in_release(Release::V1_36).with_plugin("NodeResourcesFit").define("$name", "nvidia.com/gpu").given(
        "DeviceClass gpu, extendedResourceName: $name; resourceClaims: null; delete $claim; requests: {$name: 2}",
    )
}

#[test]
fn a_node_without_a_device_plugin_gives_devices_of_the_class() {
    let setup = |count: u8| format!("initContainers: [{{name: setup, resources: {{requests: {{$name: {count}}}}}}}]");
    scenario().define("$first", "container-0-request-0").define("$second", "container-1-request-0").check(
        devices,
        &[
            ("two", "", "$first=g0 $first=g1"),
            ("too many", "requests: {$name: 4}", "$cannot"),
            ("a device plugin comes first", "Node a, allocatable: {$name: 2}", ""),
            ("an init container borrows", &setup(2), "$second=g0 $second=g1"),
            ("and asks for the rest", &setup(3), "$first=g0 $second=g1 $second=g2"),
        ],
    );
    let alpha = scenario().in_release(Release::V1_34).with_gate(Gate::DraExtendedResource, true);
    alpha.check(ask::decision, &[("in 1.34 an init container has its own", &setup(2), "$cannot")]);
    scenario()
        .check(ask::causes, &[("in words", "requests: {$name: 4}", "a: it has too few free devices of the class gpu")]);
}

#[test]
fn a_class_that_takes_the_name_wakes_the_pod() {
    let scenario = scenario().given("DeviceClass gpu, extendedResourceName: null");
    scenario.check_wakes(&[("named", "DeviceClass gpu, extendedResourceName: $name", true)]);
}

#[test]
fn a_claim_from_an_earlier_attempt_is_deleted_first() {
    let refused =
        "0/1 nodes are available: 1 cannot schedule extended resource claim. deletion of ResourceClaim completed";
    scenario()
        .given(
            "ResourceClaim earlier, annotations: {resource.kubernetes.io/extended-resource-claim: 'true'},
             ownerReferences: [{name: p, uid: uid-p, controller: true}]",
        )
        .check(
            devices,
            &[
                ("it is there", "", refused),
                ("it has gone", "then; delete ResourceClaim earlier; requests: {$name: 1}", "container-0-request-0=g0"),
            ],
        );
}
