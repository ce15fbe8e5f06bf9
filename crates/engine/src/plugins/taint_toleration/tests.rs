use crate::testing::{Scenario, ask};
use crate::{Gate, Release};

fn a_is_tainted() -> Scenario {
    Scenario::of("TaintToleration")
        .define("$gpu", "{key: gpu, value: big, effect: NoSchedule}")
        .define("$old", "{key: old, effect: NoExecute}")
        .given("Node a, taints: [$gpu]")
}

#[test]
fn every_hard_taint_must_be_tolerated() {
    a_is_tainted().given("Node b").check(
        ask::fitting_nodes,
        &[
            ("no toleration", "", "b"),
            ("key, value and effect", "tolerations: [$gpu]", "a b"),
            ("any effect", "tolerations: [{key: gpu, value: big}]", "a b"),
            ("any value", "tolerations: [{key: gpu, operator: Exists}]", "a b"),
            ("any key", "tolerations: [{operator: Exists}]", "a b"),
            ("another value", "tolerations: [{key: gpu, value: small}]", "b"),
            ("another effect", "tolerations: [{key: gpu, value: big, effect: NoExecute}]", "b"),
            ("NoExecute bars too", "Node b, taints: [$old]", "none"),
            ("one of two", "tolerations: [$gpu]; Node a, taints: [$gpu, $old]", "b"),
            ("PreferNoSchedule does not bar", "Node b, taints: [{key: old, effect: PreferNoSchedule}]", "b"),
        ],
    );
}

#[test]
fn names_the_taints_that_are_not_tolerated() {
    let scenario = a_is_tainted().given("Node a, taints: [$gpu, $old]");
    scenario.check(ask::rejections, &[("the reason", "", "a: node(s) had untolerated taint(s) (unresolvable)")]);
    scenario.check(
        ask::causes,
        &[
            ("both", "", "a: gpu=big:NoSchedule, old:NoExecute"),
            ("one is tolerated", "tolerations: [$gpu]", "a: old:NoExecute"),
        ],
    );
}

#[test]
fn fewer_untolerated_soft_taints_score_higher() {
    Scenario::of("TaintToleration")
        .define("$soft", "effect: PreferNoSchedule")
        .given("Node a; Node b, taints: [{key: old, $soft}]")
        .given("Node c, taints: [{key: old, $soft}, {key: slow, $soft}, {key: far, $soft}]")
        .check(
            ask::scores,
            &[
                ("0, 1 and 3 taints", "", "a=100 b=67 c=0"),
                ("one is tolerated", "tolerations: [{key: slow, $soft}]", "a=100 b=50 c=0"),
                ("tolerated for any effect", "tolerations: [{key: old}]", "a=100 b=100 c=0"),
                ("tolerated for another effect", "tolerations: [{key: old, effect: NoSchedule}]", "a=100 b=67 c=0"),
                ("all are tolerated", "tolerations: [{operator: Exists}]", "a=100 b=100 c=100"),
                ("only feasible nodes set the scale", "Node c, taints: [{key: old, effect: NoSchedule}]", "a=100 b=0"),
                ("no taint anywhere", "delete Node b; delete Node c", "a=100"),
            ],
        );
}

#[test]
fn wakes_when_a_node_starts_to_admit_the_pod() {
    a_is_tainted().given("tolerations: [$old]").check_wakes(&[
        ("the taint goes", "Node a, taints: []", true),
        ("a new node with a tolerated taint", "Node b, taints: [$old]", true),
        ("a new node with the same taint", "Node b, taints: [$gpu]", false),
        ("relabelled", "Node a, labels: {disk: ssd}", false),
    ]);
}

#[test]
fn gt_and_lt_compare_whole_numbers_under_their_gate() {
    let scenario = Scenario::of("TaintToleration")
        .in_release(Release::V1_35)
        .given("Node a, taints: [{key: sla, value: '950', effect: NoSchedule}]");
    let above_900 = "tolerations: [{key: sla, operator: Gt, value: '900'}]";
    scenario.check(ask::fitting_nodes, &[("the gate is off", above_900, "none")]);
    scenario.with_gate(Gate::TaintTolerationComparisonOperators, true).check(
        ask::fitting_nodes,
        &[
            ("greater", above_900, "a"),
            ("equal", "tolerations: [{key: sla, operator: Gt, value: '950'}]", "none"),
            ("less", "tolerations: [{key: sla, operator: Lt, value: '1000'}]", "a"),
            ("not less", "tolerations: [{key: sla, operator: Lt, value: '900'}]", "none"),
            ("negative", "tolerations: [{key: sla, operator: Gt, value: '-1'}]", "a"),
            ("a leading zero", "tolerations: [{key: sla, operator: Gt, value: '0900'}]", "none"),
            ("a plus", "tolerations: [{key: sla, operator: Gt, value: '+1'}]", "none"),
        ],
    );
}

#[test]
fn up_to_1_33_the_reason_names_the_first_taint() {
    let both = "a: node(s) had untolerated taint {gpu: big} (unresolvable); \
        b: node(s) had untolerated taint {old: } (unresolvable)";
    let scenario = a_is_tainted().in_release(Release::V1_33).given("Node b, taints: [$old, $gpu]");
    scenario.check(ask::rejections, &[("each its own", "", both)]);
}
