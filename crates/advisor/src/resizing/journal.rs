//! What the advisor has done to a workload, and is doing. It is the JSON in the workload's annotation.
//!
//! Clusters keep it, so a field's name and meaning must stay as they are.

use std::collections::BTreeMap;

use saihai_objects::{Text, Time};
use serde::{Deserialize, Serialize};

use super::{Entry, Sizes};
use crate::api::{Mode, ResourceName};

pub const ANNOTATION: &str = "saihai.dev/sizing";
/// It rises only when an older release would misread the rest.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub(super) version: u32,
    /// The workload's.
    pub uid: Text,
    /// The workload's when this was written, which tells the later of two journals.
    pub generation: i64,
    /// In a sentence.
    pub last_action: String,
    pub last_action_time: Time,
    /// When each resource was last raised.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub raised: BTreeMap<ResourceName, Time>,
    /// `None` while its pods are to have the size that somebody else wrote in the template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resized: Option<Resized>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resized {
    /// What its pods are to have, once any change is complete.
    pub size: Sizes,
    /// What an undo goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Sizes>,
    /// What its pods had before the first change.
    pub original: Sizes,
    /// What the template said then. It lacks what a LimitRange or a limit filled in.
    pub original_template: Sizes,
    /// What the template should say now. Anything else is somebody's edit.
    pub template: Sizes,
    /// That of the template which the size was tried with.
    pub release: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Stage {
    /// One pod has the smaller size.
    Canary,
    /// It has done well, and the rest wait for a window, a slot or room.
    Proven,
    Spreading,
    Growing,
    Restoring,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub stage: Stage,
    pub mode: Mode,
    /// The size that is being left.
    pub from: Sizes,
    pub from_template: Sizes,
    /// Harm after this is put down to the change.
    pub since: Time,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_after_kill: bool,
    /// The pod's UID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Text>,
    /// The workload's, when the canary was chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Text>,
    /// When the last of the stage's pods had been asked to resize.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Time>,
    /// When they all had the size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum HoldReason {
    /// A smaller size did harm. The workload may still grow.
    ShrinkFailed,
    GrowthFailed,
    /// A person or a tool took a change back.
    Undone,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Hold {
    pub reason: HoldReason,
    pub message: String,
    pub since: Time,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UndoError {
    #[error("its size is not one that the advisor gave it")]
    NotResized,
    #[error(
        "its last change has been taken back, or a release or an edit has followed it; --original takes back all that is left"
    )]
    NoPrevious,
}

impl Change {
    pub fn new(stage: Stage, mode: Mode, resized: &Resized, now: Time) -> Self {
        let (from, from_template) = (resized.size.clone(), resized.template.clone());
        Self {
            stage,
            mode,
            from,
            from_template,
            since: now,
            is_after_kill: false,
            canary: None,
            revision: None,
            asked: None,
            quiet_since: None,
        }
    }

    /// Whether it counts against the cap. One that waits does no harm, and a rollback must never wait.
    pub fn is_in_flight(&self) -> bool {
        !matches!(self.stage, Stage::Proven | Stage::Restoring)
    }
}

impl Resized {
    /// What a template says that gives pods this size. Where that is the original, it says just what it did then.
    pub fn template_for(&self, size: &Sizes) -> Sizes {
        size.map(
            |part, setting| if setting == self.original.get(part) { self.original_template.get(part) } else { setting },
        )
    }

    /// The template to go with an earlier size: one that the advisor has never changed stays as it is.
    pub fn template_to_restore(&self, size: &Sizes) -> Sizes {
        if self.template == self.original_template { self.template.clone() } else { self.template_for(size) }
    }
}

impl Journal {
    pub fn new(uid: Text) -> Self {
        let (last_action, last_action_time, raised) = Default::default();
        Self { version: VERSION, uid, generation: 0, last_action, last_action_time, raised, resized: None, hold: None }
    }

    pub fn read(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let unreadable =
            |error| format!("its annotation {ANNOTATION} can't be read ({error}); remove it to start afresh");
        match serde_json::from_str::<Head>(text).map_err(unreadable)?.version {
            VERSION => serde_json::from_str(text).map_err(unreadable),
            other => {
                Err(format!("its annotation {ANNOTATION} has version {other}, which is of another release of saihai"))
            }
        }
    }

    pub fn change(&self) -> Option<&Change> {
        self.resized.as_ref()?.change.as_ref()
    }

    pub fn is_restoring(&self) -> bool {
        self.change().is_some_and(|change| change.stage == Stage::Restoring)
    }

    pub fn may_grow(&self) -> bool {
        self.hold.as_ref().is_none_or(|hold| hold.reason == HoldReason::ShrinkFailed)
    }

    pub fn after(self, action: String, now: Time) -> Self {
        Self { last_action: action, last_action_time: now, ..self }
    }

    /// With another size, and a note of what that raises.
    pub fn with_size(mut self, mut resized: Resized, size: Sizes, now: Time) -> Self {
        self.raised.extend(resized.size.below(&size).map(|resource| (resource, now)));
        resized.size = size;
        Self { resized: Some(resized), ..self }
    }

    /// Starts to put back an earlier size and template. Without a reason for a hold, there is none.
    pub fn restoring(
        &self,
        resized: &Resized,
        (size, template): (&Sizes, &Sizes),
        (reason, cause): (Option<HoldReason>, String),
        now: Time,
    ) -> Entry {
        let mode = if *template == resized.template { Mode::InPlace } else { Mode::Template };
        let change = Some(Change::new(Stage::Restoring, mode, resized, now));
        let previous = resized.previous.clone().filter(|_| *size == resized.size);
        let restored = Resized { template: template.clone(), previous, change, ..resized.clone() };
        let action = match *size == resized.size {
            true if mode == Mode::InPlace => format!("Gave its pods their size again, since {cause}"),
            true => format!("Rolled back the template, since {cause}"),
            false => format!("Rolled back ({}), since {cause}", size.change_from(&resized.size)),
        };
        let hold = reason.map(|reason| Hold { reason, message: cause, since: now }).or(self.hold.clone());
        let journal = Self { hold, ..self.clone() }.with_size(restored, size.clone(), now).after(action, now);
        Entry { journal, template: Some(template.clone()) }
    }

    /// `template` is what the workload has now.
    pub fn undone(&self, template: &Sizes, to_original: bool, now: Time) -> Result<Entry, UndoError> {
        let noted = self.resized.as_ref().ok_or(UndoError::NotResized)?;
        let resized = &if noted.template == *template { noted.clone() } else { noted.after_edit(template) };
        let size = match &resized.previous {
            _ if to_original => &resized.original,
            Some(previous) => previous,
            None => return Err(UndoError::NoPrevious),
        };
        let why = (Some(HoldReason::Undone), "somebody ran `saihai advisor undo`".into());
        Ok(self.restoring(resized, (size, &resized.template_to_restore(size)), why, now))
    }
}
