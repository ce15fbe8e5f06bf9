//! What becomes of the advisor's sizes when somebody edits the template.

use super::{Hold, HoldReason, Journal, Resized, Setting, Situation, Sizes, Stage, Step};
use crate::api::Mode;

impl Resized {
    /// What its template gives a new pod.
    pub(super) fn size_of_template(&self) -> Sizes {
        self.original.map(|part, original| match self.template.get(part) {
            written if written == self.original_template.get(part) => original,
            written => written,
        })
    }

    /// The settings that are edited are as they are written, and the others keep any growth.
    pub(super) fn after_edit(&self, template: &Sizes) -> Self {
        let before = self.size_of_template();
        let is_edited = |part: &_| template.get(part) != self.template.get(part);
        let admitted = template.map(|_, written| Setting { request: written.request.or(written.limit), ..written });
        let where_edited =
            |edited: &Sizes, other: &Sizes| edited.map(|part, own| if is_edited(part) { own } else { other.get(part) });
        Self {
            size: where_edited(&admitted, &before.at_least(&self.size)),
            previous: None,
            original: where_edited(&admitted, &self.original),
            original_template: where_edited(template, &self.original_template),
            template: template.clone(),
            release: self.release.clone(),
            change: None,
        }
    }
}

impl Situation<'_> {
    /// What an edit leaves out, a LimitRange may fill in. That shows once the pods of the new template run.
    fn learn_defaults(&self, journal: &Journal, resized: &Resized) -> Option<Step> {
        let is_at_rest = resized.change.is_none() && !self.workload.is_rolling;
        let newest = self.live_pods().max_by_key(|pod| pod.created).filter(|_| is_at_rest)?;
        let filled = |sizes: &Sizes| {
            sizes.map(|part, own| {
                let admitted = newest.sizes.get(part);
                Setting { request: own.request.or(admitted.request), limit: own.limit.or(admitted.limit) }
            })
        };
        let size = Some(filled(&resized.size)).filter(|size| *size != resized.size && newest.sizes.includes(size))?;
        let resized = Some(Resized { size, original: filled(&resized.original), ..resized.clone() });
        Some(Step::record(Journal { resized, ..journal.clone() }))
    }

    /// Whoever edits the template has the last word.
    pub(super) fn follow_edits(&self, journal: &Journal, resized: &Resized) -> Option<Step> {
        let Self { workload, now, .. } = *self;
        if workload.template != resized.template {
            let mut earlier = resized.previous.iter().chain([&resized.original]);
            // A pipeline that applies its manifest brings the earlier size with each release, and means nothing by it.
            let is_taken_back = workload.release == resized.release
                && earlier.any(|size| workload.template == resized.template_for(size));
            let message = "somebody put its template's earlier size back".into();
            let hold = is_taken_back.then_some(Hold { reason: HoldReason::Undone, message, since: now });
            // The edit may never roll out, and the pods that were shrunk must still be looked after.
            let unshrunk = resized.size_of_template();
            let has_shrunk_pods = self.live_pods().any(|pod| unshrunk.is_anywhere_above(&pod.sizes));
            let resized =
                Some(resized.after_edit(&workload.template)).filter(|own| has_shrunk_pods || own.size != own.original);
            let hold = hold.or(journal.hold.clone());
            let action = "Took the size that somebody gave its template".into();
            return Some(Step::record(Journal { resized, hold, ..journal.clone() }.after(action, now)));
        }
        if workload.release == resized.release {
            return self.learn_defaults(journal, resized);
        }
        let mut resized = Resized { release: workload.release.clone(), ..resized.clone() };
        let is_rolling_out = |stage, mode| mode == Mode::Template && matches!(stage, Stage::Spreading | Stage::Growing);
        if !resized.change.as_ref().is_some_and(|change| is_rolling_out(change.stage, change.mode)) {
            // A smaller size was tried with the old release only. What had to grow stays grown.
            let size = resized.size.at_least(&resized.size_of_template());
            resized.previous = resized.previous.filter(|_| size == resized.size);
            (resized.size, resized.change) = (size, None);
        }
        let journal = Journal { resized: Some(resized), ..journal.clone() };
        Some(Step::record(journal.after("Saw a new release, which gets at least its template's size".into(), now)))
    }
}
