//! One contiguous buffer of an arena. It lies in one block at a time, and grows, moves and shrinks.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::block::ArenaBlock;
use super::common::{Checking, Common};
use super::needs::Needs;
use crate::alloc::checks::ArenaChecks;
use crate::alloc::chunk::{Chunk, Request};
use crate::alloc::source::GrowthMode;
use crate::deadline::{Backoff, Deadline};
use crate::error::Result;
use crate::log;
use crate::sys::mutex::Mutex;
use crate::sys::thread;

/// The wait for another thread's shrink is bounded, because the source's callback in that thread
/// may be waiting for this one.
const SHRINK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ArenaBuffer {
    arena: Arc<Common>,
    /// The lock is never held across a call to the source.
    state: Mutex<BufferState>,
}

#[derive(Default)]
struct BufferState {
    /// This comes first, so that it is dropped while the blocks are still held.
    checks: Option<ArenaChecks>,
    /// The block before this one, if the checks keep it.
    retired: Option<Arc<ArenaBlock>>,
    /// A thread that is resizing the block in place shares it.
    block: Option<Arc<ArenaBlock>>,
    resizing: bool,
    /// The thread that is resizing the block, if it is making it smaller.
    shrinker: Option<u64>,
    /// The largest alignment that has been asked of the block.
    alignment: u64,
    needs: Needs,
    held: u64,
    /// Changes whenever the block is replaced.
    epoch: u64,
}

/// The checks log under the lock, so their messages wait until it is released.
struct Locked<'a> {
    state: MutexGuard<'a, BufferState>,
    _log: log::Deferral,
}

impl Deref for Locked<'_> {
    type Target = BufferState;

    fn deref(&self) -> &BufferState {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut BufferState {
        &mut self.state
    }
}

/// A block that has been taken for a buffer, which has not yet moved into it.
pub struct NewBlock {
    block: ArenaBlock,
    pub size: u64,
    alignment: u64,
}

/// Keeps a buffer from shrinking below a plan's size, until it is dropped.
pub struct MinimumSize {
    buffer: Arc<ArenaBuffer>,
    size: u64,
    /// What the checks know the plan's slots by.
    plan: Option<u64>,
}

impl MinimumSize {
    pub fn buffer(&self) -> &Arc<ArenaBuffer> {
        &self.buffer
    }

    /// Keeps the offsets of a plan's slots open under memory checks, for as long as the size.
    pub fn open_slots(&mut self, slots: impl ExactSizeIterator<Item = Range<u64>>) -> Result<()> {
        let mut state = self.buffer.lock()?;
        self.plan = state.checks.as_mut().map(|checks| checks.add_plan(slots)).transpose()?;
        state.close_unused();
        Ok(())
    }
}

impl Drop for MinimumSize {
    fn drop(&mut self) {
        if let Ok(mut state) = self.buffer.lock() {
            state.needs.remove_plan(self.size);
            if let (Some(plan), Some(checks)) = (self.plan, &mut state.checks) {
                checks.remove_plan(plan);
                state.close_unused();
            }
        }
    }
}

impl BufferState {
    fn buffer(&self) -> Option<Chunk> {
        self.block.as_ref().map(|block| Chunk { size: self.held, ..block.chunk() })
    }

    /// Has the checks close what nobody uses, unless the source is at work on the block.
    fn close_unused(&mut self) {
        if let (Some(checks), Some(block), false) = (&mut self.checks, &self.block, self.resizing) {
            checks.close(block.extent(self.held), self.needs.reserved());
        }
    }

    /// This comes before any call to the source about the block.
    fn open_unused(&mut self) {
        self.checks.iter_mut().for_each(ArenaChecks::open);
    }
}

impl ArenaBuffer {
    pub fn new(arena: Arc<Common>, checks: Option<ArenaChecks>) -> Self {
        Self { arena, state: Mutex::new(BufferState { checks, ..BufferState::default() }) }
    }

