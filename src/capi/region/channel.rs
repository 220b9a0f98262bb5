//! Channels: messages from many producers to one consumer, written and read in shared memory.
//!
//! Each producer has a lane of `depth` slots. It acquires a slot, fills it and commits it. The
//! consumer receives the message, reads it and finishes it, which frees the slot. Messages keep
//! their order within a lane, and lanes are read in rotation. Any process may be killed at any
//! moment: only an uncommitted write is lost, and another process can take its place. The
//! endpoints' calls are in producer.h and consumer.h, which this header includes.
//!
//! In a forked child a channel still works, and makes new endpoints. An inherited producer or
//! consumer gives TENON_ERR_INVALID_STATE there, and releasing it does not affect the parent's.
//!
//! On iOS, creating a producer or a consumer gives TENON_ERR_UNSUPPORTED.
//!
//! A message above `slot_size` lies in its lane's overflow area. A lane keeps the pages that it
//! needs steadily. Those that stay unused for a second or two go back at its next acquire, and all
//! free pages go back when its producer closes or is replaced. With TENON_REGION_PREFAULT the areas
//! are taken whole, and kept. Windows and macOS cannot give pages back, and Windows counts each
//! whole area against its commit limit.
//!
//! With TENON_REGION_SPARSE, every message above 1 KiB lies in the overflow area if `slot_size`
//! exceeds 4 KiB or `max_message_size` is set. After a plain tenon_producer_acquire(), pages are
//! taken when they are touched, so a full /dev/shm is a SIGBUS. That holds for every write to a
//! sparse channel that release 1.0 created.
//!
//! Release 1.0 cannot open a channel that has overflow areas. In any other, it reads and writes
//! plain bytes.
//!
//! Calls check for dead peers every 10 ms, even after the channel's removal, and the consumer
//! checks 50 lanes each time. For this, a channel keeps one descriptor open once it has made an
//! endpoint.

use std::ffi::c_char;
use std::sync::Arc;

use super::arguments::{
    create_options, name_field, open_options, read_desc_name, read_name, write_export,
};
use super::base::{tenon_os_handle, tenon_status};
use super::consumer::tenon_consumer;
use super::producer::{release_and_close, tenon_producer};
use super::region::TENON_REGION_ANY_OWNER;
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, boundary, check_flags, read_desc,
};
use super::wait::{peer_state, tenon_peer_state};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::region::channel::{self, Channel, Consumer, Geometry, Producer};
use crate::region::peer::retry_while_held;
use crate::region::watch::Watched;
use crate::sys::OsHandle;

/// A channel's shared memory, from which its endpoints are made: producers and a consumer.
pub struct tenon_channel;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_channel {
    const KIND: Kind = Kind::Channel;
    type Object = Channel;
}

impl Object for Channel {
    fn label(&self) -> &str {
        self.name()
    }
}

/// The most lanes in a channel.
pub const TENON_CHANNEL_MAX_LANES: u32 = 1024;
/// The most slots in a lane.
pub const TENON_CHANNEL_MAX_DEPTH: u32 = 1u32 << 20;
/// The most bytes in a slot, and in a message.
pub const TENON_CHANNEL_MAX_SLOT_SIZE: u64 = 1u64 << 40;

const _: () = assert!(TENON_CHANNEL_MAX_LANES == channel::MAX_LANES);
const _: () = assert!(TENON_CHANNEL_MAX_DEPTH == channel::MAX_DEPTH);
const _: () = assert!(TENON_CHANNEL_MAX_SLOT_SIZE == channel::MAX_SLOT_SIZE);

