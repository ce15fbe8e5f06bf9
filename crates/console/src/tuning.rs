//! The settings that the page offers, read from a profile and written back into a configuration.

use std::collections::BTreeMap;
use std::sync::Mutex;

use saihai_analysis::WhatIf;
use saihai_analysis::simulate::Summary;
use saihai_config::Config;
use saihai_engine::{Point, Profile, Registry};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use crate::lazy::Lazy;
use crate::reading::Reading;
use crate::session::lock;

const NODE_RESOURCES_FIT: &str = "NodeResourcesFit";
const ZONE_RECOMMENDATION: &str = "ZoneRecommendation";
const REQUESTED_TO_CAPACITY_RATIO: &str = "RequestedToCapacityRatio";

/// Why the page's settings make no configuration.
#[derive(Debug, thiserror::Error)]
pub enum TuningError {
    #[error("there is no profile {0:?}")]
    UnknownProfile(String),
    #[error("the weight of {plugin} is negative")]
    NegativeWeight { plugin: String },
    #[error("{field}: {message}")]
    InvalidConfig { field: String, message: String },
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileSettings {
    profile: String,
    /// Zero takes a plugin out of scoring.
    weights: BTreeMap<String, i64>,
    strategy: String,
    zone_recommendation: bool,
}

impl ProfileSettings {
    pub fn of(Profile { spec, .. }: &Profile) -> Self {
        let strategy = spec.args.get(NODE_RESOURCES_FIT).and_then(|args| args["scoringStrategy"]["type"].as_str());
        Self {
            profile: spec.name.to_string(),
            weights: spec.at(Point::Score).iter().map(|plugin| (plugin.name.into(), plugin.weight)).collect(),
            strategy: strategy.unwrap_or("LeastAllocated").into(),
            zone_recommendation: spec.uses(ZONE_RECOMMENDATION),
        }
    }

    /// Changes in the profile as it was written only what differs from `config`'s.
    fn write_into(&self, document: &mut Value, config: &Config) -> Result<(), TuningError> {
        let index = config.profiles.iter().position(|profile| *profile.name() == self.profile);
        let index = index.ok_or_else(|| TuningError::UnknownProfile(self.profile.clone()))?;
        if let Some((name, _)) = self.weights.iter().find(|(_, weight)| **weight < 0) {
            return Err(TuningError::NegativeWeight { plugin: name.clone() });
        }
        let before = Self::of(&config.profiles[index]);
        if *self == before {
            return Ok(());
        }
        if document["profiles"].get(index).is_none() {
            document["profiles"] = json!([{"schedulerName": self.profile}]);
        }
        let profile = &mut document["profiles"][index];
        // It may be turned on at any of several points, so for this change the plugins are spelt out.
        if self.zone_recommendation != before.zone_recommendation {
            profile["plugins"] = config.effective()["profiles"][index]["plugins"].take();
        }
        if self.weights != before.weights {
            let scoring = self.weights.iter().filter(|(_, weight)| **weight > 0);
            let enabled = Value::from_iter(scoring.map(|(name, weight)| json!({"name": name, "weight": weight})));
            profile["plugins"]["score"] = json!({"disabled": [{"name": "*"}], "enabled": enabled});
        }
        if self.zone_recommendation != before.zone_recommendation {
            self.set_zone_recommendation(profile, &config.registry);
        }
        if self.strategy != before.strategy {
            self.set_strategy(profile);
        }
        Ok(())
    }

    fn set_strategy(&self, profile: &mut Value) {
        if profile["pluginConfig"].is_null() {
            profile["pluginConfig"] = json!([]);
        }
        let Some(configs) = profile["pluginConfig"].as_array_mut() else { return };
        let index = match configs.iter().position(|config| config["name"] == NODE_RESOURCES_FIT) {
            Some(index) => index,
            None => {
                configs.push(json!({"name": NODE_RESOURCES_FIT}));
                configs.len() - 1
            }
        };
        let strategy = &mut configs[index]["args"]["scoringStrategy"];
        strategy["type"] = json!(self.strategy);
        if let Some(fields) = strategy.as_object_mut().filter(|_| self.strategy != REQUESTED_TO_CAPACITY_RATIO) {
            fields.remove("requestedToCapacityRatio");
        }
    }