    /// Looks for faults in all that the checks have closed.
    pub fn check_all(&self) -> Result<()> {
        let mut state = self.lock()?;
        state.checks.iter_mut().for_each(ArenaChecks::check_all);
        state.close_unused();
        Ok(())
    }

    /// Gives the first fault that the checks have found and no call has returned yet.
    pub fn take_fault(&self) -> Result<()> {
        self.lock()?.checks.as_mut().map_or(Ok(()), |checks| checks.faults.take())
    }

    /// Gives the bytes that are held, and those that plans and reserves need.
    pub fn held_and_needed(&self) -> Result<(u64, u64)> {
        let state = self.lock()?;
        Ok((state.held, state.needs.largest()))
    }

    pub fn keep_at_least(self: &Arc<Self>, size: u64) -> Result<MinimumSize> {
        self.lock()?.needs.add_plan(size)?;
        Ok(MinimumSize { buffer: Arc::clone(self), size, plan: None })
    }

    /// Keeps `size` bytes for a caller without a plan. Only a trim takes them away.
    pub fn add_reserve(&self, size: u64) -> Result<()> {
        let mut state = self.lock()?;
        state.needs.add_reserve(size);
        state.close_unused();
        Ok(())
    }

    /// Makes the buffer satisfy `request` in place, or else takes a block for it to move into,
    /// with a copy of the reserved bytes. A plan's bytes last only from its apply to its run's end.
    pub fn prepare(
        self: &Arc<Self>,
        request: Request,
        may_extend: bool,
    ) -> Result<Option<NewBlock>> {
        let mut state = self.lock()?;
        let may_grow = may_extend || self.arena.is_growable();
        if may_grow && state.held < request.size && self.is_aligned(&state, request) {
            state = self.grow_in_place(state, request.size)?;
        }
        if self.bind_in_place(&mut state, request).is_some() {
            return Ok(None);
        }
        let wanted = Request {
            size: request.size.max(state.held),
            alignment: request.alignment.max(state.alignment),
            // A plan may write at any time, so it cannot share a parent pool's freed bytes.
            separate: true,
            ..request
        };
        let Common { source, options, checking, .. } = &*self.arena;
        let old = if options.release_first { self.replace(&mut state, None) } else { None };
        let has_reserve = state.block.is_some() && state.needs.reserved() > 0;
        drop(state);
        drop(old);
        let guards = matches!(checking, Checking::Tight | Checking::Roomy);
        let (size, block) = ArenaBlock::take(source, wanted, guards, self.arena.max_block())?;
        if has_reserve {
            self.copy_reserved(Chunk { size, ..block.chunk() })?;
        }
        Ok(Some(NewBlock { block, size, alignment: wanted.alignment }))
    }

    fn copy_reserved(self: &Arc<Self>, to: Chunk) -> Result<()> {
        let mut state = self.lock()?;
        let Some(block) = state.block.clone() else { return Ok(()) };
        let size = state.needs.reserved().min(state.held).min(to.size);
        // Another thread's trim must not take the bytes during the copy.
        state.needs.add_plan(size)?;
        drop(state);
        let _kept = MinimumSize { buffer: Arc::clone(self), size, plan: None };
        if size == 0 { Ok(()) } else { self.arena.source.copy(to, Chunk { size, ..block.chunk() }) }
    }

    /// Moves into `new`, and returns the block that is left over.
    pub fn move_into(&self, new: NewBlock, request: Request) -> Result<Option<Arc<ArenaBlock>>> {
        let block = Some(Arc::new(new.block));
        // Another thread, or the source itself, may have changed the buffer meanwhile.
        let mut state = self.lock()?;
        let is_useful = self.bind_in_place(&mut state, request).is_none()
            && new.size >= state.held
            && new.alignment >= state.alignment;
        if !is_useful {
            return Ok(block);
        }
        let old = self.replace(&mut state, block);
        state.alignment = new.alignment;
        self.set_held(&mut state, new.size);
        state.close_unused();
        Ok(old)
    }

