//! Finds the best unplaced item whose lifetime lies inside a range of sections.
//!
//! Most ranges are narrow, and the few items that start in them are scanned. Wide ones go to a
//! k-d tree on (start, end) in which each node knows the best item below it. No conflict graph is
//! built, so memory is linear however many items are live together.

use std::ops::Range;

use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::{Instance, PlanItem};

/// The items in one leaf of the tree.
const BUCKET_SIZE: usize = 8;
/// The most items that are quicker to scan than to look up.
const SCAN_LIMIT: usize = 48;
/// The work of opening one node of the tree.
const NODE_STEPS: u64 = 16;
/// The work of adding an item, placing it and removing it.
const ITEM_STEPS: u64 = 100;

/// An item as a point (start, end) in the plane.
#[derive(Clone, Copy, PartialEq)]
struct ItemPoint {
    /// The score followed by the inverted index, so that the best item has the largest key.
    key: u64,
    start: u32,
    end: u32,
}

impl ItemPoint {
    /// Stands for a placed item or an empty position. It has the lowest key and fits no range.
    const ABSENT: Self = Self { key: 0, start: 0, end: u32::MAX };

    fn item(self) -> usize {
        !(self.key as u32) as usize
    }

    fn key_inside(self, range: &Range<u32>) -> u64 {
        self.key * u64::from((self.start >= range.start) & (self.end <= range.end))
    }

    /// The larger key, with a lifetime so short that it fits every range that either point fits.
    fn join(self, other: Self) -> Self {
        Self {
            key: self.key.max(other.key),
            start: self.start.max(other.start),
            end: self.end.min(other.end),
        }
    }
}

/// An obstacle, under which only items of at most `room` units fit.
pub struct Ceiling {
    pub start: u32,
    pub end: u32,
    pub room: u64,
}

impl Ceiling {
    fn stops(&self, point: ItemPoint, size: u64) -> bool {
        (size > self.room) & (point.start < self.end) & (self.start < point.end)
    }
}

pub struct Candidates<'a> {
    instance: &'a Instance,
    /// The points in the items' order, for scans.
    by_start: Vec<ItemPoint>,
    /// The points in the tree's order.
    buckets: Vec<[ItemPoint; BUCKET_SIZE]>,
    /// Where each item is in `buckets`.
    positions: Vec<u32>,
    /// Node `i` is the join of `2i` and `2i + 1`. The second half are the joins of the buckets.
    nodes: Vec<ItemPoint>,
    /// If the instance has ties, a size for each node that no item below it is smaller than.
    least_sizes: Vec<u64>,
    steps: u64,
}

