//! The state of a search for blocks, and its calls to the solver for one arena.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::parts::Parts;
use crate::error::Result;
use crate::plan::model::budget::{Budget, STEPS_PER_EFFORT};
use crate::plan::model::problem::{Observer, Options, PlanProgress};
use crate::plan::model::rng::Rng;
use crate::plan::solve::solve;

/// The work of planning in one arena and cutting the plan, for each buffer and for each call.
const BUFFER_STEPS: u64 = 600;
const CALL_STEPS: u64 = 5_000;
/// Beyond this many families, a second order would cost much of the default effort.
const MAX_QUICK_FAMILIES: usize = 2_000;

pub struct BlockRun<'a> {
    pub parts: &'a Parts<'a>,
    pub options: &'a Options,
    pub budget: Budget,
    pub rng: Rng,
    /// The size is `u64::MAX` until there is a plan.
    pub progress: PlanProgress,
}

impl BlockRun<'_> {
    pub fn is_over(&self) -> bool {
        self.budget.set_progress(self.progress);
        self.progress.size < u64::MAX
            && (self.progress.is_final(self.options.capacity) || self.budget.is_spent())
    }

    /// Returns the members' offsets in one arena, where the pins of `block` hold. An `effort` of 0
    /// asks for the first plan, with no search.
    pub fn pack(&mut self, members: &[u32], block: Option<u64>, effort: u64) -> Result<Vec<u64>> {
        let problem = self.parts.problem_of(members, block)?;
        let cancelled = Arc::new(AtomicBool::new(false));
        let is_whole = members.len() == self.parts.families.all.len();
        let (best, max_block) = (self.progress, self.parts.max_block);
        // The arena's size counts only if it is a whole plan in one block, and its bound never.
        let searches = effort > 0;
        let relay = |observer: Observer| -> Observer {
            let cancelled = Arc::clone(&cancelled);
            Arc::new(move |PlanProgress { size, .. }| {
                // With no search, there is something to stop only while the first plan is slow.
                if !searches && size < u64::MAX {
                    return true;
                }
                let size =
                    if is_whole && size <= max_block { size.min(best.size) } else { best.size };
                cancelled.fetch_or(!observer(PlanProgress { size, ..best }), Relaxed);
                !cancelled.load(Relaxed)
            })
        };
        let is_plain = problem.pins.len() + problem.gaps.len() + problem.aliases.len() == 0;
        let options = Options {
            effort: effort.max(1),
            quick: !searches && is_plain && members.len() <= MAX_QUICK_FAMILIES,
            seed: self.rng.bits(),
            capacity: self
                .options
                .capacity
                .filter(|&bytes| searches && is_whole && bytes <= max_block),
            deadline: self.budget.is_cancelled().then(Instant::now).or(self.options.deadline),
            observer: self
                .options
                .observer
                .clone()
                .filter(|_| !self.budget.is_cancelled())
                .map(relay),
            max_block: None,
        };
        let solution = solve(&problem, &options)?;
        if cancelled.load(Relaxed) {
            self.budget.cancel();
        }
        let steps = CALL_STEPS + BUFFER_STEPS * (problem.buffers.len() + problem.gaps.len()) as u64;
        self.budget.charge(effort.saturating_mul(STEPS_PER_EFFORT).saturating_add(steps));
        self.parts.family_offsets(members, &solution.offsets)
    }
}
