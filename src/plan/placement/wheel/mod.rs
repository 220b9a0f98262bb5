//! Squeaky-wheel optimisation, which improves a plan of any size by packing parts of it again.
//!
//! A round cuts the plan at some height below its highest item. The items above the cut form
//! independent ranges of time, and only the range with that item is packed again, many times. The
//! cost of a round therefore depends on the size of that range, not of the plan. Turning the plan
//! upside down lets later cuts reach the waste that was near its bottom.
//!
//! When only padding is left to gain, the most padded item at the peak is placed last. With ties, a
//! family that the cut divides is pinned.

pub mod flip;
mod repack;
mod subproblem;

use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::Instance;
use crate::plan::model::run::PlacementRun;
use crate::plan::model::sort::sort_by_key;
use subproblem::Subproblem;

/// After a round with no improvement, this is the chance that the plan is turned upside down.
const FLIP_CHANCE: f32 = 0.3;
/// After this many rounds with no improvement, the whole plan is packed from scratch.
const STALL_LIMIT: u32 = 40;
/// A plan with ties cannot be turned upside down, so it is given up sooner.
const TIED_STALL_LIMIT: u32 = 6;
/// The work of looking at an item in a scan of the plan.
const SCAN_STEPS: u64 = 4;

pub struct SqueakyWheel {
    /// The plan being worked on, which may be worse than the best.
    offsets: Vec<u64>,
    /// The size of the best plan when `improve` last returned.
    last_best_size: u64,
    /// The number of rounds in a row that brought no improvement.
    stalls: u32,
}

impl SqueakyWheel {
    pub fn new(instance: &Instance) -> Result<Self> {
        Ok(Self { offsets: filled(0, instance.items.len())?, last_best_size: u64::MAX, stalls: 0 })
    }

    /// Starts rounds until `steps` are spent or the run is over. The run must have a plan already.
    /// If another method has improved it since the last call, the rounds continue from that one.
    pub fn improve(&mut self, run: &mut PlacementRun, steps: u64) -> Result<()> {
        let until = run.budget.spent().saturating_add(steps);
        if run.best.size < self.last_best_size {
            self.offsets.copy_from_slice(&run.best.offsets);
            self.stalls = 0;
        }
        while !run.is_over() && run.budget.spent() < until {
            self.round(run)?;
            run.best.offer(&self.offsets, run.instance.arena_size(&self.offsets));
        }
        self.last_best_size = run.best.size;
        Ok(())
    }

    fn round(&mut self, run: &mut PlacementRun) -> Result<()> {
        let instance = run.instance;
        if self.stalls > 0 && !instance.has_ties() && run.rng.unit() < FLIP_CHANCE {
            flip::flip(instance, &mut self.offsets, &mut run.budget)?;
        }
        let placed = instance.items.iter().zip(&self.offsets);
        let ends = placed.map(|(item, &at)| instance.end_byte(item, at));
        let Some((size, highest)) = ends.zip(0..).max() else { return Ok(()) };
        run.budget.charge(3 * SCAN_STEPS * instance.items.len() as u64);

        let from_scratch =
            self.stalls > if instance.has_ties() { TIED_STALL_LIMIT } else { STALL_LIMIT };
        let part = match from_scratch {
            true => Subproblem::above(instance, &self.offsets, 0, highest)?,
            false => self.choose_part(run, highest, size)?,
        };
        let size_to_beat = if from_scratch { u64::MAX } else { size };
        let Some((found, offsets)) = repack::repack(run, &part, size_to_beat)? else {
            return Ok(());
        };
        self.stalls = if found < size_to_beat { 0 } else { self.stalls + 1 };
        if found <= size_to_beat {
            for (&member, offset) in part.members.iter().zip(offsets) {
                self.offsets[member as usize] = offset;
            }
        }
        Ok(())
    }

    /// Cuts the plan a random number of items below the highest, with every order of magnitude
    /// equally likely. It then cuts deeper until the part's lower bound is at most halfway between
    /// `size` and the whole instance's bound.
    fn choose_part(&self, run: &mut PlacementRun, highest: usize, size: u64) -> Result<Subproblem> {
        let instance = run.instance;
        let top = &instance.items[highest];
        let section = top.start as usize + run.rng.below(top.length().into()) as usize;
        let placed = instance.items.iter().zip(&self.offsets);
        let live = placed.filter(|(item, _)| item.sections().contains(&section));
        let mut stack = collect(live.clone().count(), live.map(|(_, &at)| (at, 0)))?;
        sort_by_key(&mut stack);
        let magnitude = 2 << run.rng.below(u64::from(stack.len().ilog2()) + 2);
        let mut depth = (magnitude + run.rng.below(magnitude)) as usize;
        loop {
            let cut = stack.len().checked_sub(depth).map_or(0, |index| stack[index].0);
            let part = Subproblem::above(instance, &self.offsets, cut, highest)?;
            run.budget.charge(SCAN_STEPS * (instance.items.len() + 5 * part.members.len()) as u64);
            if part.instance.lower_bound <= size.midpoint(instance.lower_bound) || cut == 0 {
                return Ok(part);
            }
            depth *= 2;
        }
    }
}
