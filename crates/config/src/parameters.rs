//! Parameters: the few settings that Alibaba's ACS scheduler offers, as a full profile.

use std::collections::BTreeMap;

use saihai_engine::{Origin, Point, Registry};
use saihai_objects::DEFAULT_SCHEDULER;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{API_VERSION, Invalid, KIND, Translation, decode, require, unknown};

const OWN_API_VERSION: &str = "saihai.dev/v1alpha1";
const MAX_WEIGHT: i64 = 10_000;

/// The other plugins keep Kubernetes' weights.
const DEFAULT_WEIGHTS: [(&str, i64); 5] = [
    ("NodeAffinity", 1),
    ("PodTopologySpread", 1),
    ("InterPodAffinity", 1),
    ("TaintToleration", 1),
    ("ServerlessScheduling", 2),
];

/// Outweighs the resource scores, which would otherwise scatter small shares over whole cards.
const GPU_SHARE_WEIGHT: i64 = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Parameters {
    api_version: String,
    kind: IgnoredAny,
    scheduler_name: Option<String>,
    score_plugin_weights: Vec<Weight>,
    enable_zone_recommendation: Option<bool>,
    zone_recommendation: Value,
    /// It is for the admission policy in the chart. The scheduler behaves the same either way.
    enable_custom_schedulers: bool,
    enable_resource_policy: bool,
    #[serde(rename = "enableGPUShare")]
    enable_gpu_share: bool,
    gpu_share: Value,
    v_switches: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Weight {
    plugin: String,
    weight: i64,
}

pub(crate) fn translate(value: &Value, registry: &Registry) -> Result<Translation, Invalid> {
    let parameters: Parameters = decode(value)?;
    require(parameters.api_version == OWN_API_VERSION, "apiVersion", format!("must be {OWN_API_VERSION}"))?;
    let mut weights = DEFAULT_WEIGHTS.to_vec();
    weights.extend(parameters.enable_gpu_share.then_some(("GPUShare", GPU_SHARE_WEIGHT)));
    let upstream = registry
        .iter()
        .filter(|p| p.points.contains(&Point::Score) && matches!(p.origin, Origin::Upstream { weight: 1.. }));
    let scorers: Vec<&str> = upstream.map(|plugin| plugin.name).chain(weights.iter().map(|(name, _)| *name)).collect();
    let mut given: Vec<&str> = Vec::new();
    for (index, Weight { plugin, weight }) in parameters.score_plugin_weights.iter().enumerate() {
        let field = |name: &str| format!("scorePluginWeights[{index}].{name}");
        let spelt = if plugin == "InnerPodAffinity" { "InterPodAffinity" } else { plugin };
        let no_such = || Invalid::new(field("plugin"), unknown("score plugin", plugin, scorers.iter().copied()));
        let name = *scorers.iter().find(|known| **known == spelt).ok_or_else(no_such)?;
        require(
            (1..=MAX_WEIGHT).contains(weight),
            field("weight"),
            format!("the weight of {plugin} must be from 1 to {MAX_WEIGHT}"),
        )?;
        require(!given.contains(&name), field("plugin"), format!("{name} is listed twice"))?;
        given.push(name);
        weights.retain(|(known, _)| *known != name);
        weights.push((name, *weight));
    }

    let filters = [
        ("ReservedNodes", true),
        ("VSwitch", !parameters.v_switches.is_empty()),
        ("ResourcePolicy", parameters.enable_resource_policy),
        ("ZoneRecommendation", parameters.enable_zone_recommendation != Some(false)),
    ];
    let filters = filters.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| json!({"name": name}));
    let enabled: Vec<Value> =
        weights.iter().map(|(name, weight)| json!({"name": name, "weight": weight})).chain(filters).collect();
    let zones = if parameters.v_switches.is_empty() { Value::Null } else { json!({"zones": parameters.v_switches}) };
    let is_idle = !parameters.enable_gpu_share && !parameters.gpu_share.is_null();
    let mut configs = Vec::new();
    let arguments = [
        ("ZoneRecommendation", "zoneRecommendation", parameters.zone_recommendation),
        ("GPUShare", "gpuShare", parameters.gpu_share),
        ("VSwitch", "vSwitches", zones),
    ];
    for (name, field, args) in arguments.into_iter().filter(|(.., args)| !args.is_null()) {
        if let Some(Err(error)) = registry.get(name).map(|plugin| (plugin.build)(&args, registry.features())) {
            return Err(Invalid::new(format!("{field}.{}", error.field).trim_end_matches('.'), error.message));
        }
        configs.push(json!({"name": name, "args": args}));
    }
    let name = parameters.scheduler_name.as_deref().unwrap_or(DEFAULT_SCHEDULER);
    let profile =
        json!({"schedulerName": name, "plugins": {"multiPoint": {"enabled": enabled}}, "pluginConfig": configs});
    Ok(Translation {
        document: json!({"apiVersion": API_VERSION, "kind": KIND, "profiles": [profile]}),
        warnings: Vec::from_iter(is_idle.then_some(crate::Warning::GpuShareOff)),
        ..Translation::default()
    })
}