    /// Gives the buffer, if it satisfies `request`.
    pub fn bind(&self, request: Request) -> Result<Option<Chunk>> {
        Ok(self.bind_in_place(&mut *self.lock()?, request))
    }

    /// Under memory checks this gives only the bytes that are needed, and opens all of them.
    pub fn chunk(&self) -> Result<Chunk> {
        let mut state = self.lock()?;
        let buffer =
            state.buffer().ok_or_else(|| error!(InvalidState, "the arena holds no memory"))?;
        let needed =
            Some(state.needs.largest()).filter(|&needed| needed > 0).unwrap_or(buffer.size);
        let Some(checks) = &mut state.checks else { return Ok(buffer) };
        let size = checks.expose(needed).min(buffer.size);
        state.close_unused();
        Ok(Chunk { size, ..buffer })
    }

    /// Gives the buffer back. It is gone even if the source reports a failure.
    pub fn release_all(&self) -> Result<()> {
        self.release(self.lock()?)
    }

    /// Shrinks at once to `size`, or to the largest plan. Earlier direct reserves no longer count.
    pub fn trim(&self, size: u64) -> Result<()> {
        let mut state = self.lock()?;
        let size = size.min(state.held);
        state.needs.replace_reserves(size);
        let needed = state.needs.largest();
        state.checks.iter_mut().for_each(|checks| checks.expose_at_most(needed));
        state.close_unused();
        if needed == 0 { self.release(state) } else { self.decommit(state, 0) }
    }

    /// Shrinks in place to `size`, or to what is needed if that is more. If both are 0, the block
    /// goes.
    pub fn shrink(&self, size: u64) -> Result<()> {
        if size == 0 {
            self.release_if_unused()?;
        }
        self.decommit(self.lock()?, size)
    }

    pub fn release_if_unused(&self) -> Result<()> {
        let state = self.lock()?;
        if state.needs.largest() == 0 { self.release(state) } else { Ok(()) }
    }

    /// Gives back a block that cannot shrink in place, if nobody needs it and it is at least twice
    /// `size`. The next bind then takes a smaller one.
    pub fn release_if_oversized(&self, size: u64) -> Result<()> {
        if !self.arena.options.shrinks || self.arena.is_growable() {
            return Ok(());
        }
        let state = self.lock()?;
        let oversized = state.needs.largest() == 0 && size <= state.held / 2;
        if oversized { self.release(state) } else { Ok(()) }
    }

