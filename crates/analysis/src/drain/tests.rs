//! Each node has 4 CPUs.

use saihai_testbed::generate::Generator;
use saihai_testbed::{PodBuilder, node, pod};
use serde_json::{Value, json};

use super::{Drain, Fate};
use crate::testing::{deployment, nodes, policy, running, template, workload, world, world_with};
use crate::{Error, NodeQuery, Warning, WhatIf};

fn query(text: &str) -> NodeQuery {
    text.parse().unwrap()
}

/// Drains `a`, beside which there is `b`.
fn drain_a(objects: &[Value]) -> Drain {
    world(&[&nodes(&["a", "b"]), objects].concat()).drain(&[query("a")]).unwrap().drains.remove(0)
}

fn fates(drain: &Drain) -> Vec<Fate> {
    assert_eq!(drain.safe, drain.pods.iter().all(|pod| pod.outcome.is_harmless()), "{drain:?}");
    drain.pods.iter().map(|pod| pod.outcome).collect()
}

fn budget(app: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": app}});
    let mut budget = policy("PodDisruptionBudget", spec);
    budget["metadata"]["name"] = app.into();
    budget
}

#[test]
fn a_replacement_that_does_not_fit_blocks_the_next_eviction() {
    let with_free_cpus = |free: u8| {
        let filler = pod("filler").cpu(&(4 - free).to_string()).on("b").build();
        let one_at_a_time = budget("web", json!({"maxUnavailable": 1}));
        fates(&drain_a(&[deployment(&template("web", "1"), &["a", "a"]), vec![filler, one_at_a_time]].concat()))
    };
    assert_eq!(with_free_cpus(2), [Fate::Moves, Fate::Moves]);
    assert_eq!(with_free_cpus(0), [Fate::Unschedulable, Fate::Blocked]);
}

#[test]
fn a_budgets_stored_status_stands_where_it_is_stricter() {
    let with_allowed = |allowed: u8| {
        let mut stored = budget("web", json!({"minAvailable": 1}));
        stored["metadata"]["uid"] = "budget".into();
        stored["status"] = json!({
            "observedGeneration": 1, "expectedPods": 2, "desiredHealthy": 1,
            "currentHealthy": 1 + allowed, "disruptionsAllowed": allowed,
        });
        fates(&drain_a(&[deployment(&template("web", "1"), &["a", "b"]), vec![stored]].concat()))
    };
    assert_eq!(with_allowed(1), [Fate::Moves]);
    assert_eq!(with_allowed(0), [Fate::Blocked]);
}

