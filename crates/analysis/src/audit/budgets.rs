//! Rules on PodDisruptionBudgets.

use saihai_objects::PodDisruptionBudget;

use super::Advice;
use crate::World;

pub(super) fn allows_nothing(world: &mut World, budget: &PodDisruptionBudget) -> Option<Advice> {
    let deadlock = world.deadlock_of(budget).filter(|deadlock| deadlock.is_for_ever())?;
    Some(Advice::new(format!("no node with a pod of it can be drained: {}", deadlock.message()), deadlock.fix()))
}
