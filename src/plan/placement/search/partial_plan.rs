//! A partial plan, built from the bottom up, and the bounds that it puts on the unplaced items.
//!
//! Every unplaced item lies above all its placed *neighbours*, the items that share a section with
//! it. The search considers only *compact* plans, which have the least sum of area times offset.
//! One exists if any plan does, and in it no item could move down. Every change can be undone.

use std::ops::Range;

use super::fixed::FixedItems;
use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::Instance;
use crate::plan::model::sort::sort_pairs;
use crate::plan::model::ties::{family, first_items};

/// The lowest offset of a placed item, and the floor of a section with nothing left to place.
pub const DONE: u64 = u64::MAX;

/// A range of sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SectionRange {
    pub start: u32,
    pub end: u32,
}

impl SectionRange {
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn meets(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn sections(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What an attempt has to fit.
#[derive(Clone, Copy)]
pub struct SearchTarget {
    /// The most bytes that the plan may take.
    pub capacity: u64,
    /// The units in each section that may not be wasted until nearly all its load is placed. Most
    /// waste is unavoidable only at the top, where few items are left to choose from, so saving
    /// room for it helps the search. An attempt with a reserve proves nothing by failing.
    pub reserve: u64,
    /// Once a section's unplaced load is below this many units, its reserve shrinks in proportion.
    pub release: u64,
}

impl SearchTarget {
    pub fn exactly(capacity: u64) -> Self {
        Self { capacity, reserve: 0, release: 0 }
    }
}

/// The effect of placing or lifting an item.
pub struct MoveEffect {
    /// These sections cover every item that changed.
    pub touched: SectionRange,
    /// Sections whose items now have no compact plan.
    pub conflict: Option<SectionRange>,
}

/// A position in the trails, to which the plan can be undone.
#[derive(Clone, Copy, Default)]
pub struct TrailPosition {
    items: u32,
    floors: u32,
}

pub struct PartialPlan<'a> {
    pub instance: &'a Instance,
    /// For each item, the lowest offset that it can still have.
    pub lowest: Vec<u64>,
    /// For each item, its first offset above its placed neighbours, or where it was placed. If that
    /// is below `lowest`, the item *floats*: it has to rest on one that is not placed yet.
    pub ground: Vec<u64>,
    /// For each section, the least `lowest` of its items.
    pub floors: Vec<u64>,
    /// For each section, the units still to place.
    loads: Vec<u64>,
    /// For each section, and for the end, how many unplaced items it shares with the one before.
    pub crossing: Vec<u32>,
    pub fixed: FixedItems<'a>,
    /// For each tied item, whether placing it fixed its family.
    fixed_family: Vec<bool>,
    /// For each tied item, where it was last put on the trail, and where the current move began.
    saved_at: Vec<u32>,
    move_start: usize,
    /// The whole units in the capacity.
    ceiling: u64,
    /// An item with this much padding may end a unit above the ceiling.
    overhang: u64,
    /// For each section, how many unplaced items may end above the ceiling.
    overhanging: Vec<u32>,
    reserve: u64,
    /// The reserve for each unit of load, times 2^32.
    reserve_rate: u64,
    /// The items of all sections, one section after another, and where each section starts there.
    members: Vec<u32>,
    first_member: Vec<u32>,
    /// For each section, an item that was last on its floor. Checking it first usually saves a
    /// scan.
    witnesses: Vec<u32>,
    /// The values to restore on undoing: (item, lowest offset, ground) and (section, floor).
    item_trail: Vec<(u32, u64, u64)>,
    floor_trail: Vec<(u32, u64)>,
    /// The work that has not been charged to the budget yet.
    pub steps: u64,
}

impl<'a> PartialPlan<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let (items, sections) = (&instance.items, instance.loads.len());
        let (mut first_member, mut crossing) = (filled(0, sections + 1)?, filled(0, sections + 1)?);
        for item in items {
            first_member[item.sections()].iter_mut().for_each(|count| *count += 1);
            crossing[item.sections()][1..].iter_mut().for_each(|count| *count += 1);
        }
        for section in 1..=sections {
            first_member[section] += first_member[section - 1];
        }
        // Short items come first, as they are the likeliest to be on the floor.
        let mut members = filled(0, first_member[sections] as usize)?;
        let longest_first = items.iter().map(|item| u64::from(!item.length())).zip(0..);
        let mut order = collect(items.len(), longest_first)?;
        sort_pairs(&mut order);
        for (_, index) in order {
            for first in &mut first_member[items[index as usize].sections()] {
                *first -= 1;
                members[*first as usize] = index;
            }
        }
        let witnesses = first_member[..sections].iter().map(|&first| members[first as usize]);
        let mut plan = Self {
            instance,
            fixed: FixedItems::new(instance)?,
            fixed_family: filled(false, instance.ties.len())?,
            saved_at: filled(0, instance.ties.len())?,
            move_start: 0,
            lowest: filled(0, items.len())?,
            ground: filled(0, items.len())?,
            floors: filled(0, sections)?,
            loads: collect(sections, instance.loads.iter().copied())?,
            crossing,
            ceiling: 0,
            reserve: 0,
            reserve_rate: 0,
            overhang: u64::MAX,
            overhanging: filled(0, sections)?,
            witnesses: collect(sections, witnesses)?,
            steps: 4 * members.len() as u64 + 40 * items.len() as u64,
            members,
            first_member,
            item_trail: Vec::new(),
            floor_trail: Vec::new(),
        };
        if instance.has_ties() {
            plan.start_tied();
        }
        Ok(plan)
    }

