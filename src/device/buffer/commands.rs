//! The commands on buffers: reads, writes, copies, fills, prefetches and maps.

use std::sync::Arc;

use super::maps::{BufferMap, MappedMemory};
use super::view::Buffer;
use crate::device::backend::{CopySide, Fence, MAX_PATTERN_SIZE, MemorySpace};
use crate::device::coherence::{
    Access, Acquisition, DeviceStorage, MAX_ORDERED_ROWS, ObjectUse, acquire, submit, try_twice,
};
use crate::device::queue::{CommandArgs, run_on_own_queue};
use crate::device::rect::Rect;
use crate::error::Result;

/// The bytes of a copy, as offsets into its two sides.
#[derive(Clone, Copy)]
pub enum CopyShape {
    Flat { from: u64, to: u64, size: u64 },
    Rects { from: Rect, to: Rect },
}

impl CopyShape {
    /// Checks it against the sides that are buffers. Gives `None` if it has no bytes.
    fn rects(
        self,
        source: Option<&Buffer>,
        target: Option<&Buffer>,
    ) -> Result<Option<(Rect, Rect)>> {
        let fits = |side: Option<&Buffer>, offset, size, name| {
            let checked = side.map_or(Ok(()), |buffer| buffer.check_range(offset, size));
            checked.map_err(|error| error.context(name))
        };
        match self {
            Self::Flat { from, to, size } => {
                fits(source, from, size, "source")?;
                fits(target, to, size, "target")?;
                (size > 0).then(|| Ok((Rect::flat(from, size)?, Rect::flat(to, size)?))).transpose()
            }
            Self::Rects { from, to } => {
                let (read, written) = (from.span(), to.span());
                fits(source, read.start, read.end - read.start, "the source rect's span")?;
                fits(target, written.start, written.end - written.start, "the target rect's span")?;
                Ok(Some((from, to)))
            }
        }
    }
}

/// If neither side has gaps, the extent is one long row, which every back end copies fastest.
fn extent(from: &Rect, to: &Rect) -> [u64; 3] {
    let span = from.span();
    if from.has_gaps() || to.has_gaps() { from.extent() } else { [span.end - span.start, 1, 1] }
}

fn in_host_memory(rect: Rect, address: u64, name: &str) -> Result<CopySide<'static>> {
    ensure!(address != 0, InvalidArgument, "the host pointer `{name}` is NULL");
    Ok(rect.at(address)?.side(MemorySpace::Host, 0))
}

/// Gives a use for each run of a rect, or one for its whole span if it has very many.
fn uses(buffer: &Buffer, rect: &Rect, access: Access) -> Result<Vec<ObjectUse>> {
    if rect.run_count() <= MAX_ORDERED_ROWS {
        let mut uses = Vec::new();
        uses.try_reserve_exact(rect.run_count() as usize)?;
        for run in rect.runs() {
            uses.push(buffer.usage(run.start, run.end - run.start, access)?);
        }
        return Ok(uses);
    }
    let span = rect.span();
    let usage = buffer.usage(span.start, span.end - span.start, access)?;
    Ok(vec![ObjectUse { rows: Some(Box::new(rect.at(buffer.origin)?)), ..usage }])
}

fn side<'a>(buffer: &Buffer, storage: &'a DeviceStorage, rect: &Rect) -> CopySide<'a> {
    let memory = storage.memory();
    rect.side(memory.space(), memory.address() + buffer.origin)
}

/// Rows are copied one by one, so one could overwrite another before that is read. A single run
/// is moved safely, and so are rows that stay where they are.
#[inline]
fn check_apart_from_host(buffer: &Buffer, own: &Rect, host: &Rect, address: u64) -> Result<()> {
    let Some(base) = buffer.host_address().filter(|_| own.has_gaps() || host.has_gaps()) else {
        return Ok(());
    };
    let (own, host) = (own.at(base)?, host.at(address)?);
    ensure!(
        own.runs().eq(host.runs()) || !own.overlaps(&host)?,
        InvalidArgument,
        "the buffer's bytes at {:#x?} and the host's at {:#x?} overlap",
        own.span(),
        host.span()
    );
    Ok(())
}

pub fn read(
    command: &CommandArgs,
    buffer: &Buffer,
    address: u64,
    shape: CopyShape,
) -> Result<Option<Fence>> {
    let Some((from, to)) = shape.rects(Some(buffer), None)? else { return command.mark() };
    let host = in_host_memory(to, address, "to")?;
    check_apart_from_host(buffer, &from, &to, address)?;
    submit(command, &uses(buffer, &from, Access::Read)?, |stream, storage| {
        stream.copy(host, side(buffer, &storage[0], &from), extent(&from, &to))
    })
}

