//! The commands that change nothing.

use std::process::Stdio;

use saihai_testbed::generate::{Generator, HOST, REQUIRED, ZONE};
use saihai_testbed::{ControlPlane, NodeBuilder, PodBuilder, SCHEDULER, node, pod, priority_class};
use serde_json::{Value, json};

use crate::support::{Output, command, saihai, saihai_on, saihai_with_input};

fn ask(arguments: &str, objects: &[Value]) -> Value {
    let arguments: Vec<&str> = arguments.split(' ').chain(["-f", "-", "-o", "json"]).collect();
    saihai_with_input(&arguments, &json!(objects).to_string()).success().json()
}

fn owned(pod: PodBuilder, kind: &str, owner: &str) -> PodBuilder {
    pod.push(
        "metadata.ownerReferences",
        json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true}),
    )
}

fn column(list: &Value, fields: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| fields.iter().map(|field| cell(&item[field])).collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn exit_statuses_tell_bad_input_from_a_pending_pod() {
    saihai(&["simulate", "-f", "examples/shop"]).success();
    saihai(&["simulate", "-f", "examples/shop", "--check"]).expect_code(1);
    saihai(&["explain", "-f", "examples/shop", "deployment/web", "--check"]).success();
    saihai(&["simulate", "-f", "no-such-file"]).refused_with("no-such-file: cannot read it");
    saihai(&["explain", "-f", "examples/shop", "nobody"])
        .refused_with("the input has no Pod nobody; a workload is named");
    saihai(&["simulate", "-f", "examples/shop", "--fail", "zone=zone-a"]).refused_with("topology.kubernetes.io/zone");

    saihai(&["explain"]).refused_with("name them with -f");
    saihai(&["run", "--secure-port=0"]).refused_with("no cluster is named");
    saihai(&["simulate", "-f", "examples/shop", "--emulated-version=1.20"])
        .refused_with("only the rules of 1.32 to 1.37");
    saihai_with_input(&["simulate", "-f", "-"], "kind: Pod\nmetadata:\n  name: [").refused_with("stdin:");
}

#[test]
fn a_gap_fails_the_check_until_it_is_accepted() {
    let replicas = json!({"Worker": {"replicas": 8, "template": *pod("worker")}});
    let training = json!({
        "apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "training"},
        "spec": {"pytorchReplicaSpecs": replicas},
    });
    let input = json!([*node("a"), *node("b"), training]).to_string();
    for question in ["simulate", "explain", "drain a", "capacity --like a", "audit --disable pool-idle"] {
        let ask = |flags: &[&str]| {
            saihai_with_input(&[&Vec::from_iter(question.split(' ')), flags, &["-f", "-"]].concat(), &input)
        };
        assert!(ask(&[]).success().stderr.contains("PyTorchJob"), "{question}");
        ask(&["--check"]).expect_code(1);
        ask(&["--check", "--accept-gaps"]).success();
    }
}

#[test]
fn users_text_cannot_drive_the_terminal_and_a_closed_pipe_is_no_error() {
    let hostile = pod("p").set("metadata.uid", "u").node_selector("a", "\u{1b}[2J");
    let shown = saihai_with_input(&["explain", "-f", "-"], &json!([*node("n"), *hostile]).to_string()).success().stdout;
    assert!(shown.contains("\\u{1b}[2J") && !shown.contains('\u{1b}'), "{shown}");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        Output::of(command().args(["explain", "-f", "examples/shop", "-o", "json"]).stdout(Stdio::from(writer)))
            .success();
    assert_eq!(output.stderr, "");
}

#[test]
fn of_nodes_that_are_all_too_small_the_largest_is_the_nearest_miss() {
    let nodes = [("a", "2"), ("b", "16"), ("c", "8")].map(|(name, cpu)| node(name).cpu(cpu).build());
    let answer = &ask("explain", &[&nodes[..], &[pod("huge").cpu("20").build()]].concat())["pods"][0];
    assert_eq!(column(&answer["nodes"], &["name"]), ["b", "c", "a"]);
    assert_eq!(answer["fixes"], json!([{"changes": ["lower the cpu request to 16"], "node": "b"}]));
}

#[test]
fn explain_names_each_outcome() {
    let pods = [
        pod("fits"),
        pod("large").cpu("9"),
        pod("gated").push("spec.schedulingGates", json!({"name": "a"})),
        pod("foreign").scheduler("other"),
        pod("grouped").set("spec.workloadRef", json!({"name": "w"})),
        pod("greater").push("spec.tolerations", json!({"key": "k", "operator": "Gt", "value": "1"})),
    ];
    let objects: Vec<Value> =
        pods.map(PodBuilder::build).into_iter().chain([node("n").build(), pod("old").on("n").build()]).collect();
    assert_eq!(
        column(&ask("explain", &objects)["pods"], &["outcome"]),
        ["fits", "unschedulable", "gated", "otherScheduler", "unsupported", "unsupported"]
    );
    assert_eq!(column(&ask("explain old", &objects)["pods"], &["outcome", "node"]), ["running n"]);
}

#[test]
fn explain_stays_on_one_screen_at_5000_nodes() {
    let mut random = Generator::new(1);
    let objects: Vec<Value> = (0..5000)
        .map(|index| random.node(&format!("n{index}")))
        .chain([pod("p").cpu("20").node_selector("disk", "ssd").build()])
        .collect();
    let shown = saihai_with_input(&["explain", "-f", "-"], &json!(objects).to_string()).success().stdout;
    assert!(shown.lines().count() <= 24 && shown.contains("lower the cpu request to 16"), "{shown}");
    let answer = &ask("explain", &objects)["pods"][0];
    assert_eq!((answer["nodes"].as_array().unwrap().len(), &answer["nodesOmitted"]), (500, &json!(4500)));
}

#[test]
fn simulate_preempts_and_evicts_for_taints() {
    let patient = owned(pod("patient").on("a"), "ReplicaSet", "r").push(
        "spec.tolerations",
        json!({"key": "k", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 100}),
    );
    let objects = [
        node("a").cpu("1").build(),
        node("b").build(),
        priority_class("high", 9),
        pod("low").cpu("3").on("b").build(),
        pod("urgent").cpu("3").priority_class("high").build(),
        owned(pod("hasty").on("a"), "ReplicaSet", "r").build(),
        pod("bare").on("a").build(),
        patient.node_selector(HOST, "b").build(),
    ];
    let report = ask("simulate --taint a=k=v:NoExecute", &objects);
    assert_eq!(
        column(&report["evicted"], &["name", "reason", "afterSeconds"]),
        ["low Preempted 0", "hasty NoExecute 0", "bare NoExecute 0", "patient NoExecute 100"]
    );
    assert_eq!(column(&report["pods"], &["name", "node"]), ["urgent b", "hasty b", "patient b"]);
}

#[test]
fn new_nodes_come_with_their_daemons() {
    let daemon = owned(pod("agent-a").cpu("1").on("a"), "DaemonSet", "agent");
    let objects: Vec<Value> = (0..4)
        .map(|index| pod(&format!("p{index}")).cpu("2").build())
        .chain([node("a").build(), daemon.build()])
        .collect();
    assert_eq!(ask("capacity --like a", &objects)["nodesNeeded"]["count"], 3);
    let report = ask("simulate --add-nodes 1 --like a --remove-nodes a", &objects);
    assert_eq!(column(&report["pods"], &["name", "node"])[..3], ["agent-a-new-1 a-new-1", "p0 a-new-1", "p1 null"]);
}

#[test]
fn drain_gives_each_pod_its_fate() {
    let on_a = |name: &str| owned(pod(name).on("a").label("app", name), "ReplicaSet", name);
    let budget = json!({"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}});
    let clingy = on_a("clingy").tolerate("node.kubernetes.io/unschedulable").node_selector(HOST, "a");
    let pods = [
        on_a("free"),
        on_a("guarded"),
        on_a("stuck").node_selector(HOST, "a"),
        clingy,
        pod("bare").on("a"),
        owned(pod("agent").on("a"), "DaemonSet", "d"),
    ];
    let objects: Vec<Value> =
        pods.map(PodBuilder::build).into_iter().chain([node("a").build(), node("b").build(), budget]).collect();
    let fates = column(&ask("drain a", &objects)["drains"][0]["pods"], &["name", "outcome"]);
    assert_eq!(
        fates,
        [
            "stuck unschedulable",
            "guarded blocked",
            "bare noController",
            "clingy comesBack",
            "free moves",
            "agent stays"
        ]
    );
    assert_eq!(column(&ask("drain --each node", &objects)["drains"], &["name", "safe"]), ["a false", "b true"]);
}

#[test]
fn each_audit_rule_finds_its_fault_and_nothing_else() {
    let general = |name: &str, zone: &str| node(name).zone(zone).label("pool", "general");
    let batch = |name: &str| node(name).label("pool", "batch");
    let nodes = [
        general("a", "z1"),
        general("b", "z2"),
        batch("c").taint("dedicated", "batch", "NoSchedule"),
        batch("d"),
        node("e").taint("batch", "true", "NoSchedule"),
        node("gpu").resource("nvidia.com/gpu", "1"),
    ];
    let tolerating = |name: &str, toleration: Value| pod(name).push("spec.tolerations", toleration);
    let alone = pod("solo-0").label("app", "solo").one_per_node("app", "solo").node_selector(HOST, "a");
    let rollout = json!({"kind": "Deployment", "metadata": {"name": "solo"}, "spec": {"selector": {"matchLabels": {"app": "solo"}}, "template": {"metadata": {"labels": {"app": "solo"}}, "spec": alone["spec"]}}});
    let pods = [
        tolerating("broad", json!({"operator": "Exists"})),
        tolerating("excused", json!({"operator": "Exists"}))
            .annotation("saihai.dev/audit-ignore", "toleration-too-broad"),
        owned(tolerating("agent", json!({"operator": "Exists"})), "DaemonSet", "agent").on("gpu"),
        pod("unused").tolerate("gone"),
        tolerating("ineffective", json!({"key": "dedicated", "value": "Batch"})),
        pod("unsteered").tolerate("dedicated"),
        pod("steered").tolerate("dedicated").node_selector(HOST, "c"),
        pod("squatter").on("gpu"),
        pod("misplaced").on("a").node_selector("pool", "batch"),
        pod("unspread").push(
            "spec.topologySpreadConstraints",
            json!({"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}),
        ),
        owned(pod("huddled-0").on("a"), "StatefulSet", "huddled"),
        owned(pod("huddled-1").on("a"), "StatefulSet", "huddled"),
        owned(alone.on("a").label("pod-template-hash", "h"), "ReplicaSet", "solo-h"),
    ];
    assert!(pods[12]["spec"]["affinity"]["podAntiAffinity"][REQUIRED].is_array());
    let objects: Vec<Value> =
        nodes.map(NodeBuilder::build).into_iter().chain(pods.map(PodBuilder::build)).chain([rollout]).collect();
    let expected = [
        "rollout-deadlock solo",
        "toleration-too-broad broad",
        "toleration-ineffective ineffective",
        "toleration-without-affinity unsteered",
        "taint-inconsistent c",
        "taint-inconsistent d",
        "special-node-untainted (no pool)",
        "special-node-squatter squatter",
        "pod-misplaced misplaced",
        "spread-ineffective unspread",
        "replicas-in-one-zone huddled",
        "toleration-unused unused",
    ];
    assert_eq!(column(&ask("audit --disable pool-idle", &objects)["findings"], &["rule", "name"]), expected);
    assert!(column(&ask("audit", &objects)["findings"], &["rule", "name"]).contains(&"pool-idle general".into()));
}

#[test]
fn a_snapshot_of_a_cluster_gives_the_same_answers_and_holds_no_secret() {
    let (plane, mut random) = (ControlPlane::start(), Generator::new(3));
    let api = plane.client();
    api.create_all(random.fixtures());
    api.create_all((0..6).map(|index| random.node(&format!("n{index}"))));
    for index in 0..30 {
        let mut pod = random.pod(&format!("p{index}"));
        pod["spec"]["nodeName"] = json!((index < 15).then(|| format!("n{}", index % 6)));
        (pod["spec"]["containers"][0]["args"], pod["metadata"]["annotations"]) =
            (json!(["hunter2"]), json!({"note": "hunter2"}));
        pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
        api.create(&pod);
    }
    let snapshot = saihai_on(&plane, &["snapshot"]).success().stdout;
    assert!(!snapshot.contains("hunter2"));
    let live = saihai_on(&plane, &["explain", "-o", "json"]).success().json();
    assert_eq!(live["pods"].as_array().unwrap().len(), 15);
    let mut offline = saihai_with_input(&["explain", "-f", "-", "-o", "json"], &snapshot).success().json();
    assert!(offline.as_object_mut().unwrap().remove("snapshotTakenAt").is_some());
    assert_eq!(offline, live);
    let words = saihai_with_input(&["audit", "-f", "-"], &snapshot).success().stdout;
    assert!(words.contains(", from a snapshot taken ") && words.contains(" ago, at 20"), "{words}");

    let overlaid =
        saihai_on(&plane, &["explain", "--live", "-f", "examples/shop/workloads.yaml", "report", "-o", "json"])
            .success()
            .json();
    assert_eq!(overlaid["pods"][0]["nodes"].as_array().unwrap().len(), 6);
    let partial = saihai(&["audit", "--kubeconfig", plane.kubeconfig(SCHEDULER).to_str().unwrap()]).success();
    assert!(
        partial.stderr.contains("deployments.apps") && partial.stderr.contains("such workloads can't be scaled"),
        "{}",
        partial.stderr
    );
}

#[test]
fn a_cluster_that_loses_its_last_block_of_nodes_still_gets_an_answer() {
    let rack = |index: usize| node(&format!("n{index:03}")).label("rack", &format!("r{}", index / 2));
    let spread =
        json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}});
    let pod = pod("p").cpu("1").push("spec.topologySpreadConstraints", spread);
    let objects: Value = (0..129).map(|index| rack(index).build()).chain([pod.build()]).collect();
    saihai_with_input(&["simulate", "-f", "-", "--remove-nodes", "n128", "--check"], &objects.to_string()).success();
}

#[test]
fn pods_that_a_plugin_tells_apart_do_not_share_an_answer() {
    let filter = json!({"name": "mine", "expression": "node.metadata.labels['for'] == pod.metadata.name"});
    let profile = json!({
        "plugins": {"multiPoint": {"enabled": [{"name": "Expression"}]}},
        "pluginConfig": [{"name": "Expression", "args": {"filters": [filter]}}],
    });
    let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [profile]});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    let node = node("a").label("for", "web-1").build();
    let objects = json!([node, pod("web-0").build(), pod("web-1").build()]).to_string();

    for question in ["simulate", "explain"] {
        let arguments = [question, "-f", "-", "-o", "json", "--config", file.path().to_str().unwrap()];
        let answer = saihai_with_input(&arguments, &objects).success().json();
        let fitting = answer["pods"].as_array().unwrap().iter().filter(|pod| pod["node"] == "a");
        assert_eq!(fitting.map(|pod| &pod["name"]).collect::<Vec<_>>(), ["web-1"], "{question}");
    }
}

