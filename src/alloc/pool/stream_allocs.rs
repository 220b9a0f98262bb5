//! Serves an allocation on a stream, once the stream's own frees have failed to.

use std::sync::Arc;

use super::Pool;
use super::heap::{ChunkKind, Locator};
use super::steps::Purpose;
use super::stream_order::StreamKey;
use crate::alloc::chunk::{Chunk, Request};
use crate::alloc::timeline::Timeline;
use crate::error::{ErrorKind, Result};

#[cold]
pub fn alloc(
    pool: &Pool,
    timeline: &Arc<dyn Timeline>,
    key: StreamKey,
    request: Request,
) -> Result<Chunk> {
    let reused = match key.is_capture() {
        _ if request.separate || request.size > pool.options.max_block_size => None,
        true => in_capture(pool, key, request)?,
        false => from_any_stream(pool, &**timeline, key, request)?,
    };
    if let Some(chunk) = reused {
        return Ok(chunk);
    }
    let chunk = pool.serve(request, Purpose::Chunk(ChunkKind::Plain, request.tag), key)?;
    pool.lock.with(|state| state.give_to_stream(chunk.address(), key)).map(|()| chunk)
}

/// Reuses what the capture or its group has freed. If that is too small, it grows in place.
fn in_capture(pool: &Pool, key: StreamKey, request: Request) -> Result<Option<Chunk>> {
    let taken = pool.lock.with(|state| {
        state.sleep.check_awake()?;
        state.streams.alloc_in_capture(&mut state.heap, key, request)
    })?;
    let Some(front) = taken.filter(|chunk| chunk.size < request.size) else { return Ok(taken) };
    let locator = Locator::Address(front.address());
    pool.serve(request, Purpose::Growth(locator), key).map(Some).or_else(|error| {
        pool.lock.with(|state| state.free_on_stream(locator, Some(key)))?;
        let lacks_room = error.kind().is_exhaustion() || error.kind() == ErrorKind::DoesNotFit;
        if lacks_room { Ok(None) } else { Err(error) }
    })
}

/// In a pool that is nearly full, takes the best fit among all streams' frees, and puts the stream
/// after the work that may still be using it.
fn from_any_stream(
    pool: &Pool,
    timeline: &dyn Timeline,
    key: StreamKey,
    request: Request,
) -> Result<Option<Chunk>> {
    let joined = pool.lock.with(|state| {
        state.sleep.check_awake()?;
        state.streams.alloc_joined(&mut state.heap, key, request)
    })?;
    let Some((chunk, users)) = joined else { return Ok(None) };
    if users.is_empty() {
        return Ok(Some(chunk));
    }
    let followed = pool.timelines().follow(timeline, &users);
    pool.lock.with(|state| {
        if let Ok(true) = followed {
            state.streams.forget_uses(state.own_chunk_at(chunk.address())?);
            return Ok(Some(chunk));
        }
        // The chunk still lists its users, so its free waits for them.
        state.streams.stop_joining();
        state.free_on_stream(Locator::Address(chunk.address()), Some(key))?;
        followed.map(|_| None)
    })
}
