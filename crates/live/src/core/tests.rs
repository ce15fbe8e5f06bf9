//! The core against a small model of the API server, through seeded schedules of faults in virtual time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use prometheus_client::registry::Registry;
use saihai_client::Event as Watched;
use saihai_testbed::gangs::Dialect;
use saihai_testbed::generate::Generator;
use saihai_testbed::{node, pod};
use serde_json::{Value, json};

use super::*;
use crate::controllers::Controllers;
use crate::jobs::{Outcome, Report};
use crate::mirror::Mirror;
use crate::testing::refusal;
use saihai_objects::Kind;

const NODE_CPU: u64 = 4;

/// The API server: what it holds, and the changes that each watch has yet to deliver.
#[derive(Default)]
struct Server {
    objects: BTreeMap<(Kind, String), Value>,
    watches: [VecDeque<(bool, Value)>; 2],
    serial: u64,
    /// The gangs that may be part-bound through no fault of the scheduler's.
    excused: BTreeSet<String>,
}

const WATCHED: [Kind; 2] = [Kind::Node, Kind::Pod];

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

fn cpu_of(pod: &Value) -> u64 {
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap().parse().unwrap()
}

fn is_exclusive(pod: &Value) -> bool {
    pod["metadata"]["labels"]["app"] == "solo"
}

/// The name of its gang, and how many pods that needs.
fn gang_of(pod: &Value) -> Option<(&str, usize)> {
    let label = |name: &str| pod["metadata"]["labels"][format!("pod-group.scheduling.sigs.k8s.io/{name}")].as_str();
    Some((label("name")?, label("min-available")?.parse().unwrap()))
}

fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

impl Server {
    fn put(&mut self, kind: Kind, object: Value) {
        self.watches[usize::from(kind == Kind::Pod)].push_back((true, object.clone()));
        self.objects.insert((kind, name_of(&object)), object);
    }

    fn delete(&mut self, kind: Kind, name: &str) {
        self.watches[usize::from(kind == Kind::Pod)]
            .extend(self.objects.remove(&(kind, name.into())).map(|object| (false, object)));
    }

    fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((own, _), _)| *own == kind).map(|(_, object)| object)
    }

    fn current(&self, pod: &Pod) -> Result<Value, RequestFailure> {
        let current = self.objects.get(&(Kind::Pod, pod.meta.name.to_string())).ok_or(refusal(404))?;
        if current["metadata"]["uid"] == *pod.meta.uid { Ok(current.clone()) } else { Err(refusal(409)) }
    }

    /// Whether the node has room for the pod, and no pod that it may not share with.
    fn fits(&self, pod: &Value, node: &str) -> bool {
        let here = || self.all(Kind::Pod).filter(|other| other["spec"]["nodeName"] == node);
        here().map(cpu_of).sum::<u64>() + cpu_of(pod) <= NODE_CPU && !(is_exclusive(pod) && here().any(is_exclusive))
    }

    /// Whether there is room for all of these pods, which are alike.
    fn fits_all(&self, pods: &[&Value]) -> bool {
        let free = |node: &Value| {
            let here = self.all(Kind::Pod).filter(|other| other["spec"]["nodeName"] == node["metadata"]["name"]);
            NODE_CPU - here.map(cpu_of).sum::<u64>()
        };
        self.all(Kind::Node).map(|node| free(node) / cpu_of(pods[0])).sum::<u64>() >= pods.len() as u64
    }

    /// After a crash a pod of higher priority may take the room of the rest, and evictions may stop halfway.
    fn excuse_all_gangs(&mut self) {
        let gangs = Vec::from_iter(self.all(Kind::Pod).filter_map(gang_of).map(|(name, _)| name.to_owned()));
        self.excused.extend(gangs);
    }

    fn serve(&mut self, job: &Job, seed: u64) -> Outcome {
        match job {
            Job::Bind { pod, .. } => {
                let mut current = Some(self.current(pod)?)
                    .filter(|current| current["spec"]["nodeName"].is_null())
                    .ok_or(refusal(409))?;
                assert!(
                    self.fits(&current, &pod.node_name),
                    "seed {seed}: {} does not fit on {}",
                    pod.meta.name,
                    pod.node_name
                );
                current["spec"]["nodeName"] = json!(pod.node_name);
                self.put(Kind::Pod, current);
            }
            Job::Verify(pod) => {
                return Ok(self.current(pod).ok().map(|current| Arc::new(serde_json::from_value(current).unwrap())));
            }
            Job::Report(Report { pod, nominated_node, .. }) => {
                let mut current = self.current(pod)?;
                assert!(
                    current["spec"]["nodeName"].is_null(),
                    "seed {seed}: {} is bound, but is told that it is not",
                    pod.meta.name
                );
                nominated_node.iter().for_each(|node| current["status"] = json!({"nominatedNodeName": node}));
                self.put(Kind::Pod, current);
            }
            Job::Preempt { victim, preemptor } => {
                assert!(preemptor.priority() > victim.priority(), "seed {seed}");
                self.current(victim)?;
                self.delete(Kind::Pod, &victim.meta.name);
            }
            other => unreachable!("there are no claims or taints here, but the job is {other:?}"),
        }
        Ok(None)
    }
}