    /// Puts each family as low as the pins allow.
    fn start_tied(&mut self) {
        let ties = &self.instance.ties;
        for first in first_items(ties) {
            let is_free = !ties[first].is_pinned;
            let rise = if is_free { self.fixed.clear_rise(first, 0, &mut self.steps) } else { 0 };
            family(ties, first).for_each(|index| self.lowest[index] = ties[index].least + rise);
        }
        self.ground.copy_from_slice(&self.lowest);
        for section in 0..self.floors.len() {
            let members = self.members[self.members_of(section)].iter();
            self.floors[section] = members.fold(DONE, |low, &at| low.min(self.lowest[at as usize]));
        }
    }

    /// Whether an unplaced item or family has a part on each side of a section's start.
    #[inline]
    pub fn is_linked(&self, section: usize) -> bool {
        self.crossing[section] > 0 || self.fixed.is_bridged(section)
    }

    /// Sets the target for sections that no item crosses out of, before any is placed. Returns
    /// whether each section's load fits.
    pub fn begin(
        &mut self,
        part: SectionRange,
        SearchTarget { capacity, reserve, release }: SearchTarget,
    ) -> bool {
        let instance = self.instance;
        self.reserve = reserve;
        self.reserve_rate = (reserve as f64 / release.max(1) as f64 * (1u64 << 32) as f64) as u64;
        self.ceiling = capacity / instance.unit;
        self.overhang = instance.unit - capacity % instance.unit;
        self.overhanging[part.sections()].fill(0);
        for item in &instance.items[instance.starting_in(part.sections())] {
            if item.padding >= self.overhang {
                self.overhanging[item.sections()].iter_mut().for_each(|count| *count += 1);
                self.steps += u64::from(item.length());
            }
        }
        part.sections().all(|section| self.slack(section).is_some())
    }

    pub fn span(&self, index: usize) -> SectionRange {
        let item = &self.instance.items[index];
        SectionRange { start: item.start, end: item.end }
    }

    pub fn floats(&self, index: usize) -> bool {
        self.ground[index] < self.lowest[index]
    }

    pub fn may_overhang(&self, index: usize) -> bool {
        self.instance.items[index].padding >= self.overhang
    }

