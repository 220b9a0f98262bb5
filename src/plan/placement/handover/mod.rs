//! Packs a tight instance with no waste, by following time and leaving the offsets open.
//!
//! Where the arena is full, the items that start must take over the bytes of those that have just
//! ended, which therefore do best to be neighbours. Such a *handover* only records who is adjacent
//! to whom (`order`), so a choice is not made until a later handover needs it. What remains to
//! search for is which holes each handover takes (`choices`, `search`). The offsets follow at the
//! end (`layout`).
//!
//! An instance is *tight* if its sections are on average nine tenths full, most boundaries leave
//! the load unchanged, and at most 56 items are live around one. The method finds a plan at the
//! peak load, or none.

mod choices;
mod history;
mod layout;
mod order;
mod path;
mod search;
mod state;
#[cfg(test)]
mod tests;
mod timeline;

use std::ops::Range;

use super::wheel::flip::flip;
use crate::error::Result;
use crate::fallible::filled;
use crate::plan::model::instance::Instance;
use crate::plan::model::rng::Rng;
use crate::plan::model::run::PlacementRun;
use path::Path;
use search::BestFirst;
use timeline::Timeline;

/// A state is kept for each handover, so this bounds the memory.
const MAX_ITEMS: usize = 1 << 15;
/// The work, for each item, of making the timeline.
const SETUP_STEPS: u64 = 60;
/// The least work, for each section, in which a plan can be found.
const MIN_SECTION_STEPS: u64 = 1_000;
/// The most work, for each section, before the other methods have their first turn.
const FIRST_SECTION_STEPS: u64 = 30_000;
/// A plan that exceeds the bound by less than this share is left to the other methods.
const MIN_EXCESS: f64 = 0.03;
/// On average, the sections must be this full.
const MIN_FULLNESS: f64 = 0.9;
/// The method's share of the work rises from none to `MAX_SHARE` as the share of boundaries that
/// leave the load unchanged goes through this range.
const BALANCED: Range<f64> = 0.45..0.65;
const MAX_SHARE: f64 = 0.95;

/// Looks for a plan that is as high as the peak load.
pub struct HandoverSearch {
    timeline: Timeline,
    search: BestFirst,
    forward: Path,
    backward: Path,
    /// With its own numbers, it leaves the other methods' choices as they would be without it.
    rng: Rng,
    share: f64,
}

impl HandoverSearch {
    /// Takes a first turn, unless the other methods suit the instance better. There must be a plan.
    pub fn start(run: &mut PlacementRun) -> Result<Option<Self>> {
        let instance = run.instance;
        let excess = run.best.size as f64 / instance.lower_bound as f64 - 1.0;
        if run.is_over()
            || instance.has_ties()
            || instance.items.len() > MAX_ITEMS
            || excess < MIN_EXCESS
        {
            return Ok(None);
        }
        let (share, sections) = (share_of_work(instance), instance.loads.len() as u64);
        let steps = run.budget.left().min(FIRST_SECTION_STEPS * sections);
        if share * (steps as f64) < (MIN_SECTION_STEPS * sections) as f64 {
            return Ok(None);
        }
        let Some(mut timeline) = Timeline::new(instance)? else { return Ok(None) };
        run.budget.charge(SETUP_STEPS * instance.items.len() as u64);
        let forward = Path::new(&timeline, instance.peak)?;
        timeline.is_reversed = true;
        let backward = Path::new(&timeline, instance.peak)?;
        let (search, rng) = (BestFirst::new()?, run.rng.clone());
        let mut method = Self { timeline, search, forward, backward, rng, share };
        method.improve(run, steps)?;
        Ok(Some(method))
    }

    /// Works for about its share of `steps`. Once it has found its plan, it does nothing.
    pub fn improve(&mut self, run: &mut PlacementRun, steps: u64) -> Result<()> {
        let Self { timeline, search, forward, backward, rng, share } = self;
        let until = run.budget.spent().saturating_add((*share * steps as f64) as u64);
        while !run.is_over() && run.budget.spent() < until {
            // A place that is hard in one direction is often easy in the other.
            timeline.is_reversed = forward.stalls > backward.stalls + 1;
            let path = if timeline.is_reversed { &mut *backward } else { &mut *forward };
            path.retry(search, timeline, &mut run.budget, rng)?;
            if path.reached() == timeline.last {
                let mut plan = filled(0, run.instance.items.len())?;
                layout::write_offsets(timeline, &path.states, &mut plan, &mut run.budget);
                // Handovers ignore alignment, and this restores it.
                flip(run.instance, &mut plan, &mut run.budget)?;
                run.best.offer(&plan, run.instance.arena_size(&plan));
                *share = 0.0;
                break;
            }
        }
        Ok(())
    }
}

/// The tighter the instance, the fewer choices the method has and the likelier it is to succeed.
fn share_of_work(instance: &Instance) -> f64 {
    let Instance { loads, peak, .. } = instance;
    let mean = |sum: f64| sum / loads.len() as f64;
    if mean(loads.iter().map(|&load| load as f64).sum()) < MIN_FULLNESS * *peak as f64 {
        return 0.0;
    }
    let balanced = mean(loads.windows(2).filter(|pair| pair[0] == pair[1]).count() as f64);
    MAX_SHARE * ((balanced - BALANCED.start) / (BALANCED.end - BALANCED.start)).clamp(0.0, 1.0)
}
