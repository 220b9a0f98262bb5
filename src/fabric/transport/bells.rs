//! The bells on which a rank's threads sleep while they wait for one of its words to change.
//!
//! They lie in the memory of the rank's permits, so a rank on the same host rings them itself. A
//! waiter sets a bell's lowest bit before it sleeps, and a ring that finds the bit clear makes no
//! system call. Every stored value is valid.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::access_permits::{BELL_WORDS, WORDS};
use crate::error::Result;
use crate::sys::OsHandle;
use crate::sys::ipc::{SharedWords, sleep_while, wake_all};

const HAS_SLEEPERS: u32 = 1;
/// A prime, so that words at any regular stride spread over all the bells.
const BELL_COUNT: u64 = 1021;

pub struct Bells(SharedWords);

impl Bells {
    /// `permits` is the memory of the rank's permit table.
    pub fn open(permits: &OsHandle) -> Result<Self> {
        SharedWords::open(permits, WORDS, BELL_WORDS).map(Self)
    }

    /// A forked child has no bells.
    #[inline]
    fn of(&self, word: u64) -> Option<&AtomicU32> {
        self.0.halves().get((word / 8 % BELL_COUNT) as usize)
    }

    /// Wakes whoever waits for the word at this address in its owner's process. Call it after a
    /// sequentially consistent change of the word.
    #[inline]
    pub fn ring(&self, word: u64) {
        let Some(bell) = self.of(word) else { return };
        let seen = bell.load(SeqCst);
        // Adding 1 clears the bit. If the exchange fails, another ring has woken the sleepers.
        if seen & HAS_SLEEPERS != 0
            && bell.compare_exchange(seen, seen.wrapping_add(1), SeqCst, SeqCst).is_ok()
        {
            wake_all(bell);
        }
    }

    /// Sleeps for at most `limit`, unless `is_ready` holds once no ring can be missed. That must
    /// load the word with sequential consistency.
    pub fn sleep(&self, word: u64, limit: Duration, is_ready: impl FnOnce() -> bool) {
        let Some(bell) = self.of(word) else { return };
        let seen = bell.fetch_or(HAS_SLEEPERS, SeqCst) | HAS_SLEEPERS;
        if !is_ready() {
            sleep_while(bell, seen, limit);
        }
    }
}
