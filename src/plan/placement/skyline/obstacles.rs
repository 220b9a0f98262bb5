//! The items whose offsets are settled, but which lie above the skyline.

use crate::error::Result;
use crate::fallible::filled;
use crate::plan::model::instance::ItemBox;

/// The work of visiting one node.
const NODE_STEPS: u64 = 3;

/// A binary tree with a leaf for each item, in order of time. Its other nodes are hulls.
pub struct Obstacles {
    hulls: Vec<ItemBox>,
    /// The work that has not been charged to the budget yet.
    pub steps: u64,
}

impl Obstacles {
    pub fn new(items: usize) -> Result<Self> {
        Ok(Self { hulls: filled(ItemBox::NONE, 2 * items.next_power_of_two())?, steps: 0 })
    }

    pub fn clear(&mut self) {
        if self.hulls[1] != ItemBox::NONE {
            self.hulls.fill(ItemBox::NONE);
        }
    }

    /// Gives an item its box, and returns the one that it had. [`ItemBox::NONE`] removes it.
    pub fn replace(&mut self, item: usize, mut hull: ItemBox) -> ItemBox {
        let mut node = self.hulls.len() / 2 + item;
        let old = self.hulls[node];
        while node > 0 && std::mem::replace(&mut self.hulls[node], hull) != hull {
            hull = hull.hull(&self.hulls[node ^ 1]);
            node /= 2;
            self.steps += NODE_STEPS;
        }
        old
    }

    /// Some obstacle that meets `wanted`.
    pub fn meeting(&mut self, wanted: &ItemBox) -> Option<ItemBox> {
        let mut node = 1;
        loop {
            self.steps += NODE_STEPS;
            if !self.hulls[node].meets(wanted) {
                node += 1;
                node >>= node.trailing_zeros();
                if node == 1 {
                    return None;
                }
            } else if node < self.hulls.len() / 2 {
                node *= 2;
            } else {
                return Some(self.hulls[node]);
            }
        }
    }
}
