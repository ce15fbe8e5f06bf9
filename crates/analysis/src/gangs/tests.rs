//! Gangs in each question, on nodes of 4 CPUs.

use saihai_testbed::gangs::{Dialect::*, OF_THE_PLUGIN, RACK};
use saihai_testbed::{PodBuilder, node, pod};
use serde_json::{Value, json};

use crate::explain::{ExplainedGroup, Question};
use crate::testing::{budget, deployment, nodes, running, template, workload, world};
use crate::{Outcome, Warning};

fn whole_node(pod: PodBuilder) -> PodBuilder {
    pod.cpu("4")
}

fn in_one_rack(pod: PodBuilder) -> PodBuilder {
    pod.cpu("4").annotation("saihai.dev/required-topology", RACK)
}

/// Each is in the rack of its first letter.
fn racked(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| node(name).label(RACK, &name[..1]).build()).collect()
}

fn placed(parts: &[Vec<Value>]) -> String {
    let pods = world(&parts.concat()).simulate(None).pods;
    saihai_engine::join(pods.iter().filter(|pod| pod.node.is_some()).map(|pod| &pod.name))
}

fn explain(parts: &[Vec<Value>]) -> ExplainedGroup {
    let question = Question { groups: vec!["g".parse().unwrap()], ..Question::default() };
    world(&parts.concat()).explain(&question).unwrap().groups.remove(0)
}

fn fixes(parts: &[Vec<Value>]) -> Vec<String> {
    explain(parts).fixes.into_iter().flat_map(|fix| fix.changes).collect()
}

#[test]
fn rivals_whose_pods_interleave_do_not_each_get_a_part() {
    for dialect in OF_THE_PLUGIN {
        let [g, h] = ["g", "h"].map(|name| dialect.group(name, 3).whole(|pod| pod.cpu("4").scheduler("volcano")));
        let interleaved = g.into_iter().zip(h).flat_map(<[Value; 2]>::from).collect();
        assert_eq!(
            placed(&[nodes(&["a", "b", "c", "d"]), interleaved, vec![pod("lone").cpu("4").build()]]),
            "g-0, g-1, g-2, lone"
        );
    }
}

#[test]
fn groups_of_one_name_in_two_dialects_are_two_and_turn_the_plugin_on() {
    let of_volcano = Volcano.group("g", 5).object().into_iter().collect();
    let objects = [nodes(&["a", "b"]), Coscheduling.group("g", 2).whole(whole_node), of_volcano];
    assert_eq!(placed(&objects), "g-0, g-1");
    assert_eq!(world(&objects.concat()).warnings, [Warning::GangsTurnedOn]);
    let without_groups = [nodes(&["a"]), objects[1][1..].to_vec()];
    assert_eq!(
        (placed(&without_groups), world(&without_groups.concat()).preamble().gaps),
        ("g-0".into(), vec![Warning::PodGroupsMissing])
    );
}

#[test]
fn a_part_bound_gang_goes_before_an_earlier_pod() {
    let group = Labels.group("g", 2);
    let pods =
        vec![pod("stranger").cpu("4").build(), group.pod(0).cpu("4").on("a").build(), group.pod(1).cpu("4").build()];
    assert_eq!(placed(&[nodes(&["a", "b"]), pods]), "g-1");
}

#[test]
fn small_pods_are_moved_only_if_they_fit_elsewhere_and_may_be_evicted() {
    let small = deployment(&template("small", "1"), &["a", "b", "c"]);
    let gang = |count| Volcano.group("g", count).whole(whole_node);
    let cluster = [nodes(&["a", "b", "c"]), small].concat();
    assert_eq!(fixes(&[cluster.clone(), gang(2)]), ["move 2 pods off b, c", "add 2 nodes like a"]);
    assert_eq!(fixes(&[cluster.clone(), gang(3)]), ["add 3 nodes like a"]);
    assert_eq!(fixes(&[cluster, vec![budget("small", json!({"minAvailable": 3}))], gang(2)]), ["add 2 nodes like a"]);
}

