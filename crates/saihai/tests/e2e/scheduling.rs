//! `saihai run` on a real API server, under the stock scheduler's role.

use std::time::{Duration, Instant};

use saihai_testbed::{
    ControlPlane, SCHEDULER, node, node_path, pod, pod_path, priority_class, stays_true, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::support::{Scheduler, saihai};

fn event(plane: &ControlPlane, pod: &str, reason: &str) -> Value {
    wait_for(reason, || {
        plane.client().events_of(pod).into_iter().find(|event| event["reason"] == reason).ok_or_else(String::new)
    })
}

#[test]
fn binds_reports_and_wakes() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.create_all([
        node("n1").build(),
        pod("theirs").cpu("3").scheduler("other").on("n1").build(),
        pod("foreign").scheduler("other").build(),
    ]);
    api.create(&pod("gated").push("spec.schedulingGates", json!({"name": "example.com/wait"})));
    let scheduler = Scheduler::start(&plane);
    api.create(&pod("small").cpu("1"));
    assert_eq!(api.wait_bound("small"), "n1");
    assert_eq!(event(&plane, "small", "Scheduled")["message"], "Successfully assigned default/small to n1");

    let message = "0/1 nodes are available: 1 Insufficient cpu. no new claims to deallocate, preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.";
    let replicas: Vec<String> = (0..20).map(|index| format!("large-{index}")).collect();
    api.create_all(replicas.iter().map(|name| pod(name).cpu("2").build()));
    replicas.iter().for_each(|name| assert_eq!(api.wait_unschedulable(name), message));
    assert_eq!(event(&plane, "large-7", "FailedScheduling")["message"], message);
    wait_until("the gauge", || scheduler.metric("scheduler_pending_pods", &[("queue", "unschedulable")]) == 20.0);

    api.delete(&pod_path("theirs"));
    api.create(&node("n2").cpu("38"));
    replicas.iter().for_each(|name| drop(api.wait_bound(name)));
    assert_eq!((api.node_of("gated"), api.node_of("foreign")), (None, None));
    api.patch(&pod_path("gated"), &json!({"spec": {"schedulingGates": null}}));
    api.wait_bound("gated");
    wait_until("the counter", || {
        scheduler.metric("scheduler_schedule_attempts_total", &[("result", "scheduled")]) == 22.0
    });
    assert!(scheduler.metric("scheduler_scheduling_algorithm_duration_seconds_sum", &[]) > 0.0);
    assert!(scheduler.terminate().success());
}

#[test]
fn preempts_around_a_budget_and_holds_the_room() {
    let plane = ControlPlane::start();
    let api = plane.client();
    let slow = |name: &str, node: &str| {
        pod(name).label("app", name).cpu("3").on(node).set("spec.terminationGracePeriodSeconds", 600).build()
    };
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b", "namespace": "default"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}});
    api.create_all([
        priority_class("high", 10),
        node("n1").build(),
        node("n2").build(),
        slow("guarded", "n1"),
        slow("victim", "n2"),
        budget,
    ]);
    let _scheduler = Scheduler::start(&plane);

    api.create(&pod("urgent").cpu("4").priority_class("high"));
    let victim =
        api.wait_until(&pod_path("victim"), "its deletion", |pod| pod["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(victim["status"]["conditions"][0]["reason"], "PreemptionByScheduler");
    api.wait_until(&pod_path("urgent"), "its nomination", |pod| pod["status"]["nominatedNodeName"] == "n2");
    event(&plane, "victim", "Preempted");
    api.create(&pod("sneak").cpu("1").node_selector("kubernetes.io/hostname", "n2"));
    api.wait_unschedulable("sneak");

    api.request("DELETE", &format!("{}?gracePeriodSeconds=0", pod_path("victim")), None);
    assert_eq!(api.wait_bound("urgent"), "n2");
    assert!(api.pod("guarded")["metadata"]["deletionTimestamp"].is_null() && api.node_of("sneak").is_none());
}

#[test]
fn a_set_rate_is_honoured() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.create_all((0..11).map(|index| pod(&format!("p{index}")).build()).chain([node("n1").build()]));
    let started = Instant::now();
    let _scheduler = Scheduler::with_config(&plane, &json!({"clientConnection": {"qps": 5, "burst": 1}}), &[]);
    api.wait_all_bound();
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[test]
fn evicts_for_taints_unless_they_go_in_time() {
    let plane = ControlPlane::start();
    let api = plane.client();
    let patient = |name: &str, node: &str| {
        pod(name)
            .on(node)
            .push(
                "spec.tolerations",
                json!({"key": "k", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 4}),
            )
            .build()
    };
    api.create_all([
        node("n1").build(),
        node("n2").build(),
        pod("hasty").on("n1").build(),
        pod("immune").on("n1").tolerate("k").build(),
        patient("late", "n1"),
        patient("spared", "n2"),
    ]);
    let _scheduler =
        Scheduler::with_kubeconfig(&plane.kubeconfig(SCHEDULER), &["--leader-elect=false", "--taint-eviction"]);
    for name in ["n2", "n1"] {
        api.patch(&node_path(name), &json!({"spec": {"taints": [{"key": "k", "effect": "NoExecute"}]}}));
    }
    api.wait_gone(&pod_path("hasty"));
    api.patch(&node_path("n2"), &json!({"spec": {"taints": null}}));
    assert!(api.find(&pod_path("late")).is_some());
    api.wait_gone(&pod_path("late"));
    stays_true("the others to stay", Duration::from_secs(1), || {
        api.find(&pod_path("spared")).is_some() && api.find(&pod_path("immune")).is_some()
    });
    assert_eq!(event(&plane, "spared", "TaintManagerEviction")["message"], "Cancelling deletion of Pod default/spared");
}

#[test]
fn a_policy_runs_and_its_conversion_suits_kube_scheduler() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.create_all([
        node("empty").build(),
        node("used").label("x", "y").build(),
        pod("old").cpu("2").on("used").build(),
    ]);
    let policy = plane.write("policy.json", r#"{"kind": "Policy", "predicates": [{"name": "PodFitsResources"}], "priorities": [{"name": "MostRequestedPriority", "weight": 2}]}"#);
    let converted = saihai(&["config", "convert", policy.to_str().unwrap(), "-o", "json"]).success().json();
    let theirs = plane.kube_scheduler(&converted);
    api.create(&pod("first").node_selector("left", "out"));
    assert_eq!(api.wait_bound("first"), "used");
    drop(theirs);

    let labelled = r#"{"kind": "Policy", "priorities": [{"name": "x", "weight": 1, "argument": {"labelPreference": {"label": "x", "presence": true}}}]}"#;
    let policy = plane.write("labelled.json", labelled);
    assert!(
        saihai(&["config", "convert", policy.to_str().unwrap()])
            .stderr
            .contains("no equivalent of the plugin NodeLabel")
    );
    let _ours =
        Scheduler::with_kubeconfig(&plane.kubeconfig(SCHEDULER), &["--policy-config-file", policy.to_str().unwrap()]);
    api.create(&pod("second"));
    assert_eq!(api.wait_bound("second"), "used");
}
