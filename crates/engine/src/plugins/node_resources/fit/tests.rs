use crate::Release;
use crate::testing::{Scenario, ask};

/// Half of each of its resources is free.
fn half_full_node() -> Scenario {
    Scenario::of("NodeResourcesFit")
        .define("$gpu", "example.com/gpu")
        .define("$noCpu", "a: Insufficient cpu (resolvable)")
        .given("Node a, allocatable: {cpu: 4, memory: 4Gi, ephemeral-storage: 20Gi, $gpu: 2, pods: 2}")
        .given("Pod old, nodeName: a, requests: {cpu: 2, memory: 2Gi, ephemeral-storage: 10Gi, $gpu: 1}")
}

#[test]
fn each_request_must_fit_what_is_free() {
    half_full_node().check(
        ask::rejections,
        &[
            ("all that is free", "requests: {cpu: 2, memory: 2Gi, ephemeral-storage: 10Gi, $gpu: 1}", "none"),
            ("a little more", "requests: {cpu: 2001m}", "$noCpu"),
            ("the whole node", "requests: {cpu: 4}", "$noCpu"),
            ("more than the node", "requests: {cpu: 4001m}", "a: Insufficient cpu (unresolvable)"),
            ("memory", "requests: {cpu: 1, memory: 3Gi}", "a: Insufficient memory (resolvable)"),
            ("storage", "requests: {ephemeral-storage: 11Gi}", "a: Insufficient ephemeral-storage (resolvable)"),
            ("an extended resource", "requests: {$gpu: 2}", "a: Insufficient $gpu (resolvable)"),
            ("one that is absent", "requests: {hugepages-2Mi: 2Mi}", "a: Insufficient hugepages-2Mi (unresolvable)"),
            (
                "all reasons",
                "requests: {cpu: 3, memory: 5Gi}",
                "a: Insufficient cpu, Insufficient memory (unresolvable)",
            ),
            ("the pod count", "Pod second, nodeName: a", "a: Too many pods (resolvable)"),
            ("an overdrawn resource that it does not need", "Pod old, requests: {cpu: 9}", "none"),
            (
                "a terminating pod counts",
                "requests: {cpu: 3}; Pod old, deletionTimestamp: '2025-01-01T00:00:00Z'",
                "$noCpu",
            ),
            ("a finished one does not", "requests: {cpu: 3}; Pod old, status: {phase: Succeeded}", "none"),
        ],
    );
}

#[test]
fn a_pod_needs_the_most_that_runs_at_once() {
    half_full_node()
        .define("$one", "resources: {requests: {cpu: 1}}")
        .define("$two", "resources: {requests: {cpu: 2}}")
        .define("$sidecar", "{restartPolicy: Always, $one}")
        .check(
            ask::rejections,
            &[
                ("containers add up", "containers: [{$one}, {$two}]", "$noCpu"),
                ("init containers run one by one", "requests: {cpu: 2}, initContainers: [{$two}, {$two}]", "none"),
                ("a large init container", "initContainers: [{resources: {requests: {cpu: 3}}}]", "$noCpu"),
                ("a sidecar runs beside containers", "requests: {cpu: 2}, initContainers: [$sidecar]", "$noCpu"),
                ("and beside later init containers", "initContainers: [$sidecar, {$two}]", "$noCpu"),
                ("but not earlier ones", "initContainers: [{$two}, $sidecar]", "none"),
                ("overhead is added", "requests: {cpu: 2}, overhead: {cpu: 1m}", "$noCpu"),
                ("pod-level requests replace the sum", "requests: {cpu: 1}, resources: {requests: {cpu: 3}}", "$noCpu"),
            ],
        );
}

#[test]
fn only_extended_resources_can_be_ignored() {
    half_full_node().given("requests: {$gpu: 2}").check(
        ask::fitting_nodes,
        &[
            ("by name", "Arguments, ignoredResources: [$gpu]", "a"),
            ("another name", "Arguments, ignoredResources: [example.com/fpga]", "none"),
            ("by group", "Arguments, ignoredResourceGroups: [example.com]", "a"),
            ("another group", "Arguments, ignoredResourceGroups: [example.org]", "none"),
            ("not CPU", "Arguments, ignoredResources: [$gpu, cpu]; requests: {cpu: 3}", "none"),
        ],
    );
}