#[test]
fn explain_folds_alike_pods_unless_they_are_named() {
    let objects = json!([node("n").build(), pod("a").build(), pod("b").build()]).to_string();
    let explain = |names: &[&str]| saihai_with_input(&[&["explain", "-f", "-"], names].concat(), &objects).stdout;
    assert!(explain(&[]).contains("default/a (like 1 more)"));
    assert!(explain(&["a", "b"]).contains("default/b"));
}

#[test]
fn a_plugins_resource_that_cannot_work_as_meant_gets_a_warning() {
    let policy = |kind: &str, spec: Value| json!({"apiVersion": "saihai.dev/v1alpha1", "kind": kind, "metadata": {"name": "p"}, "spec": spec});
    let with_plugin = "--config=examples/elastic/parameters.yaml";
    let cases = [
        (policy("ResourcePolicy", json!({"units": [{"nodeSelector": {"any": "key"}}]})), with_plugin, None),
        (policy("ResourcePolicy", json!({"units": [{}]})), "--seed=0", Some("no profile enables the plugin")),
        (policy("ResourcePolicy", json!({})), with_plugin, Some("default/p is invalid: units must have")),
        (policy("ResourcePolicys", json!({})), with_plugin, Some("did you mean ResourcePolicy?")),
        (
            policy("ResourcePolicy", json!({"units": [{"nodeSelectr": {}}]})),
            with_plugin,
            Some("spec.units[0].nodeSelectr: is not a field, and is ignored; did you mean nodeSelector?"),
        ),
    ];
    for (policy, flag, expected) in cases {
        let objects = json!([node("n").build(), policy]).to_string();
        let answer = saihai_with_input(&["simulate", "-f", "-", "-o", "json", flag], &objects).success().json();
        match expected {
            Some(words) => assert!(answer["warnings"].to_string().contains(words), "{}", answer["warnings"]),
            None => assert_eq!(answer["warnings"], json!([])),
        }
    }
}

#[test]
fn a_snapshot_named_gz_is_compressed_and_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.yaml.gz");
    saihai(&["snapshot", "-f", "examples/shop", "--output-file", path.to_str().unwrap()]).success();
    assert_eq!(std::fs::read(&path).unwrap()[..2], [0x1f, 0x8b]);
    assert!(saihai(&["explain", "report", "-f", path.to_str().unwrap()]).success().stdout.contains("is Pending"));
}
