//! A named choice of plugins, weights and arguments.

use std::collections::BTreeMap;

use saihai_objects::{DEFAULT_SCHEDULER, Pod, Text};
use serde_json::{Value, json};

use crate::{
    ArgumentError, Change, Changes, Cluster, Features, Gate, Origin, Plugin, PluginSet, Point, Registration, Registry,
    gangs,
};

/// A profile with every default filled in, as a configuration file resolves to.
#[derive(Clone, Debug, PartialEq)]
pub struct ProfileSpec {
    pub name: Text,
    /// The plugins at each point, in order.
    pub plugins: BTreeMap<Point, Vec<Enabled>>,
    pub args: BTreeMap<String, Value>,
    /// Whether a node reports every filter that it fails, and not only the first.
    pub check_all_filters: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Enabled {
    pub name: &'static str,
    /// Only [`Point::Score`] reads it.
    pub weight: i64,
}

impl ProfileSpec {
    /// kube-scheduler's default profile.
    pub fn upstream_default(registry: &Registry) -> Self {
        let (plugins, args) = Default::default();
        let mut spec = Self { name: DEFAULT_SCHEDULER.into(), plugins, args, check_all_filters: false };
        for plugin in registry.iter() {
            if let Origin::Upstream { weight } = plugin.origin {
                spec.enable(plugin, weight.max(1));
            }
        }
        spec
    }

    pub fn at(&self, point: Point) -> &[Enabled] {
        self.plugins.get(&point).map_or(&[], Vec::as_slice)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.plugins.values().flatten().any(|plugin| plugin.name == name)
    }

    /// Turns a plugin on at all its points, last where it was off.
    pub fn enable(&mut self, plugin: &Registration, weight: i64) {
        for point in plugin.points {
            let enabled = self.plugins.entry(*point).or_default();
            match enabled.iter_mut().find(|known| known.name == plugin.name) {
                Some(known) => known.weight = weight,
                None => enabled.push(Enabled { name: plugin.name, weight }),
            }
        }
    }

    pub fn disable(&mut self, name: &str) {
        self.plugins.values_mut().for_each(|enabled| enabled.retain(|plugin| plugin.name != name));
    }

