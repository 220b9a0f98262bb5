//! The spin lock and the seats, in a process that never forks.

#[path = "../../../../src/sys/common/lock.rs"]
pub mod lock;
#[path = "../../../../src/sys/common/prefetch.rs"]
pub mod prefetch;
#[path = "../../../../src/sys/common/raw_lock.rs"]
mod raw_lock;
pub mod shared;

#[derive(Clone)]
pub struct OsHandle(std::sync::Arc<[std::sync::atomic::AtomicU64]>);

pub mod ipc {
    use std::ops::Range;
    use std::sync::atomic::AtomicU64;

    use super::OsHandle;
    use crate::error::Result;

    pub struct SharedWords(OsHandle, Range<usize>);

    impl SharedWords {
        pub fn create(count: usize) -> Result<(Self, OsHandle)> {
            let handle = OsHandle((0..count).map(|_| AtomicU64::new(0)).collect());
            Ok((Self(handle.clone(), 0..count), handle))
        }

        pub fn open(handle: &OsHandle, _: usize, words: Range<usize>) -> Result<Self> {
            Ok(Self(handle.clone(), words))
        }

        pub fn get(&self) -> &[AtomicU64] {
            &self.0.0[self.1.clone()]
        }
    }
}

pub mod clock {
    pub const TICK: std::time::Duration = std::time::Duration::from_millis(4);

    pub fn coarse_now() -> std::time::Duration {
        std::time::Duration::ZERO
    }
}

pub mod event_loop {
    use std::futex;
    pub use std::futex::{wait as sleep_while, wake_all};
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    pub struct ReadyHandle(Box<AtomicU32>);

    impl ReadyHandle {
        pub fn new(_: bool) -> std::io::Result<Self> {
            Ok(Self(Box::new(AtomicU32::new(0))))
        }

        pub fn value(&self) -> i64 {
            &raw const *self.0 as i64
        }

        pub fn set(&self) {
            assert_eq!(self.0.swap(1, SeqCst), 0);
            futex::wake_all(&self.0);
        }

        pub fn clear(&self) {
            assert_eq!(self.0.swap(0, SeqCst), 1);
        }
    }

    /// Waits as an event loop would.
    ///
    /// # Safety
    /// `value` is that of a live handle.
    pub unsafe fn poll(value: i64) {
        // SAFETY: the caller vouches for the handle.
        let word = unsafe { &*(value as *const AtomicU32) };
        while word.load(SeqCst) == 0 {
            futex::wait(word, 0, Duration::MAX);
        }
    }
}

pub mod thread {
    pub struct RunningCall;

    impl RunningCall {
        pub fn begin() -> Option<Self> {
            Some(Self)
        }

        pub fn pause_for(sleep: impl FnOnce()) {
            sleep();
        }
    }
}

impl crate::error::Error {
    pub fn os(cause: std::io::Error, action: impl std::fmt::Display) -> Self {
        error!(System, "cannot {action}: {cause}")
    }
}

pub mod fork {
    use std::sync::atomic::{AtomicBool, Ordering};

    pub(super) fn register(
        _: &'static super::raw_lock::RawLock,
        registered: &AtomicBool,
        _: Option<fn()>,
    ) {
        registered.store(true, Ordering::Release);
    }

    pub struct OwningProcess;

    impl OwningProcess {
        pub fn this_process() -> Self {
            Self
        }

        pub fn is_current(&self) -> bool {
            true
        }

        pub fn check(&self) -> crate::error::Result<()> {
            Ok(())
        }
    }
}

pub mod random {
    pub fn bytes<const N: usize>() -> crate::error::Result<[u8; N]> {
        Ok([7; N])
    }
}