impl<'a> Candidates<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let count = instance.items.len();
        let leaves = count.div_ceil(BUCKET_SIZE).next_power_of_two();
        let mut points = collect(count, points(instance, std::iter::repeat(0.0)))?;
        arrange(&mut points, leaves * BUCKET_SIZE, false);
        let mut positions = filled(0, count)?;
        for (point, position) in points.iter().zip(0..) {
            positions[point.item()] = position;
        }
        Ok(Self {
            instance,
            by_start: points,
            buckets: filled([ItemPoint::ABSENT; BUCKET_SIZE], count.div_ceil(BUCKET_SIZE))?,
            positions,
            nodes: filled(ItemPoint::ABSENT, 2 * leaves)?,
            least_sizes: filled(0, if instance.has_ties() { 2 * leaves } else { 0 })?,
            steps: 0,
        })
    }

    /// Makes every item unplaced.
    pub fn reset(&mut self, scores: &[f32]) {
        self.by_start.clear();
        self.by_start.extend(points(self.instance, scores.iter().copied()));
        self.build();
    }

    /// Makes only the items that have a score unplaced.
    pub fn reset_some(&mut self, scores: &[Option<f32>]) {
        let all = points(self.instance, scores.iter().map(|score| score.unwrap_or(0.0)));
        self.by_start.clear();
        self.by_start.extend(
            all.zip(scores).map(|(point, score)| score.map_or(ItemPoint::ABSENT, |_| point)),
        );
        self.least_sizes.fill(0);
        self.build();
    }

    fn build(&mut self) {
        for (&point, &position) in self.by_start.iter().zip(&self.positions) {
            self.buckets.as_flattened_mut()[position as usize] = point;
        }
        let leaves = self.nodes.len() / 2;
        for (leaf, bucket) in self.nodes[leaves..].iter_mut().zip(&self.buckets) {
            *leaf = join_all(bucket);
        }
        for node in (1..leaves).rev() {
            self.nodes[node] = self.nodes[2 * node].join(self.nodes[2 * node + 1]);
        }
    }

    /// Removes and returns the best item inside `range`.
    pub fn take(&mut self, range: Range<u32>) -> Option<usize> {
        let starting = self.instance.starting_in(range.start as usize..range.end as usize);
        let key = if starting.len() <= SCAN_LIMIT {
            self.steps += starting.len() as u64;
            best_key(&self.by_start[starting], &range)
        } else {
            self.search(1, &range, 0)
        };
        let item = (key != 0).then(|| ItemPoint { key, ..ItemPoint::ABSENT }.item())?;
        self.remove(item);
        Some(item)
    }

    /// As [`Self::take`], but passes over the items that a ceiling stops.
    pub fn take_under(&mut self, range: Range<u32>, ceilings: &[Ceiling]) -> Option<usize> {
        if ceilings.iter().all(|ceiling| ceiling.end <= range.start || range.end <= ceiling.start) {
            return self.take(range);
        }
        let starting = self.instance.starting_in(range.start as usize..range.end as usize);
        let key = if starting.len() <= SCAN_LIMIT {
            self.steps += 2 * starting.len() as u64;
            self.best_key_under(&self.by_start[starting], &range, ceilings, 0)
        } else {
            self.search_under(1, &range, ceilings, 0)
        };
        let item = (key != 0).then(|| ItemPoint { key, ..ItemPoint::ABSENT }.item())?;
        self.remove(item);
        Some(item)
    }

    /// Makes an item that was taken unplaced again.
    pub fn put_back(&mut self, item: usize, score: f32) {
        let PlanItem { start, end, size, .. } = self.instance.items[item];
        self.set(item, ItemPoint { key: key(score, item as u32), start, end });
        let mut index = self.nodes.len() / 2 + self.positions[item] as usize / BUCKET_SIZE;
        while index > 0 {
            self.least_sizes[index] = self.least_sizes[index].min(size);
            index /= 2;
        }
    }

    /// Returns the work done since the last call.
    pub fn take_steps(&mut self) -> u64 {
        std::mem::take(&mut self.steps)
    }

    /// Returns the best key inside `range` below a node, or `best` if that is better.
    #[inline(always)]
    fn search(&mut self, index: usize, range: &Range<u32>, best: u64) -> u64 {
        let node = &self.nodes[index];
        if node.key_inside(range) <= best {
            return best;
        }
        match self.by_start[node.item()].key_inside(range) {
            0 => self.descend(index, range, best),
            key => key,
        }
    }

    fn descend(&mut self, index: usize, range: &Range<u32>, best: u64) -> u64 {
        self.steps += NODE_STEPS;
        if let Some(bucket) = index.checked_sub(self.nodes.len() / 2) {
            return best.max(best_key(&self.buckets[bucket], range));
        }
        let [low, high] = [2 * index, 2 * index + 1].map(|child| self.nodes[child].key);
        let first = 2 * index + usize::from(high > low);
        let best = self.search(first, range, best);
        self.search(first ^ 1, range, best)
    }

    /// As [`Self::search`], under ceilings. It updates the least sizes of the nodes that it opens.
    fn search_under(
        &mut self,
        index: usize,
        range: &Range<u32>,
        ceilings: &[Ceiling],
        best: u64,
    ) -> u64 {
        let (node, size) = (self.nodes[index], self.least_sizes[index]);
        if node.key == 0 {
            self.least_sizes[index] = u64::MAX;
        }
        if node.key_inside(range) <= best || ceilings.iter().any(|over| over.stops(node, size)) {
            return best;
        }
        self.steps += NODE_STEPS;
        if self.best_key_under(&[self.by_start[node.item()]], range, ceilings, best) > best {
            return node.key;
        } else if let Some(bucket) = index.checked_sub(self.nodes.len() / 2) {
            let present = self.buckets[bucket].iter().filter(|point| point.key != 0);
            let sizes = present.map(|point| self.instance.items[point.item()].size);
            self.least_sizes[index] = sizes.fold(u64::MAX, u64::min);
            self.steps += NODE_STEPS;
            return self.best_key_under(&self.buckets[bucket], range, ceilings, best);
        }
        let [low, high] = [2 * index, 2 * index + 1];
        let first = if self.nodes[high].key > self.nodes[low].key { high } else { low };
        let best = self.search_under(first, range, ceilings, best);
        let best = self.search_under(first ^ 1, range, ceilings, best);
        self.least_sizes[index] = self.least_sizes[low].min(self.least_sizes[high]);
        best
    }

    fn best_key_under(
        &self,
        points: &[ItemPoint],
        range: &Range<u32>,
        ceilings: &[Ceiling],
        best: u64,
    ) -> u64 {
        points.iter().fold(best, |best, &point| {
            let stops = |over: &Ceiling| over.stops(point, self.instance.items[point.item()].size);
            let is_better = point.key_inside(range) > best && !ceilings.iter().any(stops);
            if is_better { point.key } else { best }
        })
    }

    fn remove(&mut self, item: usize) {
        self.set(item, ItemPoint::ABSENT);
    }

    #[inline(always)]
    fn set(&mut self, item: usize, point: ItemPoint) {
        self.steps += ITEM_STEPS;
        let position = self.positions[item] as usize;
        self.by_start[item] = point;
        self.buckets.as_flattened_mut()[position] = point;
        let mut index = self.nodes.len() / 2 + position / BUCKET_SIZE;
        let mut node = join_all(&self.buckets[position / BUCKET_SIZE]);
        while index > 0 && std::mem::replace(&mut self.nodes[index], node) != node {
            node = node.join(self.nodes[index ^ 1]);
            index /= 2;
        }
    }
}

