//! The same configuration under the rules of another release.

use saihai_engine::{ArgumentError, Features, Release};
use saihai_objects::MinorVersion;

use crate::{Config, Translation, Warning, scheduler};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the configuration is not valid for Kubernetes {release}: {}: {}", .problem.field, .problem.message)]
pub struct UnfitForRelease {
    release: Release,
    problem: ArgumentError,
}

impl Config {
    /// With the rules that are nearest to a cluster's version, unless the user chose a release.
    pub fn for_cluster(&self, version: Option<MinorVersion>) -> Result<Self, UnfitForRelease> {
        let features = self.registry.features();
        let mut config = self.clone();
        if features.follows_the_cluster() {
            let nearest = version.map(Release::nearest_to).unwrap_or_default();
            config = self.with_features(features.pinned_to(nearest))?;
            let unknown = version.filter(|version| *version != nearest.version());
            config.warnings.extend(unknown.map(|version| Warning::UnknownRelease { version, nearest }));
        }
        for warning in config.registry.features().premature_gates().map(Warning::Gate) {
            if !config.warnings.contains(&warning) {
                config.warnings.push(warning);
            }
        }
        Ok(config)
    }

    pub fn with_features(&self, features: Features) -> Result<Self, UnfitForRelease> {
        let registry = self.registry.with_features(features);
        if features.release == self.registry.features().release {
            return Ok(Self { registry, ..self.clone() });
        }
        let check_all_filters = self.profiles.iter().any(|profile| profile.spec.check_all_filters);
        let written = Translation { document: self.document.clone(), check_all_filters, warnings: Vec::new() };
        let Self { profiles, .. } = scheduler::resolve(self.format, written, &registry)
            .map_err(|problem| UnfitForRelease { release: features.release, problem })?;
        // The document leaves those out.
        let has_well_known_profiles = self.profiles.len() > profiles.len();
        let config = Self { registry, profiles, ..self.clone() };
        Ok(if has_well_known_profiles { config.with_well_known_profiles() } else { config })
    }
}