/// Options for tenon_channel_create().
#[repr(C)]
pub struct tenon_channel_desc {
    /// sizeof(tenon_channel_desc)
    pub struct_size: u32,
    /// Any of TENON_REGION_NAMELESS, _PERSISTENT, _UNLINK_ON_CLOSE, _SPARSE and _PREFAULT.
    pub flags: u32,
    /// A region's name, or NULL for a new GUID or a nameless region.
    pub name: *const c_char,
    /// The bytes that tenon_producer_acquire() gives, greater than 0.
    pub slot_size: u64,
    /// The most producers at a time; 0 means 1.
    pub lane_count: u32,
    /// Slots in each lane; 0 means 4.
    pub depth: u32,
    /// Permission bits, as for a region; 0 means 0600.
    pub mode: u32,
    /// Must be 0.
    pub reserved: u32,
    /// The most bytes that tenon_producer_acquire_size() gives; 0 means `slot_size`. Messages above
    /// `slot_size` take memory as they need it, and a lane has room for four of the largest.
    pub max_message_size: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_channel_desc {
    const FIRST_SIZE: usize = 40;
}

/// Creates a channel. It is a region, and is named, found and reclaimed like any other.
///
/// Ownership: release `*out_channel` with tenon_channel_release().
/// Threads: any.
/// Errors: TENON_ERR_ALREADY_EXISTS if the name is taken; TENON_ERR_OUT_OF_SPACE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_channel_create(
    desc: *const tenon_channel_desc,
    out_channel: *mut *mut tenon_channel,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_channel, "out_channel")?, read_desc(desc, "desc")?) };
        // SAFETY: the name is NULL or a string.
        let name = unsafe { read_desc_name(desc.name) }?;
        check_flags(desc.reserved, 0, "desc->reserved")?;
        let depth = if desc.depth == 0 { 4 } else { desc.depth };
        let limit = if desc.max_message_size == 0 { desc.slot_size } else { desc.max_message_size };
        let slots = Geometry::new(desc.lane_count.max(1), depth, desc.slot_size)?;
        let options = create_options(desc.flags, desc.mode)?;
        let channel = Channel::create(name, slots.for_messages_up_to(limit, options)?, options)?;
        out.write(handles::insert(channel)?);
        Ok(())
    })
}

/// Opens a channel, waiting up to `timeout_ns` for it to be created. `flags` is 0 or
/// TENON_REGION_ANY_OWNER.
///
/// Ownership: release `*out_channel` with tenon_channel_release().
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND; TENON_ERR_PERMISSION_DENIED, as for tenon_region_open();
/// TENON_ERR_MISMATCH if the name is not a channel's;
/// TENON_ERR_CORRUPT if its header is damaged; TENON_ERR_UNSUPPORTED if its format is newer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_channel_open(
    name: *const c_char,
    flags: u32,
    timeout_ns: u64,
    out_channel: *mut *mut tenon_channel,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, name) = unsafe { (Out::handle(out_channel, "out_channel")?, read_name(name)?) };
        check_flags(flags, TENON_REGION_ANY_OWNER, "flags")?;
        let channel =
            Channel::open(&name, open_options(flags, None), Deadline::after_ns(timeout_ns))?;
        out.write(handles::insert(channel)?);
        Ok(())
    })
}

/// Makes a handle for another process to pass to tenon_channel_import(). `flags` must be 0.
///
/// Ownership: close `*out_os_handle`. It and its copies keep the memory alive.
/// Threads: any.
/// Errors: those of tenon_region_export().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_channel_export(
    channel: *mut tenon_channel,
    flags: u32,
    out_os_handle: *mut tenon_os_handle,
) -> tenon_status {
    let export = |channel: &Channel| check_flags(flags, 0, "flags").and_then(|()| channel.export());
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { write_export(channel, export, out_os_handle) })
}

/// Opens a channel from a handle. `flags` is as for tenon_channel_open().
///
/// Ownership: release `*out_channel` with tenon_channel_release(). `os_handle` stays the caller's,
/// who may close it at once.
/// Threads: any.
/// Errors: those of tenon_region_open() from a handle; TENON_ERR_MISMATCH if the memory is not a
/// channel's; TENON_ERR_CORRUPT; TENON_ERR_UNSUPPORTED if its format is newer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_channel_import(
    os_handle: tenon_os_handle,
    flags: u32,
    out_channel: *mut *mut tenon_channel,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_channel, "out_channel") }?;
        check_flags(flags, TENON_REGION_ANY_OWNER, "flags")?;
        let channel = Channel::import(OsHandle::copy_of(os_handle)?, open_options(flags, None))?;
        out.write(handles::insert(channel)?);
        Ok(())
    })
}

/// What tenon_channel_get_info() gives.
#[repr(C)]
pub struct tenon_channel_info {
    /// sizeof(tenon_channel_info)
    pub struct_size: u32,
    /// Whether there is a consumer.
    pub consumer_state: tenon_peer_state,
    /// The bytes that tenon_producer_acquire() gives.
    pub slot_size: u64,
    /// The most producers at a time.
    pub lane_count: u32,
    /// Slots in each lane.
    pub depth: u32,
    /// What other processes pass to tenon_channel_open(). Empty if it is nameless or was imported.
    pub name: [c_char; 256],
    /// The most bytes in a message, which is at least `slot_size`.
    pub max_message_size: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_channel_info {
    const FIRST_SIZE: usize = 280;
}

/// Describes a channel.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_channel_get_info(
    channel: *mut tenon_channel,
    out_info: *mut tenon_channel_info,
) -> tenon_status {
    boundary(|| {
        handles::with(channel, |channel| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { OutStruct::new(out_info, "out_info") }?;
            let geometry = channel.geometry();
            out.write(tenon_channel_info {
                struct_size: 0,
                consumer_state: peer_state(channel.consumer_state()?),
                slot_size: geometry.slot_size(),
                lane_count: geometry.lanes(),
                depth: geometry.depth(),
                name: name_field(channel.name()),
                max_message_size: geometry.max_message_size(),
            });
            Ok(())
        })
    })
}

