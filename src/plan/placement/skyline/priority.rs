//! The ways to score items for the skyline. No single one is best for every problem.
//!
//! An item's *length* is its number of sections.

use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::{Instance, PlanItem};
use crate::plan::model::ties::{family, first_items};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Length times the square root of size, which lies between `Length` and `Area`.
    LengthRootSize,
    /// Items live at the peak, then the rest, each as `LengthRootSize`.
    PeakThenLengthRootSize,
    /// Items live at the peak, then the rest, each by length.
    PeakThenLength,
    Length,
    /// Length, where a section counts for more the fuller it is.
    LoadedLength,
    /// Length times size.
    Area,
    Size,
}

impl Priority {
    /// Those that most often give the best plan come first.
    pub const ALL: [Self; 7] = [
        Self::PeakThenLengthRootSize,
        Self::LoadedLength,
        Self::LengthRootSize,
        Self::PeakThenLength,
        Self::Area,
        Self::Length,
        Self::Size,
    ];

    /// The first suits convolutional networks, and the second suits attention.
    pub const QUICK: [Self; 2] = [Self::PeakThenLengthRootSize, Self::Size];

    /// Writes a positive score for each item. Scaling the scores slightly gives a similar order.
    /// The items of a family get the sum of their scores, and with ties a huge item counts as being at
    /// the peak.
    pub fn score(self, instance: &Instance, scores: &mut [f32]) -> Result<()> {
        self.score_items(instance, scores)?;
        let Instance { items, ties, .. } = instance;
        for first in first_items(ties).filter(|&first| !instance.is_single(first)) {
            let members = family(ties, first);
            let largest = members.clone().map(|index| items[index].size).fold(0, u64::max) as f32;
            let scaled = |index: usize| scores[index] * (largest / items[index].size as f32).sqrt();
            let score = members.clone().map(scaled).sum::<f32>();
            members.for_each(|index| scores[index] = score);
        }
        if instance.has_ties()
            && matches!(self, Self::PeakThenLengthRootSize | Self::PeakThenLength)
        {
            let huge = huge_size(instance);
            for (item, score) in items.iter().zip(scores) {
                if item.size > huge && *score < PEAK_FACTOR {
                    *score *= PEAK_FACTOR;
                }
            }
        }
        Ok(())
    }

    /// Scores each item by itself.
    fn score_items(self, instance: &Instance, scores: &mut [f32]) -> Result<()> {
        let length = |item: &PlanItem| item.length() as f32;
        let length_root_size = |item: &PlanItem| length(item) * (item.size as f32).sqrt();
        let peak = instance.peak;
        match self {
            Self::LengthRootSize => fill(instance, scores, length_root_size),
            Self::Length => fill(instance, scores, length),
            Self::Area => fill(instance, scores, |item| length(item) * item.size as f32),
            Self::Size => fill(instance, scores, |item| item.size as f32),
            Self::PeakThenLengthRootSize | Self::PeakThenLength => {
                let peaks = SectionWeights::new(instance, |load| u64::from(load == peak))?;
                fill(instance, scores, |item| {
                    let score = if self == Self::PeakThenLengthRootSize {
                        length_root_size(item)
                    } else {
                        length(item)
                    };
                    if peaks.during(item) > 0 { score * PEAK_FACTOR } else { score }
                });
            }
            Self::LoadedLength => {
                let weights = SectionWeights::new(instance, |load| {
                    let share = load as f32 / peak as f32;
                    1 + (share * share * share * share * 65536.0) as u64
                })?;
                fill(instance, scores, |item| weights.during(item) as f32);
            }
        }
        Ok(())
    }
}

/// For each family that is not pinned, its *leader*: the item that is hardest to place.
pub fn leaders(instance: &Instance) -> Result<Vec<u32>> {
    let (ties, mut scores) = (&instance.ties, filled(0.0, instance.items.len())?);
    Priority::PeakThenLengthRootSize.score_items(instance, &mut scores)?;
    let huge = huge_size(instance);
    let rank = |index: usize| (instance.items[index].size.max(huge), scores[index]);
    let harder = |a: usize, b: usize| if rank(b) > rank(a) { b } else { a };
    let free = first_items(ties).filter(|&first| !ties[first].is_pinned);
    collect(ties.len(), free.map(|first| family(ties, first).fold(first, harder) as u32))
}

/// An item above this size is *huge*: once the others are placed, no hole is left for it.
pub fn huge_size(instance: &Instance) -> u64 {
    let mean = (instance.total_size() / instance.items.len().max(1) as u128) as u64;
    (instance.peak / 100).max(mean.saturating_mul(16))
}

/// This exceeds any other score, so that the items at the peak come first.
const PEAK_FACTOR: f32 = (1u64 << 56) as f32;

fn fill(instance: &Instance, scores: &mut [f32], score: impl Fn(&PlanItem) -> f32) {
    for (slot, item) in scores.iter_mut().zip(&instance.items) {
        *slot = score(item);
    }
}

/// Running sums of a weight for each section.
struct SectionWeights(Vec<u64>);

impl SectionWeights {
    fn new(instance: &Instance, weigh: impl Fn(u64) -> u64) -> Result<Self> {
        let sums = instance.loads.iter().scan(0, |sum, &load| {
            *sum += weigh(load);
            Some(*sum)
        });
        collect(instance.loads.len() + 1, [0].into_iter().chain(sums)).map(Self)
    }

    fn during(&self, item: &PlanItem) -> u64 {
        self.0[item.end as usize] - self.0[item.start as usize]
    }
}
