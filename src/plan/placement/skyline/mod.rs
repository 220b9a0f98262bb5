//! The skyline heuristic, which fills the arena greedily from the bottom up.
//!
//! Each stretch of the skyline that is lower than its neighbours receives the best item whose
//! lifetime lies inside it. Without ties, `valleys` visits these stretches from left to right.
//! Ties make them depend on each other, so `sweep` then visits them from the lowest up.

mod candidates;
mod obstacles;
pub mod priority;
mod row;
mod sweep;
mod valleys;

use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::budget::Budget;
use crate::plan::model::instance::Instance;
use sweep::Sweep;
use valleys::Valleys;

/// A flat stretch of the skyline.
#[derive(Clone, Copy)]
struct SkylineLevel {
    start: u32,
    end: u32,
    height: u64,
}

#[expect(clippy::large_enum_variant, reason = "a skyline has only one")]
enum Traversal<'a> {
    Valleys(Valleys<'a>),
    Sweep(Sweep<'a>),
}

/// Holds all the memory that packing needs, so that repeated packings allocate nothing.
pub struct Skyline<'a> {
    /// The skyline before anything is placed, from right to left.
    floor: Vec<SkylineLevel>,
    traversal: Traversal<'a>,
}

impl<'a> Skyline<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let ground = SkylineLevel { start: 0, end: instance.loads.len() as u32, height: 0 };
        Self::with_floor(instance, filled(ground, 1)?)
    }

    /// Packs on top of `heights`, which has one for each section.
    pub fn above(instance: &'a Instance, heights: &[u64]) -> Result<Self> {
        let flats = || heights.chunk_by(|a, b| a == b).rev();
        let levels = flats().scan(heights.len() as u32, |start, flat| {
            let end = std::mem::replace(start, *start - flat.len() as u32);
            Some(SkylineLevel { start: *start, end, height: flat[0] })
        });
        Self::with_floor(instance, collect(flats().count(), levels)?)
    }

    fn with_floor(instance: &'a Instance, floor: Vec<SkylineLevel>) -> Result<Self> {
        let traversal = match instance.has_ties() {
            true => Traversal::Sweep(Sweep::new(instance)?),
            false => Traversal::Valleys(Valleys::new(instance)?),
        };
        Ok(Self { floor, traversal })
    }

    /// Writes each item's offset, and returns the plan's size in bytes. Items with higher scores
    /// are placed first, and a tie goes to the earlier item. No score may be negative or NaN.
    pub fn pack(&mut self, scores: &[f32], offsets: &mut [u64], budget: &mut Budget) -> u64 {
        self.fill(scores, offsets, budget, None).expect("a packing with no limit never stops")
    }

    /// As [`Self::pack`], but gives up once the size reaches `limit` or the budget is spent.
    pub fn try_pack(
        &mut self,
        scores: &[f32],
        offsets: &mut [u64],
        limit: u64,
        budget: &mut Budget,
    ) -> Option<u64> {
        self.fill(scores, offsets, budget, Some(limit))
    }

    fn fill(
        &mut self,
        scores: &[f32],
        offsets: &mut [u64],
        budget: &mut Budget,
        limit: Option<u64>,
    ) -> Option<u64> {
        match &mut self.traversal {
            Traversal::Valleys(valleys) => {
                valleys.fill(&self.floor, scores, offsets, budget, limit)
            }
            Traversal::Sweep(sweep) => sweep.fill(&self.floor, scores, offsets, budget, limit),
        }
    }
}