    /// The units that an unfinished section can still waste, if its load fits at all.
    #[inline]
    pub fn slack(&self, section: usize) -> Option<u64> {
        let room = self.ceiling + u64::from(self.overhanging[section] > 0);
        let load = self.loads[section];
        let reserve = (u128::from(load) * u128::from(self.reserve_rate)) >> 32;
        room.checked_sub(self.floors[section] + load)?.checked_sub(self.reserve.min(reserve as u64))
    }

    /// Makes room to record one change, and returns the mark that undoes it.
    pub fn mark(&mut self) -> Result<TrailPosition> {
        self.item_trail.try_reserve(self.lowest.len())?;
        self.floor_trail.try_reserve(self.floors.len())?;
        self.move_start = self.item_trail.len();
        Ok(TrailPosition {
            items: self.item_trail.len() as u32,
            floors: self.floor_trail.len() as u32,
        })
    }

    pub fn trail_length(&self) -> usize {
        self.item_trail.len() + self.floor_trail.len()
    }

    pub fn undo(&mut self, mark: TrailPosition) {
        self.steps += 2 * (self.trail_length() as u64 - u64::from(mark.items + mark.floors));
        for (section, floor) in self.floor_trail.drain(mark.floors as usize..).rev() {
            self.floors[section as usize] = floor;
        }
        for (index, lowest, ground) in self.item_trail.drain(mark.items as usize..).rev() {
            let index = index as usize;
            if self.lowest[index] == DONE {
                let item = &self.instance.items[index];
                self.loads[item.sections()].iter_mut().for_each(|load| *load += item.size);
                self.crossing[item.sections()][1..].iter_mut().for_each(|count| *count += 1);
                if item.padding >= self.overhang {
                    self.overhanging[item.sections()].iter_mut().for_each(|count| *count += 1);
                }
                if self.instance.has_ties() {
                    match std::mem::take(&mut self.fixed_family[index]) {
                        true => self.fixed.release(index),
                        false => self.fixed.add_obstacle(index, lowest),
                    }
                }
            }
            (self.lowest[index], self.ground[index]) = (lowest, ground);
        }
    }

    /// Puts an item at its lowest offset. No unplaced neighbour may have a lower one.
    pub fn place(&mut self, index: usize) -> MoveEffect {
        let items = &self.instance.items;
        let (item, span) = (&items[index], self.span(index));
        let top = self.lowest[index] + item.size;
        self.item_trail.push((index as u32, self.lowest[index], self.ground[index]));
        self.lowest[index] = DONE;
        self.loads[item.sections()].iter_mut().for_each(|load| *load -= item.size);
        self.crossing[item.sections()][1..].iter_mut().for_each(|count| *count -= 1);
        if self.may_overhang(index) {
            self.overhanging[item.sections()].iter_mut().for_each(|count| *count -= 1);
        }
        let (mut touched, mut too_high) = (span, !self.fits(index, top - item.size));
        if self.instance.has_ties() {
            return self.push_aside(index, top - item.size);
        }
        let (earlier, later) = self.neighbours(span);
        self.steps += 30 + 3 * (earlier.len() + later.len()) as u64;
        for other in self.members[earlier].iter().map(|&other| other as usize).chain(later) {
            let (lowest, ground) = (self.lowest[other], self.ground[other]);
            if lowest != DONE && ground < top {
                let offset = items[other].offset_above(top);
                self.item_trail.push((other as u32, lowest, ground));
                (self.lowest[other], self.ground[other]) = (lowest.max(offset), offset);
                touched = touched.hull(self.span(other));
                too_high |= !self.fits(other, offset);
            }
        }
        let conflict = self.raise_floors(touched, span, top).or(too_high.then_some(span));
        MoveEffect { touched, conflict }
    }

