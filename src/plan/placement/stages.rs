//! Plans a small instance with ties in easier stages, which the other methods solve.
//!
//! The fullest sections have few plans, and the search finds one quickly because they allow no
//! waste. With ties, wrong choices in the emptier sections hide that plan. So the *core*, the
//! families that reach the fullest sections, is planned alone, and pinned while the rest is.
//!
//! With pins, a plan that ignores the ties is tried first.

use super::search::PairSearch;
use super::solve_stage;
use crate::error::Result;
use crate::fallible::{collect, filled, gather};
use crate::plan::model::budget::STEPS_PER_EFFORT;
use crate::plan::model::instance::Instance;
use crate::plan::model::problem::DEFAULT_EFFORT;
use crate::plan::model::rng::Rng;
use crate::plan::model::run::PlacementRun;
use crate::plan::model::ties::{ItemTie, family, first_items};

/// The core's sections have at least this share of the peak load, plus a random part of the spread.
const CORE_LOAD: f32 = 0.89;
const CORE_LOAD_SPREAD: f32 = 0.04;

/// The pair search settles most tiny instances within this many steps.
const FIRST_PROOF_STEPS: u64 = 100_000;
/// Up to this many items, the pair search gets as much work as the main search.
const MAX_TINY_ITEMS: usize = 40;

pub struct Stages<'a> {
    pairs: Option<PairSearch<'a>>,
}

impl<'a> Stages<'a> {
    /// Takes a first turn. There must be a plan, and `rng` is the run's as it was at the start.
    pub fn start(run: &mut PlacementRun<'a>, rng: Rng) -> Result<Self> {
        let mut pairs = PairSearch::new(run.instance)?;
        if let Some(pairs) = &mut pairs {
            pairs.improve(run, FIRST_PROOF_STEPS)?;
        }
        if !run.is_over() && run.instance.ties.iter().any(|tie| tie.is_pinned) {
            let steps = (run.budget.left() / 2).clamp(1, DEFAULT_EFFORT * STEPS_PER_EFFORT);
            try_relaxed(run, rng, steps)?;
        }
        Ok(Self { pairs })
    }

    /// Takes a turn in a round that gives the main search `steps`.
    pub fn improve(&mut self, run: &mut PlacementRun, steps: u64) -> Result<()> {
        if let Some(pairs) = &mut self.pairs {
            let is_tiny = run.instance.items.len() <= MAX_TINY_ITEMS;
            pairs.improve(run, if is_tiny { steps } else { steps / 16 })?;
        }
        if run.is_over() { Ok(()) } else { try_core_first(run, steps.saturating_mul(3)) }
    }
}

/// Plans the instance without its ties, which bounds it, and keeps the plan if it obeys them. With
/// the same seed, pins that come from an earlier plan therefore cost nothing.
fn try_relaxed(run: &mut PlacementRun, rng: Rng, steps: u64) -> Result<()> {
    let instance = run.instance;
    let relaxed = solve_stage(run, &instance.relaxed()?, rng, steps)?;
    run.best.lower_bound = run.best.lower_bound.max(relaxed.lower_bound);
    let rise = |index: usize| relaxed.offsets[index].checked_sub(instance.ties[index].least);
    let is_obeyed = |(index, tie): (usize, &ItemTie)| {
        let is_allowed = |by: u64| by == 0 || !tie.is_pinned && by.is_multiple_of(tie.step);
        rise(index).is_some_and(is_allowed) && rise(index) == rise(tie.next as usize)
    };
    if instance.ties.iter().enumerate().all(is_obeyed) {
        run.best.offer(&relaxed.offsets, relaxed.size);
    }
    Ok(())
}

/// Plans the core and then the rest, within `steps` and half as many. Does nothing if most items are the core.
fn try_core_first(run: &mut PlacementRun, steps: u64) -> Result<()> {
    let instance = run.instance;
    let Instance { items, ties, .. } = instance;
    let in_core = choose_core(run)?;
    let core = gather((0..items.len() as u32).filter(|&index| in_core[index as usize]))?;
    if 3 * core.len() > 2 * items.len() {
        return Ok(());
    }
    let mut offsets = filled(0, items.len())?;
    let part = instance.select(&core, |_| None)?;
    if solve_into(run, &part, &core, &mut offsets, steps)? >= run.best.size {
        return Ok(());
    }

    // The core's items that meet no other are left out, so the rest may fall into separate parts.
    let mut has_rest = filled(false, instance.loads.len())?;
    for (item, _) in items.iter().zip(&in_core).filter(|&(_, &in_core)| !in_core) {
        has_rest[item.sections()].fill(true);
    }
    let meets_rest = |&index: &u32| has_rest[items[index as usize].sections()].contains(&true);
    let rest = gather((0..ties.len() as u32).filter(meets_rest))?;
    let mut part = instance.select(&rest, |index| in_core[index].then(|| offsets[index]))?;
    part.lower_bound = part.lower_bound.max(instance.arena_size(&offsets));
    solve_into(run, &part, &rest, &mut offsets, steps / 2)?;
    run.best.offer(&offsets, instance.arena_size(&offsets));
    Ok(())
}

/// Whether each item is in the core. Pinned ones always are.
fn choose_core(run: &mut PlacementRun) -> Result<Vec<bool>> {
    let Instance { items, ties, loads, peak, .. } = run.instance;
    let least_load = *peak as f32 * (CORE_LOAD + CORE_LOAD_SPREAD * run.rng.unit());
    let is_full = |&load: &u64| load as f32 >= least_load;
    let mut in_core = collect(ties.len(), ties.iter().map(|tie| tie.is_pinned))?;
    for first in first_items(ties) {
        if family(ties, first).any(|index| loads[items[index].sections()].iter().any(is_full)) {
            family(ties, first).for_each(|index| in_core[index] = true);
        }
    }
    run.budget.charge(50 * items.len() as u64);
    Ok(in_core)
}

/// Solves the part that was selected with `members`, writes their offsets and returns its size.
fn solve_into(
    run: &mut PlacementRun,
    part: &Instance,
    members: &[u32],
    offsets: &mut [u64],
    steps: u64,
) -> Result<u64> {
    let rng = Rng::new(run.rng.bits());
    let plan = solve_stage(run, part, rng, steps)?;
    for (item, offset) in part.items.iter().zip(plan.offsets) {
        offsets[members[item.buffer as usize] as usize] = offset;
    }
    Ok(plan.size)
}
