//! Gangs on a real API server. `SAIHAI_GROUP_CRDS=FOLDER` runs these with the projects' own definitions.

use std::time::Duration;

use saihai_testbed::gangs::{self, Dialect, Dialect::*, Group, OF_THE_PLUGIN, RACK, hyper_node, queue};
use saihai_testbed::{
    Client, ControlPlane, Fault, Proxy, Requests, SCHEDULER, node, pod, pod_path, priority_class, stays_true,
    wait_until,
};
use serde_json::{Value, json};

use crate::support::{Scheduler, saihai_on};

const RBAC: &str = "rbac.authorization.k8s.io";

struct Rig {
    proxy: Proxy,
    plane: ControlPlane,
}

impl Rig {
    /// Its nodes have 4 CPUs, and stand four in a rack. The scheduler has what the chart's role gives the plugin.
    fn new(node_count: usize) -> Self {
        let plane = ControlPlane::start();
        let api = plane.client();
        api.create_all(
            (0..node_count).map(|number| node(&format!("n{number}")).label(RACK, &format!("r{}", number / 4))),
        );
        let plugin = saihai_engine::gangs::REGISTRATION;
        let rule = |own: saihai_engine::Permission| json!({"apiGroups": [own.kind.group()], "resources": [own.resource()], "verbs": [own.verb.name()]});
        let (api_version, metadata) = (format!("{RBAC}/v1"), json!({"name": "gangs"}));
        let rules = Value::from_iter(plugin.optional_permissions().map(rule));
        api.create(&json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}));
        api.create(&json!({
            "apiVersion": api_version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "gangs"},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": SCHEDULER}],
        }));
        Self { proxy: plane.proxy(), plane }
    }

    fn api(&self) -> &Client {
        self.plane.client()
    }

    fn define_groups(&self) {
        self.api().create_all(gangs::definitions());
        // Finding the path of an object waits until its kind is served.
        let samples = [queue("q", json!({}), ""), hyper_node("h", 1, json!({}))].into_iter();
        let samples = samples.chain([Volcano, Coscheduling].into_iter().filter_map(|own| own.group("g", 1).object()));
        samples.for_each(|sample| drop(self.api().path_of(&sample)));
    }

    fn scheduler(&self) -> Scheduler {
        let fields = json!({
            "clientConnection": {"kubeconfig": self.plane.kubeconfig_via(&self.proxy, SCHEDULER)},
            "profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Gangs"}]}}}],
        });
        Scheduler::with_config(&self.plane, &fields, &[])
    }

    /// Of the pods whose names start so.
    fn nodes_of(&self, group: &str) -> Vec<String> {
        let pods = self.api().list("/api/v1/pods");
        let members =
            pods.iter().filter(|pod| pod["metadata"]["name"].as_str().unwrap().starts_with(&format!("{group}-")));
        let mut nodes = Vec::from_iter(members.filter_map(|pod| pod["spec"]["nodeName"].as_str().map(String::from)));
        nodes.sort();
        nodes
    }

    fn wait_for_phase(&self, group: &Group, phase: &str) -> Value {
        self.api()
            .wait_until(&self.api().path_of(&group.object().unwrap()), phase, |own| own["status"]["phase"] == phase)
    }

    /// One of six pods in each dialect, for room that takes eight. Their pods come in turns.
    fn create_rivals(&self, round: usize) -> [String; 3] {
        let name = |dialect: Dialect| format!("{dialect:?}{round}").to_lowercase();
        let mut groups = OF_THE_PLUGIN.map(|dialect| dialect.group(&name(dialect), 6));
        groups.rotate_left(round % 3);
        self.api().create_all(groups.iter().filter_map(Group::object));
        for number in 0..6 {
            groups.iter().for_each(|group| drop(self.api().create(&group.pod(number).cpu("4").build())));
        }
        OF_THE_PLUGIN.map(name)
    }

    /// Each gets its turn, and never do two have pods on nodes.
    #[track_caller]
    fn run_in_turns(&self, rivals: &[String]) {
        for _ in rivals {
            let mut winner = None;
            wait_until("one gang is whole", || {
                let started = Vec::from_iter(
                    rivals.iter().map(|name| (name, self.nodes_of(name))).filter(|(_, own)| !own.is_empty()),
                );
                assert!(started.len() <= 1, "{started:?}");
                winner = started.into_iter().find(|(_, nodes)| nodes.len() == 6).map(|(name, _)| name);
                winner.is_some()
            });
            (0..6).for_each(|number| self.api().delete(&pod_path(&format!("{}-{number}", winner.unwrap()))));
        }
    }
}

