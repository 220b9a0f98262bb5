//! Turns a sequence of handovers into offsets, from the last to the first. By then the items that a
//! handover served have their place, and its holes take the same bytes.

use super::history::History;
use super::order::{Leaves, each_leaf};
use super::state::{Handover, State};
use super::timeline::{SPARE_LEAF, Timeline};
use crate::plan::model::budget::Budget;

/// The work of stepping back over a handover.
const UNDO_STEPS: u64 = 200;

/// Each state of `path` follows from the one before it, and the last is at the timeline's end.
pub fn write_offsets(timeline: &Timeline, path: &History, plan: &mut [u64], budget: &mut Budget) {
    let mut layout = Layout::new(&path.state(path.len() - 1));
    for index in (1..path.len()).rev() {
        let (before, after) = (path.state(index - 1), path.state(index));
        layout.undo(timeline, (&before, &path.origin(index).handover, &after), plan);
    }
    budget.charge(UNDO_STEPS * path.len() as u64);
}

struct Layout {
    /// Each leaf's offset. For a hole in several pieces, it is that of the lowest.
    offsets: [u64; Leaves::BITS as usize],
    divided: Vec<Leaves>,
    links: Vec<Leaves>,
}

fn index(leaves: Leaves) -> usize {
    leaves.trailing_zeros() as usize
}

impl Layout {
    /// Stacks the last state, in which every leaf is a hole.
    fn new(last: &State) -> Self {
        let (mut offsets, mut top) = ([0; _], 0);
        last.order.visit(last.holes.iter().map(|hole| hole.leaf).sum(), &mut |leaf| {
            offsets[index(leaf)] = top;
            top += size_of_hole(last, leaf).unwrap_or(0);
        });
        Self { offsets, divided: Vec::new(), links: Vec::new() }
    }

    /// Steps back over a handover, and writes the offsets of its items to `plan`.
    fn undo(
        &mut self,
        timeline: &Timeline,
        (before, handover, after): (&State, &Handover, &State),
        plan: &mut [u64],
    ) {
        let Self { offsets, divided, links } = self;
        let mut bottom = u64::MAX;
        for item in timeline.starts(before.position.boundary) {
            if item.leaf & handover.items != 0 {
                plan[item.index as usize] = offsets[index(item.leaf)];
                bottom = bottom.min(offsets[index(item.leaf)]);
            }
        }
        for hole in after.holes {
            match hole.former_leaf {
                0 => bottom = bottom.min(offsets[index(hole.leaf)]),
                former => offsets[index(former)] = offsets[index(hole.leaf)],
            }
        }
        let (order, taken) = (before.order_for(handover, divided), handover.taken());
        order.gather(taken, links);
        // The chain's other leaves have their offsets already, which decides its direction.
        let is_above = |link: Leaves| link & taken == 0 && offsets[index(link)] > bottom;
        let is_below = |link: Leaves| link & taken == 0 && offsets[index(link)] < bottom;
        if is_above(links[0]) || is_below(links[links.len() - 1]) {
            links.reverse();
        }
        for &link in links.iter().filter(|&link| link & taken != 0) {
            order.visit(link, &mut |leaf| {
                offsets[index(leaf)] = bottom;
                bottom += size_of_hole(before, leaf).unwrap_or(handover.shortfall());
            });
        }
        for donor in each_leaf(handover.donor) {
            offsets[index(donor)] = offsets[index(donor)].min(offsets[index(SPARE_LEAF)]);
        }
    }
}

fn size_of_hole(state: &State, leaf: Leaves) -> Option<u64> {
    state.holes.iter().find(|hole| hole.leaf == leaf).map(|hole| hole.size)
}
