//! An arena is one buffer, taken from a source. Several planners can share one arena, so that
//! models which never run at once need only the largest of their plans. It also works without a
//! planner.
//!
//! The buffer is one block, unless a plan is larger than `max_block` or than the source will give
//! at once. The plan is then laid over several blocks, and each slot lies within one of them.
//!
//! A forked child has its own copy of an arena on private memory, if no other thread was in a call
//! on it or its planners. On other sources the child can only release the handles.

use std::ffi::c_char;
use std::sync::Arc;

use super::base::tenon_status;
use super::source::{tenon_chunk, tenon_source};
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, boundary, check_flags, read_desc_or_default,
    read_label,
};
use crate::alloc::arena::{Arena, ArenaOptions, ArenaStats, SHRINK_DELAY};
use crate::alloc::{DEFAULT_ALIGNMENT, Request, alignment_or};

/// One buffer, which grows on demand and shrinks only if it is told to.
pub struct tenon_arena;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_arena {
    const KIND: Kind = Kind::Arena;
    type Object = Arena;
}

impl Object for Arena {
    fn label(&self) -> &str {
        self.label()
    }
}

/// When the buffer must move, give the old block back before taking the new one. The two are then
/// never held together, but a failure leaves the arena without either.
pub const TENON_ARENA_FREE_FIRST: u32 = 1u32 << 0;

/// Let tenon_planner_apply() give back bytes that no plan or reserve has needed for the last
/// TENON_ARENA_SHRINK_DELAY applies of one planner. A plan needs its bytes from its first apply
/// until its reset. A growable source takes them back in place. On another, the buffer is exchanged
/// when a new plan is alone on the arena and needs at most half of it.
pub const TENON_ARENA_SHRINK: u32 = 1u32 << 1;

/// Check the arena and its planners for overflows and uses after free, as
/// TENON_CHECK_MEMORY=1 in the environment does for every arena of private host memory. ASan and
/// Valgrind then report those. Without them tenon_planner_reset(), tenon_arena_trim(),
/// tenon_arena_free_all() or a release gives TENON_ERR_CORRUPT, after doing its work. See
/// docs/debugging.md.
pub const TENON_ARENA_CHECK_MEMORY: u32 = 1u32 << 2;

/// How many applies TENON_ARENA_SHRINK waits, so that alternating sizes cost no page faults.
pub const TENON_ARENA_SHRINK_DELAY: u32 = 16;
const _: () = assert!(TENON_ARENA_SHRINK_DELAY as usize == SHRINK_DELAY);

/// Options for tenon_arena_create().
#[repr(C)]
pub struct tenon_arena_desc {
    /// sizeof(tenon_arena_desc)
    pub struct_size: u32,
    /// TENON_ARENA_* bits.
    pub flags: u32,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// The most bytes to ask the source for in one block, rounded down to a growable source's
    /// granule. With 0, smaller blocks are tried only once the source has refused a plan. A value
    /// above TENON_MAX_SIZE, as a driver with no cap may report, counts as that size.
    pub max_block: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_arena_desc {
    const FIRST_SIZE: usize = 16;
}

/// Creates an empty arena. `desc` may be NULL.
///
/// Ownership: release `*out_arena` with tenon_arena_release(). It keeps the source alive.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT if `max_block` is less than the source's granule.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_arena_create(
    source: *mut tenon_source,
    desc: *const tenon_arena_desc,
    out_arena: *mut *mut tenon_arena,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_arena, "out_arena")?, read_desc_or_default(desc, "desc")?) };
        let known = TENON_ARENA_FREE_FIRST | TENON_ARENA_SHRINK | TENON_ARENA_CHECK_MEMORY;
        check_flags(desc.flags, known, "desc->flags")?;
        let source = Arc::clone(handles::get(source)?.source());
        source.info().owner.check()?;
        let options = ArenaOptions {
            // SAFETY: the label is NULL or a string.
            label: unsafe { read_label(desc.label) }?,
            release_first: desc.flags & TENON_ARENA_FREE_FIRST != 0,
            shrinks: desc.flags & TENON_ARENA_SHRINK != 0,
            checks_memory: desc.flags & TENON_ARENA_CHECK_MEMORY != 0,
            max_block: Some(desc.max_block).filter(|&size| size != 0),
        };
        out.write(handles::insert(Arena::new(source, options)?)?);
        Ok(())
    })
}

/// Releases the handle. The buffer goes back to the source once no planner uses the arena.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: TENON_ERR_CORRUPT if memory checks find a fault. The handle has still ended.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_arena_release(arena: *mut tenon_arena) -> tenon_status {
    boundary(|| {
        if arena.is_null() {
            return Ok(());
        }
        let object = handles::get(arena)?.share();
        handles::release(arena).and_then(|()| object.check_at_release())
    })
}

