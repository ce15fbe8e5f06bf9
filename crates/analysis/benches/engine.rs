//! The engine alone, on one core: `engine WORKLOAD NODES` prints one line with JSON, and so does `engine layout:NAME NODES`.
//! `cargo xtask bench engine` and `layouts` run it.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use saihai_config::Config;
use saihai_engine::{Cluster, Decision, Remedy, Scheduler, gangs};
use saihai_objects::{Decoder, Key, Kind, Object, Pod};
use saihai_testbed::gangs::{Dialect, RACK};
use saihai_testbed::generate::{Generator, HOST};
use saihai_testbed::layouts::Layout;
use saihai_testbed::workloads::{HARD, USUAL, workload};
use saihai_testbed::{PodBuilder, node, pod};
use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn memory_mib(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) / 1024
}

struct Bench {
    scheduler: Scheduler,
    decoder: Decoder,
}

impl Bench {
    fn decode(&mut self, value: Value) -> Option<Object> {
        let is_meant = |kind: &&Kind| value["kind"] == kind.name() && value["apiVersion"] == kind.api_version();
        let of_gangs = gangs::REGISTRATION.optional_watches.iter().find(is_meant).copied();
        self.decoder.decode_value(of_gangs.or_else(|| Kind::from_name(value["kind"].as_str()?))?, value).ok()
    }

    fn pod(&mut self, value: Value) -> Option<Arc<Pod>> {
        self.decode(value)?.get().cloned()
    }

    /// Loads a workload's cluster, and returns its pending pods.
    fn load(&mut self, name: &'static str, nodes: usize) -> Vec<Arc<Pod>> {
        let workload = workload(name, nodes);
        for value in workload.setup.chain(workload.running) {
            self.decode(value).map(|object| self.scheduler.cluster.apply(object));
        }
        workload.pending.filter_map(|value| self.pod(value)).collect()
    }

    fn place(&mut self, pod: &Arc<Pod>) -> bool {
        match self.scheduler.decide(pod, None) {
            Decision::Fits(placement) => self.scheduler.commit(pod, &placement),
            Decision::Unschedulable(failure) => {
                let Remedy::Preempt(best) = failure.remedy else { return false };
                let cluster = &mut self.scheduler.cluster;
                best[0].victims.iter().for_each(|victim| drop(cluster.remove(Kind::Pod, &victim.meta.key())));
                cluster.node_id(&best[0].node).into_iter().for_each(|node| cluster.nominate(pod.clone(), node));
                return self.place(pod);
            }
            Decision::Unsupported(_) | Decision::Error(_) => return false,
        }
        true
    }

    /// With `churns`, a pod is deleted for each that is placed, and a node replaced for every ten.
    fn backlog(&mut self, name: &'static str, nodes: usize, churns: bool) -> Result<Value> {
        let pods = self.load(name, nodes);
        let started = Instant::now();
        for (index, pod) in pods.iter().enumerate() {
            if !self.place(pod) {
                return Err(format!("{} found no node", pod.meta.name).into());
            }
            if churns {
                let cluster = &mut self.scheduler.cluster;
                cluster.remove(Kind::Pod, &Key::new("default", format!("old-{index}")));
                let node = (index % 10 == 0).then(|| cluster.node(index % nodes).node.meta.key());
                node.and_then(|node| cluster.remove(Kind::Node, &node)).map(|node| cluster.apply(node));
            }
        }
        let seconds = started.elapsed().as_secs_f64() / pods.len() as f64;
        Ok(
            json!({"pods": pods.len(), "decide_us_per_pod": (seconds * 1e7).round() / 10.0, "pods_per_s": (1.0 / seconds).round(), "peak_mib": memory_mib("VmHWM:")}),
        )
    }

    /// Indexing the cluster counts too, as it does for a question.
    fn layout(&mut self, layout: &Layout) -> Value {
        let objects = Vec::from_iter(layout.cluster().filter_map(|value| self.decode(value)));
        let pods = Vec::from_iter(layout.pending().filter_map(|value| self.pod(value)));
        let started = Instant::now();
        for object in objects {
            match object {
                Object::Pod(nominee) if !nominee.is_bound() => self.scheduler.track_nomination(&nominee),
                object => drop(self.scheduler.cluster.apply(object)),
            }
        }
        let indexed = started.elapsed();
        let placed = pods.iter().filter(|pod| self.place(pod)).count();
        let for_each = |time: Duration| (time.as_secs_f64() * 1e7 / pods.len() as f64).round() / 10.0;
        let all = started.elapsed();
        json!({"traits": layout.name(), "us_per_pod": for_each(all), "indexing_us": for_each(indexed), "placed": placed})
    }

