//! The ways in which gangs are known to fail under other schedulers, on nodes of 4 CPUs.

use saihai_engine::join;
use saihai_testbed::gangs::{Dialect::*, OF_THE_PLUGIN};
use saihai_testbed::{PodBuilder, node, pod};
use serde_json::{Value, json};

use crate::jobs::Job;
use crate::testing::{Leader, refusal, with_gangs};

fn leader(node_count: usize, parts: &[Vec<Value>]) -> Leader {
    let nodes = (0..node_count).map(|number| node(&format!("n{number}")).build());
    Leader::with_config(with_gangs(), nodes.chain(parts.concat()))
}

fn whole_node(pod: PodBuilder) -> PodBuilder {
    pod.cpu("4")
}

fn lone(name: &str, cpu: &str, node: &str) -> Vec<Value> {
    vec![pod(name).cpu(cpu).on(node).build()]
}

/// The pods that are bound or evicted until that second. Statuses are left out.
fn acts(leader: &mut Leader, second: u64) -> String {
    let act = |job: Job| match job {
        Job::Bind { pod, .. } => Some(pod.meta.name.to_string()),
        Job::Preempt { victim, .. } => Some(format!("evict {}", victim.meta.name)),
        _ => None,
    };
    join(leader.jobs_until(second).into_iter().filter_map(act))
}

#[test]
fn rivals_whose_members_interleave_do_not_each_hold_a_part() {
    for dialect in OF_THE_PLUGIN.into_iter().chain([Native]) {
        let [g, h] = ["g", "h"].map(|name| dialect.group(name, 3).whole(whole_node));
        let mut leader = leader(4, &[]);
        let mut bound = String::new();
        for (second, object) in g.into_iter().zip(h).flat_map(<[Value; 2]>::from).enumerate() {
            leader.observe(object);
            bound += &acts(&mut leader, second as u64 + 1);
        }
        assert_eq!(bound, "g-0, g-1, g-2");
        (0..3).for_each(|number| leader.delete_pod(&format!("g-{number}")));
        assert_eq!(acts(&mut leader, 12), "h-0, h-1, h-2");
    }
}

#[test]
fn a_gang_of_which_all_but_one_fit_holds_nothing() {
    let mut leader = leader(9, &[Coscheduling.group("g", 10).whole(whole_node)]);
    assert_eq!(acts(&mut leader, 300), "");
    leader.observe(pod("lone").cpu("4").build());
    assert_eq!(acts(&mut leader, 301), "lone");
}

#[test]
fn a_new_leader_finishes_a_part_bound_gang_first() {
    let group = Labels.group("g", 3);
    let part_bound =
        vec![group.pod(0).cpu("4").on("n0").build(), group.pod(1).cpu("4").build(), group.pod(2).cpu("4").build()];
    let mut leader = leader(3, &[Labels.group("earlier", 2).whole(whole_node), lone("stranger", "4", ""), part_bound]);
    assert_eq!(acts(&mut leader, 20), "g-1, g-2");
}

#[test]
fn a_member_whose_binding_fails_keeps_its_room() {
    let mut leader = leader(2, &[Labels.group("g", 2).whole(whole_node), lone("stranger", "4", "")]);
    let mut binding = leader.jobs_until(0).remove(1);
    for second in (12..120).step_by(12) {
        leader.complete(binding, Err(refusal(403)));
        let question = leader.jobs_until(0).remove(0);
        let unbound = Labels.group("g", 2).pod(1).set("metadata.uid", "g-1").build();
        leader.complete(question, Ok(Some(std::sync::Arc::new(serde_json::from_value(unbound).unwrap()))));
        [binding] = leader.jobs_until(second).try_into().unwrap();
        assert!(matches!(&binding, Job::Bind { pod, .. } if pod.meta.name == "g-1"));
    }
}

#[test]
fn the_room_of_a_member_that_has_gone_waits_a_while_for_its_replacement() {
    let group = Labels.group("g", 2);
    let without_a_member = || {
        let running = Vec::from_iter((0..2).map(|number| group.pod(number).cpu("4").on(&format!("n{number}")).build()));
        let mut leader = leader(2, &[running, lone("stranger", "4", "")]);
        leader.delete_pod("g-1");
        assert_eq!(acts(&mut leader, 5), "");
        leader
    };
    let mut replaced = without_a_member();
    replaced.observe(group.pod(2).cpu("4").build());
    assert_eq!(acts(&mut replaced, 60), "g-2");
    assert_eq!(acts(&mut without_a_member(), 30), "stranger");
    let mut succeeded = without_a_member();
    succeeded.observe(group.pod(1).set("kind", "SucceededPod").build());
    assert_eq!(acts(&mut succeeded, 7), "stranger");
}

#[test]
fn a_gang_that_has_lost_a_member_gets_the_next_room_before_a_stranger() {
    let group = Volcano.group("g", 2);
    let running = vec![group.object().unwrap(), group.pod(0).cpu("4").on("n0").build()];
    let mut leader = leader(2, &[running, lone("other", "4", "n1"), lone("stranger", "4", "")]);
    assert_eq!(acts(&mut leader, 1), "");
    leader.observe(group.pod(1).cpu("4").build());
    assert_eq!(acts(&mut leader, 2), "");
    leader.delete_pod("other");
    assert_eq!(acts(&mut leader, 20), "g-1");
}