struct Simulation {
    seed: u64,
    random: Generator,
    server: Server,
    controllers: Controllers,
    mirror: Mirror,
    /// Requests on their way, and with an outcome, replies on their way back.
    in_flight: Vec<(Job, Option<Outcome>)>,
    now: Instant,
    has_lost_a_node: bool,
}

/// Room that is held for a gang would excuse any pod that waits.
fn config() -> Config {
    let plugins = json!({"multiPoint": {"enabled": [{"name": "Gangs"}]}});
    let profile = json!({"plugins": plugins, "pluginConfig": [{"name": "Gangs", "args": {"holdRoomAfterSeconds": 0}}]});
    let document =
        json!({"apiVersion": saihai_config::API_VERSION, "kind": saihai_config::KIND, "profiles": [profile]});
    Config::from_value(&document, &Config::default().registry).unwrap()
}

impl Simulation {
    fn start_scheduler() -> (Controllers, Mirror) {
        let metrics = Arc::new(Metrics::new(&mut Registry::default(), ["default-scheduler"].into_iter()));
        thread_local!(static CONFIG: Config = config());
        let extenders = Arc::new(Extenders::new(&[]).unwrap());
        let settings = Settings { config: CONFIG.with(Config::clone), extenders, seed: 0, lookahead: 8 };
        let mut controllers = Controllers::new(settings, false, metrics.clone());
        controllers.set_leading(true, Instant::ZERO);
        (controllers, Mirror::new(&WATCHED, &metrics))
    }

    fn relist(&mut self, watch: usize) {
        self.server.watches[watch].clear();
        let listed: Vec<String> = self.server.all(WATCHED[watch]).map(Value::to_string).collect();
        let events = listed.iter().map(|json| Watched::Listed(json.as_bytes()));
        for event in [Watched::ListStarted].into_iter().chain(events).chain([Watched::ListFinished]) {
            self.mirror.handle(WATCHED[watch], event, &mut self.controllers, self.now);
        }
    }

    /// In place of the one before it in its slot.
    fn start_gang(&mut self) {
        let (slot, size) = (self.random.0.u8(..3), self.random.0.usize(2..5));
        let (cpu, priority) = (self.random.0.u8(1..4).to_string(), self.priority());
        self.server.serial += 1;
        let group = Dialect::Labels.group(&format!("g{}", self.server.serial), size);
        (0..4).for_each(|number| self.server.delete(Kind::Pod, &format!("m{slot}-{number}")));
        for number in 0..size {
            let member = group.member(pod(&format!("m{slot}-{number}"))).cpu(&cpu).set("spec.priority", priority);
            self.server.put(Kind::Pod, member.set("metadata.uid", format!("{}-{number}", self.server.serial)).build());
        }
    }

    /// Every other run has gangs. Half of those have no priorities and lose no node, so nothing excuses a split one.
    fn is_calm(&self) -> bool {
        self.seed.is_multiple_of(4)
    }

    fn priority(&mut self) -> i32 {
        if self.is_calm() { 0 } else { self.random.pick(&[0, 0, 5]) }
    }

    fn disturb(&mut self) {
        let (name, host) = (format!("p{}", self.random.0.u8(..14)), format!("n{}", self.random.0.u8(..4)));
        match self.random.0.u8(..100) {
            0..12 if self.seed.is_multiple_of(2) => self.start_gang(),
            0..60 => {
                self.server.serial += 1;
                let new = pod(&name)
                    .cpu(&self.random.0.u8(1..4).to_string())
                    .set("metadata.uid", self.server.serial.to_string());
                let new = new.set("spec.priority", self.priority());
                self.server.delete(Kind::Pod, &name);
                self.server.put(
                    Kind::Pod,
                    if self.random.odds(30) { new.label("app", "solo").one_per_node("app", "solo") } else { new }
                        .build(),
                );
            }
            60..70 => self.server.delete(Kind::Pod, &name),
            70..85 => self.server.put(Kind::Node, node(&host).cpu(&NODE_CPU.to_string()).build()),
            85..90 if self.is_calm() => {}
            85..90 => {
                self.has_lost_a_node = true;
                self.server.delete(Kind::Node, &host);
            }
            90..97 => self.relist(self.random.0.clone().usize(..2)),
            _ => {
                self.server.excuse_all_gangs();
                // As after kill -9: what had reached the server stands, and the rest is lost.
                ((self.controllers, self.mirror), self.in_flight) = (Self::start_scheduler(), Vec::new());
                (0..2).for_each(|watch| self.relist(watch));
            }
        }
    }

