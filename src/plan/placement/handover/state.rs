//! The arena at one point of the timeline, and how a handover changes it.

use super::order::{Leaves, Order, each_leaf, mix, substitute};
use super::timeline::{HOLE_LEAVES, MAX_OLD_HOLES, SPARE_LEAF, Timeline};

/// Free bytes. A hole is *fresh* at the boundary at which its item ends, and has that item's leaf.
#[derive(Clone, Copy)]
pub struct Hole {
    pub leaf: Leaves,
    /// Its leaf before the last handover, or 0 if it is what that handover left over.
    pub former_leaf: Leaves,
    pub size: u64,
    /// What a handover leaves over need not lie in one piece.
    pub is_divisible: bool,
}

/// Makes some holes adjacent, and gives their bytes to items that start, in an order left open.
#[derive(Clone, Copy, Default)]
pub struct Handover {
    pub items: Leaves,
    pub holes: Leaves,
    /// The units that the items need.
    pub need: u64,
    /// The units in the holes.
    pub supply: u64,
    /// The hole that gives what the others lack, or 0 if they lack nothing.
    pub donor: Leaves,
    /// How much it fragments the arena.
    pub penalty: i64,
}

impl Handover {
    pub fn shortfall(&self) -> u64 {
        self.need.saturating_sub(self.supply)
    }

    /// The leaves that must be adjacent.
    pub fn taken(&self) -> Leaves {
        if self.shortfall() > 0 { self.holes | SPARE_LEAF } else { self.holes }
    }
}

#[derive(Clone, Copy)]
pub struct State<'a> {
    pub position: Position,
    pub order: Order<'a>,
    pub holes: &'a [Hole],
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub boundary: u32,
    /// The items that start at the boundary and have no bytes yet.
    pub waiting: Leaves,
}

/// Builds one state after another in the same memory. Its lists are bounded by the leaves.
#[derive(Default)]
pub struct StateBuilder {
    position: Position,
    order: Vec<Leaves>,
    holes: Vec<Hole>,
    divided: Vec<Leaves>,
    links: Vec<Leaves>,
}

impl State<'_> {
    pub fn hash(&self) -> u64 {
        let Position { boundary, waiting } = self.position;
        let holes = self.holes.iter().map(|hole| mix(mix(hole.leaf) ^ hole.size));
        holes.fold(self.order.hash() ^ mix(mix(waiting) ^ u64::from(boundary)), u64::wrapping_add)
    }

    /// The order once the handover's donor is divided. `memory` may hold it.
    pub fn order_for<'a>(&'a self, handover: &Handover, memory: &'a mut Vec<Leaves>) -> Order<'a> {
        if handover.donor == 0 {
            return self.order;
        }
        self.order.0.clone_into(memory);
        substitute(memory, handover.donor, handover.donor | SPARE_LEAF);
        Order(memory)
    }
}

impl StateBuilder {
    fn state(&self) -> State<'_> {
        State { position: self.position, order: Order(&self.order), holes: &self.holes }
    }

    /// Builds an empty arena of `height` units.
    pub fn begin(&mut self, timeline: &Timeline, height: u64) -> State<'_> {
        let leaf = SPARE_LEAF >> 1;
        self.order.clear();
        self.holes = vec![Hole { leaf, former_leaf: leaf, size: height, is_divisible: true }];
        self.enter(timeline, 0);
        self.state()
    }

    /// Builds the next state. Fails if the holes cannot be adjacent, or too many remain.
    pub fn apply(
        &mut self,
        timeline: &Timeline,
        from: &State,
        handover: &Handover,
    ) -> Option<State<'_>> {
        let order = from.order_for(handover, &mut self.divided);
        order.gather(handover.taken(), &mut self.links).then_some(())?;
        self.position = from.position;
        self.position.waiting &= !handover.items;
        self.holes.clear();
        let mut unused = HOLE_LEAVES;
        for hole in from.holes.iter().filter(|hole| hole.leaf & handover.holes == 0) {
            let given = if hole.leaf == handover.donor { handover.shortfall() } else { 0 };
            self.holes.push(Hole { former_leaf: hole.leaf, size: hole.size - given, ..*hole });
            unused &= !hole.leaf;
        }
        // Choosing by size gives a hole the same leaf however it arose, so equal states hash alike.
        let mut take_leaf = |size: u64| {
            let from_size =
                Leaves::MAX << (HOLE_LEAVES.trailing_zeros() + mix(size) as u32 % MAX_OLD_HOLES);
            let leaf = each_leaf(unused & from_size).chain(each_leaf(unused)).next()?;
            unused ^= leaf;
            Some(leaf)
        };
        let mut new = handover.items;
        if handover.supply > handover.need {
            let size = handover.supply - handover.need;
            let leaf = take_leaf(size)?;
            self.holes.push(Hole { leaf, former_leaf: 0, size, is_divisible: true });
            new |= leaf;
        }
        order.replace(handover.taken(), &self.links, new, &mut self.order);
        if self.position.waiting == 0 {
            for hole in self.holes.iter_mut().filter(|hole| hole.leaf & HOLE_LEAVES == 0) {
                hole.leaf = take_leaf(hole.size)?;
                substitute(&mut self.order, hole.former_leaf, hole.leaf);
            }
            self.enter(timeline, from.position.boundary + 1);
        }
        Some(self.state())
    }

    fn enter(&mut self, timeline: &Timeline, boundary: u32) {
        self.position.boundary = boundary;
        self.position.waiting = timeline.starts(boundary).iter().map(|item| item.leaf).sum();
        self.holes.extend(timeline.ends(boundary).iter().map(|item| Hole {
            leaf: item.leaf,
            former_leaf: item.leaf,
            size: item.size,
            is_divisible: false,
        }));
    }
}
