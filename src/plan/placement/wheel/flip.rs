//! Turns a plan upside down and moves each item as low as it can go. Only alignment can enlarge it.

use crate::error::Result;
use crate::fallible::collect;
use crate::plan::model::budget::Budget;
use crate::plan::model::heights::SectionHeights;
use crate::plan::model::instance::Instance;
use crate::plan::model::sort::sort_pairs;

/// The work of sorting an item and dropping it.
const ITEM_STEPS: u64 = 100;

pub fn flip(instance: &Instance, offsets: &mut [u64], budget: &mut Budget) -> Result<()> {
    let mut order = collect(offsets.len(), offsets.iter().copied().zip(0u32..))?;
    sort_pairs(&mut order);
    let mut heights = SectionHeights::new(instance.loads.len())?;
    for &(_, index) in order.iter().rev() {
        let item = &instance.items[index as usize];
        let offset = item.offset_above(heights.highest(item.start as usize, item.end as usize));
        heights.raise(item.start as usize, item.end as usize, offset + item.size);
        offsets[index as usize] = offset;
    }
    budget.charge(ITEM_STEPS * offsets.len() as u64);
    Ok(())
}
