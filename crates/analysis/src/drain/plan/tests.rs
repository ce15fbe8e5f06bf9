//! Each node has 4 CPUs.

use serde_json::{Value, json};

use super::{Pace, Plan};
use crate::testing::{budget, deployment, spread_over_zones, template, workload, world, zoned_nodes};

fn plan(nodes: &[&str], objects: &[Value], surge: Option<usize>, max_unavailable: usize) -> Plan {
    let all = ["kubernetes.io/hostname".parse().unwrap()];
    world(&[&zoned_nodes(nodes), objects].concat()).plan_upgrade(&all, Pace { surge, max_unavailable }).unwrap()
}

fn waves(plan: &Plan) -> Vec<String> {
    plan.waves.iter().map(|wave| wave.drain.join(" ")).collect()
}

#[test]
fn a_wave_takes_the_zones_in_turn_and_no_more_nodes_than_can_be_spared() {
    let nodes = ["a1", "a2", "b1", "b2"];
    let web = deployment(&template("web", "2"), &nodes);
    assert_eq!(waves(&plan(&nodes, &web, Some(0), 2)), ["a1 b1", "a2 b2"]);
    let greedy = plan(&nodes, &web, Some(0), 4);
    assert!(greedy.complete && greedy.waves.iter().all(|wave| wave.drain.len() <= 2), "{greedy:?}");
}

#[test]
fn a_full_pool_needs_a_surge_and_its_daemons_come_with_each_new_node() {
    let agent = workload("DaemonSet", &template("agent", "500m"), json!({}));
    let objects = [deployment(&template("web", "3"), &["a1", "a2"]), vec![agent]].concat();
    let without = plan(&["a1", "a2"], &objects, Some(0), 1);
    assert_eq!((without.stuck.len(), without.least_surge), (2, Some(1)));
    assert_eq!(without.obstacles[0].object, "Deployment default/web");
    let least = plan(&["a1", "a2"], &objects, None, 1);
    assert_eq!((least.complete, least.surge, waves(&least)), (true, 1, vec!["a1".into(), "a2".into()]));
    assert!(least.waves.iter().all(|wave| wave.replace == wave.drain && wave.remove == wave.drain));
}

#[test]
fn pods_that_are_spread_unevenly_need_a_new_node_in_another_zone() {
    let web = deployment(&spread_over_zones(template("web", "3")), &["a1", "a2"]);
    let objects = [zoned_nodes(&["a1", "a2", "b1"]), web, deployment(&template("other", "3"), &["b1"])].concat();
    let some = ["a1", "b1"].map(|node| node.parse().unwrap());
    let found = world(&objects).plan_upgrade(&some, Pace { surge: None, max_unavailable: 0 }).unwrap();
    assert_eq!((found.least_surge, found.waves[0].replace.len()), (Some(2), 2), "{found:?}");
}

#[test]
fn a_budget_that_blocks_is_told_from_one_that_slows() {
    let nodes = ["a1", "a2", "a3"];
    let web = deployment(&template("web", "100m"), &["a1", "a1", "a2"]);
    let slowed = plan(&nodes, &[web.clone(), vec![budget("web", json!({"maxUnavailable": 1}))]].concat(), None, 1);
    assert_eq!((slowed.complete, &*slowed.slowing_budgets[0].name), (true, "web"));

    let blocked = plan(&nodes, &[web.clone(), vec![budget("web", json!({"minAvailable": 3}))]].concat(), None, 3);
    assert_eq!((waves(&blocked), blocked.least_surge, blocked.slowing_budgets.len()), (vec!["a3".into()], Some(0), 0));
    let [obstacle] = &blocked.obstacles[..] else { panic!("{blocked:?}") };
    assert_eq!((obstacle.blocks_for_ever, obstacle.nodes.len()), (true, 2));
    assert_eq!(obstacle.fix, "set maxUnavailable to 1; or use minAvailable: 3 with 4 replicas");

    let mut ailing = [web, vec![budget("web", json!({"minAvailable": 2}))]].concat();
    ailing[3]["status"]["conditions"][0]["status"] = json!("False");
    let waiting = world(&[zoned_nodes(&nodes), ailing].concat())
        .plan_upgrade(&["a1".parse().unwrap()], Pace { surge: None, max_unavailable: 1 })
        .unwrap();
    assert_eq!(waiting.obstacles[0].message, "it wants 2 pods to be ready, and with 2 has none to spare");
    assert!(!waiting.obstacles[0].blocks_for_ever);
}

#[test]
fn pods_that_wait_take_the_surge_first() {
    let objects =
        [deployment(&template("web", "3"), &["a1", "a2"]), vec![saihai_testbed::pod("waiting").cpu("3").build()]]
            .concat();
    let found = plan(&["a1", "a2"], &objects, Some(1), 0);
    assert_eq!((found.complete, found.waves.len()), (false, 0));
}
