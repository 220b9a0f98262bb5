//! Chooses the search's next move. The choices affect its speed, but never its result.

use super::partial_plan::{DONE, PartialPlan, SectionRange};
use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::Instance;
use crate::plan::model::rng::Rng;
use crate::plan::model::ties::family;

/// A failure adds this to its section's weight, which starts at 1.
const FAILURE_WEIGHT: f32 = 0.1;
/// A restart keeps this share of what failures have added.
const WEIGHT_DECAY: f32 = 0.9;
/// A candidate's score is multiplied by this for each side of the valley that it touches.
const TOUCH_BONUS: f32 = 5.0;
/// The score is also multiplied by this if the candidate's top is level with that side.
const LEVEL_BONUS: f32 = 8.0;
/// It is multiplied by this for each other item of its family that would lie flat on its floors.
const RESTING_BONUS: f32 = 30.0;

pub enum SearchMove {
    /// Places the item at its lowest offset. If that fails, the item is lifted instead.
    Try(usize),
    /// Places the item with no alternative. It spans all the unplaced items that are connected to
    /// it, so putting it lowest loses nothing.
    Place(usize),
    /// Raises the item's lowest offset, because it floats and no item can get under it there.
    Lift(usize),
}

pub struct Brancher {
    /// Each item's length, in which fuller sections count for more, times the root of its size.
    base_scores: Vec<f32>,
    /// For each item, how much it is preferred in this attempt.
    priorities: Vec<f32>,
    /// Each section's weight: 1, plus an amount for each recent failure there.
    weights: Vec<f32>,
    /// Scratch space for how many more candidates each section has than the one before.
    changes: Vec<i32>,
    /// Whether items can change places without regard to alignment.
    unaligned: bool,
    /// The reciprocal of the items' mean size.
    inverse_mean_size: f32,
}

impl Brancher {
    pub fn new(instance: &Instance) -> Result<Self> {
        let (items, sections) = (&instance.items, instance.loads.len());
        let peak = instance.peak as f32;
        let base_scores = items.iter().map(|item| {
            let shares = instance.loads[item.sections()].iter().map(|&load| load as f32 / peak);
            shares.map(|share| share * share).sum::<f32>() * (item.size as f32).sqrt()
        });
        Ok(Self {
            base_scores: collect(items.len(), base_scores)?,
            priorities: filled(0.0, items.len())?,
            weights: filled(1.0, sections)?,
            changes: filled(0, sections + 1)?,
            unaligned: items.iter().all(|item| item.alignment == 1)
                && instance.ties.iter().all(|tie| tie.step == 1),
            inverse_mean_size: items.len() as f32 / instance.total_size() as f32,
        })
    }

    /// Draws new priorities, and reduces the weight of old failures. With `noisy`, the priorities
    /// differ widely from the usual order, which helps on the rare instance where that is poor.
    pub fn restart(&mut self, instance: &Instance, part: SectionRange, noisy: bool, rng: &mut Rng) {
        let (styles, most_noise) = if noisy { (3, 8.0) } else { (8, 1.0) };
        let (style, noise) = (rng.below(styles), most_noise * rng.unit());
        for index in instance.starting_in(part.sections()) {
            let root = (instance.items[index].size as f32).sqrt();
            let score = match style {
                0 => self.base_scores[index] / root,
                1 => self.base_scores[index] * root,
                _ => self.base_scores[index],
            };
            let factor = 1.0 + noise * rng.unit();
            self.priorities[index] = score * factor * factor;
        }
        for weight in &mut self.weights[part.sections()] {
            *weight = 1.0 + (*weight - 1.0) * WEIGHT_DECAY;
        }
    }

    pub fn record_failure(&mut self, conflict: SectionRange) {
        let share = FAILURE_WEIGHT / conflict.sections().len() as f32;
        self.weights[conflict.sections()].iter_mut().for_each(|weight| *weight += share);
    }

    /// The section with the most recent failures.
    pub fn most_failed_section(&self, part: SectionRange) -> usize {
        let weigh = |&a: &usize, &b: &usize| self.weights[a].total_cmp(&self.weights[b]);
        part.sections().max_by(weigh).unwrap_or(0)
    }

