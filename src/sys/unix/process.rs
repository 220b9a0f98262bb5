//! This process's privileges, and its end.

pub use super::kernel::process::has_raised_privileges;

/// Lasts for as long as a call from the host program.
pub struct RunningCall;

impl RunningCall {
    /// Every call may run, because other threads live until the last destructor has returned.
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    pub fn pause_for(sleep: impl FnOnce()) {
        sleep();
    }
}
