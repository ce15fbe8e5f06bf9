//! Samples metrics.k8s.io, and keeps each day's summaries in the cluster.

use std::collections::BTreeMap;
use std::pin::pin;

use foldhash::HashMap;
use saihai_client::{Client, Query, Resource};
use saihai_economy::history::{DAY, Reading, Source, Summary};
use saihai_history::records::{Record, RecordError, Records, Topic};
use saihai_manifests::WorkloadName;
use saihai_objects::{CPU, Key, MEMORY, Meta, ResourceList, Text, Time};
use saihai_runtime::wall_time;
use serde::Deserialize;

use super::Controller;
use crate::resizing::Pod;

const POD_METRICS: Resource = Resource::new("metrics.k8s.io", "v1beta1", "pods");
/// So many take about 100 KB, and a tenth of what etcd allows one object.
const SUMMARIES_IN_A_RECORD: usize = 500;
/// Further containers get no history that day.
const MAX_SUMMARIES: usize = 20_000;
const LEAST_DAYS_KEPT: i64 = 14;
const SAMPLES_BETWEEN_WRITES: u32 = 2;

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Meta,
    timestamp: Text,
    containers: Vec<ContainerMetrics>,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: Text,
    usage: ResourceList,
}

/// A summary stays in the record that it was first put in, so a crash between two writes loses or repeats none.
#[derive(Default)]
struct Today {
    day: i64,
    records: BTreeMap<usize, Vec<Summary>>,
    places: HashMap<(WorkloadName, Text), (usize, usize)>,
}

impl Today {
    async fn read(client: &Client, day: i64) -> Result<Self, RecordError> {
        let mut today = Self { day, ..Self::default() };
        let add = |record: Record<Vec<Summary>>| {
            let Some(part) = record.part.parse::<u16>().ok().filter(|_| record.day == Some(day)) else { return };
            for (index, summary) in record.content.iter().enumerate() {
                today.places.insert((summary.workload(), summary.container.clone()), (part.into(), index));
            }
            today.records.insert(part.into(), record.content);
        };
        Records(client)
            .read(Topic::Usage, Some(day), add)
            .await?
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        Ok(today)
    }

    fn summary(&mut self, key: &(WorkloadName, Text)) -> Option<&mut Summary> {
        if !self.places.contains_key(key) && self.places.len() < MAX_SUMMARIES {
            let has_room = |part: &usize| self.records.get(part).is_none_or(|own| own.len() < SUMMARIES_IN_A_RECORD);
            let part = (0..).find(has_room)?;
            let record = self.records.entry(part).or_default();
            self.places.insert(key.clone(), (part, record.len()));
            record.push(Summary::new(key.0.clone(), key.1.clone()));
        }
        let (part, index) = self.places.get(key)?;
        self.records.get_mut(part)?.get_mut(*index)
    }