    fn set_zone_recommendation(&self, profile: &mut Value, registry: &Registry) {
        let points = registry.get(ZONE_RECOMMENDATION).map_or(&[][..], |plugin| plugin.points);
        for (_, name) in Point::ALL.into_iter().filter(|(point, _)| points.contains(point)) {
            if let Some(enabled) = profile["plugins"][name]["enabled"].as_array_mut() {
                enabled.retain(|plugin| plugin["name"] != ZONE_RECOMMENDATION);
                enabled.extend(self.zone_recommendation.then(|| json!({"name": ZONE_RECOMMENDATION})));
            }
        }
    }
}

#[derive(Deserialize)]
pub struct Trial {
    #[serde(default)]
    profiles: Vec<ProfileSettings>,
    /// A single profile, for the programs that send one in place of the list.
    controls: Option<ProfileSettings>,
    /// Whether to place every pod again, and not only the pending ones.
    afresh: bool,
}

/// Outcomes that are kept, since each takes seconds on a large cluster.
#[derive(Default)]
pub struct Previews {
    untuned_afresh: Lazy<Summary>,
    /// With the configuration that gave it, and whether it was afresh.
    last: Mutex<Option<((Value, bool), Summary)>>,
}

/// The file as it was given, with the changes. An extender's inline key must not reach a browser.
fn tuned_document(config: &Config, profiles: &[ProfileSettings]) -> Result<Value, TuningError> {
    let mut document = config.document.clone();
    profiles.iter().try_for_each(|settings| settings.write_into(&mut document, config))?;
    let extenders = document.get_mut("extenders").and_then(Value::as_array_mut).into_iter().flatten();
    for tls in extenders.filter_map(|extender| extender.get_mut("tlsConfig")?.as_object_mut()) {
        tls.remove("keyData");
    }
    Ok(document)
}

fn simulate(reading: &Reading<'_>, config: &Config, afresh: bool) -> Result<Summary, Error> {
    let mut world = reading.world(config, WhatIf::default())?;
    if afresh {
        world.unplace_all();
    }
    Ok(world.simulate(reading.source.namespace()).summary)
}

pub fn untuned_afresh<'a>(reading: &'a Reading<'_>) -> Result<&'a Summary, Error> {
    reading.previews.untuned_afresh.get(|| simulate(reading, &reading.config, true))
}

pub fn preview(reading: &Reading<'_>, Trial { profiles, controls, afresh }: &Trial) -> Result<Value, Error> {
    let profiles = controls.as_ref().map_or(&profiles[..], std::slice::from_ref);
    let document = tuned_document(&reading.config, profiles)?;
    let tuned = Config::from_value(&document, &reading.config.registry)
        .map_err(|error| TuningError::InvalidConfig { field: error.field, message: error.message })?;
    let before = if *afresh { untuned_afresh(reading)? } else { &reading.simulation.summary };
    let (question, mut last) = ((document.clone(), *afresh), lock(&reading.previews.last));
    let after = match &*last {
        _ if document == reading.config.document => before.clone(),
        Some((asked, known)) if *asked == question => known.clone(),
        _ => simulate(reading, &tuned, *afresh)?,
    };
    *last = Some((question, after.clone()));
    let file = serde_saphyr::to_string(&document).map_err(|error| Error::Yaml(error.into()))?;
    Ok(json!({"before": before, "after": after, "file": file}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_is_not_tuned_stays_as_it_was_written() {
        let packing = json!({"name": NODE_RESOURCES_FIT, "args": {"scoringStrategy": {"type": "MostAllocated"}}});
        let mut written = json!({"apiVersion": saihai_config::API_VERSION, "kind": saihai_config::KIND, "parallelism": 4, "profiles": [
            {"schedulerName": "a", "percentageOfNodesToScore": 30, "plugins": {"filter": {"disabled": [{"name": "NodePorts"}]}}},
            {"schedulerName": "b", "percentageOfNodesToScore": 70},
        ]});
        let config = Config::from_value(&written, &Config::default().registry).unwrap();
        let mut profiles = Vec::from_iter(config.profiles.iter().map(ProfileSettings::of));
        assert_eq!(tuned_document(&config, &profiles).unwrap(), written);
        profiles[0].strategy = "MostAllocated".into();
        written["profiles"][0]["pluginConfig"] = json!([packing]);
        assert_eq!(tuned_document(&config, &profiles).unwrap(), written);

        (profiles[1].zone_recommendation, *profiles[1].weights.get_mut("ImageLocality").unwrap()) = (true, 7);
        let tuned = Config::from_value(&tuned_document(&config, &profiles).unwrap(), &config.registry).unwrap();
        let read_back = ProfileSettings::of(&tuned.profiles[1]);
        assert_eq!((read_back.zone_recommendation, read_back.weights["ImageLocality"]), (true, 7));
        assert_eq!(tuned.percentages_of_nodes, [30, 70]);
    }
}
