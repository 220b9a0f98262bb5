//! The list of a rank's live slices, which the ranks that map them read before each copy.
//!
//! A message that a slice was freed takes a while to arrive, and a copy made meanwhile would go to
//! memory that the owner no longer has. So the owner keeps each slice's serial number in a word of
//! the memory of its permits, and clears that word before its release returns.

use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::access_permits::{LIVE_SLICE_WORDS, WORDS};
use crate::error::Result;
use crate::fabric::base::MAX_SLICES;
use crate::sys::OsHandle;
use crate::sys::ipc::SharedWords;

pub struct LiveSlices(SharedWords);

/// A slice's serial number, and the word that holds it for as long as the slice lives.
#[derive(Clone, Copy)]
pub struct SliceEntry {
    index: usize,
    serial: u64,
}

impl LiveSlices {
    /// `permits` is the memory of the rank's permit table.
    pub fn open(permits: &OsHandle) -> Result<Self> {
        SharedWords::open(permits, WORDS, LIVE_SLICE_WORDS).map(Self)
    }

    pub fn insert(&self, serial: u64) -> Result<SliceEntry> {
        let words = self.0.get();
        let claim = |it: &SliceEntry| {
            let word = words.get(it.index);
            word.is_some_and(|word| word.compare_exchange(0, serial, SeqCst, SeqCst).is_ok())
        };
        let entry = candidates(serial).find(claim);
        entry.ok_or_else(|| error!(Corrupt, "another rank has overwritten the list of live slices"))
    }

    pub fn remove(&self, entry: SliceEntry) {
        if let Some(word) = self.0.get().get(entry.index) {
            word.store(0, SeqCst);
        }
    }

    /// Gives `None` if the slice has been freed.
    pub fn find(&self, serial: u64) -> Option<SliceEntry> {
        candidates(serial).find(|&entry| self.contains(entry))
    }

    #[inline]
    pub fn contains(&self, entry: SliceEntry) -> bool {
        self.0.get().get(entry.index).is_some_and(|word| word.load(Acquire) == entry.serial)
    }
}

/// Serial numbers count upwards, so the first candidate is nearly always the one.
fn candidates(serial: u64) -> impl Iterator<Item = SliceEntry> {
    let first = (serial % MAX_SLICES as u64) as usize;
    (first..MAX_SLICES).chain(0..first).map(move |index| SliceEntry { index, serial })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::transport::PermitTable;

    #[test]
    fn slices_that_want_the_same_word_are_told_apart() {
        let (_, memory) = PermitTable::new().unwrap();
        let [owner, peer] = [(); 2].map(|()| LiveSlices::open(&memory.handle).unwrap());
        let serials = [1, 2, 3].map(|lap| lap * MAX_SLICES as u64 - 1);
        let [first, _] = [0, 1].map(|index| owner.insert(serials[index]).unwrap());
        let seen = [0, 1].map(|index| peer.find(serials[index]).unwrap());
        owner.remove(first);
        owner.insert(serials[2]).unwrap();
        assert_eq!(seen.map(|entry| peer.contains(entry)), [false, true]);
        assert_eq!(serials.map(|serial| peer.find(serial).is_some()), [false, true, true]);
    }
}