    async fn write(&self, client: &Client) -> Result<(), RecordError> {
        for (part, summaries) in &self.records {
            let content = Vec::from_iter(summaries.iter().map(Summary::abridged));
            Records(client)
                .write(Topic::Usage, Record { day: Some(self.day), part: part.to_string().into(), content })
                .await?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Sampler {
    today: Option<Today>,
    /// For each pod, the timestamp of its last sample, and when that was taken.
    seen: HashMap<Key, (Text, Time)>,
    unwritten: u32,
}

impl Controller {
    /// Writes what it has before it returns.
    pub(super) async fn sample_until(&self, client: &Client, stop: impl Future) {
        let (mut sampler, mut stop) = (Sampler::default(), pin!(stop));
        loop {
            let next = async {
                while !self.is_synced() || self.surveyed.borrow().owners.is_none() {
                    self.tick().await;
                }
                if let Err(error) = self.sample(client, &mut sampler).await {
                    self.fail("sample", error);
                }
                tokio::time::sleep(self.options.sample_interval).await;
            };
            tokio::select! {
                () = next => {}
                _ = &mut stop => break,
            }
        }
        if let Some(today) = sampler.today
            && let Err(error) = today.write(client).await
        {
            tracing::warn!(%error, "Cannot keep the last samples");
        }
    }

    async fn sample(&self, client: &Client, sampler: &mut Sampler) -> Result<(), String> {
        let now = wall_time();
        let today =
            self.turn_to(client, &mut sampler.today, now.0.div_euclid(DAY)).await.map_err(|error| error.to_string())?;
        let mut all = Vec::new();
        let listed =
            client.list(&Query::all(POD_METRICS), |json| all.extend(serde_json::from_slice::<PodMetrics>(json))).await;
        let problem = listed.err().map(|error| match error.is_not_found() {
            true => "the cluster has no metrics-server; install it, or give --prometheus".to_owned(),
            false => format!("metrics-server: {error}"),
        });
        self.surveyed.borrow_mut().sampling_problem.clone_from(&problem);
        problem.map_or(Ok(()), Err)?;

        sampler.seen = self.add_samples(today, all, &sampler.seen, now);
        sampler.unwritten += 1;
        if sampler.unwritten >= SAMPLES_BETWEEN_WRITES {
            today.write(client).await.map_err(|error| error.to_string())?;
            sampler.unwritten = 0;
        }
        Ok(())
    }

    async fn turn_to<'a>(
        &self,
        client: &Client,
        today: &'a mut Option<Today>,
        day: i64,
    ) -> Result<&'a mut Today, RecordError> {
        if today.as_ref().is_none_or(|today| today.day != day) {
            if let Some(yesterday) = today {
                yesterday.write(client).await?;
            }
            let read = Today::read(client, day).await?;
            Records(client)
                .delete_before(Topic::Usage, day - LEAST_DAYS_KEPT.max(self.options.window / DAY + 1))
                .await?;
            *today = Some(read);
        }
        Ok(today.get_or_insert_default())
    }

    fn add_samples(
        &self,
        today: &mut Today,
        all: Vec<PodMetrics>,
        seen_before: &HashMap<Key, (Text, Time)>,
        now: Time,
    ) -> HashMap<Key, (Text, Time)> {
        let surveyed = self.surveyed.borrow();
        let key_of = |pod: &Pod, container: &Text| {
            let source = Source {
                namespace: pod.workload.namespace.clone(),
                pod: pod.name.clone(),
                container: container.clone(),
            };
            let owner = surveyed.owners.as_ref().and_then(|owners| owners.workload_of(&source));
            (owner.unwrap_or_else(|| pod.workload.clone()), source.container)
        };
        let interval = self.options.sample_interval.as_secs().max(1) as i64;
        let (mut seen, mut pod_counts) = (HashMap::default(), BTreeMap::<_, u32>::new());
        for PodMetrics { metadata, timestamp, containers } in all {
            let key = metadata.key();
            let Some(pod) = self.pods.get(&key) else { continue };
            let before = seen_before.get(&key);
            let repeated = before.filter(|(earlier, _)| *earlier == timestamp);
            seen.insert(key, repeated.cloned().unwrap_or((timestamp, now)));
            for ContainerMetrics { name, usage } in containers {
                let key = key_of(&pod, &name);
                *pod_counts.entry(key.clone()).or_default() += 1;
                let Some((cpu, memory)) = usage.get(CPU).zip(usage.get(MEMORY)).filter(|_| repeated.is_none()) else {
                    continue;
                };
                let reading = Reading {
                    pod: &pod.name,
                    time: now,
                    seconds: before.map_or(interval, |(_, taken)| (now.0 - taken.0).clamp(1, 2 * interval)),
                    millicores: cpu.nanos() as f64 / 1e6,
                    memory_bytes: memory.units(),
                    started: pod.starts.iter().find(|(container, _)| *container == name).map(|(_, time)| *time),
                };
                today.summary(&key).into_iter().for_each(|summary| summary.add(&reading));
            }
        }
        for (key, count) in pod_counts {
            today.summary(&key).into_iter().for_each(|summary| summary.note_pod_count(count));
        }
        // A pod that is being killed over and over has no metrics.
        let midnight = Time(today.day * DAY);
        for pod in self.pods.all() {
            for kill in pod.kills_after(Time(midnight.0 - 2 * interval)) {
                let summary = today.summary(&key_of(&pod, &kill.container));
                summary.into_iter().for_each(|summary| summary.note_kill(kill.time.clamp(midnight, now)));
            }
        }
        seen
    }
}