pub fn write(
    command: &CommandArgs,
    buffer: &Buffer,
    address: u64,
    shape: CopyShape,
) -> Result<Option<Fence>> {
    let Some((from, to)) = shape.rects(None, Some(buffer))? else { return command.mark() };
    let host = in_host_memory(from, address, "from")?;
    check_apart_from_host(buffer, &to, &from, address)?;
    submit(command, &uses(buffer, &to, Access::Overwrite)?, |stream, storage| {
        stream.copy(side(buffer, &storage[0], &to), host, extent(&from, &to))
    })
}

pub fn copy(
    command: &CommandArgs,
    target: &Buffer,
    source: &Buffer,
    shape: CopyShape,
) -> Result<Option<Fence>> {
    source.check_queue(command.queue).map_err(|error| error.context("source"))?;
    let Some((from, to)) = shape.rects(Some(source), Some(target))? else {
        return command.mark();
    };
    let check_apart = |bases: (u64, u64)| {
        ensure!(
            !from.at(bases.0 + source.origin)?.overlaps(&to.at(bases.1 + target.origin)?)?,
            InvalidArgument,
            "the source's bytes {:?} and the target's bytes {:?} overlap",
            from.span(),
            to.span()
        );
        Ok(())
    };
    // Two buffers share bytes as views of one object, or by wrapping the same memory.
    let wrapped = |buffer: &Buffer| buffer.object.known_address(command.queue.device_index);
    let bases = Arc::ptr_eq(&source.object, &target.object).then_some((0, 0));
    let bases = bases.or_else(|| wrapped(source).zip(wrapped(target)));
    bases.map_or(Ok(()), check_apart)?;
    let mut all_uses = uses(source, &from, Access::Read)?;
    let first_write = all_uses.len();
    let mut written = uses(target, &to, Access::Overwrite)?;
    all_uses.try_reserve_exact(written.len())?;
    all_uses.append(&mut written);
    submit(command, &all_uses, |stream, storage| {
        // One buffer may wrap the other's exported memory, whose address is known only now.
        if bases.is_none() {
            check_apart((storage[0].memory().address(), storage[first_write].memory().address()))?;
        }
        let sides = (side(target, &storage[first_write], &to), side(source, &storage[0], &from));
        stream.copy(sides.0, sides.1, extent(&from, &to))
    })
}

/// Checks a fill's sizes, so that the caller knows that it may read the pattern.
pub fn check_fill(offset: u64, size: u64, pattern_size: usize) -> Result<()> {
    let step = pattern_size as u64;
    ensure!(step.is_power_of_two(), InvalidArgument, "pattern size {step} is not a power of two");
    ensure!(step <= size, InvalidArgument, "pattern size {step} exceeds the fill's size, {size}");
    ensure!(
        offset.is_multiple_of(step) && size.is_multiple_of(step),
        InvalidArgument,
        "offset {offset} and size {size} must be multiples of the pattern's size, {step}"
    );
    ensure!(
        pattern_size <= MAX_PATTERN_SIZE,
        LimitExceeded,
        "a pattern has at most {MAX_PATTERN_SIZE} bytes, not {step}"
    );
    Ok(())
}

/// The arguments have passed [`check_fill`].
pub fn fill(
    command: &CommandArgs,
    buffer: &Buffer,
    offset: u64,
    size: u64,
    pattern: &[u8],
) -> Result<Option<Fence>> {
    let uses = [buffer.usage(offset, size, Access::Overwrite)?];
    let rect = Rect::flat(offset, size)?;
    submit(command, &uses, |stream, storage| {
        stream.fill(side(buffer, &storage[0], &rect), pattern, rect.extent())
    })
}

pub fn prefetch(
    command: &CommandArgs,
    buffer: &Buffer,
    offset: u64,
    size: u64,
) -> Result<Option<Fence>> {
    if size == 0 {
        return buffer.check_range(offset, size).and_then(|()| command.mark());
    }
    submit(command, &[buffer.usage(offset, size, Access::Read)?], |_, _| Ok(()))
}

/// A graph would go on using a map's staging after another map had been given it.
fn refuse_capture(command: &CommandArgs) -> Result<()> {
    let capturing = command.queue.stream().is_capturing()?;
    ensure!(!capturing, InvalidState, "maps cannot be captured in a graph");
    Ok(())
}