    /// Has NodeResourcesFit ignore the resources that another filter checks.
    fn leave_resources_to_their_plugins(&mut self, registry: &Registry) {
        let filters = self.at(Point::Filter).iter().filter_map(|enabled| registry.get(enabled.name));
        let checked: Vec<&str> = filters.flat_map(|plugin| plugin.checks_resources).copied().collect();
        if !checked.is_empty()
            && let Value::Object(args) = self.args.entry("NodeResourcesFit".into()).or_insert(json!({}))
            && let Value::Array(ignored) = args.entry("ignoredResources").or_insert(json!([]))
        {
            ignored.extend(checked.into_iter().map(Value::from));
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the arguments of {plugin}: {error}")]
pub struct ProfileError {
    pub plugin: String,
    pub error: ArgumentError,
}

/// A plugin as one profile has configured it.
struct Configured {
    registration: Registration,
    plugin: Box<dyn Plugin>,
}

/// A plugin's part in making the rules for a pod.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turn {
    /// Its place in the profile.
    pub plugin: usize,
    /// For a scorer its weight, and for a filter its place in the order. `None` if it runs at preFilter but not at
    /// filter, so that its rules are dropped.
    pub factor: Option<i64>,
}

pub struct Profile {
    pub spec: ProfileSpec,
    features: Features,
    /// The enabled ones. Elsewhere a plugin is known by its place here.
    plugins: Vec<Configured>,
    /// The plugins that run at preFilter or filter.
    pub(crate) filtering: Vec<Turn>,
    pub(crate) scoring: Vec<Turn>,
    /// The filtering plugins that are extensions.
    amending: Vec<usize>,
    points: [Vec<usize>; Point::ALL.len()],
    /// Whether the plugin Gangs is on.
    pub(crate) has_gangs: bool,
}

impl Profile {
    pub fn new(mut spec: ProfileSpec, registry: &Registry) -> Result<Self, ProfileError> {
        spec.leave_resources_to_their_plugins(registry);
        let mut plugins = Vec::new();
        for &registration in registry.iter() {
            let (name, args) = (registration.name, spec.args.get(registration.name));
            // Wrong arguments are an error even for a plugin that is off.
            if spec.uses(name) || args.is_some() {
                let built = (registration.build)(args.unwrap_or(&Value::Null), registry.features());
                let plugin = built.map_err(|error| ProfileError { plugin: name.into(), error })?;
                plugins.extend(spec.uses(name).then_some(Configured { registration, plugin }));
            }
        }

        let place = |enabled: &Enabled| plugins.iter().position(|known| known.registration.name == enabled.name);
        let at = |point: Point| spec.at(point).iter().filter_map(place).collect::<Vec<usize>>();
        let (pre_filters, filters) = (at(Point::PreFilter), at(Point::Filter));
        let only_filters = filters.iter().filter(|plugin| !pre_filters.contains(plugin));
        let filter_turn = |&plugin: &usize| {
            let order = filters.iter().position(|&filter| filter == plugin);
            Turn { plugin, factor: order.map(|order| order as i64) }
        };
        let score_turn = |enabled: &Enabled| Some(Turn { plugin: place(enabled)?, factor: Some(enabled.weight) });
        let is_extension = |&plugin: &usize| plugins[plugin].registration.origin == Origin::Extension;
        Ok(Self {
            features: registry.features(),
            filtering: pre_filters.iter().chain(only_filters).map(filter_turn).collect(),
            scoring: spec.at(Point::Score).iter().filter_map(score_turn).collect(),
            amending: filters.iter().copied().filter(is_extension).collect(),
            has_gangs: spec.uses(gangs::NAME),
            points: Point::ALL.map(|(point, _)| at(point)),
            plugins,
            spec,
        })
    }

    /// The plugins that are on.
    pub fn registrations(&self) -> impl Iterator<Item = &Registration> {
        self.plugins.iter().map(|configured| &configured.registration)
    }

    pub fn name(&self) -> &Text {
        &self.spec.name
    }

    pub(crate) fn install(&self, cluster: &mut Cluster) {
        cluster.set_features(self.features);
        if self.features.has(Gate::GenericWorkload) {
            cluster.index_mut::<gangs::Ledger>();
        }
        self.plugins.iter().for_each(|configured| configured.plugin.install(cluster));
    }

    pub(crate) fn plugin(&self, place: usize) -> &dyn Plugin {
        &*self.plugins[place].plugin
    }

    pub(crate) fn plugin_name(&self, place: usize) -> &'static str {
        self.plugins.get(place).map_or("Extender", |configured| configured.registration.name)
    }

    /// The places of the plugins that run at any point.
    pub(crate) fn enabled(&self) -> std::ops::Range<usize> {
        0..self.plugins.len()
    }

    pub(crate) fn at(&self, point: Point) -> &[usize] {
        &self.points[point as usize]
    }

    pub fn names(&self, rejectors: PluginSet) -> impl Iterator<Item = &'static str> {
        rejectors.iter().map(|place| self.plugin_name(place))
    }

    /// The pod as the rules see it, if a plugin makes that differ.
    pub(crate) fn amended(&self, pod: &Pod, cluster: &Cluster) -> Option<Pod> {
        let mut amended: Option<Pod> = None;
        for &plugin in &self.amending {
            amended = self.plugin(plugin).amend(amended.as_ref().unwrap_or(pod), cluster).or(amended);
        }
        amended
    }

    /// The changes after which a pod may be amended otherwise, and so pass the filter of any other plugin.
    fn amendments_follow(&self) -> Changes {
        let watched = |&plugin: &usize| Changes::to_any(self.plugins[plugin].registration.watches);
        self.amending.iter().map(watched).fold(Changes::NONE, std::ops::BitOr::bitor)
    }

    /// With no rejector, as in a cluster without nodes, any change is worth another try.
    pub fn wakes_on(&self, rejectors: PluginSet) -> Changes {
        let of = |place: usize| self.plugins.get(place).map_or(Changes::ALL, |known| known.plugin.wakes_on());
        rejectors.iter().map(of).reduce(std::ops::BitOr::bitor).unwrap_or(Changes::ALL) | self.amendments_follow()
    }

    pub(crate) fn may_help(&self, rejectors: PluginSet, pod: &Pod, change: &Change<'_>, cluster: &Cluster) -> bool {
        if rejectors.is_empty() || self.amendments_follow().overlaps(change.as_set()) {
            return true;
        }
        let amended = self.amended(pod, cluster);
        let agrees = |Configured { plugin, .. }: &Configured| {
            plugin.wakes_on().overlaps(change.as_set())
                && plugin.may_help(amended.as_ref().unwrap_or(pod), change, cluster)
        };
        rejectors.iter().any(|place| self.plugins.get(place).is_none_or(agrees))
    }
}