/// What tenon_channel_get_lane_info() gives. The counts run from the channel's creation.
#[repr(C)]
pub struct tenon_lane_info {
    /// sizeof(tenon_lane_info)
    pub struct_size: u32,
    /// Whether there is a producer.
    pub producer_state: tenon_peer_state,
    /// Messages committed, which is also the next one's sequence number.
    pub committed_count: u64,
    /// Messages whose slots are free again.
    pub finished_count: u64,
    /// Producers that died.
    pub died_count: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_lane_info {}

/// Describes a lane as it is now.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_channel_get_lane_info(
    channel: *mut tenon_channel,
    lane: u32,
    out_info: *mut tenon_lane_info,
) -> tenon_status {
    boundary(|| {
        handles::with(channel, |channel| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { OutStruct::new(out_info, "out_info") }?;
            let info = channel.lane_info(lane)?;
            out.write(tenon_lane_info {
                struct_size: 0,
                producer_state: peer_state(info.state),
                committed_count: info.committed,
                finished_count: info.finished,
                died_count: info.deaths,
            });
            Ok(())
        })
    })
}

/// Releases a channel's handle. Its producers and consumer keep working.
///
/// Ownership: the handle ends here, even after an error.
/// Threads: any.
/// Errors: TENON_ERR_PEER_LOST if this removes the channel, and so discards unfinished messages.
/// That is no error if the last consumer was made from this handle and has been released.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_channel_release(channel: *mut tenon_channel) -> tenon_status {
    boundary(|| release_and_close(channel, Channel::close))
}

/// Lets tenon_producer_create() choose the lane.
pub const TENON_ANY_LANE: u32 = 0xFFFFFFFFu32;

fn take_endpoint<T>(
    channel: *mut tenon_channel,
    timeout_ns: u64,
    take: impl Fn(Arc<Channel>) -> Result<T>,
) -> Result<T> {
    retry_while_held(Deadline::after_ns(timeout_ns), || {
        let channel = handles::get(channel)?;
        take(channel.share()).map_err(|error| error.labelled("channel", channel.name()))
    })
}

/// Takes a lane that no live producer has, waiting up to `timeout_ns` for one to die or close, and
/// continues after the lane's last committed message. `flags` must be 0.
///
/// Ownership: release `*out_producer` with tenon_producer_release().
/// Threads: any.
/// Errors: TENON_ERR_BUSY if the lane is still taken, or with TENON_ANY_LANE if all are;
/// TENON_ERR_NOT_FOUND if the channel has been removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_producer_create(
    channel: *mut tenon_channel,
    lane: u32,
    flags: u32,
    timeout_ns: u64,
    out_producer: *mut *mut tenon_producer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_producer, "out_producer") }?;
        check_flags(flags, 0, "flags")?;
        let lane = (lane != TENON_ANY_LANE).then_some(lane);
        let producer = take_endpoint(channel, timeout_ns, |channel| Producer::new(channel, lane))?;
        out.write(handles::insert(producer)?);
        Ok(())
    })
}

/// After the last message of a producer that closed, tenon_consumer_receive() succeeds once with
/// TENON_MESSAGE_CLOSED, the lane and no data. That notice needs no tenon_consumer_finish().
pub const TENON_CONSUMER_REPORT_CLOSES: u32 = 1u32 << 0;

/// Becomes the channel's consumer, starting with the messages that no earlier one finished. It
/// waits up to `timeout_ns` for another to die or close. `flags` holds TENON_CONSUMER_* bits.
///
/// Ownership: release `*out_consumer` with tenon_consumer_release().
/// Threads: any.
/// Errors: TENON_ERR_BUSY if there is still a live consumer; TENON_ERR_NOT_FOUND if the channel has
/// been removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_consumer_create(
    channel: *mut tenon_channel,
    flags: u32,
    timeout_ns: u64,
    out_consumer: *mut *mut tenon_consumer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_consumer, "out_consumer") }?;
        check_flags(flags, TENON_CONSUMER_REPORT_CLOSES, "flags")?;
        let report_closes = flags & TENON_CONSUMER_REPORT_CLOSES != 0;
        let consumer =
            take_endpoint(channel, timeout_ns, |channel| Consumer::new(channel, report_closes))?;
        out.write(handles::insert(Watched::new(consumer))?);
        Ok(())
    })
}
