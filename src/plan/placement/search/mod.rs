//! The exact search, which makes many short attempts to fit the items into a fixed capacity.
//!
//! The attempts are divided among several aims. An attempt that exhausts all moves proves that its
//! capacity is too small, which raises the lower bound.
//!
//! The search serves up to 16,384 items whose lengths add up to at most 4 million sections.
//! Attempts follow Luby's sequence, and each draws new priorities. Most aim at the capacity or the
//! bound. Some aim below the best plan and hold their slack back for the top of the arena, so their
//! failures prove nothing. A few look for a proof in a handful of sections.

mod branch;
mod fixed;
mod pairs;
mod partial_plan;
#[cfg(test)]
mod tests;
mod tree;

use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::Instance;
use crate::plan::model::problem::Problem;
use crate::plan::model::rng::Rng;
use crate::plan::model::run::PlacementRun;
pub use pairs::PairSearch;
use partial_plan::{SearchTarget, SectionRange};
use tree::{AttemptOutcome, SearchTree};

/// A move's time grows with the number of items, and memory grows with the sum of their lengths.
const MAX_ITEMS: usize = 1 << 14;
const MAX_TOTAL_LENGTH: u64 = 1 << 22;

/// The shortest attempts give up after this many failures.
const MIN_FAILURE_LIMIT: u64 = 150;
/// An attempt with a reserve gives up after this many failures.
const RESERVED_FAILURE_LIMIT: u64 = 400;
/// With ties, a wrong move shows later, so more attempts with a reserve do better, mostly this short.
const TIED_RESERVED_FAILURE_LIMIT: u64 = 60;

#[derive(Clone, Copy)]
enum Aim {
    /// Fits the caller's capacity, or else the lower bound.
    Goal,
    /// Fits the caller's capacity, or else somewhat less than the best plan, while keeping a
    /// reserve: see [`SearchTarget::reserve`].
    Reserved,
    /// Fits one byte less than the best plan.
    Better,
    /// Proves a higher bound from a few sections, which is quicker than from all of them.
    Window,
}

impl Aim {
    const ALL: [Self; 4] = [Self::Goal, Self::Reserved, Self::Better, Self::Window];

    /// Its share of the work.
    fn share(self, has_ties: bool) -> u64 {
        match self {
            Self::Goal if has_ties => 1,
            Self::Goal => 8,
            Self::Reserved => 6,
            Self::Better | Self::Window => 1,
        }
    }
}

/// Sections that share no item with the rest, and so are planned alone.
struct IndependentPart {
    span: SectionRange,
    /// The bytes that it takes in `ExactSearch::offsets`.
    size: u64,
    /// The number of attempts so far with each aim.
    attempts: [u64; Aim::ALL.len()],
}

pub struct ExactSearch<'a> {
    tree: SearchTree<'a>,
    parts: Vec<IndependentPart>,
    /// The best plan of each part.
    offsets: Vec<u64>,
    /// The steps spent on each aim, divided by its share.
    spent: [u64; Aim::ALL.len()],
}

impl<'a> ExactSearch<'a> {
    /// Estimates the steps to set up and place every item once. Returns `None` if the instance is
    /// too large for the search.
    pub fn first_plan_cost(instance: &Instance) -> Option<u64> {
        let Instance { items, loads, .. } = instance;
        let total_length: u64 = items.iter().map(|item| u64::from(item.length())).sum();
        let is_small_enough = items.len() <= MAX_ITEMS && total_length <= MAX_TOTAL_LENGTH;
        is_small_enough.then(|| 20 * total_length + (items.len() * loads.len()) as u64)
    }

    pub fn new(instance: &'a Instance) -> Result<Self> {
        let tree = SearchTree::new(instance)?;
        let sections = instance.loads.len();
        let ends = (1..=sections as u32).filter(|&end| !tree.plan.is_linked(end as usize));
        let parts = ends.scan(0, |start, end| {
            let span = SectionRange { start: std::mem::replace(start, end), end };
            Some(IndependentPart { span, size: u64::MAX, attempts: [0; _] })
        });
        let parts = collect(sections, parts)?;
        Ok(Self { tree, parts, offsets: filled(0, instance.items.len())?, spent: [0; _] })
    }

    /// Makes attempts until about `steps` are spent or the run is over. There must be a plan.
    pub fn improve(&mut self, run: &mut PlacementRun, steps: u64) -> Result<()> {
        let until = run.budget.spent().saturating_add(steps);
        self.adopt_best(run);
        while !run.is_over() && run.budget.spent() < until {
            self.attempt(run)?;
        }
        Ok(())
    }

    /// Copies each part of the run's best plan that is smaller than the search's own.
    fn adopt_best(&mut self, run: &mut PlacementRun) {
        for part in &mut self.parts {
            let size = part_size(run.instance, part.span, &run.best.offsets);
            if size < part.size {
                let items = run.instance.starting_in(part.span.sections());
                self.offsets[items.clone()].copy_from_slice(&run.best.offsets[items]);
                part.size = size;
            }
        }
        self.offer(run);
    }

    fn offer(&self, run: &mut PlacementRun) {
        run.budget.charge(3 * self.offsets.len() as u64);
        run.best.offer(&self.offsets, run.instance.arena_size(&self.offsets));
    }

