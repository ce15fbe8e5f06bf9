//! The extenders, for the commands that have no runtime of their own.

use std::sync::Arc;

use saihai_analysis::Advisor;
use saihai_config::Config;
use saihai_engine::{Advice, Cluster, Preemption};
use saihai_live::extenders::{Extenders, Subject};
use saihai_objects::{Node, Pod};

pub struct Blocking {
    runtime: tokio::runtime::Runtime,
    extenders: Extenders,
}

impl Blocking {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            runtime: crate::input::runtime()?,
            extenders: Extenders::new(&config.extenders).map_err(anyhow::Error::msg)?,
        })
    }
}

impl Advisor for Blocking {
    fn advise(&self, pod: &Pod, feasible: Vec<Arc<Node>>) -> Result<Option<Advice>, String> {
        if !self.extenders.have_a_say(pod) {
            return Ok(None);
        }
        let nodes = feasible.iter().map(|node| Subject::of_node(node)).collect();
        self.runtime.block_on(self.extenders.advise(pod, &Subject::of_pod(pod), nodes)).map(Some)
    }

    fn review(&self, pod: &Pod, candidates: Vec<Preemption>, cluster: &Cluster) -> Result<Vec<Preemption>, String> {
        let residents = saihai_live::extenders::residents(&candidates, cluster);
        self.runtime.block_on(self.extenders.review(pod, &Subject::of_pod(pod), candidates, residents))
    }
}
