//! The CPU and memory of a pod's containers.

use std::collections::BTreeMap;
use std::fmt;

use saihai_objects::{PodSpec, ResourceList, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::ResourceName;

/// A container, and one of its resources.
pub type Part = (Text, ResourceName);

/// In millicores or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Setting {
    pub request: Option<i64>,
    pub limit: Option<i64>,
}

impl Setting {
    /// Whether the request and the limit are equal, and have to stay so.
    pub fn is_tied(self) -> bool {
        self.limit.is_some() && self.limit == self.request
    }

    pub fn is_below(self, other: Self) -> bool {
        let is_less = |own: Option<i64>, other| own.is_some() && own < other;
        is_less(self.request, other.request) || is_less(self.limit, other.limit)
    }

    /// With the larger of each amount. One that it lacks stays absent.
    pub fn at_least(self, other: Self) -> Self {
        let larger = |own: Option<i64>, other| own.and(own.max(other));
        Self { request: larger(self.request, other.request), limit: larger(self.limit, other.limit) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Requirements {
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub requests: ResourceList,
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub limits: ResourceList,
}

/// Each container has a setting for both resources, though it may be empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(from = "BTreeMap<Text, Requirements>", into = "BTreeMap<Text, Requirements>")]
#[schemars(description = "By container.")]
pub struct Sizes(BTreeMap<Part, Setting>);

impl From<BTreeMap<Text, Requirements>> for Sizes {
    fn from(containers: BTreeMap<Text, Requirements>) -> Self {
        let mut sizes = Self::default();
        containers.iter().for_each(|(name, own)| sizes.add_container(name, own));
        sizes
    }
}

impl From<Sizes> for BTreeMap<Text, Requirements> {
    fn from(sizes: Sizes) -> Self {
        let mut containers = Self::new();
        for ((container, resource), setting) in sizes.0 {
            let Requirements { requests, limits } = containers.entry(container).or_default();
            set(resource, setting, requests, limits);
        }
        containers
    }
}

impl FromIterator<(Part, Setting)> for Sizes {
    fn from_iter<I: IntoIterator<Item = (Part, Setting)>>(settings: I) -> Self {
        Self(settings.into_iter().collect())
    }
}

fn set(resource: ResourceName, setting: Setting, requests: &mut ResourceList, limits: &mut ResourceList) {
    for (amount, list) in [(setting.request, requests), (setting.limit, limits)] {
        amount.into_iter().for_each(|amount| list.insert(resource.name(), resource.quantity(amount)));
    }
}

impl Sizes {
    pub fn add_container(&mut self, name: &Text, Requirements { requests, limits }: &Requirements) {
        for resource in ResourceName::BOTH {
            let setting = Setting { request: resource.amount_in(requests), limit: resource.amount_in(limits) };
            self.0.insert((name.clone(), resource), setting);
        }
    }

    pub fn get(&self, part: &Part) -> Setting {
        self.0.get(part).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Part, Setting)> {
        self.0.iter().map(|(part, setting)| (part, *setting))
    }

    pub fn map(&self, mut change: impl FnMut(&Part, Setting) -> Setting) -> Self {
        self.iter().map(|(part, setting)| (part.clone(), change(part, setting))).collect()
    }

    /// Its settings that are not those of `other`. A container that only `other` has does not count.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Part, Setting)> {
        self.iter().filter(|(part, setting)| *setting != other.get(part))
    }

    /// Whether it has all of these settings. A pod may have more containers than its template.
    pub fn includes(&self, wanted: &Self) -> bool {
        wanted.differences(self).next().is_none()
    }

    /// The resources of which some container has less than in `other`.
    pub fn below<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ResourceName> {
        self.iter().filter(|(part, setting)| setting.is_below(other.get(part))).map(|((_, resource), _)| *resource)
    }

    pub fn is_anywhere_above(&self, other: &Self) -> bool {
        other.below(self).next().is_some()
    }

    pub fn at_least(&self, other: &Self) -> Self {
        self.map(|part, setting| setting.at_least(other.get(part)))
    }

    pub fn apply_to(&self, spec: &mut PodSpec) {
        for container in spec.lasting_containers_mut() {
            for resource in ResourceName::BOTH {
                let own = &mut container.resources;
                set(resource, self.get(&(container.name.clone(), resource)), &mut own.requests, &mut own.limits);
            }
        }
    }

    /// The part of a strategic merge patch that takes a pod spec from `old` to this.
    pub fn patch_from(&self, old: &Self, sidecars: &[Text]) -> Value {
        let mut containers = BTreeMap::<&Text, Value>::new();
        for (part @ (container, resource), new) in self.differences(old) {
            let entry = containers.entry(container).or_insert_with(|| json!({"name": container}));
            let old = old.get(part);
            for (list, old, new) in [("requests", old.request, new.request), ("limits", old.limit, new.limit)] {
                if old != new {
                    entry["resources"][list][resource.name()] = json!(new.map(|amount| resource.quantity(amount)));
                }
            }
        }
        let (init, regular): (Vec<_>, Vec<_>) = containers.into_iter().partition(|(name, _)| sidecars.contains(name));
        let lists = [("containers", regular), ("initContainers", init)].into_iter().filter(|(_, own)| !own.is_empty());
        lists.map(|(list, own)| (list, Value::from_iter(own.into_iter().map(|(_, entry)| entry)))).collect()
    }

    /// As in `app cpu 1 → 750m`.
    pub fn change_from<'a>(&'a self, old: &'a Self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            for (index, (part @ (container, resource), new)) in self.differences(old).enumerate() {
                let show = |Setting { request, limit }| {
                    let amount = |amount| resource.quantity(amount).to_string();
                    let of_limit =
                        limit.filter(|_| limit != request).map(|limit| format!(" (limit {})", amount(limit)));
                    amount(request.unwrap_or(0)) + &of_limit.unwrap_or_default()
                };
                let comma = if index == 0 { "" } else { ", " };
                write!(f, "{comma}{container} {} {} → {}", resource.name(), show(old.get(part)), show(new))?;
            }
            Ok(())
        })
    }
}
