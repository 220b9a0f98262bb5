//! Packs part of a plan repeatedly. Items that end too high in one packing go earlier in the next.

use std::cmp::Reverse;

use super::subproblem::Subproblem;
use crate::error::Result;
use crate::fallible::filled;
use crate::plan::model::instance::Instance;
use crate::plan::model::rng::Rng;
use crate::plan::model::run::PlacementRun;
use crate::plan::placement::skyline::Skyline;
use crate::plan::placement::skyline::priority::Priority;

/// A round ends after this many packings in a row with no improvement. Small parts get more.
const FAILURE_LIMIT: f32 = 8.0;
/// After this many packings, a round ends if it is far worse than the current plan.
const MIN_PACKINGS: u32 = 2;
/// When only padding is left to gain, this is the chance that the most padded item goes last.
const PADDED_LAST_CHANCE: f32 = 0.7;
/// The most that one promotion adds to a score, as a share of it. Each round picks one.
const STRENGTHS: [f32; 4] = [0.25, 0.5, 1.0, 2.0];
/// An item that is merely live together with one that is too high gets this share of a promotion.
const NEIGHBOUR_SHARE: f32 = 0.3;
/// With ties, each score starts higher by a random share of up to this.
const TIED_NOISE: f32 = 0.5;
/// The work, for each item, of setting up a skyline.
const SETUP_STEPS: u64 = 100;
/// The work, for each item, of promoting it and starting the next packing.
const PROMOTE_STEPS: u64 = 15;

/// Packs for as long as a size below `size_to_beat` seems within reach. Returns the best size and
/// its offsets, or `None` if the run ended before the first packing did.
pub fn repack(
    run: &mut PlacementRun,
    part: &Subproblem,
    size_to_beat: u64,
) -> Result<Option<(u64, Vec<u64>)>> {
    let instance = &part.instance;
    let count = instance.items.len();
    let mut skyline = Skyline::above(instance, &part.floor)?;
    run.budget.charge(SETUP_STEPS * count as u64);
    let (mut scores, mut offsets) = (filled(0.0, count)?, filled(0, count)?);
    let (mut best, mut best_offsets) = (u64::MAX, filled(0, count)?);
    let mut crowded = filled(0, part.floor.len() + 1)?;
    // The last priority, size alone, is a poor place to start from.
    run.rng.pick(&Priority::ALL[..Priority::ALL.len() - 1]).score(instance, &mut scores)?;
    if instance.has_ties() {
        // Whether a family collides is a matter of luck, so no two rounds should start alike.
        let noise = TIED_NOISE * run.rng.unit();
        scores.iter_mut().for_each(|score| *score *= 1.0 + noise * run.rng.unit());
    }
    let current_excess = size_to_beat.saturating_sub(instance.lower_bound);
    if current_excess < instance.unit && run.rng.unit() < PADDED_LAST_CHANCE {
        put_most_padded_last(instance, &mut scores);
    }
    let scale = (run.instance.items.len() as f32 / count as f32).sqrt();
    let failure_limit = (FAILURE_LIMIT * scale.min(8.0)) as u32;
    let strength = run.rng.pick(&STRENGTHS);
    let enough = instance.lower_bound.max(run.best.lower_bound).max(run.capacity.unwrap_or(0));
    let (mut tries, mut failures) = (0, 0);
    while failures < failure_limit && best > enough && !run.is_over() {
        let Some(size) = skyline.try_pack(&scores, &mut offsets, u64::MAX, &mut run.budget) else {
            break;
        };
        tries += 1;
        failures += 1;
        if size < best {
            (best, failures) = (size, 0);
            best_offsets.copy_from_slice(&offsets);
        }
        if tries >= MIN_PACKINGS && (best - instance.lower_bound) / 2 > current_excess {
            break;
        }
        let packing =
            Packing { instance, offsets: &offsets, threshold: size.midpoint(instance.lower_bound) };
        packing.count_crowded(&mut crowded);
        packing.promote(&crowded, strength, &mut scores, &mut run.rng);
        run.budget.charge(PROMOTE_STEPS * count as u64 + crowded.len() as u64);
    }
    Ok((best < u64::MAX).then_some((best, best_offsets)))
}

/// The arena need not hold the padding of its top item. A plan can therefore reach the lower bound
/// only if the most padded item at the peak is on top, so this gives it the lowest score.
fn put_most_padded_last(instance: &Instance, scores: &mut [f32]) {
    let Some(peak) = instance.loads.iter().position(|&load| load == instance.peak) else { return };
    let live =
        instance.items.iter().zip(scores).filter(|(item, _)| item.sections().contains(&peak));
    if let Some((_, score)) = live.max_by_key(|(item, _)| (item.padding, Reverse(item.length()))) {
        *score = 0.0;
    }
}

struct Packing<'a> {
    instance: &'a Instance,
    offsets: &'a [u64],
    /// An item that ends above this many bytes is too high.
    threshold: u64,
}

impl Packing<'_> {
    fn is_too_high(&self, index: usize) -> bool {
        self.instance.end_byte(&self.instance.items[index], self.offsets[index]) > self.threshold
    }

    /// Writes, for each section and for the end, how many earlier sections have an item too high.
    fn count_crowded(&self, crowded: &mut [u32]) {
        crowded.fill(0);
        let mut marked = 0;
        for (index, item) in self.instance.items.iter().enumerate() {
            if item.end > marked && self.is_too_high(index) {
                crowded[item.start.max(marked) as usize + 1..=item.end as usize].fill(1);
                marked = item.end;
            }
        }
        for section in 1..crowded.len() {
            crowded[section] += crowded[section - 1];
        }
    }

    fn promote(&self, crowded: &[u32], strength: f32, scores: &mut [f32], rng: &mut Rng) {
        for (index, (item, score)) in self.instance.items.iter().zip(scores).enumerate() {
            if crowded[item.end as usize] > crowded[item.start as usize] {
                let share = if self.is_too_high(index) { 1.0 } else { NEIGHBOUR_SHARE };
                *score *= 1.0 + strength * share * rng.unit();
            }
        }
    }
}
