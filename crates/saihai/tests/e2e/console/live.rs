//! Against a real API server, in good health and in bad.

use saihai_testbed::{ADMIN, ControlPlane, Fault, Requests};

use super::*;

fn walk(visit: &mut Visit) {
    let pages = [
        ("pods", "1 pending pod"),
        ("pod/default/large", "Nearest misses"),
        ("workloads", "default/idle"),
        ("workload/Deployment/default/idle", "Use against requests"),
        ("group/default/pair", "Gang default/pair"),
        ("cluster", "Group by"),
        ("node/first", "Labels"),
        ("search?find=LAR", "default/large"),
        ("what-if?action=add&target=first&count=1", "Pods still wait"),
        ("audit", "Idle capacity"),
        ("tune", "Nodes used"),
    ];
    for (page, wanted) in pages {
        visit.go(page).see(wanted);
    }
}

#[test]
fn a_slow_forbidden_or_failed_refresh_leaves_every_view_with_the_old_data() {
    let plane = ControlPlane::start();
    plane.client().create_all([node("first").cpu("4").build(), pod("large").cpu("9").build()]);
    let labels = json!({"app": "idle"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("idle").build()["spec"]});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    let metadata = json!({"name": "idle", "namespace": "default"});
    plane.client().create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}));
    plane.client().create_all(["left", "right"].map(|name| {
        let member = pod(name).label("pod-group.scheduling.sigs.k8s.io/name", "pair");
        member.label("pod-group.scheduling.sigs.k8s.io/min-available", "2").on("first").build()
    }));
    let proxy = plane.proxy();
    let mut visit = Visit::start(&["--kubeconfig", plane.kubeconfig_via(&proxy, ADMIN).to_str().unwrap()]);
    visit.inspect("Insufficient cpu", "live");
    visit.go("cost").see("There is no trend");

    plane.client().create_all([node("late").cpu("4").build()]);
    let hold = proxy.inject(Requests::lists("/pods"), Fault::Hold);
    visit.press("#source button").see("this is the old data");
    hold.wait_hits(1);
    walk(&mut visit);
    visit.go("cluster").see("1 node,");
    hold.lift();
    visit.see("late");

    let refusal = proxy.inject(Requests::lists("/pods"), Fault::Status(403));
    assert!(visit.press("#source button").inspect("the refresh failed", "forbidden").contains("pods"));
    walk(&mut visit);
    refusal.lift();

    let refusal = proxy.inject(Requests::lists("/nodes"), Fault::Status(403));
    let mut limited = Visit::start(&["--kubeconfig", plane.kubeconfig_via(&proxy, ADMIN).to_str().unwrap()]);
    for (page, wanted) in [
        ("pods", "whether it fits is unknown"),
        ("pod/default/large", "no scheduler has said why"),
        ("cluster", "You may not list the nodes"),
        ("cost", "this question needs them"),
        ("audit", "no all-clear"),
        ("what-if?action=scale&target=default/deployment/idle&count=1", "this question needs them"),
    ] {
        limited.go(page).see(wanted);
    }
    drop(limited);
    refusal.lift();

    plane.stop_api_server();
    visit.press("#source button").see("the refresh failed");
    visit.browser.open("about:blank");
    visit.browser.open(&visit.url);
    visit.see("the refresh failed");
    walk(&mut visit);
}
