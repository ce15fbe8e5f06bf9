//! Whether a container's history can be trusted to lower anything, and the risks that it shows.

use saihai_analysis::counted;
use saihai_analysis::usage::is_accelerator;
use saihai_objects::{CPU, Container, MEMORY, Time, format_amount};
use serde::Serialize;

use super::estimate::Need;
use super::resizing::{limit, request};
use super::{Settings, Subject};
use crate::history::{HOUR, History, Hours, Usage};

/// Of the hours from a service's first sample to its last, this share must have samples.
const LEAST_COVERAGE: f64 = 0.6;
const MAX_SILENT_HOURS: usize = 24;
/// A job has to have run in this many different hours.
const LEAST_RUNS: usize = 3;
const NEAR_LIMIT: f64 = 0.9;
const LEAST_GPU_HOURS: usize = 24;
const IDLE_GPU_SHARE: f64 = 0.1;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RiskKind {
    OomKilled,
    NearMemoryLimit,
    Throttled,
    MemoryAboveRequest,
    IdleGpu,
    NoRequests,
    CpuAboveRequest,
}

impl RiskKind {
    /// Whether the container is being killed or slowed, or soon may be.
    pub fn threatens_service(self) -> bool {
        self <= Self::MemoryAboveRequest
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    pub message: String,
    /// For kills and throttling, a time that is not after the latest.
    #[serde(skip)]
    pub latest: Option<Time>,
}

pub struct Evidence {
    pub cpu: Option<Need>,
    pub memory: Option<Need>,
    pub hours: usize,
    /// How many of its pods ran, on average over the period.
    pub mean_pods: f64,
    /// Why nothing may be lowered.
    pub doubt: Option<String>,
    /// The gravest first.
    pub risks: Vec<Risk>,
    /// Those of the risks that a larger size has answered already.
    answered: Vec<RiskKind>,
}

impl Evidence {
    pub fn of(subject: &Subject, container: &Container, history: &History, settings: &Settings) -> Self {
        let nothing = Usage::default();
        let usage = history.of(&subject.name, &container.name).unwrap_or(&nothing);
        let mut evidence = Self {
            cpu: Need::of_cpu(usage, subject.is_batch()),
            memory: Need::of_memory(usage, request(container, MEMORY)),
            hours: usage.cpu_hours.count().min(usage.memory_hours.count()),
            mean_pods: usage.pod_seconds as f64 / history.period.seconds() as f64,
            doubt: None,
            risks: Vec::new(),
            answered: Vec::new(),
        };
        let is_killed = |(name, time): &(_, _)| *name == container.name && *time > history.period.start;
        let kills = usage.killed_hours.count().max(subject.oom_kills.iter().any(is_killed).into());
        evidence.find_risks(container, usage, kills);
        evidence.date_risks(subject, container, usage, history.period.end);
        let censoring = [RiskKind::OomKilled, RiskKind::Throttled].into_iter().find_map(|kind| evidence.risk(kind));
        evidence.doubt = match (censoring, history.why_partial(&subject.name.namespace)) {
            (Some(risk), _) => Some(format!("{}, so it needs more than its history shows", risk.message)),
            (None, Some(warning)) => Some(format!("the store gave a partial answer: {warning}")),
            (None, None) => evidence.why_too_thin(subject, usage, history.period.end, settings),
        };
        evidence
    }

    pub fn risk(&self, kind: RiskKind) -> Option<&Risk> {
        self.risks.iter().find(|risk| risk.kind == kind)
    }

    pub fn calls_for_more(&self, kind: RiskKind) -> bool {
        self.risk(kind).is_some() && !self.answered.contains(&kind)
    }

    fn date_risks(&mut self, subject: &Subject, container: &Container, usage: &Usage, end: Time) {
        // A sample tells of a little more than the hour before it.
        let start_of_latest = |hours: &Hours| hours.latest().map(|ago| Time(end.0 - (ago as i64 + 2) * HOUR));
        let in_statuses = subject.oom_kills.iter().filter(|(name, _)| *name == container.name).map(|(_, time)| *time);
        let kill = in_statuses.max().max(start_of_latest(&usage.killed_hours));
        for risk in &mut self.risks {
            let resource;
            (resource, risk.latest) = match risk.kind {
                RiskKind::OomKilled => (MEMORY, kill),
                RiskKind::Throttled => (CPU, start_of_latest(&usage.throttled_hours)),
                _ => continue,
            };
            if subject.raised.get(resource).copied() >= risk.latest {
                self.answered.push(risk.kind);
            }
        }
    }