#[test]
fn a_group_is_told_how_many_fit_in_its_best_rack_and_gets_nodes_there() {
    let group = explain(&[racked(&["a1", "b1", "b2"]), Labels.group("g", 3).whole(in_one_rack)]);
    assert_eq!((group.outcome, group.fitting.len(), group.domain.as_deref()), (Outcome::Unschedulable, 2, Some("b")));
    assert_eq!((&*group.causes[0].cause, group.causes[0].count), ("less than 4 cpu free", 2));
    assert_eq!(group.fixes[0].changes, ["add 1 node like b1"]);
}

#[test]
fn a_group_that_loses_to_an_earlier_one_is_told_so() {
    let [first, second] = ["first", "g"].map(|name| Labels.group(name, 2).whole(whole_node));
    let group = explain(&[nodes(&["a", "b", "c"]), first, second]);
    assert_eq!(group.notes, ["It would fit alone, but the pods before it take the room."]);
}

#[test]
fn the_shopping_list_has_all_the_nodes_that_a_gang_takes_or_none() {
    let of_pool = |pool: &str| node(&format!("{pool}-1")).label("pool", pool).build();
    let group = Volcano.group("g", 5);
    let member =
        |number| group.pod(number).cpu("4").node_selector("pool", if number < 2 { "cpu" } else { "gpu" }).build();
    let hopeless = Labels.group("hopeless", 2);
    let others = [group.object().unwrap(), hopeless.pod(0).cpu("4").build(), hopeless.pod(1).cpu("5").build()];
    let objects = Vec::from_iter([of_pool("cpu"), of_pool("gpu")].into_iter().chain((0..5).map(member)).chain(others));
    let list = world(&objects).capacity(&[], Some(&[]), 0).unwrap().shopping_list.unwrap();
    assert_eq!(Vec::from_iter(list.add.iter().map(|own| (own.like.as_str(), own.count))), [("cpu-1", 1), ("gpu-1", 2)]);
    assert_eq!(list.still_pending.len(), 2);
}

#[test]
fn a_drain_is_safe_only_if_the_member_stays_in_its_rack() {
    let job = workload(
        "StatefulSet",
        &Labels.group("g", 2).member(in_one_rack(template("train", "4"))),
        json!({"replicas": 2}),
    );
    for (spare, is_safe) in [("a3", true), ("b1", false)] {
        let mut world = world(&[racked(&["a1", "a2", spare]), running(&job, &["a1", "a2"])].concat());
        assert_eq!(world.nodes_kept_for_gangs().len(), 2 + usize::from(is_safe));
        assert_eq!(world.drain(&["a1".parse().unwrap()]).unwrap().drains[0].safe, is_safe);
    }
}

#[test]
fn min_resources_keep_nodes_from_being_drained_and_are_bought_for() {
    let spark = |cpu: u32| Volcano.group("g", 1).with("minResources", json!({"cpu": cpu}));
    for (cpu, is_safe) in [(4, true), (6, false)] {
        let mut world = world(&[nodes(&["a", "b"]), spark(cpu).whole(|driver| driver.cpu("1").on("a"))].concat());
        assert_eq!(world.drain(&["b".parse().unwrap()]).unwrap().drains[0].safe, is_safe);
    }
    assert_eq!(fixes(&[nodes(&["a"]), spark(16).whole(|driver| driver.cpu("1"))]), ["add 3 nodes like a"]);
}

#[test]
fn nodes_are_bought_in_the_rack_where_the_gang_runs() {
    let group = Labels.group("g", 2);
    let members = vec![in_one_rack(group.pod(0)).on("b1").build(), in_one_rack(group.pod(1)).build()];
    let list =
        world(&[racked(&["a1", "b1"]), members].concat()).capacity(&[], Some(&[]), 0).unwrap().shopping_list.unwrap();
    assert_eq!(Vec::from_iter(list.add.iter().map(|own| (own.like.as_str(), own.count))), [("b1", 1)]);
}

#[test]
fn a_misspelt_minimum_is_pointed_out_and_a_field_that_is_not_read_is_not() {
    let group = Coscheduling.group("g", 1).with("minResource", json!({})).with("scheduleTimeoutSeconds", json!(10));
    let warnings = world(&[nodes(&["a"]), group.whole(whole_node)].concat()).warnings;
    assert!(
        matches!(&warnings[..], [only, Warning::GangsTurnedOn] if only.to_string().contains("did you mean minResources")),
        "{warnings:?}"
    );
}
