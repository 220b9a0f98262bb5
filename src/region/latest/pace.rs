//! Judges from a reader's last copy whether the writer is likely to overtake its next one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::value::VersionInfo;

/// A copy of this many bytes is over too soon for a writer to overtake it again and again.
const SMALL_VALUE: u64 = 4096;
/// A writer that fills its versions is hardly ever faster than this.
const BYTES_PER_NS: u64 = 16;

/// Threads may share one, because a lost update only makes one guess worse.
pub struct Pace {
    origin: Instant,
    /// The version that was last copied, and when, in nanoseconds from `origin`.
    version: AtomicU64,
    copied_at: AtomicU64,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), version: AtomicU64::new(0), copied_at: AtomicU64::new(0) }
    }

    /// Whether the versions since the last copy may have come faster than they can be copied.
    #[inline]
    pub fn may_overtake(&self, next: &VersionInfo) -> bool {
        let skipped = next.version.saturating_sub(self.version.load(Relaxed)).saturating_sub(1);
        next.size > SMALL_VALUE
            && skipped > 0
            && self.now().saturating_sub(self.copied_at.load(Relaxed))
                < skipped.saturating_mul(next.size / BYTES_PER_NS)
    }

    #[inline]
    pub fn note_copy(&self, copied: &VersionInfo) {
        if copied.size > SMALL_VALUE {
            self.version.store(copied.version, Relaxed);
            self.copied_at.store(self.now(), Relaxed);
        }
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}
