//! Waits for another process: spins and yields while those have lately succeeded, and then sleeps.
//!
//! Each spin that fails doubles the number of the handle's waits that skip the spin, and one that
//! succeeds resets that. Peers with a core each therefore never enter the kernel, and peers that
//! share a core hardly spin.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::deadline::Deadline;
use crate::error::Result;
use crate::sys::thread::RunningCall;

/// This bounds how late a waiter learns of an event that wakes nobody: a peer's death, the release
/// of its own handle, or a store whose writer was killed before it could notify.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// This exceeds the time that a sleeping peer takes to wake and answer. Otherwise two processes
/// that sleep would never start to spin.
const SPIN_LIMIT: Duration = Duration::from_micros(50);
const READS_PER_CLOCK_READ: u32 = 64;
/// Where spinning never succeeds, as on one core, one wait in this many still tries it.
const MOST_SPIN_SKIPS: u32 = 1024;
/// This leaves the peer time for a spin of its own. A longer yield gave the core to other work.
const YIELD_LIMIT: Duration = Duration::from_micros(150);
/// A yield that fails is skipped by the next waits, as many as its cost divided by this.
const YIELD_BUDGET_NS: u128 = 100;

/// What one handle's waits have in common. It remembers whether spinning and yielding succeed.
/// Threads may share one, because a lost update only costs a spin.
#[derive(Default)]
pub struct Waiter {
    /// How many of the coming waits skip the spin, and how many skip the yield.
    spin_skips: AtomicU32,
    yield_skips: AtomicU32,
    /// What `spin_skips` becomes if the next spin fails.
    next_spin_skips: AtomicU32,
    is_interrupted: AtomicBool,
}

/// Uses up one skip, if any is left.
#[inline]
fn take_skip(skips: &AtomicU32) -> bool {
    skips.load(Relaxed).checked_sub(1).map(|left| skips.store(left, Relaxed)).is_some()
}

impl Waiter {
    /// Waits until `read` finds something. `sleep` may return before the limit that it is given.
    ///
    /// `check` runs after each sleep that found nothing, and before a timeout. Its error ends the
    /// wait unless one more read succeeds, so what a peer stored just before it died still counts.
    #[inline]
    pub fn wait_for<T>(
        &self,
        read: impl Fn() -> Option<T>,
        deadline: Deadline,
        mut sleep: impl FnMut(Duration),
        mut check: impl FnMut() -> Result<()>,
    ) -> Result<T> {
        let found = read().or_else(|| self.spin(&read, deadline));
        if let Some(found) = found.or_else(|| self.yield_once(&read, deadline)) {
            return Ok(found);
        }
        loop {
            let remaining = deadline.remaining();
            if !remaining.is_zero() {
                RunningCall::pause_for(|| sleep(remaining.min(LONGEST_SLEEP)));
            }
            if let Some(found) = read() {
                return Ok(found);
            }
            if let Err(error) = self.check_interrupted().and_then(|()| check()) {
                return read().ok_or(error);
            }
            ensure!(!deadline.has_passed(), Timeout, "the wait timed out");
        }
    }

    /// Makes every wait fail when its current sleep ends, because the handle has been released.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, SeqCst);
    }

    #[inline]
    pub fn check_interrupted(&self) -> Result<()> {
        let is_interrupted = self.is_interrupted.load(SeqCst);
        ensure!(!is_interrupted, InvalidHandle, "the handle was released during the call");
        Ok(())
    }

    #[inline]
    fn spin<T>(&self, read: impl Fn() -> Option<T>, deadline: Deadline) -> Option<T> {
        let limit = deadline.remaining().min(SPIN_LIMIT);
        if limit.is_zero() || take_skip(&self.spin_skips) {
            return None;
        }
        let mut start = None;
        loop {
            for _ in 0..READS_PER_CLOCK_READ {
                hint::spin_loop();
                if let Some(found) = read() {
                    self.next_spin_skips.store(0, Relaxed);
                    return Some(found);
                }
            }
            if start.get_or_insert_with(Instant::now).elapsed() >= limit {
                let skips = self.next_spin_skips.load(Relaxed);
                self.spin_skips.store(skips, Relaxed);
                self.next_spin_skips.store((2 * skips + 1).min(MOST_SPIN_SKIPS), Relaxed);
                return None;
            }
        }
    }

    /// A yield reaches a peer on the same core for less than a sleep and a wake-up cost. It may
    /// instead give another program a whole time slice, so a wait with a short timeout never
    /// yields.
    fn yield_once<T>(&self, read: impl Fn() -> Option<T>, deadline: Deadline) -> Option<T> {
        if take_skip(&self.yield_skips) || deadline.remaining() < LONGEST_SLEEP {
            return None;
        }
        let start = Instant::now();
        thread::yield_now();
        let (found, cost) = (read(), start.elapsed());
        if found.is_none() || cost > YIELD_LIMIT {
            let skips = cost.min(LONGEST_SLEEP).as_nanos() / YIELD_BUDGET_NS;
            self.yield_skips.store(skips as u32, Relaxed);
        }
        found
    }
}

/// The ordering of a load that an acquiring fence follows. ThreadSanitizer does not see fences.
const BEFORE_FENCE: Ordering = if cfg!(thread_sanitizer) { Acquire } else { Relaxed };

/// An acquiring load, in the only form that Rust allows on read-only memory.
#[inline]
pub fn load_u32(word: &AtomicU32) -> u32 {
    let value = word.load(BEFORE_FENCE);
    fence(Acquire);
    value
}

/// As [`load_u32`].
#[inline]
pub fn load_u64(word: &AtomicU64) -> u64 {
    let value = word.load(BEFORE_FENCE);
    fence(Acquire);
    value
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn spinning_stops_while_it_fails_and_resumes_when_it_succeeds() {
        let waiter = Waiter::default();
        let spins = |answer: Option<()>| {
            let was_read = Cell::new(false);
            let read = || {
                was_read.set(true);
                answer
            };
            waiter.spin(read, Deadline::NEVER);
            was_read.get()
        };
        assert!((10..30).contains(&(0..10_000).filter(|_| spins(None)).count()));
        assert!((0..=MOST_SPIN_SKIPS).any(|_| spins(Some(()))));
        assert!((0..100).all(|_| spins(Some(()))));
    }

    #[test]
    fn a_store_just_before_a_peers_death_ends_the_wait() {
        let wait = |last_store| {
            let word = Cell::new(None);
            let check = || {
                word.set(last_store);
                Err(error!(PeerLost, "died"))
            };
            Waiter::default().wait_for(|| word.get(), Deadline::NOW, |_| {}, check)
        };
        assert_eq!(wait(None).unwrap_err().kind(), ErrorKind::PeerLost);
        assert_eq!(wait(Some(7)).unwrap(), 7);
    }
}
