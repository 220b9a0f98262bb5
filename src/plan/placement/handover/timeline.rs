//! The items that end and start at each boundary between sections, and the leaf of each.

use super::order::{Leaves, each_leaf};
use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::{Instance, PlanItem};
use crate::plan::model::sort::sort_pairs;

/// The most holes that may outlast a boundary.
pub const MAX_OLD_HOLES: u32 = 7;
/// Stands for the part of a hole that one handover takes.
pub const SPARE_LEAF: Leaves = 1 << (Leaves::BITS - 1);
/// The leaves of holes that outlast the boundary at which they appear.
pub const HOLE_LEAVES: Leaves = SPARE_LEAF - (SPARE_LEAF >> MAX_OLD_HOLES);
const ITEM_LEAVES: Leaves = !(SPARE_LEAF | HOLE_LEAVES);

#[derive(Clone, Copy, Default)]
pub struct LeafItem {
    pub leaf: Leaves,
    pub size: u64,
    /// Its index in the instance.
    pub index: u32,
}

/// Items grouped by boundary, with the largest of each group first.
struct Events {
    items: Vec<LeafItem>,
    /// For each boundary, and for the end, the number of items at earlier ones.
    before: Vec<u32>,
}

impl Events {
    fn new(instance: &Instance, leaves: &[Leaves], at: fn(&PlanItem) -> u32) -> Result<Self> {
        let mut before = filled(0, instance.loads.len() + 2)?;
        instance.items.iter().for_each(|item| before[at(item) as usize] += 1);
        (1..before.len()).for_each(|boundary| before[boundary] += before[boundary - 1]);
        let smallest_first = instance.items.iter().map(|item| item.size).zip(0u32..);
        let mut smallest_first = collect(leaves.len(), smallest_first)?;
        sort_pairs(&mut smallest_first);
        let mut items = filled(LeafItem::default(), leaves.len())?;
        for (size, index) in smallest_first {
            let next = &mut before[at(&instance.items[index as usize]) as usize];
            *next -= 1;
            items[*next as usize] = LeafItem { leaf: leaves[index as usize], size, index };
        }
        Ok(Self { items, before })
    }

    fn at(&self, boundary: usize) -> &[LeafItem] {
        &self.items[self.before[boundary] as usize..self.before[boundary + 1] as usize]
    }
}

pub struct Timeline {
    starts: Events,
    ends: Events,
    /// The boundary after the last section.
    pub last: u32,
    /// Whether time runs backwards, which gives the same plans by other choices.
    pub is_reversed: bool,
}

impl Timeline {
    /// Returns `None` if more items are live together than there are leaves.
    pub fn new(instance: &Instance) -> Result<Option<Self>> {
        let Instance { items, loads, .. } = instance;
        let mut leaves = filled(0, items.len())?;
        let mut released = filled(0, loads.len() + 1)?;
        let mut unused = ITEM_LEAVES;
        for section in 0..loads.len() {
            for index in instance.starting_in(section..section + 1) {
                let Some(leaf) = each_leaf(unused).next() else { return Ok(None) };
                unused ^= leaf;
                leaves[index] = leaf;
                released[items[index].end as usize] |= leaf;
            }
            // An item that ends here keeps its leaf until those that start here have theirs.
            unused |= released[section];
        }
        Ok(Some(Self {
            starts: Events::new(instance, &leaves, |item| item.start)?,
            ends: Events::new(instance, &leaves, |item| item.end)?,
            last: loads.len() as u32,
            is_reversed: false,
        }))
    }

    pub fn starts(&self, boundary: u32) -> &[LeafItem] {
        match self.is_reversed {
            false => self.starts.at(boundary as usize),
            true => self.ends.at((self.last - boundary) as usize),
        }
    }

    pub fn ends(&self, boundary: u32) -> &[LeafItem] {
        match self.is_reversed {
            false => self.ends.at(boundary as usize),
            true => self.starts.at((self.last - boundary) as usize),
        }
    }
}
