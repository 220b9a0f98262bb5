//! Packs items that have ties, by sweeping a line up through the arena.
//!
//! Each free range on the line receives the best *leader* that fits there. That is the item of a
//! family that is hardest to place. The family's other items go with it, and those that
//! land above the line are obstacles until it reaches them, as pinned items are. A leader whose
//! family collides is set aside until the line is high enough to clear the collision.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::SkylineLevel;
use super::candidates::{Candidates, Ceiling};
use super::obstacles::Obstacles;
use super::priority::{huge_size, leaders};
use super::row::Row;
use crate::error::Result;
use crate::fallible::{filled, with_capacity};
use crate::plan::model::budget::Budget;
use crate::plan::model::heights::SectionHeights;
use crate::plan::model::instance::{Instance, ItemBox};
use crate::plan::model::ties::{family, first_items};

/// The most obstacles that one search for a leader avoids.
const MAX_CEILINGS: usize = 8;
/// After this much work for each item, the rest are stacked, so that no packing takes quadratic
/// time.
const MAX_ITEM_STEPS: u64 = 20_000;
const EVENT_STEPS: u64 = 120;
/// The work of reading or raising the ground under an item.
const GROUND_STEPS: u64 = 40;

/// What happens when the line reaches a height. Those at one height happen in this order.
#[derive(Clone, Copy)]
enum SweepEvent {
    /// The range that starts at a section becomes free.
    Top,
    /// An obstacle's sections become occupied.
    Bottom,
    /// A leader that was set aside is a candidate again.
    Retry,
}

pub struct Sweep<'a> {
    instance: &'a Instance,
    /// The leader of each family that is not pinned.
    leaders: Vec<u32>,
    /// For each leader, the highest score in its family, or `None` once it is placed.
    scores: Vec<Option<f32>>,
    candidates: Candidates<'a>,
    line: u64,
    row: Row,
    /// The tops of the items that the line has reached.
    ground: SectionHeights,
    /// Whether a family has several items. If none has, `ground` is not kept up to date.
    has_families: bool,
    obstacles: Obstacles,
    /// Each is a height, a [`SweepEvent`], and its section or item, in one number.
    events: BinaryHeap<Reverse<u128>>,
    /// A section from each free range that may have room for a leader.
    open: Vec<u32>,
    /// The obstacles that have stopped a leader at this height.
    ceilings: Vec<Ceiling>,
    huge_size: u64,
    /// Whether a huge leader that collides takes its next free offset at once. If it is set aside,
    /// small items may take that room first. Neither is always better, so packings alternate.
    keeps_huge: bool,
    steps: u64,
}

