//! Static planning: gives buffers whose lifetimes are known their offsets in one small arena.
//!
//! It is a pure function, which touches none of the memory that it plans. A planner object does
//! the same from recorded alloc and free calls.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::base::tenon_status;
use super::support::strided::{ArrayElement, Strided};
use super::support::{
    Extensible, OutArray, OutStruct, boundary, check_flags, read_array, read_desc,
};
use crate::error::Result;
use crate::fallible::collect;
use crate::plan::{
    self, Alias, Fit, Gap, Observer, Options, PlanBuffer, PlanPin, PlanProgress, Problem,
};

/// The most buffers in one problem, and the most pins, gaps and aliases.
pub const TENON_PLAN_MAX_BUFFERS: usize = 16000000;
/// The effort that 0 selects: a few milliseconds.
pub const TENON_PLAN_DEFAULT_EFFORT: u64 = 4000;

const _: () = assert!(TENON_PLAN_MAX_BUFFERS == plan::MAX_BUFFERS);
const _: () = assert!(TENON_PLAN_DEFAULT_EFFORT == plan::DEFAULT_EFFORT);

/// It is proven that no plan is smaller.
pub const TENON_PLAN_RESULT_OPTIMAL: u32 = 1u32 << 0;

/// A buffer that is live from `lower` up to, but not at, `upper`. Only the order of times matters.
/// If the two are equal, it is live at that time alone. One with no bytes gets offset 0, unless a
/// pin or an alias moves it. Later releases may append fields here and to pins, gaps and aliases,
/// so zero each before filling it.
#[repr(C)]
pub struct tenon_plan_buffer {
    /// The first time at which it is live.
    pub lower: u64,
    /// The first time at which its bytes are free again. At least `lower`.
    pub upper: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Its offset is a multiple of this, which need not be a power of two. 0 means 1.
    pub alignment: u64,
}

// SAFETY: it has no padding, and holds only integers.
unsafe impl ArrayElement for tenon_plan_buffer {}

impl From<tenon_plan_buffer> for PlanBuffer {
    fn from(tenon_plan_buffer { lower, upper, size, alignment }: tenon_plan_buffer) -> Self {
        Self { lower, upper, size, alignment }
    }
}

/// Fixes a buffer's offset, and with it those of its alias family.
#[repr(C)]
pub struct tenon_plan_pin {
    /// The buffer's index.
    pub buffer: u64,
    /// Its offset in the arena, or in its block.
    pub offset: u64,
}

// SAFETY: it has no padding, and holds only integers.
unsafe impl ArrayElement for tenon_plan_pin {}

impl From<tenon_plan_pin> for PlanPin {
    fn from(pin: tenon_plan_pin) -> Self {
        Self { buffer: index(pin.buffer), offset: pin.offset, block: 0 }
    }
}

/// A part of a buffer's lifetime in which others may use its bytes, or some of them. It keeps its
/// offset. One buffer's gaps must not overlap.
#[repr(C)]
pub struct tenon_plan_gap {
    /// The buffer's index.
    pub buffer: u64,
    /// The first time in the gap.
    pub lower: u64,
    /// The first time after the gap.
    pub upper: u64,
    /// Where the bytes that it still holds begin, counted from the buffer's start.
    pub held_offset: u64,
    /// How many bytes it still holds. May be 0.
    pub held_size: u64,
}

// SAFETY: it has no padding, and holds only integers.
unsafe impl ArrayElement for tenon_plan_gap {}

impl From<tenon_plan_gap> for Gap {
    fn from(gap: tenon_plan_gap) -> Self {
        Self {
            buffer: index(gap.buffer),
            lower: gap.lower,
            upper: gap.upper,
            held: gap.held_offset..gap.held_offset.saturating_add(gap.held_size),
        }
    }
}

/// Puts a buffer inside another, as a view or the output of an in-place operation. The parent may
/// be an alias too. Buffers so linked are a family, whose members may share bytes. Each keeps its
/// own lifetime, gaps and alignment, so a child may outlive its parent.
#[repr(C)]
pub struct tenon_plan_alias {
    /// The buffer's index.
    pub buffer: u64,
    /// The index of the buffer that it lies wholly inside.
    pub parent: u64,
    /// Counted from the parent's start.
    pub offset: u64,
}

// SAFETY: it has no padding, and holds only integers.
unsafe impl ArrayElement for tenon_plan_alias {}

impl From<tenon_plan_alias> for Alias {
    fn from(alias: tenon_plan_alias) -> Self {
        Self { buffer: index(alias.buffer), parent: index(alias.parent), offset: alias.offset }
    }
}

fn index(value: u64) -> usize {
    value.try_into().unwrap_or(usize::MAX)
}

/// Is given the best plan's size and the lower bound, about once for each millisecond of work after
/// the first plan. If that plan takes more than about 0.1 s, the calls start then, with a size of
/// UINT64_MAX. Return 0 to go on, or anything else to stop with the best plan so far. A first plan
/// that is stopped, by this or by the time limit, is completed in haste and may be much larger.
pub type tenon_plan_progress_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, size: u64, lower_bound: u64) -> i32>;

