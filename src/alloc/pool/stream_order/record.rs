//! Names a pool's streams, and records how far the work of each has come.

use std::sync::Arc;

use crate::alloc::timeline::{Mark, Timeline};
use crate::error::Result;

/// What callers know a stream by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamName {
    Queue(u64),
    Native(u64),
}

/// A stream, or a stream during one capture. A key that has no record has no pending work.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamKey {
    pub timeline: u64,
    pub capture: Option<u64>,
}

impl StreamKey {
    /// Names no stream.
    pub const NONE: Self = Self { timeline: 0, capture: None };

    /// The key of what is enqueued now. This calls the timeline, so the pool must be unlocked.
    pub fn current(timeline: &dyn Timeline) -> Result<Self> {
        Ok(Self { timeline: timeline.id(), capture: timeline.capture()? })
    }

    pub fn is_capture(self) -> bool {
        self.capture.is_some()
    }
}

/// A point in one stream's frees.
#[derive(Clone, Copy, Default)]
pub struct StreamStamp {
    pub key: StreamKey,
    pub stamp: u64,
}

/// How far a stream's work has come. The stream is asked through a copy of its record, because the
/// pool must be unlocked meanwhile.
#[derive(Clone)]
pub struct StreamRecord {
    pub key: StreamKey,
    pub timeline: Arc<dyn Timeline>,
    /// The stamp that a free gets now.
    clock: u64,
    /// The stamp of the latest free.
    freed: u64,
    /// The latest stamp whose work is done.
    pub done: u64,
    /// A mark that is not known to be done, and the latest stamp that it covers.
    pub mark: Option<(u64, Arc<dyn Mark>)>,
    /// Whether the stream has ended and all its work is done.
    pub is_finished: bool,
    /// Set for a capture until its stream is seen outside it.
    pub may_be_capturing: bool,
}

impl StreamRecord {
    pub fn new(key: StreamKey, timeline: Arc<dyn Timeline>) -> Self {
        let (mark, is_finished, may_be_capturing) = (None, false, key.is_capture());
        Self { key, timeline, clock: 1, freed: 0, done: 0, mark, is_finished, may_be_capturing }
    }

    pub fn stamp_free(&mut self) -> u64 {
        self.freed = self.clock;
        self.clock
    }

    pub fn has_pending_frees(&self) -> bool {
        self.done < self.freed
    }

    /// The clock advances, so a mark that is made later covers exactly the stamps of the copy.
    pub fn copy_to_ask(&mut self) -> Self {
        self.clock += 1;
        self.clone()
    }

    /// Asks the stream, or waits for it. A stream has one mark at a time, and gets the next only
    /// when that one is done. A stream that is capturing gets none.
    pub fn ask(&mut self, waits: bool) -> Result<()> {
        let (has_ended, mut is_new_mark) = (self.timeline.has_ended(), false);
        while self.has_pending_frees() || (has_ended && !self.is_finished) {
            let (stamp, mark) = match self.mark.take() {
                Some(earlier) => earlier,
                None => {
                    let Some(mark) = self.timeline.mark()? else { break };
                    is_new_mark = true;
                    (self.freed, mark)
                }
            };
            if waits {
                mark.wait()?;
            } else if !mark.is_done()? {
                self.mark = Some((stamp, mark));
                break;
            }
            self.done = self.done.max(stamp);
            self.is_finished = has_ended && is_new_mark;
        }
        Ok(())
    }

    /// Gives a mark that covers `stamp`. If that takes a new one, a capturing stream has none.
    pub fn mark_after(&mut self, stamp: u64) -> Result<Option<&dyn Mark>> {
        if self.mark.as_ref().is_none_or(|(covered, _)| *covered < stamp) {
            let Some(mark) = self.timeline.mark()? else { return Ok(None) };
            self.mark = Some((self.freed, mark));
        }
        Ok(self.mark.as_ref().map(|(_, mark)| &**mark))
    }
}
