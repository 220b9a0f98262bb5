//! A part of a plan that can be packed again without moving the rest.

use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::plan::model::instance::Instance;

pub struct Subproblem {
    /// Its items' indices in the whole instance.
    pub members: Vec<u32>,
    pub instance: Instance,
    /// For each of its sections, a height above all the items that stay where they are.
    pub floor: Vec<u64>,
}

impl Subproblem {
    /// Takes the item `seed`, and the others at or above `cut` that overlapping lifetimes link to
    /// it.
    pub fn above(whole: &Instance, offsets: &[u64], cut: u64, seed: usize) -> Result<Self> {
        let placed = || whole.items.iter().zip(offsets.iter().copied());
        let (mut from, mut count, mut end) = (0, 0, 0);
        for (index, (item, _)) in placed().enumerate().filter(|(_, (_, at))| *at >= cut) {
            if item.start >= end {
                if index > seed {
                    break;
                }
                (from, count) = (index, 0);
            }
            count += 1;
            end = end.max(whole.linked_end(index));
        }
        let members = (from as u32..).filter(|&index| offsets[index as usize] >= cut);
        let members = collect(count, members.take(count))?;
        let first = whole.items[from].start;
        let mut floor = filled(cut, (end - first) as usize)?;
        // Items that the cut passes through are never live together, so this is linear.
        for (item, at) in placed().take_while(|(item, _)| item.start < end) {
            if at < cut && cut < at + item.size && item.end > first {
                let sections = item.start.saturating_sub(first)..item.end.min(end) - first;
                floor[sections.start as usize..sections.end as usize].fill(at + item.size);
            }
        }
        Ok(Self { instance: whole.subset(&members, first, &floor, offsets)?, members, floor })
    }
}