    /// Gangs of `size` GPU pods come to a cluster of 50 racks that is in use, and each keeps to one rack if `in_one_rack`.
    fn gangs(&mut self, nodes: usize, count: usize, size: usize, in_one_rack: bool) -> Result<Value> {
        let mut random = Generator::new(0);
        for index in 0..nodes {
            let name = format!("node-{index}");
            let node =
                node(&name).cpu("96").memory("1024Gi").resource(GPU, "8").label(RACK, &format!("rack-{}", index % 50));
            let running = (0..random.0.usize(..12)).map(|number| {
                let pod =
                    pod(&format!("old-{index}-{number}")).cpu(&random.0.u8(1..5).to_string()).memory("8Gi").on(&name);
                if number % 3 == 2 { pod.resource(GPU, "1") } else { pod }.build()
            });
            for value in [node.build()].into_iter().chain(running) {
                self.decode(value).map(|object| self.scheduler.cluster.apply(object));
            }
        }
        let mut pending = Vec::new();
        for index in 0..count {
            let (gpus, group) = (random.pick(&[1, 1, 2, 2, 4]), Dialect::Volcano.group(&format!("job-{index}"), size));
            let member = |pod: PodBuilder| {
                let pod = pod
                    .cpu(&(6 * gpus).to_string())
                    .memory(&format!("{}Gi", 64 * gpus))
                    .resource(GPU, &gpus.to_string());
                if in_one_rack { pod.annotation(gangs::REQUIRED_TOPOLOGY, RACK) } else { pod }
            };
            let mut objects = group.whole(member).into_iter();
            objects.next().and_then(|group| self.decode(group)).map(|group| self.scheduler.cluster.apply(group));
            pending.push(Vec::from_iter(objects.filter_map(|value| self.pod(value))));
        }
        let (started, mut slowest) = (Instant::now(), Duration::ZERO);
        for members in &pending {
            let (id, began) = (self.scheduler.gang_of(&members[0]).ok_or("no gang")?, Instant::now());
            let seats = self.scheduler.decide_gang(&id, members, true)?.seats;
            if seats.len() < size {
                return Err(format!("{id} found no room").into());
            }
            seats.iter().for_each(|seat| self.scheduler.commit(&seat.pod, &seat.placement));
            slowest = slowest.max(began.elapsed());
        }
        let tenths = |value: f64| (value * 10.0).round() / 10.0;
        let for_each_pod = tenths(started.elapsed().as_secs_f64() * 1e6 / (count * size) as f64);
        Ok(
            json!({"gangs": count, "decide_us_per_pod": for_each_pod, "slowest_gang_ms": tenths(slowest.as_secs_f64() * 1e3)}),
        )
    }

    fn sweep(&mut self, nodes: usize) -> Value {
        let pods = self.load("mixed", nodes);
        let [vector, scalar] = [true, false].map(|is_vectorised| {
            let started = Instant::now();
            pods.iter().step_by(7).for_each(|pod| drop(black_box(self.scheduler.ranks(pod, is_vectorised))));
            (started.elapsed().as_secs_f64() * 1e7 / pods.len().div_ceil(7) as f64).round() / 10.0
        });
        json!({"instructions": saihai_engine::vector_instructions(), "vector_us": vector, "scalar_us": scalar})
    }

    /// A million pods come and go, each with labels, an image and selectors that no other has.
    fn soak(&mut self, nodes: usize) -> Result<Value> {
        let (mut random, mut sizes, mut living) = (Generator::new(0), Vec::new(), std::collections::VecDeque::new());
        self.load("basic", nodes);
        for index in 0..1_000_000 {
            let name = format!("p{index}");
            let term = json!({"labelSelector": {"matchLabels": {&name: "x"}}, "topologyKey": if index % 100 == 0 { &name } else { HOST }});
            let mut value = random.pod(&name);
            (value["metadata"]["labels"][&name], value["spec"]["containers"][0]["image"]) = (json!("x"), json!(name));
            value["spec"]["affinity"] =
                json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            value["spec"]["tolerations"] = json!([{"key": name}]);
            value["spec"]["priority"] = json!(0);
            let pod = self.pod(value).ok_or("a generated pod is unreadable")?;
            self.place(&pod);
            living.push_back(pod.meta.key());
            (living.len() > 500).then(|| living.pop_front().map(|key| self.scheduler.cluster.remove(Kind::Pod, &key)));
            sizes.extend((index % 100_000 == 99_999).then(|| memory_mib("VmRSS:")));
        }
        if sizes[9] > sizes[2] + sizes[2] / 10 + 2 {
            Err(format!("memory grew: {sizes:?} MiB").into())
        } else {
            Ok(json!({"rss_mib": sizes}))
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if let [command, path] = &arguments[..]
        && command == "parse"
    {
        // The yardstick for reading a dump.
        let started = Instant::now();
        std::mem::forget(black_box(serde_json::from_slice::<Value>(&std::fs::read(path)?)?));
        println!(
            "serde_json::Value: {:.2} s, {} MiB at the peak",
            started.elapsed().as_secs_f64(),
            memory_mib("VmHWM:")
        );
        return Ok(());
    }
    let (name, nodes) =
        (arguments.first().map_or("basic", String::as_str), arguments.get(1).map_or(Ok(5000), |nodes| nodes.parse())?);
    let config =
        if name.contains("gangs") { Config::default().with_plugin(&gangs::REGISTRATION) } else { Config::default() };
    let mut bench = Bench { scheduler: Scheduler::new(config.profiles, Cluster::new(0)), decoder: Decoder::default() };
    let figures = match name {
        "sweep" => bench.sweep(nodes),
        "gangs-of-4" => bench.gangs(nodes, nodes * 3 / 5, 4, true)?,
        "gangs-of-1000" => bench.gangs(nodes, nodes / 1000, 1000, false)?,
        "mixed-beside-gangs" => bench.backlog("mixed", nodes, false)?,
        "basic-beside-gangs" => bench.backlog("basic", nodes, false)?,
        "soak" => bench.soak(nodes)?,
        "churn" => bench.backlog("mixed", nodes, true)?,
        _ => match (USUAL.into_iter().chain(HARD).find(|known| *known == name), name.strip_prefix("layout:")) {
            (Some(workload), _) => bench.backlog(workload, nodes, false)?,
            (None, layout) => {
                bench.layout(&layout.and_then(|name| Layout::named(name, nodes)).ok_or("no such workload or layout")?)
            }
        },
    };
    println!("{name:<20} {nodes:>8} nodes  {figures}");
    Ok(())
}
