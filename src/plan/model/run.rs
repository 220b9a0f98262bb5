//! The state that the methods of `placement` share while they work on one instance.

use super::budget::Budget;
use super::instance::Instance;
use super::problem::PlanProgress;
use super::rng::Rng;
use crate::error::Result;
use crate::fallible::filled;

/// The best plan so far, and the best bound.
pub struct BestPlan {
    /// Each item's offset, in units.
    pub offsets: Vec<u64>,
    /// The plan's bytes, or `u64::MAX` until the first offer.
    pub size: u64,
    /// No plan takes fewer bytes. A method raises this when it proves a higher bound.
    pub lower_bound: u64,
}

impl BestPlan {
    /// Keeps a plan of `size` bytes if it is the smallest yet, and returns whether it was.
    pub fn offer(&mut self, offsets: &[u64], size: u64) -> bool {
        let smaller = size < self.size;
        if smaller {
            self.offsets.copy_from_slice(offsets);
            self.size = size;
        }
        smaller
    }

    pub fn progress(&self) -> PlanProgress {
        PlanProgress { size: self.size, lower_bound: self.lower_bound }
    }
}

/// Each method charges `budget`, offers its plans to `best`, and returns once the
/// run is over.
pub struct PlacementRun<'a> {
    pub instance: &'a Instance,
    pub budget: Budget,
    pub rng: Rng,
    pub best: BestPlan,
    /// The run ends at the first plan of at most this many bytes.
    pub capacity: Option<u64>,
}

impl<'a> PlacementRun<'a> {
    pub fn new(
        instance: &'a Instance,
        budget: Budget,
        rng: Rng,
        capacity: Option<u64>,
    ) -> Result<Self> {
        let offsets = filled(0, instance.items.len())?;
        let best = BestPlan { offsets, size: u64::MAX, lower_bound: instance.lower_bound };
        budget.set_progress(best.progress());
        Ok(Self { instance, budget, rng, best, capacity })
    }

    pub fn is_over(&self) -> bool {
        let progress = self.best.progress();
        self.budget.set_progress(progress);
        progress.is_final(self.capacity)
            || self.budget.is_spent()
            || self.budget.is_enough(progress, self.capacity)
    }
}