    /// Makes one attempt on the largest part, with the aim that has had least of its share.
    fn attempt(&mut self, run: &mut PlacementRun) -> Result<()> {
        let (instance, before) = (run.instance, run.budget.spent());
        run.budget.charge(self.parts.len() as u64);
        let Some(part) = self.parts.iter_mut().max_by_key(|part| part.size) else { return Ok(()) };
        let aim = Aim::ALL.into_iter().min_by_key(|&aim| self.spent[aim as usize]);
        let aim = aim.unwrap_or(Aim::Goal);
        part.attempts[aim as usize] += 1;
        let mut failure_limit = MIN_FAILURE_LIMIT * luby(part.attempts[aim as usize]);
        let goal = run.capacity.unwrap_or(run.best.lower_bound);
        let target = match aim {
            Aim::Goal => SearchTarget::exactly(goal),
            Aim::Reserved => reserved_target(run, part.size),
            Aim::Better => SearchTarget::exactly(part.size - 1),
            Aim::Window => SearchTarget::exactly(
                run.capacity
                    .unwrap_or_else(|| goal + run.rng.below(2) * run.rng.below(part.size - goal)),
            ),
        };
        if target.reserve > 0 {
            let tied = TIED_RESERVED_FAILURE_LIMIT * luby(part.attempts[aim as usize]).min(8);
            failure_limit = if instance.has_ties() { tied } else { RESERVED_FAILURE_LIMIT };
        }
        let outcome = match aim {
            Aim::Window => {
                let section = self.tree.brancher.most_failed_section(part.span);
                let window = random_window(&mut run.rng, section, part.span);
                prove_on_window(run, window, target, failure_limit)?
            }
            _ => self.tree.attempt(run, part.span, target, failure_limit, &mut self.offsets)?,
        };
        // A window leaves the ties out, so it is searched completely.
        let is_exhaustive =
            target.reserve == 0 && (!instance.has_ties() || matches!(aim, Aim::Window));
        match outcome {
            AttemptOutcome::Found => {
                part.size = part_size(instance, part.span, &self.offsets);
                part.attempts[Aim::Better as usize] = 0;
                self.offer(run);
            }
            AttemptOutcome::Impossible if is_exhaustive => {
                run.best.lower_bound = next_size(instance, target.capacity);
            }
            AttemptOutcome::Impossible | AttemptOutcome::GaveUp => {}
        }
        self.spent[aim as usize] +=
            (run.budget.spent() - before).div_ceil(aim.share(instance.has_ties()));
        Ok(())
    }
}

/// Picks a capacity below `size`, and reserves all of it that exceeds the lower bound.
fn reserved_target(run: &mut PlacementRun, size: u64) -> SearchTarget {
    let (bound, instance) = (run.best.lower_bound, run.instance);
    let random = run.rng.unit();
    let boldness = if instance.has_ties() { 0.8 } else { 0.5 };
    let step = (size - 1 - bound) as f64 * f64::from(boldness * random * random);
    let capacity = run.capacity.unwrap_or(size - 1 - step as u64);
    let release = instance.peak as f64 / f64::from(0.7 + 2.0 * run.rng.unit());
    SearchTarget { capacity, reserve: (capacity - bound) / instance.unit, release: release as u64 }
}

/// Picks a random range around `section`. It has at most about 32 sections, and usually few.
fn random_window(rng: &mut Rng, section: usize, part: SectionRange) -> SectionRange {
    let reach = 1 << rng.below(5);
    let start = (section as u32).saturating_sub(rng.below(reach) as u32);
    let end = section as u32 + 1 + rng.below(reach) as u32;
    SectionRange { start: start.max(part.start), end: end.min(part.end) }
}

/// Tries to prove that the items in `window`, with their lifetimes cut to it, cannot meet `target`.
fn prove_on_window(
    run: &mut PlacementRun,
    window: SectionRange,
    target: SearchTarget,
    failure_limit: u64,
) -> Result<AttemptOutcome> {
    let Instance { items, unit, .. } = run.instance;
    let inside = items.iter().filter(|item| item.start < window.end && window.start < item.end);
    let buffers = inside
        .map(|item| item.to_buffer(*unit, item.start.max(window.start)..item.end.min(window.end)));
    let problem = Problem { buffers: collect(items.len(), buffers)?, ..Problem::default() };
    run.budget.charge(1_000 + 2 * items.len() as u64 + 100 * problem.buffers.len() as u64);
    let cut = Instance::new(&problem)?;
    let all = SectionRange { start: 0, end: cut.loads.len() as u32 };
    let mut offsets = filled(0, cut.items.len())?;
    let outcome = SearchTree::new(&cut)?.attempt(run, all, target, failure_limit, &mut offsets)?;
    Ok(if outcome == AttemptOutcome::Found { AttemptOutcome::GaveUp } else { outcome })
}

/// The bytes that a part takes in a plan.
fn part_size(instance: &Instance, part: SectionRange, offsets: &[u64]) -> u64 {
    let items = instance.starting_in(part.sections());
    items.map(|index| instance.end_byte(&instance.items[index], offsets[index])).fold(0, u64::max)
}

/// The least size above `bytes` at which an item can end.
fn next_size(instance: &Instance, bytes: u64) -> u64 {
    let unit = instance.unit;
    let ends = instance.items.iter().map(|item| bytes + unit - (bytes + item.padding) % unit);
    ends.fold(u64::MAX, u64::min)
}

/// Luby's sequence 1, 1, 2, 1, 1, 2, 4, ..., counted from 1. It gives each length of attempt an
/// equal share of the work, and has no limit, so the search is complete.
fn luby(mut position: u64) -> u64 {
    while !(position + 1).is_power_of_two() {
        position -= (1 << position.ilog2()) - 1;
    }
    position.div_ceil(2)
}