/// Enqueues a map and adds it to the live ones. Gives its address, and the end of the command.
pub fn map(
    command: &CommandArgs,
    buffer: &Buffer,
    offset: u64,
    size: u64,
    access: Access,
) -> Result<(u64, Option<Fence>)> {
    let (usage, queue) = (buffer.usage(offset, size, access)?, command.queue);
    refuse_capture(command)?;
    let command = &CommandArgs { wants_fence: true, ..*command };
    let new_map = |address, fence, memory| BufferMap {
        address,
        offset,
        size,
        access,
        fence,
        queue: Arc::clone(&queue.progress),
        device_index: queue.device_index,
        memory,
    };
    let add = |address, fence: Option<Fence>, memory| {
        buffer.maps.add(new_map(address, fence.clone(), memory)).map(|()| (address, fence))
    };
    if let Some(base) = buffer.host_address() {
        return add(base + offset, submit(command, &[usage], |_, _| Ok(()))?, MappedMemory::Shared);
    }
    if let Some((address, held)) = acquire_in_place(command, usage)? {
        let map = new_map(address, None, MappedMemory::Acquired(held));
        if buffer.maps.add_unless_ambiguous(map)?.is_none() {
            return Ok((address, None));
        }
    }
    let mut staging = queue.context.staging.take(queue.device(), size)?;
    let address = staging.address();
    let fence = match access {
        Access::Overwrite => command.mark(),
        _ => read(command, buffer, address, CopyShape::Flat { from: offset, to: 0, size }),
    }?;
    staging.used_until(&fence);
    let _storage = buffer.object.held_storage(queue.device_index)?;
    add(address, fence, MappedMemory::Staging { staging, _storage })
}

/// Gives the range's address in the queue's own copy, if the host can use that at once.
fn acquire_in_place(command: &CommandArgs, usage: ObjectUse) -> Result<Option<(u64, Acquisition)>> {
    let (device, overwrites) = (command.queue.device().info(), usage.access == Access::Overwrite);
    if device.has_own_addresses || device.is_asynchronous {
        return Ok(None);
    }
    match acquire(command, vec![usage]) {
        Ok((held, _)) => {
            let address = held.addresses().next().transpose()?;
            Ok(address.zip(Some(held)))
        }
        // Staging needs no room on this device, or in its pool, if another one's queue unmaps it.
        Err(error) if overwrites && error.kind().is_exhaustion() => Ok(None),
        Err(error) => Err(error),
    }
}

/// After a failure the map is still live.
pub fn unmap(command: &CommandArgs, buffer: &Buffer, address: u64) -> Result<Option<Fence>> {
    refuse_capture(command)?;
    end_live_map(buffer, address, |map| end_map(command, buffer, map))
}

/// As [`unmap`], after the work of the queue that made the map, which may have been released.
pub fn unmap_and_wait(buffer: &Buffer, address: u64) -> Result<()> {
    end_live_map(buffer, address, |map| end_map_and_wait(buffer, map))
}

fn end_live_map<T>(
    buffer: &Buffer,
    address: u64,
    end: impl FnOnce(&mut BufferMap) -> Result<T>,
) -> Result<T> {
    let Some(mut map) = buffer.maps.remove(address)? else {
        return Err(error!(InvalidArgument, "{address:#x} is not a live map of this buffer"));
    };
    let ended = end(&mut map);
    if ended.is_err() {
        buffer.maps.add(map)?;
    }
    ended
}

/// If the map's device is full, any other can take the writes.
fn end_map_and_wait(buffer: &Buffer, map: &mut BufferMap) -> Result<()> {
    let (context, queue, own) = (&buffer.object.context, Arc::clone(&map.queue), map.device_index);
    let mut end_on =
        |index| run_on_own_queue(context, index, &queue, |command| end_map(command, buffer, map));
    end_on(own).or_else(|error| {
        let mut others = (0..context.devices.len()).filter(|&index| index != own);
        let has_ended = error.kind().is_exhaustion() && others.any(|index| end_on(index).is_ok());
        if has_ended { Ok(()) } else { Err(error) }
    })
}

/// Ends the maps of a buffer that is going, and keeps their writes for whatever outlives it.
pub(super) fn end_all_maps(buffer: &Buffer) {
    let object = &buffer.object;
    for mut map in buffer.maps.take_all().into_iter().flatten() {
        let may_be_read = object.is_imported || Arc::strong_count(object) > 1;
        if may_be_read && map.access != Access::Read {
            try_twice("write back a map of", || end_map_and_wait(buffer, &mut map));
        }
    }
}

fn end_map(command: &CommandArgs, buffer: &Buffer, map: &mut BufferMap) -> Result<Option<Fence>> {
    let BufferMap { address, offset, size, access, .. } = *map;
    // The map command may still be running on another queue.
    let mut waits = Vec::new();
    waits.try_reserve_exact(command.waits.len() + 1)?;
    waits.extend(command.waits.iter().chain(&map.fence).cloned());
    let wants_fence = command.wants_fence || matches!(map.memory, MappedMemory::Staging { .. });
    let command = &CommandArgs { queue: command.queue, waits: &waits, wants_fence };
    let staging = match &mut map.memory {
        MappedMemory::Shared => {
            return submit(command, &[buffer.usage(offset, size, access)?], |_, _| Ok(()));
        }
        MappedMemory::Acquired(held) => return held.finish_on_any_device(command),
        MappedMemory::Staging { staging, .. } => staging,
    };
    let fence = match access {
        Access::Read => command.mark(),
        _ => write(command, buffer, address, CopyShape::Flat { from: 0, to: offset, size }),
    }?;
    staging.used_until(&fence);
    Ok(fence)
}
