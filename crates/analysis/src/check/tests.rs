//! Each node has 4 CPUs.

use saihai_config::Config;
use saihai_manifests::Loader;
use saihai_testbed::{pod, priority_class};
use serde_json::{Value, json};

use super::{Comparison, Outcome, Runs};
use crate::testing::{budget, deployment, nodes, policy, running, template, workload};
use crate::{WhatIf, World};

/// Each as `rule object line`. The change has one object on each line.
fn check(baseline: &[Value], change: &[Value]) -> Vec<String> {
    let mut loader = Loader::default();
    loader.add_stream("cluster.json", json!([nodes(&["a", "b", "c"]), baseline]).to_string().as_bytes());
    let mut changed = loader.fork();
    changed.add_stream("change.json", change.iter().map(|object| format!("{object}\n")).collect::<String>().as_bytes());
    let [before, mut after] = [loader, changed].map(|loader| loader.finish().unwrap());
    let runs = &Runs::take_from(&mut after);
    let change = &std::mem::take(&mut after.change);
    let outcome = |dump| Outcome::of(World::new(dump, &Config::default(), &WhatIf::default(), 0).unwrap());
    let (before, after) = (&mut outcome(before), &mut outcome(after));
    let found = Comparison { before, after, change, runs }.regressions(&["pool-idle".into()]).unwrap();
    found.into_iter().map(|own| format!("{} {} {}", own.rule, own.object, own.location.unwrap().line)).collect()
}

fn web(cpu: &str, replicas: usize) -> Value {
    workload("Deployment", &template("web", cpu), json!({"replicas": replicas}))
}

#[test]
fn what_was_wrong_before_fails_no_change() {
    let mut stuck = workload("Deployment", &template("huge", "40"), json!({"replicas": 2}));
    let manifest = stuck.clone();
    stuck["metadata"]["uid"] = json!("huge");
    let strict = budget("web", json!({"maxUnavailable": 0}));
    let baseline =
        [deployment(&template("web", "1"), &["a", "a"]), vec![stuck, strict, pod("lost").cpu("9").build()]].concat();
    assert_eq!(check(&baseline, &[web("900m", 2), manifest.clone()]), [""; 0]);
    let mut larger = manifest;
    larger["spec"]["replicas"] = json!(3);
    assert_eq!(check(&baseline, &[web("1", 2), larger]), ["rollout-stuck Deployment default/huge 2"]);
}

#[test]
fn each_kind_of_harm_is_found_at_its_manifest() {
    let baseline = deployment(&template("web", "1"), &["a", "b"]);
    let quota = policy("ResourceQuota", json!({"hard": {"pods": "2"}}));
    let mut misspelt = web("1", 2);
    misspelt["spec"]["template"]["spec"]["toleration"] = json!([]);
    assert_eq!(check(&baseline, &[quota, web("1", 3)])[0], "pod-refused Deployment default/web 2");
    assert_eq!(check(&baseline, &[web("5", 2)])[0], "rollout-stuck Deployment default/web 1");
    assert_eq!(check(&baseline, &[pod("big").cpu("5").build()]), ["pod-pending Pod default/big 1"]);
    assert_eq!(check(&baseline, &[misspelt]), ["field-ignored Deployment default/web 1"]);
    assert_eq!(
        check(&baseline, &[web("1", 2), budget("web", json!({"minAvailable": "100%"}))]),
        ["node-undrainable Deployment default/web 2", "budget-allows-nothing PodDisruptionBudget default/web 2"]
    );
    let elsewhere = workload("CronJob", &template("x", "1"), json!({}));
    let cron = json!({"kind": "CronJob", "apiVersion": "batch/v1", "metadata": elsewhere["metadata"], "spec": {
        "suspend": true, "jobTemplate": {"spec": {"template": {"spec": template("x", "1").node_selector("pool", "gone")["spec"]}}},
    }});
    assert_eq!(check(&baseline, &[cron]), ["selector-matches-no-node CronJob default/x 1"]);
}

