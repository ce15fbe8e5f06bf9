use crate::Release;
use crate::testing::{Scenario, ask};

fn two_nodes() -> Scenario {
    Scenario::of("NodeResourcesBalancedAllocation")
        .define("$gpu", "example.com/gpu")
        .define("$withGpus", "Arguments, resources: [{name: cpu}, {name: memory}, {name: $gpu}]")
        .given("Node a, allocatable: {cpu: 4, memory: 4Gi, $gpu: 4}; Node b, allocatable: {cpu: 4, memory: 8Gi}")
}

/// The score is 100 * (1 - the standard deviation of the shares in use), rounded down.
#[test]
fn prefers_nodes_whose_resources_would_be_equally_full() {
    two_nodes().check(
        ask::scores,
        &[
            ("1/2 and 1/2, or 1/2 and 1/4", "requests: {cpu: 2, memory: 2Gi}", "a=100 b=87"),
            ("memory is the fuller", "requests: {cpu: 1, memory: 4Gi}", "a=62 b=87"),
            ("no amount is assumed", "requests: {cpu: 2}", "a=75 b=75"),
            ("placed pods count", "requests: {cpu: 2}; Pod old, nodeName: b, requests: {memory: 4Gi}", "a=75 b=100"),
            ("a share is at most 1", "requests: {cpu: 8, memory: 4Gi}", "a=100 b=75"),
            ("pod-level requests count", "resources: {requests: {cpu: 2, memory: 2Gi}}", "a=100 b=87"),
            ("a pod without requests is skipped", "", "a=0 b=0"),
            ("three: 1/4, 1/2 and 1", "$withGpus; requests: {cpu: 1, memory: 2Gi, $gpu: 4}", "a=68 b=100"),
            ("three, none of them full", "$withGpus; requests: {cpu: 3, memory: 1Gi, $gpu: 3}", "a=76 b=68"),
            ("an unrequested scalar is left out", "$withGpus; requests: {cpu: 2, memory: 2Gi}", "a=100 b=87"),
            ("one resource is in balance", "Arguments, resources: [{name: cpu}]; requests: {cpu: 1}", "a=100 b=100"),
        ],
    );
}

#[test]
fn checks_its_arguments() {
    two_nodes().check_arguments(&[
        ("weights of 1, or none", "resources: [{name: cpu, weight: 1}, {name: memory}]", "ok"),
        ("another weight", "resources: [{name: cpu, weight: 2}]", "resources[0].weight: must be 1"),
        ("a duplicate", "resources: [{name: cpu}, {name: cpu}]", "resources[1].name: is listed twice"),
    ]);
}

#[test]
fn from_1_36_it_scores_the_change_in_balance() {
    let scenario = Scenario::of("NodeResourcesBalancedAllocation")
        .define("$size", "allocatable: {cpu: 4, memory: 8Gi}")
        .given("Node a, $size; Node b, $size; Node c, $size; requests: {cpu: 500m, memory: 4Gi}")
        .given(
            "Pod x, nodeName: b, requests: {cpu: 3, memory: 2Gi}; Pod y, nodeName: c, requests: {cpu: 1, memory: 4Gi}",
        );
    scenario.clone().in_release(Release::V1_35).check(ask::scores, &[("the balance", "", "a=81 b=93 c=68")]);
    scenario.in_release(Release::V1_36).check(
        ask::scores,
        &[("the change", "", "a=65 b=84 c=65"), ("no change", "requests: {cpu: 1, memory: 2Gi}", "a=75 b=75 c=75")],
    );
}

#[test]
fn in_1_32_a_pod_without_requests_is_scored_too() {
    two_nodes().in_release(Release::V1_32).check(ask::scores, &[("empty nodes", "", "a=100 b=100")]);
}
