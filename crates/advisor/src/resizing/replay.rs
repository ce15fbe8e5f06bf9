//! Runs the advisor over a trace of one workload's usage, with `rightsize`'s own estimates and the default policy.

use saihai_advisor::api::{Mode, ResourceName, Spec};
use saihai_advisor::resizing::{Advice, Death, Sizes};
use saihai_analysis::{WhatIf, World};
use saihai_config::Config;
use saihai_economy::history::{DAY, HOUR, History, Measure, Owners, Period, Sample, Source};
use saihai_economy::sizing::{Policies, Settings, Subjects, advise};
use saihai_manifests::Loader;
use saihai_objects::Time;
use serde_json::{Value, json};

use super::pretend::Pretend;

const WEEK: i64 = 7 * DAY;
const MIB: f64 = (1 << 20) as f64;

pub struct Trace {
    /// In seconds.
    pub step: i64,
    /// In cores.
    pub cpu: Vec<Sample>,
    /// In bytes.
    pub memory: Vec<Sample>,
}

#[derive(Debug, Default)]
pub struct Replay {
    pub start: i64,
    /// From when there was enough history to act on.
    pub weeks: f64,
    /// When the size changed.
    pub resizes: Vec<Time>,
    /// The same for each resource, with whether it rose.
    pub moves: [Vec<(Time, bool)>; 2],
    /// How often the recommendation changed, looked at once a day.
    pub recommendations: usize,
    /// The kills that the first size would have been spared, and the others.
    pub kills: [usize; 2],
    /// The last requests over the first, for each resource.
    pub shares_left: [f64; 2],
}

impl Replay {
    /// How often a resource went down, up and down again within a week, or the other way round.
    pub fn flaps(&self) -> usize {
        let of = |moves: &Vec<(Time, bool)>| {
            let turns = Vec::from_iter(moves.windows(2).filter(|pair| pair[0].1 != pair[1].1));
            turns.windows(2).filter(|pair| pair[1][1].0.0 - pair[0][0].0.0 < WEEK).count()
        };
        self.moves.iter().map(of).sum()
    }
}

fn between(samples: &[Sample], start: i64, end: i64) -> &[Sample] {
    &samples[samples.partition_point(|(time, _)| *time <= start)..samples.partition_point(|(time, _)| *time <= end)]
}

fn subjects(resources: &Value) -> Subjects {
    let pod_spec = json!({"containers": [{"name": "app", "image": "app", "resources": resources}]});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    let metadata = json!({"name": "web", "namespace": "shop"});
    let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
    let mut loader = Loader::default();
    loader.add_stream("web.json", manifest.to_string().as_bytes());
    let world = World::new(loader.finish().expect("it is valid"), &Config::default(), &WhatIf::default(), 0);
    Subjects::of(&world.expect("it is small"), &Policies::default(), None)
}

/// As its owner might have guessed from the first three days: from a little short to five times too much.
fn first_size(trace: &Trace, start: i64, random: &mut fastrand::Rng) -> Value {
    let mut guess = |samples: &[Sample]| {
        let peak = between(samples, start, start + 3 * DAY).iter().map(|(_, value)| *value).fold(0.0, f64::max);
        peak * (0.9 + 4.1 * random.f64())
    };
    let (millicores, mib) =
        ((1000.0 * guess(&trace.cpu)).max(100.0) as i64, (guess(&trace.memory) / MIB).max(128.0) as i64);
    let limit = mib * random.i64(1..=2);
    json!({"requests": {"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi")}, "limits": {"memory": format!("{limit}Mi")}})
}

/// A hold would hide any flapping, so somebody ends each one after a day. The advice is renewed every `period` seconds.
pub fn replay(trace: &Trace, period: i64, seed: u64) -> Replay {
    let mut random = fastrand::Rng::with_seed(seed);
    let (Some(&(start, _)), Some(&(end, _))) = (trace.cpu.first(), trace.cpu.last()) else { return Replay::default() };
    let resources = first_size(trace, start, &mut random);
    let (subjects, mut cluster) = (subjects(&resources), Pretend::new(&resources, random.usize(1..=4), Time(start)));
    cluster.policy = Some(Spec { mode: if random.bool() { Mode::InPlace } else { Mode::Template }, ..Spec::default() });
    let parts = ResourceName::BOTH.map(|resource| ("app".into(), resource));
    let size_of = |cluster: &Pretend| cluster.with_situation(|situation| situation.size());
    let (first, mut kills, mut yesterdays) = (size_of(&cluster), Vec::new(), None);
    let mut replay = Replay { start, weeks: (end - start - 3 * DAY).max(0) as f64 / WEEK as f64, ..Replay::default() };

    for now in (start..=end).step_by(trace.step as usize) {
        let before = size_of(&cluster);
        let exceeds = |size: &Sizes| {
            let used = between(&trace.memory, now - trace.step, now).first();
            used.zip(size.get(&parts[1]).limit).is_some_and(|((_, used), limit)| *used > limit as f64)
        };
        if let Some(pod) = cluster.pods.iter_mut().find(|pod| exceeds(&pod.sizes)) {
            pod.deaths = vec![Death { container: "app".into(), time: Time(now), is_oom_kill: true }];
            replay.kills[usize::from(exceeds(&first))] += 1;
            kills.push((now, 1.0));
        }
        if let Ok(Some(journal)) = &mut cluster.workload.journal {
            journal.hold.take_if(|hold| now > hold.since.0 + DAY);
        }
        if (now - start) % period == 0 {
            let advice = advice(trace, &kills, &subjects, &cluster, now);
            if (now - start) % DAY == 0 {
                replay.recommendations +=
                    usize::from(yesterdays.replace(advice.wanted.clone()).is_some_and(|old| old != advice.wanted));
            }
            cluster.advice = Some(advice);
        }
        cluster.after(now - cluster.now.0);

        let after = size_of(&cluster);
        replay.resizes.extend((after != before).then_some(Time(now)));
        for (part, moves) in parts.iter().zip(&mut replay.moves).filter(|(part, _)| before.get(part) != after.get(part))
        {
            moves.push((Time(now), before.get(part).is_below(after.get(part))));
        }
    }
    let request = |size: &Sizes, part| size.get(part).request.unwrap_or(0) as f64;
    replay.shares_left = parts.each_ref().map(|part| request(&size_of(&cluster), part) / request(&first, part));
    replay
}

fn advice(trace: &Trace, kills: &[Sample], subjects: &Subjects, cluster: &Pretend, now: i64) -> Advice {
    let mut history = History::new(Period::ending(Time(now), WEEK), Owners::of(subjects));
    let source = Source { namespace: "shop".into(), pod: "web".into(), container: "app".into() };
    let cpu = Measure::Cpu { step: trace.step, since: history.period.start };
    for (measure, samples) in [(cpu, &trace.cpu[..]), (Measure::Memory, &trace.memory), (Measure::OomKills, kills)] {
        history.record(&source, measure, between(samples, now - WEEK - HOUR, now));
    }
    let mut subject = subjects.iter().next().expect("there is one").clone();
    cluster.with_situation(|situation| situation.size()).apply_to(&mut subject.spec);
    let raised = cluster.workload.journal().into_iter().flat_map(|journal| &journal.raised);
    subject.raised = raised.map(|(resource, time)| (resource.name().into(), *time)).collect();
    Advice::of(&advise(&subject, &history, &Policies::default(), &Settings::default()), true)
}