#[test]
fn says_how_much_is_missing() {
    half_full_node().check(
        ask::causes,
        &[
            ("CPU", "requests: {cpu: 2500m}", "a: 500m cpu short: needs 2500m, 2 of 4 free"),
            ("memory", "requests: {cpu: 1, memory: 3Gi}", "a: 1Gi memory short: needs 3Gi, 2Gi of 4Gi free"),
            ("pods", "Pod second, nodeName: a", "a: already holds its 2 pods"),
        ],
    );
    half_full_node().given("requests: {cpu: 3}; Node b, allocatable: {cpu: 1, pods: 0}").check(
        ask::decision,
        &[(
            "a node counts for each of its reasons",
            "",
            "0/2 nodes are available: 1 Too many pods, 2 Insufficient cpu.",
        )],
    );
}

/// With the pod, `a` would have 25% of its CPU and 50% of its memory in use, and `b` 75% and 25%.
fn two_nodes() -> Scenario {
    Scenario::of("NodeResourcesFit")
        .define("$gpu", "example.com/gpu")
        .define("$strategy", "Arguments, scoringStrategy")
        .given("Node a, allocatable: {cpu: 4, memory: 4Gi, $gpu: 4}; Node b, allocatable: {cpu: 4, memory: 8Gi}")
        .given("Pod old, nodeName: b, requests: {cpu: 2, memory: 0}; requests: {cpu: 1, memory: 2Gi}")
}

#[test]
fn least_allocated_scores_the_mean_share_that_stays_free() {
    two_nodes().given("$strategy: {type: LeastAllocated}").check(
        ask::scores,
        &[
            ("rounded down", "", "a=62 b=50"),
            ("weights", "$strategy: {resources: [{name: cpu, weight: 3}, {name: memory}]}", "a=68 b=37"),
            ("absent requests count as 100m and 200Mi", "requests: null", "a=96 b=72"),
            ("an explicit 0 stays 0", "requests: {cpu: 0, memory: 0}", "a=100 b=75"),
            ("for placed pods too", "Pod idle, nodeName: a", "a=58 b=50"),
            ("assumed amounts may overflow", "requests: null; Pod old, requests: {cpu: 4}", "a=96 b=48"),
            ("an unrequested scalar is left out", "$strategy: {resources: [{name: cpu}, {name: $gpu}]}", "a=75 b=25"),
            ("nothing is left", "$strategy: {resources: [{name: $gpu}]}", "a=0 b=0"),
            (
                "a resource that the node lacks is left out",
                "$strategy: {resources: [{name: cpu}, {name: $gpu}]}, ignoredResources: [$gpu]; requests: {$gpu: 3}",
                "a=50 b=25",
            ),
        ],
    );
    two_nodes().check(ask::scores, &[("it is the default", "", "a=62 b=50")]);
}

#[test]
fn most_allocated_scores_the_mean_share_in_use() {
    two_nodes().given("$strategy: {type: MostAllocated}").check(
        ask::scores,
        &[
            ("rounded down", "", "a=37 b=50"),
            ("weights", "$strategy: {resources: [{name: cpu}, {name: memory, weight: 4}]}", "a=45 b=35"),
            ("exbibytes don't overflow", "Node a, allocatable: {memory: 4Ei}; requests: {memory: 1Ei}", "a=25"),
            ("a share is at most all", "requests: {cpu: null}; Pod old, requests: {cpu: 4}", "a=26 b=62"),
        ],
    );
}

#[test]
fn requested_to_capacity_ratio_follows_its_shape() {
    let shape = |points: &[(u8, u8)]| {
        let points =
            points.iter().map(|(utilization, score)| format!("{{utilization: {utilization}, score: {score}}}"));
        format!("$strategy: {{requestedToCapacityRatio: {{shape: [{}]}}}}", crate::join(points))
    };
    two_nodes().given("$strategy: {type: RequestedToCapacityRatio}").check(
        ask::scores,
        &[
            ("the mean is rounded to the nearest", &shape(&[(0, 0), (100, 10)]), "a=38 b=50"),
            ("falling", &shape(&[(0, 10), (100, 0)]), "a=63 b=50"),
            ("flat beyond the ends", &shape(&[(40, 2), (60, 8)]), "a=35 b=50"),
            ("a peak", &shape(&[(10, 1), (50, 9), (90, 5)]), "a=65 b=53"),
            ("a resource that scores 0 leaves the mean", &shape(&[(25, 0), (75, 10)]), "a=50 b=100"),
            ("all score 0", &shape(&[(80, 0), (100, 10)]), "a=0 b=0"),
        ],
    );
}

