//! Counts the calls that are running, to tell whether the end of the process has cut one short.
//!
//! Windows kills a process's other threads before it runs the destructors of its DLLs. A thread that
//! dies in a call keeps its locks for ever, and leaves what they guard half changed.

use std::sync::atomic::{AtomicU32, Ordering};

use once_cell::race::OnceBool;
use windows_sys::Win32::System::Threading::GetCurrentThreadId;

/// Threads seldom share a count, and each count has its own cache line.
#[repr(align(64))]
struct Count(AtomicU32);

static COUNTS: [Count; 61] = [const { Count(AtomicU32::new(0)) }; _];

/// Lasts for as long as a call from the host program.
pub struct RunningCall(&'static Count);

impl RunningCall {
    /// Gives `None` if the process is ending, and a thread was killed in a call.
    #[inline]
    pub fn begin() -> Option<Self> {
        windows_link::link!("ntdll.dll" "system" fn RtlDllShutdownInProgress() -> u8);
        // SAFETY: the call has no preconditions.
        if unsafe { RtlDllShutdownInProgress() != 0 } && was_any_cut_short() {
            return None;
        }
        let count = own_count();
        count.0.fetch_add(1, Ordering::Acquire);
        Some(Self(count))
    }

    /// Runs a part of this thread's call in which it holds no lock, and so may be killed.
    #[inline]
    pub fn pause_for(sleep: impl FnOnce()) {
        let count = own_count();
        count.0.fetch_sub(1, Ordering::Release);
        sleep();
        count.0.fetch_add(1, Ordering::Acquire);
    }
}

#[inline]
fn own_count() -> &'static Count {
    // SAFETY: the call has no preconditions.
    &COUNTS[unsafe { GetCurrentThreadId() } as usize % COUNTS.len()]
}

impl Drop for RunningCall {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

/// The first answer stands, because the last thread's own calls are counted too, and may nest.
#[cold]
fn was_any_cut_short() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    ANSWER.get_or_init(|| COUNTS.iter().any(|count| count.0.load(Ordering::Acquire) > 0))
}
