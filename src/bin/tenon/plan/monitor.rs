//! Shows a search's progress on a terminal, and stops the search on Ctrl-C.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tenon::error::{Error, Result};
use tenon::plan::PlanProgress;

use crate::support::{draft, os, units};

const REDRAW_MILLISECONDS: u64 = 100;
/// Wrappers such as `timeout` deliver one signal twice, so signals this close together count as
/// one.
const REPEATED_SIGNAL_MILLISECONDS: u64 = 1000;
const NEVER: u64 = u64::MAX;
const ERASE_TO_END: &str = "\x1b[K";

/// Its times are in milliseconds since `start`.
pub struct SearchMonitor {
    start: Instant,
    on_terminal: bool,
    /// When the progress line was last drawn, or 0 if it never was.
    drawn_at: AtomicU64,
    /// When the first signal came, or [`NEVER`].
    interrupted_at: AtomicU64,
}

impl SearchMonitor {
    /// From now on, the first signal only stops the search, and a later one ends the process.
    /// Handlers do this rather than a thread, which may fail to start when memory is short.
    #[allow(unsafe_code)]
    pub fn start(start: Instant) -> Result<Arc<Self>> {
        let monitor = Arc::new(Self {
            start,
            on_terminal: io::stderr().is_terminal() && os::enable_escape_sequences(),
            drawn_at: AtomicU64::new(0),
            interrupted_at: AtomicU64::new(NEVER),
        });
        let listener = Arc::clone(&monitor);
        // SAFETY: the handler neither allocates nor locks. It reads the clock, updates an atomic
        // and unlinks a file, all of which a handler may do.
        unsafe { os::on_interrupt(move || listener.on_signal()) }
            .map_err(|cause| Error::os(cause, "listen for Ctrl-C"))?;
        Ok(monitor)
    }

    /// Returns whether the search should continue.
    pub fn observe(&self, progress: PlanProgress) -> bool {
        if self.on_terminal && progress.size < u64::MAX {
            self.draw(progress);
        }
        !self.is_interrupted()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted_at.load(Relaxed) != NEVER
    }

    pub fn erase_progress(&self) {
        if self.drawn_at.load(Relaxed) > 0 {
            let _ = write!(io::stderr(), "\r{ERASE_TO_END}");
        }
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    /// Returns whether the process should end.
    fn on_signal(&self) -> bool {
        let now = self.now();
        let first = self.interrupted_at.fetch_min(now, Relaxed).min(now);
        let should_end = now - first > REPEATED_SIGNAL_MILLISECONDS;
        if should_end {
            draft::remove_unfinished();
        }
        should_end
    }

    fn draw(&self, PlanProgress { size, lower_bound }: PlanProgress) {
        let now = self.now();
        if now < self.drawn_at.load(Relaxed) + REDRAW_MILLISECONDS {
            return;
        }
        self.drawn_at.store(now, Relaxed);
        // The cursor returns to the margin, so that a message about memory overwrites this line.
        let line = format!(
            "\r{:.1} s  best {}, {:.4} × the bound  (Ctrl-C keeps it){ERASE_TO_END}\r",
            now as f64 / 1e3,
            units::bytes(size),
            size as f64 / lower_bound.max(1) as f64
        );
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