#[test]
fn a_big_gang_does_not_starve_behind_small_pods() {
    let small = Vec::from_iter((0..4).map(|number| lone(&format!("small-{number}"), "2", &format!("n{}", number / 2))))
        .concat();
    let mut leader = leader(2, &[small, Volcano.group("g", 2).whole(whole_node)]);
    let mut bound = Vec::new();
    // Every 25 seconds one small pod ends, and another comes.
    for number in 0..6 {
        bound.push(acts(&mut leader, 25 * number + 25));
        leader.delete_pod(&format!("small-{number}"));
        leader.observe(pod(&format!("small-{}", number + 4)).cpu("2").build());
    }
    bound.push(acts(&mut leader, 200));
    assert_eq!(bound, ["", "small-4", "small-5", "", "", "", "g-0, g-1"]);
}

#[test]
fn neither_a_group_of_small_pods_nor_plain_ones_starve_a_driver_or_a_gang() {
    let service = Volcano.group("small", 1);
    let driver = Volcano.group("g", 1).with("minResources", json!({"cpu": "8"})).whole(|pod| pod.cpu("1"));
    for (big, expected) in [(driver, "g-0"), (Labels.group("g", 2).whole(whole_node), "g-0, g-1")] {
        let small =
            Vec::from_iter((0..4).map(|number| service.pod(number).cpu("2").on(&format!("n{}", number / 2)).build()));
        let mut leader = leader(2, &[Vec::from_iter(service.object()), small, big]);
        let mut bound = acts(&mut leader, 70);
        for number in 0..4 {
            leader.delete_pod(&format!("small-{number}"));
            leader.observe(if number == 0 { service.pod(4) } else { pod(&format!("plain-{number}")) }.cpu("2").build());
            bound += &acts(&mut leader, 90 + 20 * number);
        }
        assert_eq!(bound, expected);
    }
}

#[test]
fn room_that_is_held_in_vain_is_given_up_for_a_while() {
    let mut leader = leader(2, &[lone("for-ever", "2", "n0"), Labels.group("g", 2).whole(whole_node)]);
    assert_eq!(acts(&mut leader, 70), "");
    leader.observe(pod("late").cpu("4").build());
    assert_eq!([650, 670].map(|second| acts(&mut leader, second)), ["", "late"]);
}

#[test]
fn drivers_do_not_fill_the_room_of_their_executors() {
    let job = |name| Volcano.group(name, 1).with("minResources", json!({"cpu": "4"}));
    let drivers = ["a", "b", "c", "d"].map(|name| job(name).whole(|driver| driver.cpu("1")));
    let mut leader = leader(1, &drivers);
    assert_eq!(acts(&mut leader, 1), "a-0");
    leader.observe(job("a").pod(1).cpu("3").build());
    assert_eq!(acts(&mut leader, 2), "a-1");
    ["a-0", "a-1"].into_iter().for_each(|name| leader.delete_pod(name));
    assert_eq!(acts(&mut leader, 20), "b-0");
}

#[test]
fn a_whole_gang_is_evicted_once_though_an_eviction_fails_and_no_stranger_takes_its_room() {
    let old = Labels.group("old", 3);
    let running = Vec::from_iter((0..3).map(|number| old.pod(number).cpu("4").on(&format!("n{number}")).build()));
    let urgent = Labels.group("g", 2).whole(|pod| pod.cpu("4").set("spec.priority", 10));
    let mut leader = leader(3, &[running, urgent, lone("x", "4", ""), lone("y", "4", "")]);
    let evictions = leader.jobs_until(0);
    assert_eq!(evictions.len(), 3);
    evictions
        .into_iter()
        .zip([Ok(None), Ok(None), Err(refusal(500))])
        .for_each(|(job, outcome)| leader.complete(job, outcome));
    let [again] = leader.jobs_until(5).try_into().unwrap();
    leader.complete(again, Ok(None));
    assert_eq!(acts(&mut leader, 90), "");
    let bound = [0, 1, 2].map(|number| {
        leader.delete_pod(&format!("old-{number}"));
        acts(&mut leader, 110 + 20 * number)
    });
    let mut bound = Vec::from_iter(bound.iter().flat_map(|names| names.split(", ")).filter(|name| !name.is_empty()));
    bound.sort();
    assert!(matches!(bound[..], ["g-0", "g-1", "x" | "y"]), "{bound:?}");
}

#[test]
fn a_native_groups_condition_is_written_once_for_each_version_and_keeps_those_of_others() {
    let mut objects = Native.group("g", 2).whole(whole_node);
    objects[0]["status"] = json!({"conditions": [{"type": "Other", "status": "True"}]});
    let mut leader = leader(1, &[objects.clone()]);
    let [Job::Patch(patch)] = &leader.jobs_until(15)[..] else { panic!("not one patch") };
    assert_eq!(leader.jobs_until(30).len(), 1, "a patch that has no effect is sent again");
    let conditions = &patch.body["status"]["conditions"];
    assert_eq!((&conditions[0]["type"], &conditions[1]["reason"]), (&json!("Other"), &json!("Unschedulable")));

    (objects[0]["status"], objects[0]["metadata"]["resourceVersion"]) = (patch.body["status"].clone(), json!("2"));
    leader.observe(objects.remove(0));
    leader.observe(node("n1").build());
    let Some(Job::Patch(patch)) = leader.jobs_until(45).pop() else { panic!("no patch") };
    assert_eq!(patch.body["status"]["conditions"][1]["status"], "True");
}
