//! Who holds a pool's memory: tags, a walk over the live chunks, and a dump that `tenon pool` reads.
//!
//! A tag says what an allocation is for. It travels in the flags of any allocation from a pool,
//! stream-ordered ones included, and stays with the chunk until that is freed.

use std::ffi::{c_char, c_void};

use super::base::tenon_status;
use super::pool::{TAG_SHIFT, tenon_pool};
use super::source::tenon_chunk;
use super::support::{Out, OutArray, boundary, handles, read_path, read_str};
use crate::alloc::Tag;
use crate::alloc::dump::PoolDump;
use crate::alloc::pool::{Pool, RangeState};

/// The most tags that one process can make.
pub const TENON_MAX_TAGS: u32 = 65535;
/// The most bytes in a tag's name, without its terminator.
pub const TENON_MAX_TAG_LENGTH: usize = 127;

const _: () = assert!(TENON_MAX_TAGS == u16::MAX as u32);
const _: () = assert!(TENON_MAX_TAG_LENGTH == Tag::MAX_NAME_LENGTH);

fn flags_of(tag: Tag) -> u32 {
    (tag.index() as u32) << TAG_SHIFT
}

/// Gives the tag called `name`, which is UTF-8 and not empty, and makes it at the first call. OR
/// `*out_tag` into an allocation's flags; an allocation has at most one tag. It serves every pool of
/// this process, and means nothing to another process. Look it up once, not for each allocation.
///
/// Ownership: the name is copied. A tag lasts as long as the library is loaded.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED for a new name once there are TENON_MAX_TAGS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_tag_get(name: *const c_char, out_tag: *mut u32) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, name) = unsafe { (Out::new(out_tag, "out_tag")?, read_str(name, "name")?) };
        let name = name.ok_or_else(|| error!(InvalidArgument, "name is NULL"))?;
        out.write(flags_of(Tag::named(name)?));
        Ok(())
    })
}

/// What one tag holds in one pool.
#[repr(C)]
pub struct tenon_tag_stats {
    /// The tag's name, which lasts as long as the tag. It is empty for the chunks that have none.
    pub name: *const c_char,
    /// What tenon_tag_get() gives for the name, or 0 for no tag.
    pub tag: u32,
    /// Always 0.
    pub reserved: u32,
    /// Bytes in live chunks.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been since tenon_pool_reset_peaks().
    pub peak_live_bytes: u64,
    /// Live chunks.
    pub live_count: u64,
}

/// Lists the tags that have had a live chunk since the peaks were reset, as they were at one
/// instant, in the order in which they were made. Chunks with no tag come first, and include those
/// lent to other allocators, so the live bytes add up to the pool's. Its time depends on the number
/// of tags, not of chunks.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_list_tags(
    pool: *mut tenon_pool,
    out_tags: *mut tenon_tag_stats,
    capacity: usize,
    out_count: *mut usize,
) -> tenon_status {
    boundary(|| {
        let tags = handles::with(pool, Pool::tag_totals)?;
        // SAFETY: the pointers are NULL or valid.
        let out = unsafe { OutArray::new(out_tags, capacity, out_count, "out_tags") }?;
        out.write(tags.into_iter().map(|(tag, totals)| tenon_tag_stats {
            name: tag.name().as_ptr(),
            tag: flags_of(tag),
            reserved: 0,
            live_bytes: totals.live_bytes,
            peak_live_bytes: totals.peak_live_bytes,
            live_count: totals.live_count,
        }))
    })
}

/// Another allocator took the chunk through tenon_source_create_pool(), and only it can free it.
pub const TENON_LIVE_CHUNK_LENT: u32 = 1u32 << 0;

/// One chunk of a walk.
#[repr(C)]
pub struct tenon_live_chunk {
    /// Where it is, and its size.
    pub chunk: tenon_chunk,
    /// Its tag's name, which lasts as long as the tag, or an empty string.
    pub tag_name: *const c_char,
    /// What tenon_tag_get() gives for that name, or 0 for no tag.
    pub tag: u32,
    /// TENON_LIVE_CHUNK_* bits.
    pub flags: u32,
}

/// Receives one chunk, which is valid until it returns. Any result but 0 stops the walk.
pub type tenon_pool_walk_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, live: *const tenon_live_chunk) -> i32>;

/// Calls `callback` for each chunk that was live at one instant, in address order. The pool is not
/// locked meanwhile, so the callback may free the chunk or make any other call, and other threads
/// may have freed it already. A walk that the callback stops still succeeds.
///
/// Ownership: the chunks stay with whoever allocated them. `user_data` is borrowed for the call.
/// Threads: any. The callback runs on the caller's.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_walk(
    pool: *mut tenon_pool,
    callback: tenon_pool_walk_fn,
    user_data: *mut c_void,
) -> tenon_status {
    boundary(|| {
        let ranges = handles::with(pool, Pool::live_ranges)?;
        let callback = callback.ok_or_else(|| error!(InvalidArgument, "callback is NULL"))?;
        for range in ranges {
            let live = tenon_live_chunk {
                chunk: range.chunk.into(),
                tag_name: range.tag.name().as_ptr(),
                tag: flags_of(range.tag),
                flags: if range.state == RangeState::Lent { TENON_LIVE_CHUNK_LENT } else { 0 },
            };
            // SAFETY: the caller keeps the callback and its data valid during this call.
            if unsafe { callback(user_data, &live) } != 0 {
                break;
            }
        }
        Ok(())
    })
}

/// Describes the pool at one instant, as JSON: its statistics, its tags, and every chunk and hole.
/// It writes the file at `path`, which is replaced whole or not at all, and needs no memory for the
/// text. docs/formats.md has the format.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT if `path` names a link, a device or anything else that is not
/// a regular file; TENON_ERR_NOT_FOUND if its directory does not exist;
/// TENON_ERR_PERMISSION_DENIED; TENON_ERR_OUT_OF_SPACE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_dump(
    pool: *mut tenon_pool,
    path: *const c_char,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            // SAFETY: the pointer is NULL or valid.
            let path = unsafe { read_path(path) }?;
            let path = path.ok_or_else(|| error!(InvalidArgument, "path is NULL"))?;
            PoolDump::of(pool)?.save(path)
        })
    })
}
