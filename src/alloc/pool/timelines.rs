//! Asks a pool's streams about their work, with the pool unlocked.

use std::sync::Arc;

use super::lock::PoolLock;
use super::state::PoolState;
use super::stream_order::{StreamKey, StreamOrder, StreamRecord, StreamStamp};
use crate::alloc::barrier::Phase;
use crate::alloc::timeline::Timeline;
use crate::error::Result;
use crate::fallible;

/// An allocation asks at most this many streams, so that its driver calls do not grow with them.
const ASKED_PER_ALLOC: usize = 4;

/// The timelines of all the streams that a pool knows.
pub struct Timelines<'a> {
    lock: &'a PoolLock,
}

impl<'a> Timelines<'a> {
    pub fn new(lock: &'a PoolLock) -> Self {
        Self { lock }
    }

    /// This finds one timeline at a time, so that a release needs no memory for a list.
    pub fn iter(&self) -> impl Iterator<Item = Result<Arc<dyn Timeline>>> {
        let from = |first| {
            self.lock.with(|state| Ok(state.streams.records().timeline_from(first))).transpose()
        };
        std::iter::successors(from(0), move |last| from(last.as_ref().ok()?.id() + 1))
    }

    /// Whether a capture that has used the pool is still under way. It asks no other stream.
    pub fn is_in_capture(&self) -> Result<bool> {
        let mut ended = StreamKey::NONE;
        while let Some((key, timeline)) =
            self.lock.with(|it| Ok(it.streams.records().open_capture(ended)))?
        {
            if timeline.capture()?.is_some() {
                return Ok(true);
            }
            ended = key;
        }
        Ok(false)
    }

    pub fn check_not_capturing(&self) -> Result<()> {
        for timeline in self.iter() {
            let capture = timeline?.capture()?;
            ensure!(
                capture.is_none(),
                InvalidState,
                "one of the pool's streams is capturing a graph"
            );
        }
        Ok(())
    }

    /// Waits for all work on the pool's streams.
    pub fn drain(&self) -> Result<()> {
        self.iter().map(|timeline| timeline?.drain()).fold(Ok(()), Result::and)
    }

    /// Makes what a few streams have finished with free for everyone, on behalf of `asker`.
    pub fn reclaim_some(&self, asker: StreamKey) -> Result<()> {
        let choose = |streams: &mut StreamOrder| {
            let skipped = Some(asker).filter(|&asker| streams.can_take_own_frees(asker));
            let is_wanted = |it: &StreamRecord| it.has_pending_frees() && Some(it.key) != skipped;
            streams.records().copies_to_ask(ASKED_PER_ALLOC, is_wanted)
        };
        self.ask(choose, |copy| copy.ask(false))
    }

    /// Waits until all that streams have freed is free for everyone.
    pub fn reclaim_all(&self) -> Result<()> {
        self.ask(
            |streams| streams.records().copies_to_ask(usize::MAX, |_| true),
            |copy| copy.ask(true),
        )
    }

    /// Forgets a few of the streams that have ended and finished. Their records would otherwise
    /// pile up while memory is plentiful. `newest` is the stream that has just come.
    pub fn forget_ended(&self, newest: &dyn Timeline) -> Result<()> {
        let ended = self.iter().flatten().filter(|it| it.has_ended()).map(|it| it.id());
        // A free may come here, and must not fail for want of this list.
        let ended = fallible::gather(ended).unwrap_or_default();
        if ended.is_empty() || newest.capture()?.is_some() || self.is_in_capture()? {
            return Ok(());
        }
        let is_wanted = |it: &StreamRecord| ended.binary_search(&it.key.timeline).is_ok();
        self.ask(
            |streams| streams.records().copies_to_ask(ASKED_PER_ALLOC, is_wanted),
            |it| it.ask(false),
        )
    }

    /// Puts the later work of `timeline` after that of `users`. Returns false if one of them is
    /// capturing, and so cannot be followed.
    pub fn follow(&self, timeline: &dyn Timeline, users: &[StreamStamp]) -> Result<bool> {
        let stamp_of = |key| users.iter().find(|user| user.key == key).map_or(0, |it| it.stamp);
        let is_wanted = |it: &StreamRecord| it.done < stamp_of(it.key);
        let mut has_followed = true;
        let follow = |copy: &mut StreamRecord| {
            // Only by being asked is a stream that has ended ever forgotten.
            if copy.timeline.has_ended() {
                return copy.ask(true);
            }
            let mark = copy.mark_after(stamp_of(copy.key))?;
            has_followed &= mark.is_some();
            mark.map_or(Ok(()), |mark| timeline.follow(mark))
        };
        self.ask(|streams| streams.records().copies_to_ask(users.len(), is_wanted), follow)?;
        Ok(has_followed)
    }

    /// Marks a stream's frees at once, since that will be impossible during its next capture.
    pub fn mark_frees(&self, key: StreamKey) -> Result<()> {
        let choose =
            |streams: &mut StreamOrder| streams.records().copies_to_ask(1, |it| it.key == key);
        self.ask(choose, |copy| copy.mark_after(u64::MAX).map(drop))
    }

    /// Waits for the work outside captures that keeps groups from reusing their freed chunks.
    pub fn reclaim_for_groups(&self) -> Result<()> {
        let choose = |streams: &mut StreamOrder| {
            let awaited = streams.awaited_by_groups()?;
            streams.records().copies_to_ask(awaited.len(), |it| awaited.contains(&it.key))
        };
        self.ask(choose, |copy| copy.ask(true))
    }

    fn ask(
        &self,
        choose: impl FnOnce(&mut StreamOrder) -> Result<Vec<StreamRecord>>,
        ask: impl FnMut(&mut StreamRecord) -> Result<()>,
    ) -> Result<()> {
        let mut copies = self.lock.with(|state| choose(&mut state.streams))?;
        let result = copies.iter_mut().try_for_each(ask);
        self.lock.with(|PoolState { streams, heap, barriers, .. }| {
            streams.record_answers(heap, &mut copies, barriers.phase() == Phase::Serial);
            Ok(())
        })?;
        result
    }
}
