//! Packs items that have no ties.
//!
//! The *skyline* is the top edge of the placed items: a row of flat *levels*. A *valley* is a level
//! that is lower than both its neighbours. It receives the best item whose lifetime lies inside it.
//! If there is none, it rises to its lower neighbour. Valleys do not affect each other, so taking
//! the leftmost gives the same plan as taking the lowest, with no heap and better locality.

use super::SkylineLevel;
use super::candidates::Candidates;
use crate::error::Result;
use crate::plan::model::budget::Budget;
use crate::plan::model::instance::Instance;

/// The height that is assumed before the first section and after the last.
const EDGE_HEIGHT: u64 = u64::MAX;

pub struct Valleys<'a> {
    instance: &'a Instance,
    candidates: Candidates<'a>,
    /// The levels before the current one, nearest last. They descend towards it.
    left: Vec<SkylineLevel>,
    /// The levels after it, nearest last.
    right: Vec<SkylineLevel>,
}

impl<'a> Valleys<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let (mut left, mut right) = (Vec::new(), Vec::new());
        left.try_reserve_exact(instance.loads.len())?;
        right.try_reserve_exact(instance.loads.len())?;
        Ok(Self { instance, candidates: Candidates::new(instance)?, left, right })
    }

    pub fn fill(
        &mut self,
        floor: &[SkylineLevel],
        scores: &[f32],
        offsets: &mut [u64],
        budget: &mut Budget,
        limit: Option<u64>,
    ) -> Option<u64> {
        let Self { instance, candidates, left, right } = self;
        candidates.reset(scores);
        left.clear();
        right.clear();
        right.extend_from_slice(floor);
        let height_of =
            |side: &[SkylineLevel]| side.last().map_or(EDGE_HEIGHT, |level| level.height);
        let mut level = right.pop()?;
        let mut size = instance.lower_bound;
        let mut unplaced = instance.items.len();
        while unplaced > 0 {
            if let Some(equal) = left.pop_if(|other| other.height == level.height) {
                level.start = equal.start;
            }
            if let Some(equal) = right.pop_if(|other| other.height == level.height) {
                level.end = equal.end;
            }
            if let Some(lower) = left.pop_if(|other| other.height < level.height) {
                right.push(std::mem::replace(&mut level, lower));
            } else if let Some(lower) = right.pop_if(|other| other.height < level.height) {
                left.push(std::mem::replace(&mut level, lower));
            } else if let Some(index) = candidates.take(level.start..level.end) {
                let item = &instance.items[index];
                let offset = item.offset_above(level.height);
                offsets[index] = offset;
                size = size.max(instance.end_byte(item, offset));
                unplaced -= 1;
                budget.charge(candidates.take_steps());
                if limit.is_some_and(|limit| size >= limit || (unplaced > 0 && budget.is_spent())) {
                    return None;
                }
                if level.start < item.start {
                    left.push(SkylineLevel { end: item.start, ..level });
                }
                if item.end < level.end {
                    right.push(SkylineLevel { start: item.end, ..level });
                }
                level =
                    SkylineLevel { start: item.start, end: item.end, height: offset + item.size };
            } else {
                level.height = height_of(left).min(height_of(right));
            }
        }
        Some(size)
    }
}
