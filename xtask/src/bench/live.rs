//! Drains a backlog through a real API server, with a new control plane for each scheduler.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Context;
use saihai_testbed::generate::REQUIRED;
use saihai_testbed::workloads::workload;
use saihai_testbed::{Client, ControlPlane, Process, SCHEDULER, free_port, https_get, wait_for_within};
use serde_json::{Value, json};

const BINDERS: usize = 32;
/// `/proc` counts CPU time in these.
const TICKS_PER_SECOND: f64 = 100.0;

enum Contender<'a> {
    KubeScheduler,
    Saihai(&'a Path),
    /// A client that only posts bindings, which shows what the API server can take.
    Ceiling,
}

pub fn compare(name: &'static str, nodes: usize, binary: &Path) -> anyhow::Result<()> {
    for (label, contender) in [
        ("kube-scheduler", Contender::KubeScheduler),
        ("saihai", Contender::Saihai(binary)),
        ("ceiling", Contender::Ceiling),
    ] {
        println!("{name:<20} {label:<15} {}", measure(name, nodes, contender)?);
    }
    Ok(())
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().into()
}

fn measure(name: &'static str, nodes: usize, contender: Contender<'_>) -> anyhow::Result<Value> {
    let (plane, workload) = (ControlPlane::options().try_start()?, workload(name, nodes));
    let (api, pending) = (plane.client(), workload.pending.collect::<Vec<_>>());
    let names: Vec<String> = pending.iter().map(name_of).collect();
    api.create_all(workload.setup);
    api.create_all(workload.running.chain(pending));
    let hosts: Vec<String> = api.list("/api/v1/nodes").iter().map(name_of).collect();
    let config = plane.scheduler_config(&json!({"clientConnection": {"qps": 5000, "burst": 5000}}));
    let version = api.get("/api/v1/pods?limit=1")["metadata"]["resourceVersion"].clone();
    let mut bound = api.watch(&format!(
        "/api/v1/pods?fieldSelector=spec.nodeName!%3D&resourceVersion={}",
        version.as_str().unwrap_or_default()
    ));
    let (port, started) = (free_port(), Instant::now());
    let start = |command: &mut Command| {
        command.arg("--config").arg(&config).args([
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--authorization-always-allow-paths=/metrics",
        ]);
        Some(Process::spawn("scheduler", command))
    };
    let process = match contender {
        Contender::KubeScheduler => start(&mut Command::new(plane.binary("kube-scheduler"))),
        Contender::Saihai(binary) => start(Command::new(binary).arg("run")),
        Contender::Ceiling => None,
    };
    let times: Vec<Instant> = std::thread::scope(|scope| {
        for first in (0..BINDERS).filter(|_| process.is_none()) {
            let (binder, names, hosts) = (api.with_token(&plane.token(SCHEDULER)), &names, &hosts);
            scope.spawn(move || {
                (first..names.len())
                    .step_by(BINDERS)
                    .for_each(|index| binder.bind(&names[index], &hosts[index % hosts.len()]))
            });
        }
        let events = std::iter::from_fn(|| bound.next_within(Duration::from_secs(120)));
        events.filter(|event| event["type"] == "ADDED").map(|_| Instant::now()).take(names.len()).collect()
    });
    let last = *times.get(names.len() - 1).context("not every pod was bound")?;
    let rate = ((names.len() - 1) as f64 / (last - times[0]).as_secs_f64()).round();
    let Some(process) = process else { return Ok(json!({"pods_per_s": rate})) };

    let written = wait_for_within(Duration::from_secs(90), "the events", || {
        std::thread::sleep(Duration::from_secs(2));
        let count = api.list("/apis/events.k8s.io/v1/namespaces/default/events?fieldSelector=reason%3DScheduled").len();
        if count >= names.len() || last.elapsed() > Duration::from_secs(60) {
            Ok(count)
        } else {
            Err(format!("{count} so far"))
        }
    });
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid()))?;
    let ticks: f64 = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .skip(11)
        .take(2)
        .filter_map(|ticks| ticks.parse::<f64>().ok())
        .sum();
    let deciding = https_get(port, "/metrics", None)?
        .metric("scheduler_scheduling_algorithm_duration_seconds_sum", &[])
        .context("no decision time")?;
    let per_pod = |seconds: f64| (seconds * 1e7 / names.len() as f64).round() / 10.0;
    Ok(json!({
        "pods_per_s": rate, "start_to_last_bind_s": ((last - started).as_secs_f64() * 10.0).round() / 10.0,
        "decide_us_per_pod": per_pod(deciding), "cpu_us_per_pod": per_pod(ticks / TICKS_PER_SECOND).round(),
        "peak_mib": super::memory_mib(process.pid(), "VmHWM:"), "events_missing": names.len().saturating_sub(written), "violations": violations(api),
    }))
}

/// Recounts, from where the new pods ended up, the hard rules that the workloads use.
fn violations(api: &Client) -> usize {
    let millicores = |quantity: &Value| {
        let text = quantity.as_str().unwrap_or("0");
        text.strip_suffix('m').map_or_else(|| text.parse::<u64>().map(|cores| cores * 1000), str::parse).unwrap_or(0)
    };
    let (nodes, pods) = (api.list("/api/v1/nodes"), api.list("/api/v1/pods"));
    let nodes: HashMap<String, Value> = nodes.into_iter().map(|node| (name_of(&node), node)).collect();
    let node_of = |pod: &Value| &nodes[pod["spec"]["nodeName"].as_str().unwrap_or_default()];
    let zone_of = |pod: &Value| {
        node_of(pod)["metadata"]["labels"]["topology.kubernetes.io/zone"].as_str().unwrap_or_default().to_owned()
    };
    let app_of = |pod: &Value| {
        let labels = &pod["metadata"]["labels"];
        labels.get("app").unwrap_or(&labels["app.kubernetes.io/instance"]).to_string()
    };
    let (mut cpu, mut peers): (HashMap<String, u64>, HashMap<(String, String), i64>) = Default::default();
    for pod in &pods {
        *cpu.entry(name_of(node_of(pod))).or_default() +=
            millicores(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]);
        [name_of(node_of(pod)), zone_of(pod)]
            .into_iter()
            .for_each(|place| *peers.entry((app_of(pod), place)).or_default() += 1);
    }
    let is_broken = |pod: &&Value| {
        let (node, spec) = (node_of(pod), &pod["spec"]);
        let count = |place: String| peers.get(&(app_of(pod), place)).copied().unwrap_or(0);
        let (spread, fewest) = (
            &spec["topologySpreadConstraints"][0],
            (0..3).map(|zone| count(format!("zone-{zone}"))).min().unwrap_or(0),
        );
        cpu[&name_of(node)] > millicores(&node["status"]["allocatable"]["cpu"])
            || (node["spec"]["taints"].is_array() && spec["tolerations"][0]["key"] != "dedicated")
            || (spec["nodeSelector"].is_object() && spec["nodeSelector"]["pool"] != node["metadata"]["labels"]["pool"])
            || (spec["affinity"]["podAntiAffinity"][REQUIRED].is_array() && count(name_of(node)) > 1)
            || (spread["whenUnsatisfiable"] == "DoNotSchedule"
                && Some(count(zone_of(pod)) - fewest) > spread["maxSkew"].as_i64())
    };
    pods.iter().filter(|pod| name_of(pod).starts_with("new-")).filter(is_broken).count()
}