    fn lock(&self) -> Result<Locked<'_>> {
        self.arena.info.owner.check()?;
        Ok(Locked { _log: log::defer(), state: self.state.lock()? })
    }

    fn set_held(&self, state: &mut BufferState, size: u64) {
        self.arena.counters.resize(std::mem::replace(&mut state.held, size), size);
    }

    fn release(&self, mut state: Locked<'_>) -> Result<()> {
        state.needs.replace_reserves(0);
        let block = self.replace(&mut state, None);
        drop(state);
        block.and_then(Arc::into_inner).map_or(Ok(()), ArenaBlock::release)
    }

    fn is_aligned(&self, state: &BufferState, request: Request) -> bool {
        let position = state.buffer().map(|buffer| self.arena.info.base_kind.position(buffer));
        position.is_some_and(|position| position.is_multiple_of(request.alignment))
    }

    /// Binds to the buffer as it is, if that satisfies `request`.
    fn bind_in_place(&self, state: &mut BufferState, request: Request) -> Option<Chunk> {
        let buffer = state.buffer()?;
        (buffer.size >= request.size && self.is_aligned(state, request)).then(|| {
            state.alignment = state.alignment.max(request.alignment);
            buffer
        })
    }

    /// Returns the block to give back, which must be dropped outside the lock.
    fn replace(
        &self,
        state: &mut BufferState,
        block: Option<Arc<ArenaBlock>>,
    ) -> Option<Arc<ArenaBlock>> {
        // A parent pool must get its block back, or it could not free everything.
        let retires =
            self.arena.checking == Checking::Roomy && self.arena.info.depth == 0 && !state.resizing;
        let retiring = state.buffer().filter(|_| retires);
        // No plan is bound to a buffer that is empty, or that nothing needs.
        let is_bound = state.block.is_some() && state.needs.largest() > 0;
        self.arena.counters.replace_block(state.block.is_some(), block.is_some(), is_bound);
        self.set_held(state, 0);
        state.epoch += 1;
        (state.alignment, state.resizing, state.shrinker) = (0, false, None);
        let old = std::mem::replace(&mut state.block, block);
        let Some(checks) = &mut state.checks else { return old };
        checks.forget_buffer();
        let Some(buffer) = retiring else { return old };
        checks.retire(buffer.address()..buffer.address() + buffer.size);
        std::mem::replace(&mut state.retired, old)
    }

    /// Grows the block to `size` if it has room. A call that finds a growth in progress does not
    /// wait, because it may be the source calling back. It goes on to take a block of its own.
    fn grow_in_place<'a>(&'a self, mut state: Locked<'a>, size: u64) -> Result<Locked<'a>> {
        state = self.wait_for_shrink(state)?;
        let (held, epoch) = (state.held, state.epoch);
        let Some(block) = state.block.clone().filter(|_| !state.resizing && held < size) else {
            return Ok(state);
        };
        state.resizing = true;
        state.open_unused();
        drop(state);
        let grown = self.extend_block(&block, held, size);
        drop(block);

        let mut state = self.lock()?;
        if state.epoch == epoch {
            state.resizing = false;
            self.set_held(&mut state, *grown.as_ref().unwrap_or(&held));
            state.close_unused();
            grown?;
        }
        Ok(state)
    }

    /// Waits for another thread's shrink, because growing meanwhile would have to move the buffer.
    fn wait_for_shrink<'a>(&'a self, mut state: Locked<'a>) -> Result<Locked<'a>> {
        let mut backoff = None;
        while state.shrinker.is_some_and(|shrinker| shrinker != thread::id()) {
            drop(state);
            let backoff =
                backoff.get_or_insert_with(|| Backoff::until(Deadline::after(SHRINK_TIMEOUT)));
            ensure!(backoff.pause(), Busy, "another thread is still shrinking the arena");
            state = self.lock()?;
        }
        Ok(state)
    }

    /// Gives back the granules beyond both `size` and what is needed.
    fn decommit(&self, mut state: Locked<'_>, size: u64) -> Result<()> {
        let GrowthMode::Growable { granule } = self.arena.info.growth else { return Ok(()) };
        let (held, epoch) = (state.held, state.epoch);
        let kept = size.max(state.needs.largest()).min(held).next_multiple_of(granule);
        let Some(block) = state.block.clone().filter(|_| kept < held && !state.resizing) else {
            return Ok(());
        };
        // The size is lowered first, so that no other thread binds to bytes that are about to go.
        self.set_held(&mut state, kept);
        (state.resizing, state.shrinker) = (true, Some(thread::id()));
        state.open_unused();
        drop(state);
        let result = self.arena.source.decommit(block.granules(kept, held));
        drop(block);

        let mut state = self.lock()?;
        if state.epoch == epoch {
            (state.resizing, state.shrinker) = (false, None);
            if result.is_err() {
                self.set_held(&mut state, held);
            }
            state.close_unused();
        }
        result
    }

    /// Returns the block's usable bytes, which stay at `held` if it cannot reach `size`.
    fn extend_block(&self, block: &ArenaBlock, held: u64, size: u64) -> Result<u64> {
        let GrowthMode::Growable { granule } = self.arena.info.growth else {
            // What follows a block in a parent pool may be freed bytes that a plan still uses.
            let extended = !self.arena.info.recycles
                && block.with_guards(size) <= self.arena.max_block()
                && block.extend(size - held);
            return Ok(if extended { size } else { held });
        };
        let size = size.next_multiple_of(granule);
        if size > block.chunk().size {
            return Ok(held);
        }
        self.arena.source.commit(block.granules(held, size))?;
        Ok(size)
    }
}
