//! Faults between saihai and a real API server. `docs/reliability.md` lists them.

use std::collections::BTreeMap;
use std::time::Duration;

use saihai_testbed::{
    Break, Client, ControlPlane, Fault, Proxy, Requests, SCHEDULER, node, node_path, pod, pod_path, wait_until,
};
use serde_json::json;

use crate::support::Scheduler;

const NODES: usize = 10;

/// A cluster that its pods fill exactly, so that one leaked reservation leaves a pod Pending.
struct Rig {
    proxy: Proxy,
    plane: ControlPlane,
}

impl Rig {
    fn new() -> Self {
        let plane = ControlPlane::start();
        plane.client().create_all((0..NODES).map(|index| node(&format!("n{index}")).build()));
        Self { proxy: plane.proxy(), plane }
    }

    fn api(&self) -> &Client {
        self.plane.client()
    }

    fn scheduler(&self) -> Scheduler {
        Scheduler::with_kubeconfig(&self.plane.kubeconfig_via(&self.proxy, SCHEDULER), &["--leader-elect=false"])
    }

    /// For each node, one pod of each of four applications that never share a node with their own kind.
    fn create_backlog(&self) {
        let app = |index: usize| format!("app-{}", index % 4);
        self.api().create_all((0..4 * NODES).map(|index| {
            pod(&format!("p{index}")).cpu("1").label("app", &app(index)).one_per_node("app", &app(index)).build()
        }));
    }

    /// Waits for every pod to be bound, checks where, and empties the cluster.
    #[track_caller]
    fn check(&self, scheduler: &Scheduler) {
        self.api().wait_all_bound();
        let mut apps: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for pod in self.api().list("/api/v1/pods") {
            assert_eq!(pod["status"]["conditions"][0]["status"], "True", "{pod}");
            apps.entry(pod["spec"]["nodeName"].to_string())
                .or_default()
                .push(pod["metadata"]["labels"]["app"].as_str().unwrap().into());
        }
        for (node, mut apps) in apps {
            apps.sort();
            assert_eq!(apps, ["app-0", "app-1", "app-2", "app-3"], "on {node}");
        }
        wait_until("nothing to be assumed", || scheduler.metric("saihai_assumed_pods", &[]) == 0.0);
        assert!(self.api().request("DELETE", "/api/v1/namespaces/default/pods", None).is_success());
    }
}

#[test]
fn bindings_that_fail_or_lose_their_reply() {
    let rig = Rig::new();
    let scheduler = rig.scheduler();
    let faults = [
        Fault::TooManyRequests { retry_after_seconds: 1 },
        Fault::Status(500),
        Fault::Status(503),
        Fault::Status(409),
        Fault::LoseRequest,
        Fault::LoseReply,
    ];
    for fault in faults {
        let rule = rig.proxy.inject(Requests::bindings().after(5).times(8), fault);
        rig.create_backlog();
        rig.check(&scheduler);
        assert_eq!(rule.hits(), 8);
    }
    assert!(scheduler.metric("saihai_bind_errors_total", &[]) >= 48.0);
}

#[test]
fn watches_that_expire_or_close_while_changes_are_missed() {
    let rig = Rig::new();
    let scheduler = rig.scheduler();
    for how in [Break::Expire, Break::Close] {
        rig.create_backlog();
        rig.api().wait_all_bound();
        let lag = rig.proxy.inject(Requests::watches("/pods"), Fault::HoldEvents);
        assert!(rig.api().request("DELETE", "/api/v1/namespaces/default/pods", None).is_success());
        rig.create_backlog();
        rig.proxy.break_watches("/pods", how);
        lag.lift();
        rig.check(&scheduler);
    }
    assert!(rig.proxy.seen(&Requests::lists("/pods")).len() >= 2);
}

#[test]
fn a_watch_that_goes_silent() {
    let rig = Rig::new();
    let scheduler = rig.scheduler();
    rig.proxy.wait_seen(&Requests::watches("/pods"), 1);
    rig.proxy.break_watches("/pods", Break::Silence);
    rig.create_backlog();
    saihai_testbed::wait_for_within(Duration::from_secs(90), "a new watch", || {
        rig.api().node_of("p0").ok_or_else(String::new)
    });
    rig.check(&scheduler);
}

#[test]
fn an_api_server_restart_and_a_kill_in_the_middle_of_a_backlog() {
    let rig = Rig::new();
    let scheduler = rig.scheduler();
    let hold = rig.proxy.inject(Requests::bindings().after(10), Fault::Hold);
    rig.create_backlog();
    hold.wait_hits(5);
    rig.plane.stop_api_server();
    hold.lift();
    rig.plane.restart_api_server();
    rig.check(&scheduler);

    let hold = rig.proxy.inject(Requests::bindings().after(10).times(20), Fault::HoldReply);
    rig.create_backlog();
    hold.wait_hits(20);
    scheduler.kill();
    rig.proxy.heal();
    rig.check(&rig.scheduler());
}

#[test]
fn a_pod_replaced_and_a_node_removed_while_binding() {
    let rig = Rig::new();
    let (api, scheduler) = (rig.api(), rig.scheduler());
    let hold = rig.proxy.inject(Requests::binding_of("p0").times(1), Fault::Hold);
    api.create(&pod("p0").cpu("4"));
    hold.wait_hits(1);
    api.delete(&pod_path("p0"));
    rig.create_backlog();
    hold.lift();
    rig.check(&scheduler);

    api.create(&node("doomed").cpu("64"));
    let refuse = rig.proxy.inject(Requests::binding_of("p0"), Fault::Status(503));
    rig.api().create(&pod("p0").cpu("32"));
    refuse.wait_hits(1);
    api.delete(&node_path("doomed"));
    assert!(api.wait_unschedulable("p0").starts_with("0/10 nodes are available: 10 Insufficient cpu."));
    refuse.lift();
    api.delete(&pod_path("p0"));
    rig.create_backlog();
    rig.check(&scheduler);
}

#[test]
fn an_object_that_cannot_be_decoded_still_takes_up_room() {
    let rig = Rig::new();
    let api = rig.api();
    let corrupt = |name: &str| {
        rig.proxy.inject(
            Requests::any("/pods"),
            Fault::Corrupt { name: name.into(), pointer: "/spec/tolerations".into(), value: json!(7) },
        )
    };
    let _rules = [corrupt("odd-running"), corrupt("odd-pending")];
    api.create_all([pod("odd-running").cpu("4").on("n0").build(), pod("odd-pending").build()]);
    let scheduler = rig.scheduler();
    api.create_all([
        pod("fine").build(),
        pod("blocked").cpu("1").node_selector("kubernetes.io/hostname", "n0").build(),
    ]);
    api.wait_bound("fine");
    assert!(api.wait_unschedulable("blocked").contains("1 Insufficient cpu"));
    assert_eq!(scheduler.metric("saihai_unreadable_objects_total", &[]), 2.0);
}
