//! One depth-first attempt to fit some sections into a capacity, with backjumping. Without a limit
//! on failures, it finds a plan or proves that there is none. With ties it can miss a plan.
//!
//! In the valley with the fewest choices and the most recent failures, an item either takes its
//! lowest offset or must rest on one that is still unplaced. A failure names the sections that
//! caused it, and the search jumps back over moves that did not touch them.

use super::branch::{Brancher, SearchMove};
use super::partial_plan::{PartialPlan, SearchTarget, SectionRange, TrailPosition};
use crate::error::Result;
use crate::plan::model::instance::Instance;
use crate::plan::model::run::PlacementRun;

/// An attempt gives up rather than remember more changes than this, which bounds its memory.
const MAX_TRAIL: usize = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptOutcome {
    Found,
    /// No plan meets the target, if the instance has no ties.
    Impossible,
    GaveUp,
}

/// A move that was made.
struct SearchFrame {
    mark: TrailPosition,
    /// The item, if lifting it is still to be tried.
    open: Option<u32>,
    /// The move is a consequence of the items in these sections.
    reason: SectionRange,
    /// The move changed no item outside these sections.
    touched: SectionRange,
    scope: SectionRange,
}

pub struct SearchTree<'a> {
    pub plan: PartialPlan<'a>,
    pub brancher: Brancher,
    frames: Vec<SearchFrame>,
}

impl<'a> SearchTree<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let (plan, brancher) = (PartialPlan::new(instance)?, Brancher::new(instance)?);
        Ok(Self { plan, brancher, frames: Vec::new() })
    }

    /// Searches until it has failed `failure_limit` times. A plan that it finds goes into
    /// `offsets`.
    pub fn attempt(
        &mut self,
        run: &mut PlacementRun,
        part: SectionRange,
        target: SearchTarget,
        failure_limit: u64,
        offsets: &mut [u64],
    ) -> Result<AttemptOutcome> {
        let instance = self.plan.instance;
        let items = instance.starting_in(part.sections());
        run.budget.charge(100 + 20 * items.len() as u64);
        if !self.plan.begin(part, target) {
            return Ok(AttemptOutcome::Impossible);
        }
        let noisy = match instance.has_ties() {
            true => run.rng.below(3) == 0,
            false => target.reserve == 0 && run.rng.below(2) == 0,
        };
        self.brancher.restart(instance, part, noisy, &mut run.rng);
        let outcome = self.descend(run, part, failure_limit)?;
        if outcome == AttemptOutcome::Found {
            offsets[items.clone()].copy_from_slice(&self.plan.ground[items]);
        }
        self.plan.undo(TrailPosition::default());
        self.frames.clear();
        Ok(outcome)
    }

    fn descend(
        &mut self,
        run: &mut PlacementRun,
        part: SectionRange,
        mut failure_limit: u64,
    ) -> Result<AttemptOutcome> {
        let mut scope = part;
        loop {
            run.budget.charge(std::mem::take(&mut self.plan.steps));
            if run.budget.is_spent() || self.plan.trail_length() > MAX_TRAIL {
                return Ok(AttemptOutcome::GaveUp);
            }
            let Some((next, valley)) = self.brancher.choose(&mut self.plan, scope) else {
                if scope == part {
                    return Ok(AttemptOutcome::Found);
                }
                scope = part;
                continue;
            };
            scope = self.connected(valley);
            let mut conflict = self.make_move(next, None, scope)?;
            while let Some(sections) = conflict {
                self.brancher.record_failure(sections);
                let Some((item, reason, earlier)) = self.backjump(sections) else {
                    return Ok(AttemptOutcome::Impossible);
                };
                if failure_limit == 0 {
                    return Ok(AttemptOutcome::GaveUp);
                }
                failure_limit -= 1;
                scope = earlier;
                conflict = self.make_move(SearchMove::Lift(item), Some(reason), scope)?;
            }
        }
    }

    /// Extends `span` to all sections that unplaced items connect to it. The search finishes those
    /// before any others.
    fn connected(&mut self, mut span: SectionRange) -> SectionRange {
        while self.plan.is_linked(span.start as usize) {
            span.start -= 1;
        }
        while self.plan.is_linked(span.end as usize) {
            span.end += 1;
        }
        self.plan.steps += span.sections().len() as u64 / 2;
        span
    }

    /// Makes a move, and returns the conflict that it causes, if any. `reason` defaults to the
    /// sections of the move's item.
    fn make_move(
        &mut self,
        next: SearchMove,
        reason: Option<SectionRange>,
        scope: SectionRange,
    ) -> Result<Option<SectionRange>> {
        let mark = self.plan.mark()?;
        let (item, effect) = match next {
            SearchMove::Try(item) | SearchMove::Place(item) => (item, self.plan.place(item)),
            SearchMove::Lift(item) => (item, self.plan.lift(item)),
        };
        let open = matches!(next, SearchMove::Try(_)).then_some(item as u32);
        let reason = reason.unwrap_or(self.plan.span(item));
        self.frames.try_reserve(1)?;
        self.frames.push(SearchFrame { mark, open, reason, touched: effect.touched, scope });
        Ok(effect.conflict)
    }

    /// Undoes moves up to the last choice that contributed to a conflict. Returns its item, the
    /// sections that rule the choice out, and its scope.
    fn backjump(
        &mut self,
        mut conflict: SectionRange,
    ) -> Option<(usize, SectionRange, SectionRange)> {
        while let Some(frame) = self.frames.pop() {
            if frame.touched.meets(conflict) {
                conflict = conflict.hull(frame.reason);
                if let Some(item) = frame.open {
                    self.plan.undo(frame.mark);
                    return Some((item as usize, conflict, frame.scope));
                }
            }
        }
        None
    }
}
