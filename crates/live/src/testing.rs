//! The controllers of a leader, for tests that play the API server by hand.

use std::sync::Arc;

use prometheus_client::registry::Registry;
use saihai_config::Config;
use saihai_engine::gangs::dialects::SucceededPod;
use saihai_engine::queue::Instant;
use saihai_engine::{Features, Gate, Release, gangs};
use saihai_objects::{Decoder, Key, Kind, Resource, Time};
use serde_json::{Value, json};

use crate::controllers::Controllers;
use crate::core::Settings;
use crate::extenders::Extenders;
use crate::jobs::{Job, Outcome, RequestFailure};
use crate::metrics::Metrics;
use crate::mirror::Follower;

pub fn refusal(code: u16) -> RequestFailure {
    RequestFailure { message: format!("status {code}"), code: Some(code), is_transient: code >= 429 }
}

/// For gangs in every dialect.
pub fn with_gangs() -> Config {
    let features = Features::of(Release::V1_37).with(Gate::GenericWorkload, true);
    Config::default().with_features(features).unwrap().with_plugin(&gangs::REGISTRATION)
}

pub struct Leader {
    pub controllers: Controllers,
    now: Instant,
}

impl Leader {
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::with_config(Config::default(), objects)
    }

    pub fn with_config(config: Config, objects: impl IntoIterator<Item = Value>) -> Self {
        let metrics = Arc::new(Metrics::new(&mut Registry::default(), ["default-scheduler"].into_iter()));
        let extenders = Arc::new(Extenders::new(&[]).unwrap());
        let settings = Settings { config, extenders, seed: 0, lookahead: 8 };
        let mut leader = Self { controllers: Controllers::new(settings, true, metrics), now: Instant::ZERO };
        objects.into_iter().for_each(|object| leader.observe(object));
        leader.controllers.set_synced(true, Instant::ZERO);
        leader.controllers.set_leading(true, Instant::ZERO);
        leader
    }

    /// An object without a uid is given its name as one.
    pub fn observe(&mut self, mut object: Value) {
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = json!(object["metadata"]["name"]);
        }
        let is_meant = |kind: &&Kind| {
            object["kind"] == kind.name()
                && (object["apiVersion"].is_null() || object["apiVersion"] == kind.api_version())
        };
        let kind = *Kind::BUILT_IN
            .iter()
            .chain(gangs::REGISTRATION.optional_watches)
            .chain(&[SucceededPod::KIND])
            .find(is_meant)
            .unwrap();
        self.controllers.observe(Decoder::default().decode_value(kind, object).unwrap(), &[], self.now);
    }

    pub fn delete_pod(&mut self, name: &str) {
        self.controllers.forget(Kind::Pod, &Key::new("default", name), self.now);
    }

    /// Works until the given second, and returns the jobs that come of it. Reports succeed at once and are left out.
    pub fn jobs_until(&mut self, second: u64) -> Vec<Job> {
        let mut jobs = Vec::new();
        loop {
            self.controllers.work(self.now, Time(self.now.as_secs() as i64));
            while let Some(job) = self.controllers.core.next_job(self.now) {
                match job {
                    Job::Report(_) => self.complete(job, Ok(None)),
                    _ => jobs.push(job),
                }
            }
            if self.now.as_secs() >= second {
                return jobs;
            }
            self.now += Instant::from_millis(500);
        }
    }

    pub fn complete(&mut self, job: Job, outcome: Outcome) {
        self.controllers.complete(job, outcome, self.now);
    }
}