#[test]
fn a_preemption_is_laid_at_the_door_of_the_preemptor() {
    let baseline = [deployment(&template("web", "3"), &["a", "b", "c"]), vec![priority_class("high", 100)]].concat();
    let urgent = workload("Deployment", &template("urgent", "2").priority_class("high"), json!({}));
    let found = check(&baseline, &[budget("other", json!({"minAvailable": 0})), urgent]);
    assert_eq!(found[..2], ["rollout-stuck Deployment default/web 2", "pod-preempted Deployment default/urgent 2"]);
}

#[test]
fn a_workload_that_was_short_may_not_lose_the_pods_that_it_has() {
    let baseline = running(&web("3", 8), &["a", "b", "c"]);
    let mut change = web("30", 4);
    change["spec"]["strategy"] = json!({"type": "Recreate"});
    assert_eq!(check(&baseline, &[change]), ["rollout-stuck Deployment default/web 1"]);
}

#[test]
fn a_new_obstacle_counts_on_a_node_that_lacked_only_room() {
    let baseline = deployment(&template("web", "3"), &["a", "b", "c"]);
    let found = check(&baseline, &[policy("ResourceQuota", json!({"hard": {"pods": "0"}}))]);
    assert_eq!(found, ["node-undrainable Deployment default/web 1"]);
}

#[test]
fn jobs_and_hooks_are_tried_one_pod_at_a_time() {
    let baseline = deployment(&template("web", "1"), &["a", "b"]);
    let job = |name: &str, cpu: &str| workload("Job", &template(name, cpu), json!({"parallelism": 20}));
    let test = pod("test").cpu("4").annotation("helm.sh/hook", "test").build();
    assert_eq!(check(&baseline, &[job("one", "4"), job("two", "4"), test]), [""; 0]);
    assert_eq!(check(&baseline, &[job("one", "4"), job("two", "5")]), ["pod-pending Job default/two 2"]);
}

#[test]
fn a_template_that_waits_for_a_deletion_is_tried_all_the_same() {
    let set = |cpu| workload("StatefulSet", &template("db", cpu), json!({"updateStrategy": {"type": "OnDelete"}}));
    assert_eq!(check(&running(&set("1"), &["a"]), &[set("4")]), [""; 0]);
    assert_eq!(
        check(&running(&set("1"), &["a"]), &[set("5")]),
        ["node-undrainable StatefulSet default/db 1", "pod-pending StatefulSet default/db 1"]
    );
}

#[test]
fn a_new_image_is_not_blamed_for_where_its_pods_land() {
    for seed in 0..30 {
        let mut random = saihai_testbed::generate::Generator::new(seed).0;
        let mut app = |name: &str| {
            let nodes = [(); 2].map(|()| ["a", "b", "c"][random.usize(..3)]);
            let pods = template(name, ["300m", "700m", "900m"][random.usize(..3)]);
            let manifest = workload("Deployment", &pods, json!({"replicas": 2, "strategy": {"type": "Recreate"}}));
            (running(&manifest, &nodes), manifest)
        };
        let (baseline, mut manifests): (Vec<_>, Vec<_>) =
            ["p", "q", "r", "s", "t", "u"].map(&mut app).into_iter().unzip();
        manifests[0]["spec"]["template"]["spec"]["containers"][0]["image"] = json!("next");
        assert_eq!(check(&baseline.concat(), &manifests), [""; 0], "seed {seed}");
    }
}

#[test]
fn the_jobs_of_a_gang_are_tried_together() {
    let gang = |min_members, workers: usize| {
        let group = saihai_testbed::gangs::Dialect::Labels.group("g", min_members);
        let job = |name, width| workload("Job", &group.member(template(name, "4")), json!({"parallelism": width}));
        check(&[], &[job("launcher", 1), job("worker", workers)]).len()
    };
    assert_eq!([gang(3, 2), gang(4, 3), gang(3, 1)], [0, 2, 2]);
}
