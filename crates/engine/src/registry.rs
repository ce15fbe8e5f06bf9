//! The plugins that a configuration can name, and all that a driver must know of each.

use std::collections::BTreeSet;
use std::sync::Arc;

use saihai_objects::Kind;
use serde_json::Value;

use crate::{ArgumentError, Features, Plugin, Point, StatusRule};

pub type Built = Result<Box<dyn Plugin>, ArgumentError>;

/// Checks a plugin's arguments, which may be null, and makes the plugin.
pub type Build = fn(&Value, Features) -> Built;

/// A plugin's entry in a [`Registry`].
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub name: &'static str,
    pub points: &'static [Point],
    pub origin: Origin,
    pub build: Build,
    /// The custom kinds that it reads. The built-in kinds are always watched.
    pub watches: &'static [Kind],
    /// Kinds of other projects, which it reads if the cluster has them and it may list them.
    pub optional_watches: &'static [Kind],
    /// Keeps the status of the objects that it `watches`.
    pub status: Option<StatusRule>,
    /// The kinds that it patches, besides those that kube-scheduler does. Giving a pod labels patches the pod.
    pub patches: &'static [Kind],
    /// The kinds that it patches if it may, as for optional labels. The chart grants this, but start-up doesn't ask for it.
    pub optional_patches: &'static [Kind],
    /// Extended resources that its filter checks, and that NodeResourcesFit must therefore ignore.
    pub checks_resources: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// One of kube-scheduler's, on by default. The weight is 0 if it is given none.
    Upstream { weight: i64 },
    /// Not kube-scheduler's, and off unless it is configured.
    Extension,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub verb: Verb,
    pub kind: Kind,
    pub subresource: Option<&'static str>,
}

impl Permission {
    /// As in a role's `resources`.
    pub fn resource(&self) -> String {
        match self.subresource {
            Some(subresource) => format!("{}/{subresource}", self.kind.plural()),
            None => self.kind.plural().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    List,
    Watch,
    Patch,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Watch => "watch",
            Self::Patch => "patch",
        }
    }

    pub fn is_write(self) -> bool {
        self == Self::Patch
    }
}

impl Registration {
    /// A plugin that needs only the built-in kinds and a scheduler's usual permissions.
    pub const fn new(name: &'static str, points: &'static [Point], build: Build) -> Self {
        Self {
            name,
            points,
            origin: Origin::Extension,
            build,
            watches: &[],
            optional_watches: &[],
            status: None,
            patches: &[],
            optional_patches: &[],
            checks_resources: &[],
        }
    }

    /// The custom kinds that it reads, whether it needs them or not.
    pub fn custom_kinds(&self) -> impl Iterator<Item = Kind> {
        self.watches.iter().chain(self.optional_watches).copied()
    }

    /// What it needs beyond a scheduler's usual role.
    pub fn permissions(&self) -> Vec<Permission> {
        let mut permissions = Vec::new();
        for &kind in self.watches {
            permissions.extend([Verb::List, Verb::Watch].map(|verb| Permission { verb, kind, subresource: None }));
        }
        let patch = |kind, subresource| Permission { verb: Verb::Patch, kind, subresource };
        if self.status.is_some() {
            permissions.extend(self.watches.iter().map(|&kind| patch(kind, Some("status"))));
        }
        permissions.extend(self.patches.iter().map(|&kind| patch(kind, None)));
        permissions
    }

    /// What it uses if it is granted, and works without.
    pub fn optional_permissions(&self) -> impl Iterator<Item = Permission> {
        let of = |verb, kind| Permission { verb, kind, subresource: None };
        let reads = self.optional_watches.iter().flat_map(move |&kind| [of(Verb::List, kind), of(Verb::Watch, kind)]);
        reads.chain(self.optional_patches.iter().map(move |&kind| of(Verb::Patch, kind)))
    }

    /// The key under the chart's `rbac` that grants its permissions: its name in lower camel case.
    pub fn chart_switch(&self) -> String {
        let capitals = self.name.bytes().take_while(u8::is_ascii_uppercase).count();
        // In GPUShare, the last of the leading capitals starts the second word.
        let first_word = if capitals > 1 && capitals < self.name.len() { capitals - 1 } else { capitals };
        self.name[..first_word].to_lowercase() + &self.name[first_word..]
    }

    pub(crate) const fn upstream(name: &'static str, points: &'static [Point], build: Build) -> Self {
        Self::new(name, points, build).with_default_weight(0)
    }

    pub(crate) const fn with_default_weight(self, weight: i64) -> Self {
        Self { origin: Origin::Upstream { weight }, ..self }
    }
}

/// Plugins by name, and the release and gates that they are built for. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Registry {
    features: Features,
    plugins: Arc<[Registration]>,
}

impl Registry {
    /// kube-scheduler's plugins, in the order in which they run by default.
    pub fn upstream(features: Features) -> Self {
        Self { features, plugins: crate::plugins::upstream(features).into() }
    }

    /// The same extensions, beside the plugins of another release.
    pub fn with_features(&self, features: Features) -> Self {
        let extensions = self.iter().filter(|plugin| plugin.origin == Origin::Extension);
        Self::upstream(features).with(&Vec::from_iter(extensions.copied()))
    }

    /// Adds more plugins, whose names must be new.
    pub fn with(self, more: &[Registration]) -> Self {
        let mut plugins = self.plugins.to_vec();
        for plugin in more {
            assert!(plugins.iter().all(|known| known.name != plugin.name), "two plugins are named {}", plugin.name);
            plugins.push(*plugin);
        }
        assert!(plugins.len() <= crate::PluginSet::EXTENDER, "a set of plugins has too few bits for this many");
        Self { plugins: plugins.into(), ..self }
    }

    pub fn features(&self) -> Features {
        self.features
    }

    pub fn get(&self, name: &str) -> Option<&Registration> {
        self.iter().find(|plugin| plugin.name == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Registration> + Clone {
        self.plugins.iter()
    }

    /// The kinds that any of the plugins watches, each once.
    pub fn custom_kinds(&self) -> Vec<Kind> {
        let kinds: BTreeSet<Kind> = self.iter().flat_map(Registration::custom_kinds).collect();
        kinds.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_switch_is_the_name_in_lower_camel_case() {
        let any = crate::plugins::upstream(Features::default())[0];
        let cases =
            [("ResourcePolicy", "resourcePolicy"), ("GPUShare", "gpuShare"), ("VSwitch", "vSwitch"), ("NUMA", "numa")];
        for (name, switch) in cases {
            assert_eq!(Registration { name, ..any }.chart_switch(), switch);
        }
    }
}