    /// Moves one message along, and lets the core work. `faults` is the percentage of requests that go wrong.
    fn step(&mut self, faults: u8) {
        let watch = self.random.0.usize(..2);
        if self.random.odds(50)
            && let Some((exists, object)) = self.server.watches[watch].pop_front()
        {
            let json = object.to_string();
            let event = if exists { Watched::Applied(json.as_bytes()) } else { Watched::Deleted(json.as_bytes()) };
            self.mirror.handle(WATCHED[watch], event, &mut self.controllers, self.now);
        } else if !self.in_flight.is_empty() {
            match self.in_flight.swap_remove(self.random.0.usize(..self.in_flight.len())) {
                (job, Some(outcome)) => self.controllers.complete(job, outcome, self.now),
                (job, None) => {
                    let outcome = match self.random.odds(faults).then(|| self.random.pick(&[403, 409, 429, 500, 504])) {
                        None => self.server.serve(&job, self.seed),
                        Some(504) => self.server.serve(&job, self.seed).and(Err(refusal(504))),
                        // Only a binding can meet a conflict that the objects don't explain.
                        Some(409) if !matches!(job, Job::Bind { .. }) => Err(refusal(503)),
                        Some(code) => Err(refusal(code)),
                    };
                    self.in_flight.push((job, Some(outcome)));
                }
            }
        }
        self.now += Duration::from_millis(self.random.0.u64(..60));
        self.controllers.work(self.now, Time(self.now.as_secs() as i64));
        self.in_flight.extend(std::iter::from_fn(|| self.controllers.core.next_job(self.now)).map(|job| (job, None)));
    }
}

/// Returns how many gangs had to be whole, and ran.
fn simulate(seed: u64) -> usize {
    let (controllers, mirror) = Simulation::start_scheduler();
    let mut run = Simulation {
        seed,
        random: Generator::new(seed),
        server: Server::default(),
        controllers,
        mirror,
        in_flight: Vec::new(),
        now: Instant::ZERO,
        has_lost_a_node: false,
    };
    (0..2).for_each(|watch| run.relist(watch));
    for _ in 0..200 {
        if run.random.odds(20) {
            run.disturb();
        }
        run.step(30);
    }
    // Long enough for every backoff, and far too short for the five minutes after which parked pods are tried anyway.
    for _ in 0..4 {
        while !(run.in_flight.is_empty() && run.server.watches.iter().all(VecDeque::is_empty)) {
            run.step(0);
        }
        run.now += Duration::from_secs(11);
        run.step(0);
    }
    let (server, core) = (&run.server, &run.controllers.core);
    let cluster = core.cluster();
    for pod in server.all(Kind::Pod) {
        let counted = cluster.placed_pod(&Key::new("default", name_of(pod))).map(|placed| &*placed.node_name);
        assert_eq!(counted, pod["spec"]["nodeName"].as_str(), "seed {seed}: {}", name_of(pod));
        let room = server
            .all(Kind::Node)
            .map(name_of)
            .find(|node| counted.is_none() && gang_of(pod).is_none() && server.fits(pod, node));
        assert_eq!(room, None, "seed {seed}: {} fits, but waits", name_of(pod));
    }
    let mut gangs = BTreeMap::<_, Vec<&Value>>::new();
    for (gang, pod) in server.all(Kind::Pod).filter_map(|pod| Some((gang_of(pod)?, pod))) {
        gangs.entry(gang).or_default().push(pod);
    }
    let mut whole_gangs = 0;
    for ((name, size), members) in gangs {
        let (bound, waiting): (Vec<&Value>, Vec<&Value>) = members.iter().partition(|pod| is_bound(pod));
        let is_excused = !run.is_calm() && (run.has_lost_a_node || server.excused.contains(name));
        assert!(is_excused || [0, size].contains(&bound.len()), "seed {seed}: {name} has {} of {size}", bound.len());
        // A pod whose node has gone is about to be deleted, so its gang waits for the next one.
        let has_node =
            |pod: &&Value| server.all(Kind::Node).any(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]);
        let is_complete = members.len() == size && bound.iter().all(has_node);
        assert!(
            !is_complete || waiting.is_empty() || !server.fits_all(&waiting),
            "seed {seed}: {name} fits, but waits"
        );
        whole_gangs += usize::from(bound.len() == size && !is_excused);
    }
    let is_any_pending = server.all(Kind::Pod).any(|pod| gang_of(pod).is_some() && !is_bound(pod));
    assert_eq!(core.scheduling.gangs.is_empty(), !is_any_pending, "seed {seed}");
    let bound = server.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"].is_string()).count();
    assert_eq!(cluster.placed_pod_count(), bound, "seed {seed}");
    assert_eq!(core.bindings.assumed_count(), 0, "seed {seed}");
    assert!(core.preemptions.is_empty(), "seed {seed}");
    assert!(core.reports.is_empty(), "seed {seed}");
    assert!(!cluster.has_nominees(), "seed {seed}");
    whole_gangs
}

#[test]
fn no_schedule_of_faults_overcommits_a_node_leaks_room_strands_a_pod_or_splits_a_gang() {
    let whole_gangs: usize = (0..1600).map(simulate).sum();
    assert!(whole_gangs > 200, "only {whole_gangs} gangs ran");
}
