//! What the advisor says of a SizingPolicy. The doc comments are the descriptions that `kubectl explain` shows.

use saihai_objects::schema::list_map_keys;
use saihai_objects::{Text, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resizing::Sizes;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    /// How many workloads the selector picks.
    pub selected: u32,
    /// How many of them should have another size.
    pub recommended: u32,
    /// How many are in the middle of a change.
    pub changing: u32,
    /// How many have a size that the advisor gave them.
    pub resized: u32,
    /// How many are held back or on hold.
    pub held_back: u32,
    /// The worth in dollars of the requests that the recommendations would free.
    pub saving_per_month: i64,
    /// With a budget, the dollars that the next 30 days are expected to cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<i64>,
    /// What most needs attention.
    pub message: String,
    /// Ready, and with a budget WithinBudget.
    #[schemars(transform = list_map_keys(&["type"]))]
    pub conditions: Vec<Condition>,
    /// At most 100, those that need attention first.
    pub workloads: Vec<WorkloadStatus>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: Text,
    pub status: Text,
    pub reason: Text,
    pub message: String,
    pub last_transition_time: Time,
}

// In the order of how much attention they need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub enum State {
    OnHold,
    Changing,
    HeldBack,
    Recommended,
    Settled,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub kind: Text,
    pub name: Text,
    /// OnHold lasts until `saihai advisor resume`. HeldBack ends with its cause. Settled needs no change.
    pub state: State,
    pub message: String,
    /// By container.
    pub current: Sizes,
    /// Within the policy's bounds. Absent if it is near enough to the current size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommended: Option<Sizes>,
    /// What the advisor last did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_action: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_action_time: Option<Time>,
}