#[test]
fn wakes_when_there_may_be_more_room() {
    half_full_node().given("requests: {cpu: 3}").check_wakes(&[
        ("a pod goes", "delete Pod old", true),
        ("a pod shrinks", "Pod old, requests: {cpu: 1}", true),
        ("a pod is relabelled", "Pod old, labels: {app: web}", false),
        ("a pod comes", "Pod second, nodeName: a", false),
        ("a node that is just large enough", "Node b, allocatable: {cpu: 3}", true),
        ("a node that is too small", "Node b, allocatable: {cpu: 2}", false),
        ("a node grows", "Node a, allocatable: {cpu: 5}", true),
        ("a node takes more pods", "Node a, allocatable: {pods: 3}", true),
        ("a node is relabelled", "Node a, labels: {disk: ssd}", false),
        ("a node goes", "delete Node a", false),
    ]);
}

#[test]
fn checks_its_arguments() {
    Scenario::of("NodeResourcesFit")
        .define("$least", "scoringStrategy: {type: LeastAllocated")
        .define("$ratio", "scoringStrategy: {type: RequestedToCapacityRatio")
        .define("$points", "$ratio, requestedToCapacityRatio: {shape")
        .define("$shape", "scoringStrategy.requestedToCapacityRatio.shape")
        .check_arguments(&[
            ("a group", "ignoredResourceGroups: [a/b]", "ignoredResourceGroups[0]: a group's name can't contain '/'"),
            ("no type", "scoringStrategy: {}", "scoringStrategy: missing field `type`"),
            ("the highest weight", "$least, resources: [{name: cpu, weight: 100}]}", "ok"),
            (
                "a higher one",
                "$least, resources: [{name: cpu, weight: 101}]}",
                "scoringStrategy.resources[0].weight: must be from 1 to 100",
            ),
            ("no shape", "$ratio}", "$shape: needs at least one point"),
            (
                "an empty shape that is not used",
                "$least, requestedToCapacityRatio: {}}",
                "$shape: needs at least one point",
            ),
            ("utilization", "$points: [{utilization: 101}]}}", "$shape[0].utilization: must be from 0 to 100"),
            ("score", "$points: [{score: 11}]}}", "$shape[0].score: must be from 0 to 10"),
            (
                "points out of order",
                "$points: [{utilization: 5}, {utilization: 5}]}}",
                "$shape[1].utilization: must be higher than the one before",
            ),
        ]);
}

#[test]
fn up_to_1_33_no_request_is_too_large_for_preemption_and_pod_level_ones_are_ignored() {
    half_full_node().in_release(Release::V1_33).check(
        ask::rejections,
        &[
            ("more than the node", "requests: {cpu: 5}", "$noCpu"),
            ("pod-level", "resources: {requests: {cpu: 3}}", "none"),
        ],
    );
}

#[test]
fn from_1_35_a_profile_without_post_filters_withdraws_a_nomination() {
    let scenario = half_full_node().given("requests: {cpu: 3}");
    scenario.check(ask::remedy, &[("before", "", "nothing")]);
    scenario.in_release(Release::V1_35).check(ask::remedy, &[("since", "", "withdraw the nomination")]);
}

#[test]
fn a_resize_counts_as_its_release_has_it() {
    let container = |name: &str, cpu: u8| format!("{{name: {name}, resources: {{requests: {{cpu: {cpu}}}}}}}");
    let [x1, x3, z1, z3] = [("x", 1), ("x", 3), ("z", 1), ("z", 3)].map(|(name, cpu)| container(name, cpu));
    let swapping = format!("Pod old, containers: [{x1}, {z3}], status: {{containerStatuses: [{x3}, {z1}]}}");
    let shrinking = "Pod old, resources: {requests: {cpu: 4}}, status: {resources: {requests: {cpu: 6}}}";
    let scenario = half_full_node().given("Node a, allocatable: {cpu: 6}; requests: {cpu: 1}");
    let releases = [
        (Release::V1_32, "a", "a"),
        (Release::V1_35, "none", "a"),
        (Release::V1_36, "none", "none"),
        (Release::V1_37, "a", "none"),
    ];
    for (release, beside_swapping, beside_shrinking) in releases {
        scenario.clone().in_release(release).check(
            ask::fitting_nodes,
            &[
                (&format!("two containers swap sizes in {release}"), &swapping, beside_swapping),
                (&format!("the pod shrinks in {release}"), shrinking, beside_shrinking),
            ],
        );
    }
}
