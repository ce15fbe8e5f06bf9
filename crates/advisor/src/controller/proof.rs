//! Shows on the model that a new size fits, and that its rollout completes.

use saihai_analysis::{Warning, WhatIf, World};
use saihai_config::Config;
use saihai_economy::sizing::{Policies, Subjects, why_left_alone};
use saihai_manifests::{Dump, WorkloadName};
use saihai_objects::Text;

use crate::api::Mode;
use crate::resizing::Sizes;

pub struct Model {
    pub world: World,
    pub policies: Policies,
    pub subjects: Subjects,
}

impl Model {
    /// At rest.
    pub fn new(dump: Dump, config: &Config) -> saihai_analysis::Result<Self> {
        let policies = Policies::of(&dump);
        let mut world = World::new(dump, config, &WhatIf::default(), 0)?;
        let subjects = Subjects::of(&world, &policies, None);
        world.come_to_rest();
        Ok(Self { world, policies, subjects })
    }

    /// A change that is proved stays in the model, so that the next one can't count on the same room.
    pub fn prove(&mut self, name: &WorkloadName, size: &Sizes, mode: Mode, must_fit: &[Text]) -> Result<(), String> {
        let is_forbidden =
            |warning: &&Warning| matches!(warning, Warning::Input(saihai_manifests::Warning::Forbidden { .. }));
        if let Some(warning) = self.world.warnings.iter().find(is_forbidden) {
            return Err(warning.to_string());
        }
        let subject = self.subjects.iter().find(|subject| subject.name == *name).ok_or("it is too new")?;
        let mut resized = subject.spec.clone();
        size.apply_to(&mut resized);
        let breach = || {
            Some(format!("a LimitRange would refuse its pods: {}", self.policies.breach(&name.namespace, &resized)?))
        };
        if let Some(why) = why_left_alone(subject).or_else(breach) {
            return Err(why);
        }
        if mode == Mode::InPlace {
            let pods = subject.pods.iter().filter(|pod| must_fit.is_empty() || must_fit.contains(&pod.name));
            return self
                .world
                .resize_in_place(&Vec::from_iter(pods.cloned()), |spec| size.apply_to(spec))
                .map_err(|why| why.to_string());
        }
        // The new pods get the sidecars that the old ones were injected with.
        let outcome = self.world.resizing().resize(name, |spec| {
            (spec.containers, spec.init_containers) = (resized.containers, resized.init_containers);
        });
        outcome.ok_or("it is too new")?.map_err(|stuck| format!("its rollout would stick: {stuck}"))
    }
}