/// A problem, and the limits on the search.
#[repr(C)]
pub struct tenon_plan_desc {
    /// sizeof(tenon_plan_desc)
    pub struct_size: u32,
    /// Must be 0.
    pub flags: u32,
    /// May be NULL if there are none.
    pub buffers: *const tenon_plan_buffer,
    /// At most TENON_PLAN_MAX_BUFFERS.
    pub buffer_count: usize,
    /// sizeof(tenon_plan_buffer)
    pub buffer_stride: usize,
    /// The most work to do, in units of roughly a microsecond, or UINT64_MAX for no limit. It is
    /// counted, not timed. 0 selects the default, or no limit if there is a time limit. The first
    /// plan is completed however low the effort is.
    pub effort: u64,
    /// Seeds the random choices.
    pub seed: u64,
    /// Stops at the first plan of at most this many bytes. 0 asks for the smallest plan.
    pub capacity: u64,
    /// Stops with the best plan so far after this many nanoseconds. 0 means no limit.
    pub time_limit_ns: u64,
    /// May be NULL if there are none.
    pub pins: *const tenon_plan_pin,
    /// At most TENON_PLAN_MAX_BUFFERS.
    pub pin_count: usize,
    /// sizeof(tenon_plan_pin), if there are any.
    pub pin_stride: usize,
    /// May be NULL if there are none.
    pub gaps: *const tenon_plan_gap,
    /// At most TENON_PLAN_MAX_BUFFERS.
    pub gap_count: usize,
    /// sizeof(tenon_plan_gap), if there are any.
    pub gap_stride: usize,
    /// May be NULL if there are none.
    pub aliases: *const tenon_plan_alias,
    /// At most TENON_PLAN_MAX_BUFFERS.
    pub alias_count: usize,
    /// sizeof(tenon_plan_alias), if there are any.
    pub alias_stride: usize,
    /// May be NULL.
    pub progress: tenon_plan_progress_fn,
    /// Passed to `progress`.
    pub user_data: *mut c_void,
    /// Plans several blocks of at most this many bytes each, in place of one arena. Offsets then
    /// count from a block's start, an alias lies in its parent's block, and `capacity` and the
    /// result's sizes are for the sum of the blocks. With 0, the fields below are not used.
    pub max_block: u64,
    /// The block of each pin, from 0 and below `buffer_count`. NULL puts every pin in block 0.
    pub pin_blocks: *const u32,
    /// Receives each buffer's block. May be NULL if there are no buffers.
    pub out_blocks: *mut u32,
    /// Receives each block's size. It has room for one for each buffer, or is NULL. A block that
    /// the pins' numbers skip may have size 0.
    pub out_block_sizes: *mut u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_plan_desc {
    const FIRST_SIZE: usize = 152;
}

impl tenon_plan_desc {
    /// # Safety
    /// Each array is NULL or as long as stated.
    unsafe fn problem(&self) -> Result<Problem> {
        Problem::check_count(self.buffer_count)?;
        Problem::check_feature_counts(self.pin_count, self.gap_count, self.alias_count)?;
        // SAFETY: the caller promised that each array is NULL or as long as stated.
        let mut problem = unsafe {
            Problem {
                buffers: copy(
                    self.buffers,
                    self.buffer_count,
                    self.buffer_stride,
                    "desc->buffers",
                )?,
                pins: copy(self.pins, self.pin_count, self.pin_stride, "desc->pins")?,
                gaps: copy(self.gaps, self.gap_count, self.gap_stride, "desc->gaps")?,
                aliases: copy(self.aliases, self.alias_count, self.alias_stride, "desc->aliases")?,
            }
        };
        if self.max_block > 0 && !self.pin_blocks.is_null() {
            // SAFETY: the caller promised one block for each pin.
            let blocks =
                unsafe { read_array(self.pin_blocks, self.pin_count, "desc->pin_blocks") }?;
            problem.pins.iter_mut().zip(blocks).for_each(|(pin, &block)| pin.block = block.into());
        }
        Ok(problem)
    }