fn key(score: f32, index: u32) -> u64 {
    u64::from(score.to_bits()) << 32 | u64::from(!index)
}

fn points(
    instance: &Instance,
    scores: impl Iterator<Item = f32>,
) -> impl Iterator<Item = ItemPoint> {
    instance.items.iter().zip(scores).zip(0u32..).map(|((item, score), index)| ItemPoint {
        key: key(score, index),
        start: item.start,
        end: item.end,
    })
}

fn best_key(points: &[ItemPoint], range: &Range<u32>) -> u64 {
    points.iter().fold(0, |best, point| best.max(point.key_inside(range)))
}

fn join_all(bucket: &[ItemPoint; BUCKET_SIZE]) -> ItemPoint {
    bucket.iter().copied().fold(ItemPoint::ABSENT, ItemPoint::join)
}

/// Orders points for a subtree with room for `width`, halving them by start and by end in turn.
/// No two compare equal, so the buckets do not depend on how the selection breaks ties.
fn arrange(points: &mut [ItemPoint], width: usize, by_end: bool) {
    if points.len() <= BUCKET_SIZE {
        return;
    }
    let half = width / 2;
    if points.len() > half {
        // One key serves both directions, because each selection adds kilobytes to the library.
        let end_mask = if by_end { u32::MAX } else { 0 };
        let key = |point: &ItemPoint| u64::from(point.end & end_mask) << 32 | point.item() as u64;
        points.select_nth_unstable_by_key(half, key);
    }
    let (low, high) = points.split_at_mut(half.min(points.len()));
    arrange(low, half, !by_end);
    arrange(high, half, !by_end);
}
