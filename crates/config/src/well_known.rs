//! The schedulers that can be told by their names alone.

use saihai_engine::{Profile, Registration};
use serde_json::{Value, json};

use crate::{API_VERSION, Config, KIND};

fn usual(name: &str) -> Value {
    json!({"schedulerName": name})
}

fn packing(name: &str, resources: &[&str]) -> Value {
    let resources: Value = resources.iter().map(|resource| json!({"name": resource, "weight": 1})).collect();
    let args = json!({"scoringStrategy": {"type": "MostAllocated", "resources": resources}});
    json!({"schedulerName": name, "pluginConfig": [{"name": "NodeResourcesFit", "args": args}]})
}

impl Config {
    /// With a plugin turned on in every profile. This is for questions only, and leaves the `document` as it is.
    pub fn with_plugin(&self, plugin: &Registration) -> Self {
        let with_it = |profile: &Profile| {
            let mut spec = profile.spec.clone();
            spec.enable(plugin, 1);
            Profile::new(spec, &self.registry).expect("its arguments were checked while it was off")
        };
        Self { profiles: self.profiles.iter().map(with_it).collect(), ..self.clone() }
    }

    /// With a profile for each of the chart's and GKE's scheduler names that has none yet.
    ///
    /// This is for questions only. A live scheduler with these profiles would take pods that are another's, so they
    /// are also kept out of the `document`, which people save and run.
    pub fn with_well_known_profiles(&self) -> Self {
        let profiles = [
            usual("saihai"),
            packing("saihai-bin-packing", &["cpu", "memory"]),
            usual("gke.io/default-scheduler"),
            usual("gke.io/high-throughput-scheduler"),
            usual("gke.io/first-fit"),
            // GKE says which resources it packs, but not their weights.
            packing("gke.io/optimize-utilization-scheduler", &["cpu", "memory", "nvidia.com/gpu"]),
        ];
        let document = json!({"apiVersion": API_VERSION, "kind": KIND, "profiles": profiles});
        let known = Self::from_value(&document, &self.registry).expect("the well-known profiles are valid");
        let is_lacking = |profile: &&Profile| self.profiles.iter().all(|own| own.name() != profile.name());
        let all = self.profiles.iter().chain(known.profiles.iter().filter(is_lacking));
        let build_again =
            |profile: &Profile| Profile::new(profile.spec.clone(), &self.registry).expect("it was built once");
        let mut config = Self { profiles: all.map(build_again).collect(), ..self.clone() };
        config.percentages_of_nodes.resize(config.profiles.len(), 0);
        config
    }
}