    /// # Safety
    /// The options are dropped before the call that was given `self` returns.
    unsafe fn options(&self) -> Options {
        let limit = (self.time_limit_ns > 0).then(|| Duration::from_nanos(self.time_limit_ns));
        let address = self.user_data.expose_provenance();
        let observer = self.progress.map(|callback| -> Observer {
            // SAFETY: the callback and its data are valid during the call, on whose thread it runs.
            Arc::new(move |PlanProgress { size, lower_bound }| unsafe {
                callback(ptr::with_exposed_provenance_mut(address), size, lower_bound) == 0
            })
        });
        Options {
            effort: if self.effort == 0 && limit.is_some() { u64::MAX } else { self.effort },
            seed: self.seed,
            capacity: (self.capacity > 0).then_some(self.capacity),
            deadline: limit.and_then(|limit| Instant::now().checked_add(limit)),
            observer,
            quick: false,
            max_block: (self.max_block > 0).then_some(self.max_block),
        }
    }
}

/// # Safety
/// `items` is NULL or has `count * stride` readable bytes.
unsafe fn copy<T: ArrayElement, U: From<T>>(
    items: *const T,
    count: usize,
    stride: usize,
    name: &str,
) -> Result<Vec<U>> {
    // SAFETY: the caller promised that `items` is NULL or has that many bytes.
    let items = unsafe { Strided::new(items, count, stride, name) }?;
    collect(count, items.iter().map(U::from))
}

/// A plan's size, and how close it is to the smallest possible.
#[repr(C)]
pub struct tenon_plan_result {
    /// sizeof(tenon_plan_result)
    pub struct_size: u32,
    /// TENON_PLAN_RESULT_* bits.
    pub flags: u32,
    /// The arena's bytes: the largest offset plus size. With `max_block`, the sum of the blocks.
    pub size: u64,
    /// No plan is smaller than this. It is at least the peak of live bytes.
    pub lower_bound: u64,
    /// The number of blocks, or 0 without `max_block`.
    pub block_count: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_plan_result {
    const FIRST_SIZE: usize = 24;
}

/// Chooses offsets such that buffers that are live together share no byte. `out_offsets` has room
/// for one for each buffer, and may be NULL if there are none. Within one release of Tenon, an
/// equal `desc` gives equal offsets on every machine, unless the time limit or `progress` stops it.
///
/// With pins, gaps or aliases, the default effort grows to 9,000, or 1.5 for each buffer, while the
/// plan is over 0.5% above the bound. With `max_block` the search never raises the bound, so a plan
/// that stays above it uses all of its effort. Aliases that cut each other into more than a million
/// pieces, plus 16 for each alias, are refused.
///
/// Ownership: nothing is kept.
/// Threads: any.
/// Errors: TENON_ERR_DOES_NOT_FIT if it is proven that no plan fits the capacity, and
/// TENON_ERR_BUDGET_EXHAUSTED if the search stopped with neither such a plan nor a proof. Both
/// still fill the outputs, with the best plan found. TENON_ERR_INVALID_ARGUMENT, with the buffer's
/// index and the cause in the message, if a lifetime is reversed, a gap or an alias is out of
/// bounds, aliases form a cycle, pins or alignments conflict, a buffer or a pin exceeds `max_block`,
/// a family is pinned in two blocks, or the sizes, the alignments and each block's highest pin add
/// up to more than INT64_MAX. TENON_ERR_LIMIT_EXCEEDED if the problem is too large.
/// TENON_ERR_OUT_OF_HOST_MEMORY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_plan_solve(
    desc: *const tenon_plan_desc,
    out_offsets: *mut u64,
    out_result: *mut tenon_plan_result,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (desc, out_result) =
            unsafe { (read_desc(desc, "desc")?, OutStruct::new(out_result, "out_result")?) };
        check_flags(desc.flags, 0, "desc->flags")?;
        let mut written = 0;
        // SAFETY: each array is NULL or as long as stated, and the options end with this call.
        let (options, problem, out_offsets) = unsafe {
            (
                desc.options(),
                desc.problem()?,
                OutArray::new(out_offsets, desc.buffer_count, &raw mut written, "out_offsets")?,
            )
        };
        let room = if desc.max_block > 0 { desc.buffer_count } else { 0 };
        let size_room = if desc.out_block_sizes.is_null() { 0 } else { room };
        // SAFETY: with a largest block, each array is NULL or has room for one for each buffer.
        let (out_blocks, out_block_sizes) = unsafe {
            (
                OutArray::new(desc.out_blocks, room, &raw mut written, "desc->out_blocks")?,
                OutArray::new(
                    desc.out_block_sizes,
                    size_room,
                    &raw mut written,
                    "desc->out_block_sizes",
                )?,
            )
        };
        let solution = plan::solve(&problem, &options)?;
        let (size, lower_bound, capacity) = (solution.size, solution.lower_bound, desc.capacity);
        out_offsets.write(solution.offsets.into_iter())?;
        let block_count = solution.block_sizes.len() as u64;
        out_blocks.write(solution.blocks.into_iter())?;
        out_block_sizes.write(solution.block_sizes.into_iter())?;
        out_result.write(tenon_plan_result {
            struct_size: 0,
            flags: if solution.optimal { TENON_PLAN_RESULT_OPTIMAL } else { 0 },
            size,
            lower_bound,
            block_count,
        });
        match solution.fit {
            Fit::Fits => Ok(()),
            Fit::DoesNotFit => Err(error!(
                DoesNotFit,
                "no plan fits in {capacity} bytes: each needs at least {lower_bound}"
            )),
            Fit::NotFound => Err(error!(
                BudgetExhausted,
                "no plan was found that fits in {capacity} bytes: the best takes {size}, and the \
                 lower bound is {lower_bound}"
            )),
        }
    })
}