    /// Fixes the family of a tied item that was just placed, and raises the families in its way.
    fn push_aside(&mut self, index: usize, offset: u64) -> MoveEffect {
        let Instance { items, ties, .. } = self.instance;
        let (span, rise) = (self.span(index), offset - ties[index].least);
        let mut effect = MoveEffect { touched: span, conflict: None };
        let is_first = !self.fixed.contains(index);
        if is_first {
            self.fixed.fix(index, rise);
            self.fixed_family[index] = true;
        }
        self.fixed.remove_obstacle(index);
        self.ground[index] = offset;
        for member in family(ties, index).take(if is_first { usize::MAX } else { 1 }) {
            let placed = items[member].at(ties[member].least + rise);
            effect.touched = effect.touched.hull(self.span(member));
            if !self.fits(member, placed.bottom) {
                effect.conflict = Some(self.span(member));
            }
            let (earlier, later) = self.neighbours(self.span(member));
            self.steps += 30 + 3 * (earlier.len() + later.len()) as u64;
            for position in 0..earlier.len() + later.len() {
                let other = match position.checked_sub(earlier.len()) {
                    None => self.members[earlier.start + position] as usize,
                    Some(position) => later.start + position,
                };
                let lowest = self.lowest[other];
                if lowest == DONE || self.ground[other] >= placed.top || self.fixed.contains(other)
                {
                    continue;
                }
                if member == index || items[other].at(lowest).meets(&placed) {
                    let ground = ties[other].offset_above(placed.top);
                    self.raise_family(other, lowest.max(ground), ground, &mut effect);
                }
            }
        }
        let top = offset + items[index].size;
        effect.conflict = self.raise_floors(effect.touched, span, top).or(effect.conflict);
        effect
    }

    /// Gives an item a new lowest offset and ground, and moves its family with it, over any
    /// obstacles. Only the item itself can be left floating.
    #[inline]
    fn raise_family(&mut self, index: usize, lowest: u64, ground: u64, effect: &mut MoveEffect) {
        let ties = &self.instance.ties;
        let wanted = lowest - ties[index].least;
        let rise = self.fixed.clear_rise(index, wanted, &mut self.steps);
        let has_moved = ties[index].least + rise > self.lowest[index];
        for member in family(ties, index).take(if has_moved { usize::MAX } else { 1 }) {
            let saved_at = self.saved_at[member] as usize;
            let saved = self.item_trail.get(saved_at).filter(|_| saved_at >= self.move_start);
            if saved.is_none_or(|record| record.0 as usize != member) {
                self.saved_at[member] = self.item_trail.len() as u32;
                self.item_trail.push((member as u32, self.lowest[member], self.ground[member]));
            }
            self.lowest[member] = ties[member].least + rise;
            self.ground[member] =
                if member == index && rise == wanted { ground } else { self.lowest[member] };
            effect.touched = effect.touched.hull(self.span(member));
            if !self.fits(member, self.lowest[member]) {
                effect.conflict = Some(self.span(member));
            }
        }
    }

    /// Rules out the lowest offset of a family. Its tightest item must then rest on an unplaced
    /// neighbour. That leaves out the plans in which another item holds the family up.
    fn lift_family(&mut self, index: usize) -> MoveEffect {
        let Instance { items, ties, .. } = self.instance;
        let index = self.fixed.tightest(index);
        let (span, lowest, ground) = (self.span(index), self.lowest[index], self.ground[index]);
        let (mut bottom, mut support) = (DONE, DONE);
        let (earlier, later) = self.neighbours(span);
        self.steps += 30 + 3 * (earlier.len() + later.len()) as u64;
        for other in self.members[earlier].iter().map(|&other| other as usize).chain(later) {
            let top = self.lowest[other].saturating_add(items[other].size);
            if other != index && top > lowest {
                (bottom, support) = (bottom.min(self.lowest[other]), support.min(top));
            }
        }
        let could_drop = self.instance.is_single(index) && bottom >= ground + items[index].size;
        if could_drop || !self.fits(index, support) {
            return MoveEffect { touched: span, conflict: Some(span) };
        }
        let mut effect = MoveEffect { touched: span, conflict: None };
        self.raise_family(index, ties[index].offset_above(support), ground, &mut effect);
        // The tightest item need not be in a valley, so floors under it may be lower than it was.
        effect.conflict = effect.conflict.or_else(|| self.raise_floors(effect.touched, span, 0));
        effect
    }

