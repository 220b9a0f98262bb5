//! Stores states, each with the state and the handover that it came from.

use std::ops::Range;

use super::order::{Leaves, Order};
use super::state::{Handover, Hole, Position, State};
use crate::error::Result;
use crate::fallible::{gather, push, reserve};

/// How a state was reached. The first state has no origin, and its value means nothing.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub parent: usize,
    pub handover: Handover,
}

struct Entry {
    origin: Origin,
    position: Position,
    order: Range<usize>,
    holes: Range<usize>,
}

#[derive(Default)]
pub struct History {
    entries: Vec<Entry>,
    orders: Vec<Leaves>,
    holes: Vec<Hole>,
}

impl History {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn state(&self, index: usize) -> State<'_> {
        let Entry { position, order, holes, .. } = &self.entries[index];
        let (order, holes) = (Order(&self.orders[order.clone()]), &self.holes[holes.clone()]);
        State { position: *position, order, holes }
    }

    pub fn origin(&self, index: usize) -> Origin {
        self.entries[index].origin
    }

    /// Returns the state's index.
    pub fn add(&mut self, origin: Origin, state: State) -> Result<usize> {
        let order = append(&mut self.orders, state.order.0)?;
        let holes = append(&mut self.holes, state.holes)?;
        push(&mut self.entries, Entry { origin, position: state.position, order, holes })?;
        Ok(self.entries.len() - 1)
    }

    pub fn truncate(&mut self, len: usize) {
        if let Some(Entry { order, holes, .. }) = self.entries.get(len) {
            self.orders.truncate(order.start);
            self.holes.truncate(holes.start);
            self.entries.truncate(len);
        }
    }

    /// Adds the states on the way to `end` in `other`, whose first state is the last here.
    pub fn extend(&mut self, other: &Self, end: usize) -> Result<()> {
        let way = std::iter::successors(Some(end), |&index| Some(other.origin(index).parent));
        for index in gather(way.take_while(|&index| index > 0))?.into_iter().rev() {
            self.add(Origin { parent: self.len() - 1, ..other.origin(index) }, other.state(index))?;
        }
        Ok(())
    }
}

fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Result<Range<usize>> {
    reserve(list, items.len())?;
    list.extend_from_slice(items);
    Ok(list.len() - items.len()..list.len())
}
