//! Lists a state's handovers, each with a penalty for the ways in which it fragments the arena.

use super::order::Leaves;
use super::state::{Handover, Position, State};
use super::timeline::{HOLE_LEAVES, Timeline};
use crate::error::Result;

// The penalties. Sizes seldom match by chance, so a handover whose sizes match costs less.
/// Bytes are left over.
const LEFTOVER: i64 = 10;
/// A hole is divided to make up the bytes.
const DONOR: i64 = 16;
/// Some fresh holes stay free.
const UNUSED: i64 = 9;
const INEXACT_UNUSED: i64 = 12;
/// Some items keep waiting.
const SPLIT: i64 = 6;
const INEXACT_SPLIT: i64 = 28;
/// This is added for each old hole that is taken although the sizes do not match.
const INEXACT_OLD_HOLE: i64 = 3;

/// Handovers are listed in tiers, because most states never need the later, larger ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// All the waiting items take all the fresh holes, and perhaps older ones.
    Whole,
    /// They leave some fresh holes, or some of them fill holes exactly.
    Partial,
    /// Some of them take holes that they do not fill.
    Loose,
}

impl Tier {
    /// The tier that follows, and the least penalty in it.
    pub fn next(self) -> Option<(Self, i64)> {
        match self {
            Self::Whole => Some((Self::Partial, SPLIT.min(UNUSED))),
            Self::Partial => Some((Self::Loose, INEXACT_SPLIT + LEFTOVER.min(DONOR))),
            Self::Loose => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Subset {
    leaves: Leaves,
    size: u64,
}

#[derive(Default)]
pub struct Choices {
    items: Vec<Subset>,
    fresh: Vec<Subset>,
    old: Vec<Subset>,
}

/// Lists the subsets from the empty to the whole. Members after the first `chosen` go together.
fn list_subsets(members: impl Iterator<Item = Subset>, chosen: usize, out: &mut Vec<Subset>) {
    out.clear();
    out.push(Subset::default());
    for (index, member) in members.enumerate() {
        if index <= chosen {
            out.extend_from_within(..);
        }
        let half = out.len() / 2;
        for subset in &mut out[half..] {
            subset.leaves |= member.leaves;
            subset.size += member.size;
        }
    }
}

impl Choices {
    /// Calls `offer` with each handover of a tier. Returns how many it considered. Of the waiting
    /// items, and of the fresh holes, the `chosen` largest are chosen freely and the rest as one.
    pub fn list(
        &mut self,
        timeline: &Timeline,
        state: &State,
        tier: Tier,
        chosen: usize,
        mut offer: impl FnMut(Handover) -> Result<()>,
    ) -> Result<usize> {
        self.list_subsets(timeline, state, if tier == Tier::Whole { 0 } else { chosen });
        let all_fresh = self.fresh[self.fresh.len() - 1].leaves;
        let mut considered = 0;
        for items in &self.items[1..] {
            let is_split = items.leaves != state.position.waiting;
            for fresh in &self.fresh {
                // Each is a tier and a penalty: for holes of exactly the need, and for the others.
                let (exact, inexact) = if is_split {
                    ((Tier::Partial, SPLIT), (Tier::Loose, INEXACT_SPLIT))
                } else if fresh.leaves != all_fresh {
                    ((Tier::Partial, UNUSED), (Tier::Partial, INEXACT_UNUSED))
                } else {
                    ((Tier::Whole, 0), (Tier::Whole, 0))
                };
                if tier != exact.0 && tier != inexact.0 {
                    continue;
                }
                considered += self.old.len();
                for old in &self.old {
                    let (need, supply) = (items.size, fresh.size + old.size);
                    let (its_tier, penalty) = if supply == need { exact } else { inexact };
                    if its_tier == tier {
                        let (items, holes) = (items.leaves, fresh.leaves | old.leaves);
                        let handover = Handover { items, holes, need, supply, donor: 0, penalty };
                        balance(state, handover, &mut offer)?;
                    }
                }
            }
        }
        Ok(considered)
    }

    fn list_subsets(&mut self, timeline: &Timeline, state: &State, chosen: usize) {
        let Position { boundary, waiting } = state.position;
        let starts = timeline.starts(boundary).iter().filter(|item| item.leaf & waiting != 0);
        let items = starts.map(|item| Subset { leaves: item.leaf, size: item.size });
        list_subsets(items, chosen, &mut self.items);
        let holes = state.holes.iter().map(|hole| Subset { leaves: hole.leaf, size: hole.size });
        let is_old = |hole: &Subset| hole.leaves & HOLE_LEAVES != 0;
        list_subsets(holes.clone().filter(|hole| !is_old(hole)), chosen, &mut self.fresh);
        list_subsets(holes.filter(is_old), usize::MAX, &mut self.old);
    }
}

/// Offers a handover as it is if its holes suffice, and otherwise with each possible donor.
fn balance(
    state: &State,
    mut handover: Handover,
    offer: &mut impl FnMut(Handover) -> Result<()>,
) -> Result<()> {
    if handover.supply == handover.need {
        return offer(handover);
    }
    handover.penalty += INEXACT_OLD_HOLE * i64::from((handover.holes & HOLE_LEAVES).count_ones());
    if handover.supply > handover.need {
        return offer(Handover { penalty: handover.penalty + LEFTOVER, ..handover });
    }
    handover.penalty += DONOR;
    let others = state.holes.iter().filter(|hole| hole.leaf & handover.holes == 0);
    others
        .filter(|hole| hole.is_divisible && hole.size > handover.shortfall())
        .try_for_each(|donor| offer(Handover { donor: donor.leaf, ..handover }))
}