    /// Returns a move and its valley, which is the most constrained one in `scope`, or `None` if
    /// all items there are placed. A valley is a run of equal floors that no item on a lower one
    /// touches.
    pub fn choose(
        &mut self,
        plan: &mut PartialPlan,
        scope: SectionRange,
    ) -> Option<(SearchMove, SectionRange)> {
        let instance = plan.instance;
        plan.steps += 40 + 2 * scope.sections().len() as u64;
        // A family that is placed in a high valley may leave its other items far above theirs.
        // This is no `Option`, because Valgrind would report the optimiser's use of an unset one.
        let lowest = match instance.has_ties() {
            true => plan.floors[scope.sections()].iter().copied().fold(DONE, u64::min),
            false => DONE,
        };
        let mut best = None;
        let mut least = f32::INFINITY;
        let mut end = scope.start as usize;
        while end < scope.end as usize {
            let (start, floor) = (end, plan.floors[end]);
            end += 1;
            while plan.crossing[end] > 0 && plan.floors[end] == floor {
                end += 1;
            }
            let valley = SectionRange { start: start as u32, end: end as u32 };
            let (left, right) = side_floors(plan, valley);
            if floor >= left.min(right) {
                continue;
            }
            let alone =
                self.unaligned && left == DONE && right == DONE && plan.fixed.is_free(start..end);
            let inside = instance.starting_in(start..end);
            plan.steps += 20 + 3 * inside.len() as u64 + 4 * (end - start) as u64;
            self.changes[start..=end].fill(0);
            for index in inside.filter(|&index| plan.lowest[index] == floor) {
                let span = plan.span(index);
                if plan.fixed.contains(index) {
                    return Some((SearchMove::Place(index), valley));
                } else if plan.floats(index) {
                    return Some((SearchMove::Lift(index), valley));
                } else if alone
                    && span == valley
                    && !plan.may_overhang(index)
                    && instance.is_single(index)
                {
                    return Some((SearchMove::Place(index), valley));
                }
                self.changes[span.start as usize] += 1;
                self.changes[span.end as usize] -= 1;
            }
            let height = floor.saturating_sub(lowest) as f32 * self.inverse_mean_size;
            let mut candidates = 0;
            for section in start..end {
                candidates += self.changes[section];
                let slack = plan.slack(section).unwrap_or(0) as i64 as f32 * self.inverse_mean_size;
                let waste = if slack > 0.0 { 0.5 + 0.5 * slack } else { 0.0 };
                let freedom = (candidates as f32 + waste) * (1.0 + height);
                if freedom < least * self.weights[section] {
                    (least, best) = (freedom / self.weights[section], Some((valley, section)));
                }
            }
        }
        let (valley, section) = best?;
        Some((SearchMove::Try(self.best_item(plan, valley, section)), valley))
    }

    /// The best item to put on a section's floor. Items that leave a flatter skyline are preferred.
    fn best_item(&self, plan: &mut PartialPlan, valley: SectionRange, section: usize) -> usize {
        let floor = plan.floors[section];
        let (left, right) = side_floors(plan, valley);
        let started = plan.instance.starting_in(valley.start as usize..section + 1);
        plan.steps += 3 * started.len() as u64;
        let (mut best, mut most) = (started.start, -1.0);
        for index in started {
            let item = &plan.instance.items[index];
            if plan.lowest[index] != floor || item.end as usize <= section {
                continue;
            }
            let mut score = self.priorities[index];
            for (touches, side) in
                [(item.start == valley.start, left), (item.end == valley.end, right)]
            {
                if touches {
                    score *= if floor + item.size == side {
                        TOUCH_BONUS * LEVEL_BONUS
                    } else {
                        TOUCH_BONUS
                    };
                }
            }
            if plan.instance.has_ties() {
                score *= tie_bonus(plan, index);
            }
            if score > most {
                (best, most) = (index, score);
            }
        }
        best
    }
}

/// Favours an item whose family would waste nothing, or whose top would touch an obstacle.
fn tie_bonus(plan: &mut PartialPlan, index: usize) -> f32 {
    let Instance { items, ties, .. } = plan.instance;
    let placed = items[index].at(plan.lowest[index]);
    let mut near = plan
        .fixed
        .obstacles
        .iter()
        .filter(|(_, at)| at.start <= placed.end && placed.start <= at.end);
    let mut bonus = if near.any(|(_, at)| at.bottom == placed.top) { LEVEL_BONUS } else { 1.0 };
    plan.steps += plan.fixed.obstacles.len() as u64;
    for member in family(ties, index).skip(1) {
        plan.steps += 4;
        if plan.floors[items[member].sections()].iter().all(|&floor| floor == plan.lowest[member]) {
            bonus *= RESTING_BONUS;
        }
    }
    bonus.min(1e12)
}

/// The floors to the left and right of `span`, or `DONE` where no unplaced item crosses over.
#[inline]
fn side_floors(plan: &PartialPlan, span: SectionRange) -> (u64, u64) {
    let (start, end) = (span.start as usize, span.end as usize);
    let left = if plan.crossing[start] > 0 { plan.floors[start - 1] } else { DONE };
    (left, if plan.crossing[end] > 0 { plan.floors[end] } else { DONE })
}