/// Makes the buffer at least `size` bytes long, at `alignment`, where 0 means 64. It grows in place
/// where the source allows. Otherwise it moves, and each planner on it must be applied again.
///
/// Any move copies the bytes that have been reserved, if they are host memory or come from a device
/// source or a slice, and the arena lacks TENON_ARENA_FREE_FIRST. Tenon cannot reach others.
///
/// On a growable source the buffer reserves 1 GiB of addresses, or twice its size if that is more,
/// and moves only when it outgrows them. Blocks are requested with TENON_ALLOC_SEPARATE.
///
/// Ownership: if the buffer moves, the old one is no longer valid.
/// Threads: any. Nothing may be using the buffer if it could move.
/// Errors: those of tenon_source_alloc(); TENON_ERR_INVALID_ARGUMENT beyond `max_block`, since the
/// bytes lie in one block.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_arena_reserve(
    arena: *mut tenon_arena,
    size: u64,
    alignment: u64,
) -> tenon_status {
    boundary(|| {
        let arena = handles::get(arena)?.share();
        alignment_or(alignment, DEFAULT_ALIGNMENT)
            .and_then(|alignment| arena.reserve(Request::new(size, alignment, false)?))
            .map_err(|error| error.labelled("arena", arena.label()))
    })
}

/// Gives back the bytes beyond both `size` and the largest plan that has been applied and not
/// reset. `size` takes the place of every earlier tenon_arena_reserve(). The remaining bytes keep
/// their address and contents, so a source that is not growable gets its block back only if none
/// remain.
///
/// Ownership: the bytes given back are no longer valid.
/// Threads: any, even while a plan runs. A call that grows the buffer at that moment waits for it,
/// and gives TENON_ERR_BUSY after ten seconds.
/// Errors: whatever the source reports.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_arena_trim(arena: *mut tenon_arena, size: u64) -> tenon_status {
    boundary(|| handles::with(arena, |arena| arena.trim(size)))
}

/// Gives the whole buffer as a chunk.
///
/// Ownership: its memory is valid until the buffer moves or is given back.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if the arena is empty, or while a plan uses several blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_arena_get_chunk(
    arena: *mut tenon_arena,
    out_chunk: *mut tenon_chunk,
) -> tenon_status {
    boundary(|| {
        handles::with(arena, |arena| {
            // SAFETY: the pointer is NULL or valid.
            unsafe { Out::new(out_chunk, "out_chunk") }?.write(arena.chunk()?.into());
            Ok(())
        })
    })
}

/// Gives the buffer back to the source, for example between runs. It is gone even if the source
/// reports a failure. Planners keep their plans, and the next tenon_planner_apply() takes a new
/// buffer.
///
/// Ownership: the buffer's memory is no longer valid.
/// Threads: any. Nothing may be using the buffer.
/// Errors: whatever the source reports.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_arena_free_all(arena: *mut tenon_arena) -> tenon_status {
    boundary(|| handles::with(arena, Arena::release_all))
}

/// What an arena holds.
#[repr(C)]
pub struct tenon_arena_stats {
    /// sizeof(tenon_arena_stats)
    pub struct_size: u32,
    /// Always 0.
    pub reserved: u32,
    /// The sum of its blocks. On a growable source, the bytes committed.
    pub held_bytes: u64,
    /// The most held at once, counting both blocks of a move.
    pub peak_held_bytes: u64,
    /// How many blocks have served as the buffer. Growth in place adds none.
    pub blocks_taken: u64,
    /// How many blocks it holds now.
    pub block_count: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_arena_stats {
    const FIRST_SIZE: usize = 32;
}

/// Reports what an arena holds.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_arena_get_stats(
    arena: *mut tenon_arena,
    out_stats: *mut tenon_arena_stats,
) -> tenon_status {
    boundary(|| {
        let ArenaStats { held_bytes, peak_held_bytes, blocks_taken, block_count } =
            handles::with(arena, Arena::stats)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { OutStruct::new(out_stats, "out_stats") }?.write(tenon_arena_stats {
            struct_size: 0,
            reserved: 0,
            held_bytes,
            peak_held_bytes,
            blocks_taken,
            block_count,
        });
        Ok(())
    })
}

/// Lowers the peak to what is held now.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_arena_reset_peaks(arena: *mut tenon_arena) -> tenon_status {
    boundary(|| handles::with(arena, Arena::reset_peaks))
}