#[test]
fn a_job_survives_an_eviction_only_if_its_policy_lets_it() {
    let ignoring = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    let failing = json!({"rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}]});
    for (spec, expected) in [
        (json!({}), Fate::Moves),
        (json!({"podFailurePolicy": failing}), Fate::NotReplaced),
        (json!({"backoffLimit": 0}), Fate::NotReplaced),
        (json!({"backoffLimit": 0, "podFailurePolicy": ignoring}), Fate::Moves),
    ] {
        let job = workload("Job", &template("batch", "1"), spec.clone());
        assert_eq!(fates(&drain_a(&running(&job, &["a"]))), [expected], "{spec}");
    }
}

#[test]
fn a_pod_that_names_its_node_comes_back_and_one_with_a_finalizer_never_goes() {
    assert_eq!(fates(&drain_a(&deployment(&template("web", "1").on("a"), &["a"]))), [Fate::ComesBack]);

    let mut held = deployment(&template("web", "1"), &["a"]);
    held[1]["metadata"]["finalizers"] = json!(["example.com/backup"]);
    assert_eq!(fates(&drain_a(&held)), [Fate::Blocked]);
    held[1]["status"]["phase"] = "Succeeded".into();
    assert_eq!(fates(&drain_a(&held[1..])), [Fate::Blocked]);
}

#[test]
fn a_replacement_comes_from_the_template_and_the_classes_of_today() {
    let mut grown = running(&workload("ReplicaSet", &template("web", "1"), json!({})), &["a"]);
    grown[0]["spec"]["template"]["spec"] = template("web", "40")["spec"].clone();
    assert_eq!(fates(&drain_a(&grown)), [Fate::Unschedulable]);

    let mut other_class = saihai_testbed::priority_class("low", 1);
    other_class["metadata"]["uid"] = "low".into();
    let classless = deployment(&template("web", "1").priority_class("deleted"), &["a"]);
    assert_eq!(fates(&drain_a(&classless)), [Fate::Moves]);
    assert_eq!(fates(&drain_a(&[classless, vec![other_class]].concat())), [Fate::NotReplaced]);
}

#[test]
fn no_budget_keeps_a_pod_that_cannot_start() {
    let mut broken = deployment(&template("web", "1"), &["a"]);
    let containers = json!([{"state": {"waiting": {"reason": "ErrImagePull"}}}]);
    broken[1]["status"] = json!({"phase": "Pending", "containerStatuses": containers});
    broken.push(budget("web", json!({"minAvailable": 1})));
    assert_eq!(fates(&drain_a(&broken)), [Fate::Moves]);
}

#[test]
fn a_replacement_that_a_quota_refuses_is_not_made() {
    let quota = policy("ResourceQuota", json!({"hard": {"pods": 1}}));
    let drain = drain_a(&[deployment(&template("web", "1"), &["a", "b"]), vec![quota]].concat());
    assert_eq!(fates(&drain), [Fate::NotReplaced]);
}

#[test]
fn the_loss_of_an_empty_dir_is_named() {
    let cached = template("web", "1").push("spec.volumes", json!({"name": "cache", "emptyDir": {}}));
    assert!(drain_a(&deployment(&cached, &["a"])).pods[0].loses_empty_dir);
    assert!(!drain_a(&deployment(&template("web", "1"), &["a"])).pods[0].loses_empty_dir);
}

#[test]
fn manifests_are_placed_before_the_drain() {
    let web = workload("Deployment", &template("web", "3"), json!({"replicas": 2}));
    assert_eq!(fates(&drain_a(&[web])), [Fate::Unschedulable]);
}

#[test]
fn added_nodes_take_the_pods_and_are_never_drained() {
    let objects = [vec![node("a").label("pool", "old").build()], deployment(&template("web", "3"), &["a"])].concat();
    let mut world = world_with(&objects, &WhatIf { add_nodes: vec![(1, "a".into())], ..WhatIf::default() });
    let drain = world.drain(&[query("pool=old")]).unwrap().drains.remove(0);
    assert_eq!((fates(&drain), drain.nodes), (vec![Fate::Moves], vec!["a".into()]));
    assert!(matches!(world.drain(&[query("a-new-1")]), Err(Error::OnlyAddedNodes(_))));
}

#[test]
fn consolidation_leaves_the_nodes_that_an_annotation_keeps() {
    let objects = [
        vec![node("a").annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true").build()],
        nodes(&["b", "c", "d"]),
        deployment(&template("precious", "1").annotation("karpenter.sh/do-not-disrupt", "true"), &["b"]),
        deployment(
            &template("slow", "1").annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            &["c"],
        ),
        deployment(&template("web", "1"), &["d"]),
    ];
    let report = world(&objects.concat()).consolidate(&[]).unwrap();
    assert_eq!(Vec::from_iter(report.kept.iter().map(|node| node.name.as_str())), ["a", "b", "c"]);
    assert_eq!(Vec::from_iter(report.drains.iter().map(|drain| drain.name.as_str())), ["d"]);
}

/// A template that may keep its replicas apart, spread them, or hold them to a zone.
fn random_template(random: &mut Generator, app: &str) -> PodBuilder {
    let plain = template(app, random.pick(&["200m", "500m", "1", "1500m"]));
    let spread = json!({
        "topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": app}},
    });
    match random.0.u8(..6) {
        0 => plain.one_per_node("app", app),
        1 => plain.push("spec.topologySpreadConstraints", spread),
        2 => plain.node_selector("topology.kubernetes.io/zone", "east"),
        _ => plain,
    }
}

fn random_cluster(seed: u64) -> Vec<Value> {
    let mut random = Generator::new(seed);
    let mut objects = Vec::new();
    for number in 0..random.0.u8(4..12) {
        let sized = node(&format!("n{number}")).cpu(random.pick(&["2", "4", "8"]));
        objects.push(sized.zone(random.pick(&["east", "west"])).build());
    }
    for app in (0..random.0.u8(3..10)).map(|number| format!("app{number}")) {
        let spec = json!({"replicas": random.0.u8(1..5)});
        objects.push(workload(random.pick(&["Deployment", "StatefulSet"]), &random_template(&mut random, &app), spec));
        if random.odds(40) {
            objects.push(budget(&app, random.pick(&[json!({"maxUnavailable": 1}), json!({"minAvailable": 2})])));
        }
    }
    objects
}

#[test]
fn the_list_from_consolidation_is_safe_to_drain() {
    let mut lists_of_several = 0;
    for seed in 0..200 {
        let objects = random_cluster(seed);
        let drains = world(&objects).consolidate(&[]).unwrap().drains;
        let list: Vec<NodeQuery> = drains.iter().map(|drain| query(&drain.name)).collect();
        lists_of_several += usize::from(list.len() > 1);
        if !list.is_empty() {
            let together = world(&objects).drain(&list).unwrap().drains.remove(0);
            assert!(together.safe, "seed {seed}: {together:?}");
        }
    }
    assert!(lists_of_several >= 100, "only {lists_of_several} clusters had several nodes to spare");
}

#[test]
fn only_an_unsafe_drain_with_many_stuck_replacements_is_hurried() {
    let is_hurried = |replicas: usize, pods_on_c: &str| {
        let roomy = |name: &str, pods: &str| node(name).resource("pods", pods).build();
        let homes = [["a"].repeat(replicas / 2), ["b"].repeat(replicas / 2)].concat();
        let cluster = [
            vec![roomy("a", "110"), roomy("b", "110"), roomy("c", pods_on_c)],
            deployment(&template("web", "1m"), &homes),
        ];
        let report = world(&cluster.concat()).drain(&[query("a"), query("b")]).unwrap();
        let stuck = fates(&report.drains[0]).into_iter().filter(|fate| *fate == Fate::Unschedulable).count();
        assert_eq!(stuck, replicas.saturating_sub(pods_on_c.parse().unwrap()));
        report.preamble.warnings.iter().any(|warning| matches!(warning, Warning::HurriedDrain(_)))
    };
    assert!(!is_hurried(100, "1") && !is_hurried(220, "220"));
    assert!(is_hurried(220, "1"));
}