    /// Rules out the lowest offset of an item and of its *twins*, the items identical to it, so
    /// that they must rest on an unplaced neighbour. No such neighbour may have a lower offset.
    pub fn lift(&mut self, index: usize) -> MoveEffect {
        if self.instance.has_ties() {
            return self.lift_family(index);
        }
        let items = &self.instance.items;
        let (item, span) = (&items[index], self.span(index));
        let (lowest, ground) = (self.lowest[index], self.ground[index]);
        let is_twin = |other: &usize| {
            let twin = &items[*other];
            (twin.start, twin.end, twin.size, twin.alignment, twin.padding)
                == (item.start, item.end, item.size, item.alignment, item.padding)
        };
        let first = (0..=index).rev().take_while(is_twin).last().unwrap_or(index);
        let twins = first..(index..items.len()).take_while(is_twin).count() + index;
        let is_lifted = |plan: &Self, other: usize| {
            twins.contains(&other) && (plan.lowest[other], plan.ground[other]) == (lowest, ground)
        };

        let (mut bottom, mut support) = (DONE, DONE);
        let (earlier, later) = self.neighbours(span);
        self.steps += 30 + 3 * (earlier.len() + later.len()) as u64;
        for other in self.members[earlier].iter().map(|&other| other as usize).chain(later) {
            if !is_lifted(self, other) {
                bottom = bottom.min(self.lowest[other]);
                support = support.min(self.lowest[other].saturating_add(items[other].size));
            }
        }
        // With room for it below all its neighbours, the item could move down.
        if bottom >= ground + item.size || !self.fits(index, item.offset_above(support)) {
            return MoveEffect { touched: span, conflict: Some(span) };
        }
        for twin in twins.clone() {
            if is_lifted(self, twin) {
                self.item_trail.push((twin as u32, lowest, ground));
                self.lowest[twin] = item.offset_above(support);
            }
        }
        MoveEffect { touched: span, conflict: self.raise_floors(span, span, lowest) }
    }

    #[inline]
    fn fits(&self, index: usize, offset: u64) -> bool {
        let room = self.ceiling + u64::from(self.may_overhang(index));
        offset.saturating_add(self.instance.items[index].size) <= room
    }

    /// The items that meet a span: a range of `members`, and a range of items.
    #[inline]
    fn neighbours(&self, span: SectionRange) -> (Range<usize>, Range<usize>) {
        let Range { start, end } = span.sections();
        (self.members_of(start), self.instance.starting_in(start + 1..end))
    }

    #[inline]
    fn members_of(&self, section: usize) -> Range<usize> {
        self.first_member[section] as usize..self.first_member[section + 1] as usize
    }

    /// Brings floors up to date, knowing that none in `covered` is below `top`. Stops at the first
    /// section whose load no longer fits, and returns it.
    fn raise_floors(
        &mut self,
        touched: SectionRange,
        covered: SectionRange,
        top: u64,
    ) -> Option<SectionRange> {
        self.steps += 2 * touched.sections().len() as u64;
        for section in touched.sections() {
            let old = self.floors[section];
            let mut witness = self.witnesses[section];
            let mut floor = self.lowest[witness as usize];
            if floor == old {
                continue;
            }
            let least = if covered.sections().contains(&section) { old.max(top) } else { old };
            if floor > least {
                for &member in &self.members[self.members_of(section)] {
                    self.steps += 2;
                    if self.lowest[member as usize] < floor {
                        (floor, witness) = (self.lowest[member as usize], member);
                        if floor == least {
                            break;
                        }
                    }
                }
                self.witnesses[section] = witness;
            }
            if floor != old {
                self.floor_trail.push((section as u32, old));
                self.floors[section] = floor;
                if floor != DONE && self.slack(section).is_none() {
                    return Some(SectionRange { start: section as u32, end: section as u32 + 1 });
                }
            }
        }
        None
    }
}