#[test]
fn rivals_in_all_dialects_are_bound_whole_through_faults_and_a_kill() {
    let rig = Rig::new(8);
    rig.define_groups();
    let scheduler = rig.scheduler();
    for (round, fault) in [Fault::Status(500), Fault::Status(403), Fault::LoseReply].into_iter().enumerate() {
        let rule = rig.proxy.inject(Requests::bindings().after(2).times(5), fault);
        rig.run_in_turns(&rig.create_rivals(round));
        assert_eq!(rule.hits(), 5);
    }

    let stall = rig.proxy.inject(Requests::bindings().after(2), Fault::Status(503));
    let rivals = rig.create_rivals(5);
    stall.wait_hits(4);
    wait_until("two pods are bound", || rivals.iter().map(|name| rig.nodes_of(name).len()).sum::<usize>() == 2);
    scheduler.kill();
    stall.lift();
    // The six free nodes would take either of the others.
    let _successor = rig.scheduler();
    rig.run_in_turns(&rivals);
}

#[test]
fn volcanos_kinds_are_picked_up_when_they_come_and_get_their_statuses() {
    let rig = Rig::new(8);
    let _scheduler = rig.scheduler();
    let api = rig.api();
    let topology = json!({"mode": "hard", "highestTierAllowed": 1});
    let group = Volcano.group("train", 3).with("minResources", json!({"cpu": "12"})).with("networkTopology", topology);
    api.create(&pod("other").cpu("1").on("n5").build());
    api.create(&group.pod(0).cpu("4").build());
    assert_eq!(api.wait_unschedulable("train-0"), "waiting for the PodGroup default/train to be created");
    api.delete(&pod_path("train-0"));

    rig.define_groups();
    api.create_all(["r0", "r1"].map(|rack| hyper_node(rack, 1, json!({"labelMatch": {"matchLabels": {RACK: rack}}}))));
    let closed = api.create(&queue("default", json!({"cpu": "16"}), "Closed"));
    api.create(&group.object().unwrap());
    assert_eq!(
        rig.wait_for_phase(&group, "Pending")["status"]["conditions"][0]["message"],
        "the queue default is closed"
    );
    api.patch_status(&api.path_of(&closed), &json!({"state": "Open"}));
    rig.wait_for_phase(&group, "Inqueue");

    api.create_all((0..3).map(|number| group.pod(number).cpu("4")));
    assert_eq!(rig.wait_for_phase(&group, "Running")["status"]["conditions"][0]["type"], "Scheduled");
    api.wait_all_bound();
    assert_eq!(rig.nodes_of("train"), ["n4", "n6", "n7"]);

    let over_the_top = Volcano.group("next", 2);
    api.create_all(over_the_top.whole(|pod| pod.cpu("4")));
    wait_until("it is told why", || api.wait_unschedulable("next-1").contains("would exceed its capability of 16 cpu"));
    let answer = saihai_on(&rig.plane, &["explain", "podgroup/next", "--check"]).expect_code(1);
    assert!(answer.stdout.contains("is Pending: the queue default would exceed"), "{}", answer.stdout);
    let snapshot = rig.plane.write("snapshot.json", &saihai_on(&rig.plane, &["snapshot"]).success().stdout);
    let again = crate::support::saihai(&["explain", "podgroup/next", "-f", snapshot.to_str().unwrap()]).success();
    assert_eq!(again.stdout.lines().next(), answer.stdout.lines().next());

    // Two workers end, and the third is retried: it need not wait for others.
    for (name, phase) in [("train-0", "Succeeded"), ("train-1", "Succeeded"), ("train-2", "Failed")] {
        api.patch_status(&pod_path(name), &json!({"phase": phase}));
    }
    api.create(&group.pod(3).cpu("4").build());
    api.wait_bound("train-3");
    api.patch_status(&pod_path("train-3"), &json!({"phase": "Succeeded"}));
    assert_eq!(rig.wait_for_phase(&group, "Completed")["status"]["succeeded"], 3);
}

#[test]
fn a_gang_preempts_a_whole_gang_and_one_that_kueue_gates_waits_for_its_selectors() {
    let rig = Rig::new(8);
    let _scheduler = rig.scheduler();
    let api = rig.api();
    api.create(&priority_class("urgent", 100));
    api.create_all(Labels.group("old", 7).whole(|pod| pod.cpu("4")));
    api.wait_all_bound();

    let gates = json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]);
    api.create_all(
        Labels
            .group("new", 2)
            .whole(|pod| pod.cpu("4").priority_class("urgent").set("spec.schedulingGates", gates.clone())),
    );
    let admit =
        |name| api.patch(&pod_path(name), &json!({"spec": {"schedulingGates": null, "nodeSelector": {RACK: "r1"}}}));
    admit("new-0");
    stays_true("half a gang does nothing", Duration::from_secs(1), || {
        rig.nodes_of("old").len() == 7 && rig.nodes_of("new").is_empty()
    });
    admit("new-1");
    wait_until("the old gang has gone and the new one runs", || {
        rig.nodes_of("old").is_empty() && rig.nodes_of("new").len() == 2
    });
    assert!(rig.nodes_of("new").iter().all(|node| node.as_str() >= "n4"));
}