impl<'a> Sweep<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let (count, sections) = (instance.items.len(), instance.loads.len());
        let has_families = (0..count).any(|index| !instance.is_single(index));
        let mut events = BinaryHeap::new();
        events.try_reserve_exact(count + sections)?;
        Ok(Self {
            instance,
            leaders: leaders(instance)?,
            scores: filled(None, count)?,
            candidates: Candidates::new(instance)?,
            line: 0,
            row: Row::new(sections)?,
            ground: SectionHeights::new(sections)?,
            has_families,
            obstacles: Obstacles::new(count)?,
            events,
            open: with_capacity(3 * count + sections + 1)?,
            ceilings: with_capacity(MAX_CEILINGS)?,
            huge_size: huge_size(instance),
            keeps_huge: true,
            steps: 0,
        })
    }

    pub fn fill(
        &mut self,
        floor: &[SkylineLevel],
        scores: &[f32],
        offsets: &mut [u64],
        budget: &mut Budget,
        limit: Option<u64>,
    ) -> Option<u64> {
        let instance = self.instance;
        self.begin(floor, scores, offsets);
        let patience = budget.spent().saturating_add(MAX_ITEM_STEPS * offsets.len() as u64);
        let (mut size, mut unplaced) = (instance.lower_bound, self.leaders.len());
        while unplaced > 0 {
            let steps = self.candidates.take_steps() + std::mem::take(&mut self.obstacles.steps);
            budget.charge(steps + std::mem::take(&mut self.steps));
            if limit.is_some() && budget.is_spent() {
                return None;
            } else if budget.spent() > patience || budget.is_cancelled() {
                size = self.stack_the_rest(floor, offsets);
                break;
            }
            let Some(section) = self.open.pop() else {
                self.advance();
                continue;
            };
            let Some(range) = self.row.free_around(section) else { continue };
            let Some(leader) = self.candidates.take_under(range.clone(), &self.ceilings) else {
                continue;
            };
            let tie = &instance.ties[leader];
            let mut rise = tie.offset_above(self.line) - tie.least;
            let must_stay = self.keeps_huge && instance.items[leader].size > self.huge_size;
            while must_stay
                && self.steps + self.obstacles.steps <= patience - budget.spent()
                && let Some(offset) = self.find_collision(leader, rise)
            {
                rise = tie.offset_above(offset) - tie.least;
            }
            let is_too_low = !must_stay && tie.least.saturating_sub(self.line) >= tie.step;
            let later =
                if is_too_low { Some(tie.least) } else { self.find_collision(leader, rise) };
            if let Some(offset) = later {
                self.schedule(offset, SweepEvent::Retry, leader as u32);
                self.open.push(section);
                continue;
            }
            (self.scores[leader], unplaced) = (None, unplaced - 1);
            for index in family(&instance.ties, leader) {
                offsets[index] = instance.ties[index].least + rise;
                size = size.max(instance.end_byte(&instance.items[index], offsets[index]));
                self.settle(index, offsets[index]);
                self.reopen(&range, index, offsets[index]);
            }
            if limit.is_some_and(|limit| size >= limit) {
                return None;
            }
        }
        Some(size)
    }

    /// Removes everything but the floor and the pinned items.
    fn begin(&mut self, floor: &[SkylineLevel], scores: &[f32], offsets: &mut [u64]) {
        let ties = &self.instance.ties;
        for &leader in &self.leaders {
            let members = family(ties, leader as usize);
            self.scores[leader as usize] = members.map(|index| scores[index]).reduce(f32::max);
        }
        self.line = 0;
        self.keeps_huge = !self.keeps_huge;
        self.row.clear();
        self.ground.clear();
        self.obstacles.clear();
        self.events.clear();
        self.ceilings.clear();
        self.open.clear();
        for &SkylineLevel { start, end, height } in floor {
            self.reach(ItemBox { start, end, bottom: 0, top: height });
            self.open.push(start);
        }
        for (index, tie) in ties.iter().enumerate().filter(|(_, tie)| tie.is_pinned) {
            offsets[index] = tie.least;
            self.settle(index, tie.least);
            self.reopen(&(0..self.instance.loads.len() as u32), index, tie.least);
        }
        self.candidates.reset_some(&self.scores);
    }

    /// Moves the line up to the next events.
    fn advance(&mut self) {
        let height = |&Reverse(event): &Reverse<u128>| (event >> 64) as u64;
        self.line = self.events.peek().map(height).expect("an unplaced leader waits for an event");
        self.ceilings.clear();
        let whole = 0..self.instance.loads.len() as u32;
        while self.events.peek().map(height) == Some(self.line)
            && let Some(Reverse(event)) = self.events.pop()
        {
            let (kind, subject) = ((event >> 32) as u32, event as u32);
            if kind == SweepEvent::Top as u32 {
                self.row.vacate(subject);
                self.open.push(subject);
            } else if kind == SweepEvent::Bottom as u32 {
                let obstacle = self.obstacles.replace(subject as usize, ItemBox::NONE);
                self.reach(obstacle);
                // It may cover the section that stands for a range which has just become free.
                if !self.open.is_empty() {
                    self.reopen(&whole, subject as usize, self.line);
                }
            } else if let Some(score) = self.scores[subject as usize] {
                self.candidates.put_back(subject as usize, score);
                self.open.push(self.instance.items[subject as usize].start);
            }
        }
    }

    /// If a family collides when it is `rise` above its lowest, returns the next offset that its
    /// leader could have.
    fn find_collision(&mut self, leader: usize, rise: u64) -> Option<u64> {
        let Instance { items, ties, .. } = self.instance;
        let offset = ties[leader].least + rise;
        family(ties, leader).find_map(|index| {
            let wanted = items[index].at(ties[index].least + rise);
            if index != leader {
                self.steps += GROUND_STEPS;
                let height = self.ground.highest(wanted.start as usize, wanted.end as usize);
                if height > wanted.bottom {
                    return Some(offset + (height - wanted.bottom));
                }
            }
            let ItemBox { start, end, bottom, top } = self.obstacles.meeting(&wanted)?;
            if index == leader && self.ceilings.len() < MAX_CEILINGS {
                self.ceilings.push(Ceiling { start, end, room: bottom - self.line });
            }
            Some(offset + (top - wanted.bottom))
        })
    }

    fn settle(&mut self, index: usize, offset: u64) {
        let placed = self.instance.items[index].at(offset);
        if offset > self.line {
            self.obstacles.replace(index, placed);
            self.schedule(offset, SweepEvent::Bottom, index as u32);
        } else {
            self.reach(placed);
        }
    }

    /// Records a box whose bottom the line has reached.
    fn reach(&mut self, ItemBox { start, end, top, .. }: ItemBox) {
        if self.has_families {
            self.steps += GROUND_STEPS;
            self.ground.raise(start as usize, end as usize, top);
        }
        if top > self.line {
            self.row.occupy(start..end);
            self.schedule(top, SweepEvent::Top, start);
        }
    }

    /// Opens what an item at `offset` leaves free beside and under itself. The item may have been
    /// placed in `range`, and nothing is free just outside that.
    fn reopen(&mut self, range: &Range<u32>, index: usize, offset: u64) {
        let (item, sections) = (&self.instance.items[index], self.instance.loads.len() as u32);
        if offset > self.line {
            self.open.extend(range.contains(&item.start).then_some(item.start));
            return;
        }
        if item.end != range.end && item.end < sections {
            self.open.push(item.end);
        }
        if item.start != range.start && item.start > 0 {
            self.open.push(item.start - 1);
        }
    }

    fn schedule(&mut self, height: u64, event: SweepEvent, subject: u32) {
        self.steps += EVENT_STEPS;
        let number = u128::from(height) << 64 | (event as u128) << 32 | u128::from(subject);
        self.events.push(Reverse(number));
    }

    /// Puts each unplaced family on top of everything that it meets, and returns the plan's size.
    fn stack_the_rest(&mut self, floor: &[SkylineLevel], offsets: &mut [u64]) -> u64 {
        let Instance { items, ties, .. } = self.instance;
        for &SkylineLevel { start, end, height } in floor {
            self.ground.raise(start as usize, end as usize, height);
        }
        let raise = |ground: &mut SectionHeights, index: usize, offset: u64| {
            let ItemBox { start, end, top, .. } = items[index].at(offset);
            ground.raise(start as usize, end as usize, top);
        };
        for first in first_items(ties) {
            if family(ties, first).all(|index| self.scores[index].is_none()) {
                family(ties, first)
                    .for_each(|index| raise(&mut self.ground, index, offsets[index]));
            }
        }
        for leader in (0..items.len()).filter(|&index| self.scores[index].is_some()) {
            let rises = family(ties, leader).map(|index| {
                let Range { start, end } = items[index].sections();
                ties[index].offset_above(self.ground.highest(start, end)) - ties[index].least
            });
            let rise = rises.fold(0, u64::max);
            for index in family(ties, leader) {
                offsets[index] = ties[index].least + rise;
                raise(&mut self.ground, index, offsets[index]);
            }
        }
        self.instance.arena_size(offsets)
    }
}
