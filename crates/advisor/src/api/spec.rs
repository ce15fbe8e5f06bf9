//! What a user asks of a SizingPolicy. The doc comments are the descriptions that `kubectl explain` shows.

use saihai_objects::schema::{cel_rule, server_default};
use saihai_objects::{CPU, MEMORY, Quantity, ResourceList, Selector, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Window;

const MONTH_SECONDS: u32 = 30 * 24 * 3600;
const MAX_STEP_PERCENT: u8 = 25;
const MIN_CHANGE_PERCENT: u8 = 15;
const QUIET_PERIOD_SECONDS: u32 = 3600;
const COOLDOWN_SECONDS: u32 = 24 * 3600;
const RESIZE_TIMEOUT_SECONDS: u32 = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Mode {
    #[default]
    Recommend,
    InPlace,
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const BOTH: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => CPU,
            Self::Memory => MEMORY,
        }
    }

    /// In millicores or bytes.
    pub fn amount_in(self, list: &ResourceList) -> Option<i64> {
        list.get(self.name()).map(if self == Self::Cpu { Quantity::millis } else { Quantity::units })
    }

    pub fn quantity(self, amount: i64) -> Quantity {
        if self == Self::Cpu { Quantity::from_millis(amount) } else { Quantity::from_units(amount) }
    }
}

/// Which workloads to size, and what may be done to them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = cel_rule("!has(self.force) || !self.force || self.mode == 'Template'", "force is only for the mode Template"))]
pub struct Spec {
    /// Selects workloads by their labels and those of their pod templates. Absent means all in the namespace. Where
    /// several policies select a workload, the oldest counts.
    pub selector: Selector,
    /// Recommend changes nothing. InPlace resizes running pods and leaves the template alone. Template changes the
    /// template, which replaces the pods.
    #[schemars(transform = server_default("Recommend"))]
    pub mode: Mode,
    /// Changes the template even of a workload that Argo CD, Flux or an operator owns.
    pub force: bool,
    /// The resources that may change.
    #[schemars(length(min = 1, max = 2), transform = server_default(vec![CPU, MEMORY]))]
    pub resources: Vec<Resource>,
    /// No container's cpu or memory is lowered below this.
    pub min_allowed: ResourceList,
    /// No container's request or limit is raised above this. Without it, a limit grows to at most four times what it
    /// first was.
    pub max_allowed: ResourceList,
    /// The most that one step takes off.
    #[schemars(range(min = 1, max = 90), transform = server_default(MAX_STEP_PERCENT))]
    pub max_step_percent: u8,
    /// A request that is nearer than this to its recommendation is left alone.
    #[schemars(range(min = 5, max = 90), transform = server_default(MIN_CHANGE_PERCENT))]
    pub min_change_percent: u8,
    /// How long one pod must do well at a smaller size before the rest follow, and how long they are then watched.
    #[schemars(range(min = 1, max = MONTH_SECONDS), transform = server_default(QUIET_PERIOD_SECONDS))]
    pub quiet_period_seconds: u32,
    /// How long a workload is left alone after a change or a new release, before it is shrunk.
    #[schemars(range(min = 0, max = MONTH_SECONDS), transform = server_default(COOLDOWN_SECONDS))]
    pub cooldown_seconds: u32,
    /// How long a kubelet may defer a resize before the change is rolled back.
    #[schemars(range(min = 1, max = MONTH_SECONDS), transform = server_default(RESIZE_TIMEOUT_SECONDS))]
    pub resize_timeout_seconds: u32,
    /// When changes may begin. Absent means at any time. Growth after an OOM kill, and rollbacks, do not wait.
    #[schemars(length(min = 0, max = 32))]
    pub maintenance_windows: Vec<Window>,
    /// In dollars. There is an alert while the selected workloads are forecast to cost more in the next 30 days.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub monthly_budget: Option<u32>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            selector: Selector::default(),
            mode: Mode::default(),
            force: false,
            resources: Resource::BOTH.into(),
            min_allowed: ResourceList::default(),
            max_allowed: ResourceList::default(),
            max_step_percent: MAX_STEP_PERCENT,
            min_change_percent: MIN_CHANGE_PERCENT,
            quiet_period_seconds: QUIET_PERIOD_SECONDS,
            cooldown_seconds: COOLDOWN_SECONDS,
            resize_timeout_seconds: RESIZE_TIMEOUT_SECONDS,
            maintenance_windows: Vec::new(),
            monthly_budget: None,
        }
    }
}

impl Spec {
    /// What the API server can't check.
    pub fn problem(&self) -> Option<String> {
        let mut bounded = self.min_allowed.iter().chain(self.max_allowed.iter());
        if let Some((name, _)) = bounded.find(|(name, _)| ![CPU, MEMORY].contains(&name.as_str())) {
            return Some(format!("minAllowed and maxAllowed take cpu and memory, and not {name}"));
        }
        let is_crossed = |resource: &Resource| {
            resource.amount_in(&self.max_allowed).is_some_and(|most| resource.amount_in(&self.min_allowed) > Some(most))
        };
        if let Some(resource) = Resource::BOTH.into_iter().find(is_crossed) {
            return Some(format!("minAllowed has more {} than maxAllowed", resource.name()));
        }
        self.maintenance_windows.iter().find_map(|window| window.contains(Time(0)).err())
    }

    pub fn is_open_at(&self, now: Time) -> bool {
        let windows = &self.maintenance_windows;
        windows.is_empty() || windows.iter().any(|window| window.contains(now) == Ok(true))
    }
}
