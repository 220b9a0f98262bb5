//! The families whose offsets a partial plan has settled.
//!
//! Placing one item of a family *fixes* the others, as a pin does from the start. A fixed item is
//! an obstacle that the rest must avoid, until the plan has grown up to it and it is placed too.

use std::ops::Range;

use crate::error::Result;
use crate::fallible::{collect, filled, with_capacity};
use crate::plan::model::instance::{Instance, ItemBox};
use crate::plan::model::ties::{family, first_items};

pub struct FixedItems<'a> {
    instance: &'a Instance,
    is_fixed: Vec<bool>,
    /// For each item, the least that one of its sections has to spare below the peak.
    spares: Vec<u64>,
    /// The fixed items that are not placed yet.
    pub obstacles: Vec<(u32, ItemBox)>,
    /// For each section, and for the end, how many unfixed families have items on both sides of its
    /// start.
    bridges: Vec<u32>,
}

impl<'a> FixedItems<'a> {
    pub fn new(instance: &'a Instance) -> Result<Self> {
        let ties = &instance.ties;
        let spares = instance.items[..ties.len()].iter().map(|item| {
            instance.peak
                - instance.loads[item.sections()].iter().fold(0, |most, &load| load.max(most))
        });
        let mut fixed = Self {
            instance,
            is_fixed: filled(false, ties.len())?,
            spares: collect(ties.len(), spares)?,
            obstacles: with_capacity(ties.len())?,
            bridges: filled(0, if ties.is_empty() { 0 } else { instance.loads.len() + 1 })?,
        };
        for first in first_items(ties) {
            fixed.add_bridges(first, 1);
            if ties[first].is_pinned {
                fixed.fix(first, 0);
            }
        }
        Ok(fixed)
    }

    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.is_fixed.get(index) == Some(&true)
    }

    #[inline]
    pub fn is_bridged(&self, section: usize) -> bool {
        self.bridges.get(section).is_some_and(|&count| count > 0)
    }

    /// The item of this one's family that is in the fullest section. It prefers this one.
    pub fn tightest(&self, index: usize) -> usize {
        family(&self.instance.ties, index)
            .min_by_key(|&member| self.spares[member])
            .unwrap_or(index)
    }

    /// Whether the families in some sections are all free to move up together.
    pub fn is_free(&self, sections: Range<usize>) -> bool {
        let is_outside = |(_, at): &(u32, ItemBox)| {
            at.end as usize <= sections.start || sections.end <= at.start as usize
        };
        !self.is_bridged(sections.start)
            && !self.is_bridged(sections.end)
            && self.obstacles.iter().all(is_outside)
    }

    /// Fixes an item's family at `rise` above its lowest.
    pub fn fix(&mut self, index: usize, rise: u64) {
        let ties = &self.instance.ties;
        self.add_bridges(index, -1);
        for member in family(ties, index) {
            self.is_fixed[member] = true;
            self.add_obstacle(member, ties[member].least + rise);
        }
    }

    pub fn release(&mut self, index: usize) {
        self.add_bridges(index, 1);
        family(&self.instance.ties, index).for_each(|member| self.is_fixed[member] = false);
        self.obstacles.retain(|&(item, _)| self.is_fixed[item as usize]);
    }

    pub fn add_obstacle(&mut self, index: usize, offset: u64) {
        self.obstacles.push((index as u32, self.instance.items[index].at(offset)));
    }

    pub fn remove_obstacle(&mut self, index: usize) {
        self.obstacles.retain(|&(item, _)| item as usize != index);
    }

    /// The least rise from `rise` up at which an item's family meets no obstacle.
    #[inline]
    pub fn clear_rise(&self, index: usize, mut rise: u64, steps: &mut u64) -> u64 {
        let Instance { items, ties, .. } = self.instance;
        let (mut member, mut last_raised) = (index, index);
        loop {
            let tie = &ties[member];
            let wanted = items[member].at(tie.least + rise);
            *steps += 4 + self.obstacles.len() as u64;
            if let Some((_, met)) = self.obstacles.iter().find(|(_, other)| other.meets(&wanted)) {
                (rise, last_raised) = (tie.offset_above(met.top) - tie.least, member);
            } else if tie.next as usize == last_raised {
                return rise;
            } else {
                member = tie.next as usize;
            }
        }
    }

    fn add_bridges(&mut self, index: usize, change: i32) {
        let Instance { items, ties, .. } = self.instance;
        for member in family(ties, index) {
            let between = items[member].end as usize..self.instance.linked_end(member) as usize;
            for count in &mut self.bridges[between] {
                *count = count.wrapping_add_signed(change);
            }
        }
    }
}