    fn why_too_thin(&self, subject: &Subject, usage: &Usage, end: Time, settings: &Settings) -> Option<String> {
        let (cpu, memory) = (&usage.cpu_hours, &usage.memory_hours);
        let silence = match (cpu.latest(), memory.latest()) {
            (None, None) => return Some("it has no history".into()),
            (None, Some(_)) => return Some("its history is partial: it has memory but no CPU".into()),
            (Some(_), None) => return Some("its history is partial: it has CPU but no memory".into()),
            (Some(cpu), Some(memory)) => cpu.max(memory),
        };
        if let Some(pod) = &subject.failing_pod {
            return Some(format!("its pod {pod} is failing, so its history shows less than it needs"));
        }
        // A Deployment's replicas are alike, but a StatefulSet's may each have their own share of the work.
        if subject.name.kind == "StatefulSet" && !usage.has_samples_of(&subject.name.name) {
            let is_unseen = |(pod, since): &&(_, Time)| since.0 < end.0 - 3 * HOUR && !usage.has_samples_of(pod);
            if let Some((pod, _)) = subject.running_pods.iter().find(is_unseen) {
                return Some(format!("its history is partial: {pod} has no samples"));
            }
        }
        let (wanted, span) = ((settings.least_history / HOUR) as usize, cpu.span().max(memory.span()));
        let known = if subject.is_batch() { cpu.span().min(memory.span()) } else { self.hours };
        if known < wanted {
            Some(format!("it has too little history: {} of the {wanted} that it takes", counted(known, "hour")))
        } else if subject.is_batch() {
            (self.hours < LEAST_RUNS).then(|| format!("it has too little history: under {LEAST_RUNS} runs"))
        } else if (self.hours as f64) < LEAST_COVERAGE * span as f64 {
            Some(format!("its history is partial: {} of {span} hours have samples", self.hours))
        } else {
            let is_stale = silence > MAX_SILENT_HOURS && subject.replicas > 0;
            is_stale.then(|| format!("its history is partial: the last {silence} hours have no samples"))
        }
    }

    fn find_risks(&mut self, container: &Container, usage: &Usage, kills: usize) {
        let mut add = |kind, message| self.risks.push(Risk { kind, message, latest: None });
        if kills > 0 {
            add(RiskKind::OomKilled, format!("it was OOM-killed in {kills} of the hours on record"));
        }
        if let Some((need, limit)) = self.memory.zip(limit(container, MEMORY))
            && kills == 0
            && need.used > NEAR_LIMIT * limit as f64
        {
            let percent = 100.0 * need.used / limit as f64;
            add(RiskKind::NearMemoryLimit, format!("its memory has reached {percent:.0}% of the limit"));
        }
        if let hours @ 1.. = usage.throttled_hours.count() {
            add(RiskKind::Throttled, format!("it was throttled in {}", counted(hours, "hour")));
        }
        let mut unrequested = Vec::new();
        let resources =
            [(CPU, self.cpu, RiskKind::CpuAboveRequest), (MEMORY, self.memory, RiskKind::MemoryAboveRequest)];
        for (resource, need, kind) in resources {
            let (requested, used) = (request(container, resource), need.map_or(0, |need| need.used as i64));
            if requested == 0 {
                unrequested.push(resource);
            } else if used > requested {
                let [used, requested] = [used, requested].map(|amount| format_amount(resource, amount));
                add(kind, format!("it uses {used} of {resource} and requests {requested}"));
            }
        }
        if !unrequested.is_empty() {
            add(RiskKind::NoRequests, format!("it requests no {}", unrequested.join(" or ")));
        }
        let (busy, all) = (usage.busy_gpu_hours.count(), usage.gpu_hours.count());
        let has_gpu = container.resources.requests.iter().any(|(resource, _)| is_accelerator(resource));
        if has_gpu && all >= LEAST_GPU_HOURS && (busy as f64) < IDLE_GPU_SHARE * all as f64 {
            add(RiskKind::IdleGpu, format!("its GPU was busy in {busy} of {all} hours"));
        }
        self.risks.sort_by_key(|risk| risk.kind);
    }
}
