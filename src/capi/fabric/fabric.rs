//! Fabrics: one address space over many processes and hosts.
//!
//! Each process is a rank. Every rank reserves the same addresses: a host segment, then a device
//! segment, each with one window for each rank, so that address = base + rank * stride + offset.
//! A rank backs parts of its own windows with slices (slice.h), tells the others (collective.h or
//! exchange.h), and then any rank can copy to and from any slice (fabric_copy.h). Ranks on one
//! host can also use plain loads and stores.
//!
//! A reserved fabric owns threads, which block all signals. A forked child has none of its sockets
//! or slices, and in the child every call except a release gives TENON_ERR_INVALID_STATE. A call
//! that needs the addresses gives the same status before tenon_fabric_reserve().
//!
//! Ranks on different hosts use libfabric. With "verbs", every host slice is locked in memory, and
//! one that exceeds `ulimit -l` gives TENON_ERR_OUT_OF_HOST_MEMORY. Copies need about 2 MiB more. A
//! forked child keeps each RDMA device open until it execs or starts a fabric of its own, which
//! gives TENON_ERR_UNSUPPORTED if other code holds libfabric or librdmacm. Once libfabric's
//! destructor has run at exit, a new fabric cannot listen. A rank of release 1.0 reaches a later
//! one only on its own host, and its errors say "another provider".
//!
//! A client that sends an invalid message is disconnected. One that sends nothing waits in the
//! kernel's listen queue, and costs the rank no descriptor. If that queue (`net.core.somaxconn`)
//! overflows, such a client is disconnected within about two seconds of being accepted.
//!
//! The CUDA driver takes a device segment's address only as a hint. If it reserves another, the
//! base counts as already in use.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::ptr;

use super::base::tenon_status;
use super::device::tenon_device;
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, boundary, check_flags, read_array, read_desc,
    read_label, read_path, read_str,
};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fabric::base::{GRANULE, MAX_RANKS, RankRole, SegmentKind};
use crate::fabric::slices::{SliceStatus, TransportOptions};
use crate::fabric::staging::Listen;
use crate::fabric::{self, Fabric, FabricConfig};

/// One rank's view of a fabric.
pub struct tenon_fabric;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_fabric {
    const KIND: Kind = Kind::Fabric;
    type Object = Fabric;
}

impl Object for Fabric {
    fn label(&self) -> &str {
        &self.config.label
    }

    fn on_release(&self) {
        self.interrupt();
    }
}

/// The most ranks in a fabric.
pub const TENON_FABRIC_MAX_RANKS: u32 = 65536;
/// Strides, bases and allocated slices are multiples of this.
pub const TENON_FABRIC_GRANULE: u64 = 1u64 << 21;
/// The most bytes of extra context.
pub const TENON_FABRIC_MAX_EXTRA_CONTEXT: usize = 65536;

const _: () = assert!(TENON_FABRIC_MAX_RANKS == MAX_RANKS);
const _: () = assert!(TENON_FABRIC_GRANULE == GRANULE);
const _: () = assert!(TENON_FABRIC_MAX_EXTRA_CONTEXT == fabric::MAX_EXTRA_CONTEXT);

/// One of the two parts of a fabric's addresses.
pub type tenon_segment = u32;
/// Host memory.
pub const TENON_SEGMENT_HOST: tenon_segment = 0;
/// The memory of each rank's device.
pub const TENON_SEGMENT_DEVICE: tenon_segment = 1;

pub(crate) fn segment_kind(segment: tenon_segment) -> Result<SegmentKind> {
    SegmentKind::from_code(segment)
        .ok_or_else(|| error!(InvalidArgument, "segment {segment} is not a TENON_SEGMENT_* value"))
}

pub(crate) fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Which other ranks a rank connects to. Two connected ranks can each read and write the other's
/// slices, whatever their roles.
pub type tenon_fabric_role = u32;
/// Every rank.
pub const TENON_FABRIC_ROLE_PEER: tenon_fabric_role = 0;
/// Every rank but other senders.
pub const TENON_FABRIC_ROLE_SENDER: tenon_fabric_role = 1;
/// Every rank but other receivers.
pub const TENON_FABRIC_ROLE_RECEIVER: tenon_fabric_role = 2;

/// Share no memory, and reach even ranks on this host through the network.
pub const TENON_FABRIC_NETWORK_ONLY: u32 = 1u32 << 0;
/// Let other users' processes on this host map this rank's slices, if they have its blob.
pub const TENON_FABRIC_OTHER_USERS: u32 = 1u32 << 1;

/// Options for tenon_fabric_create(). All ranks give the same rank count, window sizes and name.
#[repr(C)]
pub struct tenon_fabric_desc {
    /// sizeof(tenon_fabric_desc)
    pub struct_size: u32,
    /// TENON_FABRIC_NETWORK_ONLY and TENON_FABRIC_OTHER_USERS.
    pub flags: u32,
    /// This process's number, below `rank_count`.
    pub rank: u32,
    /// From 1 to TENON_FABRIC_MAX_RANKS.
    pub rank_count: u32,
    /// A TENON_FABRIC_ROLE_* value.
    pub role: tenon_fabric_role,
    /// Must be 0.
    pub reserved: u32,
    /// The device whose memory backs this rank's device window. With NULL, the rank has no device
    /// slices of its own.
    pub device: *mut tenon_device,
    /// Each rank's bytes in the host segment, rounded up to TENON_FABRIC_GRANULE. 0 for no segment.
    pub host_window_size: u64,
    /// The same for the device segment. At least one of the two sizes must be above 0.
    pub device_window_size: u64,
    /// Tells this fabric from others: any text that is equal on all ranks. NULL is the empty name.
    pub name: *const c_char,
    /// The numeric address to listen on: "ip", "ip:port" or "[ipv6]:port", and no wildcard. Traffic
    /// is not encrypted. With NULL, only ranks on this host are reached, and libfabric is not
    /// loaded.
    pub listen_address: *const c_char,
    /// The libfabric provider: "verbs" for RDMA, or "tcp", which NULL also means.
    pub provider: *const c_char,
    /// NULL, or a directory for the Unix sockets of the ranks on one host. They need one if their
    /// network namespaces differ.
    pub socket_directory: *const c_char,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_fabric_desc {}

/// # Safety
/// The pointers in `desc` are NULL or valid.
unsafe fn config(desc: &tenon_fabric_desc) -> Result<FabricConfig> {
    check_flags(desc.flags, TENON_FABRIC_NETWORK_ONLY | TENON_FABRIC_OTHER_USERS, "desc->flags")?;
    check_flags(desc.reserved, 0, "desc->reserved")?;
    // SAFETY: each is NULL or a string.
    let (name, address, provider, socket_directory, label) = unsafe {
        (
            read_str(desc.name, "desc->name")?,
            read_str(desc.listen_address, "desc->listen_address")?,
            read_str(desc.provider, "desc->provider")?,
            read_path(desc.socket_directory)?,
            read_label(desc.label)?,
        )
    };
    let role = RankRole::from_code(desc.role).ok_or_else(|| {
        error!(InvalidArgument, "desc->role {} is not a TENON_FABRIC_ROLE_* value", desc.role)
    })?;
    let device = (!desc.device.is_null()).then(|| handles::get(desc.device)).transpose()?;
    Ok(FabricConfig {
        rank: desc.rank,
        rank_count: desc.rank_count,
        role,
        device: device.map(|device| (*device).clone()),
        window_sizes: [desc.host_window_size, desc.device_window_size],
        name_hash: FabricConfig::hash_name(name.unwrap_or_default()),
        transports: TransportOptions {
            listen: Listen::parse(address, provider)?,
            network_only: desc.flags & TENON_FABRIC_NETWORK_ONLY != 0,
            other_users: desc.flags & TENON_FABRIC_OTHER_USERS != 0,
            socket_directory: socket_directory.map(Path::to_owned),
        },
        label,
    })
}

/// Creates a rank. It has no addresses, sockets or threads until tenon_fabric_reserve().
///
/// Ownership: release `*out_fabric` with tenon_fabric_release(). It holds the device.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED if the windows of all ranks need more than 64 TiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_create(
    desc: *const tenon_fabric_desc,
    out_fabric: *mut *mut tenon_fabric,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_fabric, "out_fabric")?, read_desc(desc, "desc")?) };
        // SAFETY: the pointers in `desc` are NULL or valid.
        out.write(handles::insert(Fabric::new(unsafe { config(&desc) }?)?)?);
        Ok(())
    })
}

/// Releases the handle. The addresses, imports and threads last until this rank's slices and
/// transfers are released too.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_release(fabric: *mut tenon_fabric) -> tenon_status {
    boundary(|| handles::release(fabric))
}

/// Reserves the windows of all ranks, which takes addresses and no memory, and starts to listen.
///
/// `base` is a multiple of TENON_FABRIC_GRANULE. NULL takes the first free range from 24 TiB
/// upwards, or failing that from 192 GiB, so ranks that reserve the same fabrics in the same order
/// agree. An import checks that they do.
///
/// Ownership: the addresses are the fabric's until tenon_fabric_unreserve() or its release.
/// Threads: any.
/// Errors: TENON_ERR_ALREADY_EXISTS if something is mapped at `base`; TENON_ERR_INVALID_STATE if
/// the fabric is reserved; TENON_ERR_OUT_OF_HOST_MEMORY if no range is free;
/// TENON_ERR_UNSUPPORTED if libfabric or the provider is missing.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_reserve(
    fabric: *mut tenon_fabric,
    base: *mut c_void,
) -> tenon_status {
    let base = (!base.is_null()).then_some(base.addr() as u64);
    boundary(|| handles::with(fabric, |fabric| fabric.reserve(base)))
}

/// Forgets every import, closes the sockets and gives the addresses back. To the other ranks, a
/// later reserve is a restart. It succeeds if the fabric is not reserved.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE while a slice or a transfer of this rank lives, or another
/// thread's call uses the addresses.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_unreserve(fabric: *mut tenon_fabric) -> tenon_status {
    boundary(|| handles::with(fabric, Fabric::unreserve))
}

/// What kernels can read at `record_address`. The extra context comes directly after it.
#[repr(C)]
pub struct tenon_fabric_record {
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub rank_count: u32,
    /// This rank's role.
    pub role: tenon_fabric_role,
    /// The bytes that the last tenon_fabric_set_extra_context() stored.
    pub extra_context_size: u32,
    /// The address of rank 0's host window. 0 with no such segment, or while not reserved.
    pub host_base: u64,
    /// The bytes from one rank's host window to the next.
    pub host_stride: u64,
    /// As `host_base`.
    pub device_base: u64,
    /// As `host_stride`.
    pub device_stride: u64,
    /// Zero. It aligns the extra context to 64 bytes.
    pub reserved: [u64; 2],
}

const _: () = assert!(size_of::<tenon_fabric_record>() == fabric::RECORD_SIZE);

/// What tenon_fabric_get_info() reports.
#[repr(C)]
pub struct tenon_fabric_info {
    /// sizeof(tenon_fabric_info)
    pub struct_size: u32,
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub rank_count: u32,
    /// This rank's role.
    pub role: tenon_fabric_role,
    /// Rank 0's host window. NULL with no such segment, or while not reserved.
    pub host_base: *mut c_void,
    /// The bytes in a host window, and from one to the next.
    pub host_stride: u64,
    /// As `host_base`.
    pub device_base: *mut c_void,
    /// As `host_stride`.
    pub device_stride: u64,
    /// The record, in the memory of the fabric's device, or of the host if it has none. It never
    /// moves, and lasts until the fabric's handle is released.
    pub record_address: *const tenon_fabric_record,
    /// The bytes of extra context.
    pub extra_context_size: u32,
    /// The port that this rank listens on, or 0.
    pub listen_port: u32,
    /// This rank's own slices.
    pub slice_count: u32,
    /// The other ranks that have been imported and not removed.
    pub imported_rank_count: u32,
    /// Their slices.
    pub imported_slice_count: u32,
    /// Those of their slices that are mapped.
    pub mapped_slice_count: u32,
    /// Open connections with ranks on this host, over Unix sockets.
    pub direct_connection_count: u32,
    /// Open network connections. One counts for each direction between two ranks.
    pub network_connection_count: u32,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_fabric_info {}

/// Describes the fabric, reserved or not.
///
/// Ownership: the addresses in it stay the fabric's.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_get_info(
    fabric: *mut tenon_fabric,
    out_info: *mut tenon_fabric_info,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { OutStruct::new(out_info, "out_info") }?;
        handles::with(fabric, |fabric| {
            let (config, status) = (&fabric.config, fabric.status()?);
            let [host_base, device_base] = status.bases.map(pointer);
            let [host_stride, device_stride] = status.strides;
            out.write(tenon_fabric_info {
                struct_size: 0,
                rank: config.rank,
                rank_count: config.rank_count,
                role: config.role as u32,
                host_base,
                host_stride,
                device_base,
                device_stride,
                record_address: pointer(status.record_address).cast(),
                extra_context_size: status.extra_context_size,
                listen_port: status.listen_port.into(),
                slice_count: status.own_slices,
                imported_rank_count: status.imported_ranks,
                imported_slice_count: status.imported_slices,
                mapped_slice_count: status.mapped_slices,
                direct_connection_count: status.direct_connections,
                network_connection_count: status.network_connections,
            });
            Ok(())
        })
    })
}

/// Gives the start of a rank's window, whether or not it has any slice.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND if the fabric has no such segment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_get_window(
    fabric: *mut tenon_fabric,
    segment: tenon_segment,
    rank: u32,
    out_address: *mut *mut c_void,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::new(out_address, "out_address") }?;
        handles::with(fabric, |fabric| {
            let window = fabric.layout()?.window(segment_kind(segment)?, rank)?;
            out.write(pointer(window.start));
            Ok(())
        })
    })
}

/// The slice is mapped at its address, so loads and stores work. If it is device memory, only a
/// kernel can make them.
pub const TENON_LOCATION_MAPPED: u32 = 1u32 << 0;
/// The slice is a CUDA device's memory.
pub const TENON_LOCATION_CUDA: u32 = 1u32 << 1;
/// The slice is registered memory, which only copies reach.
pub const TENON_LOCATION_REGISTERED: u32 = 1u32 << 2;
/// Its owner has freed it, and this rank has not dropped it yet.
pub const TENON_LOCATION_FREED: u32 = 1u32 << 3;
/// Its owner was admitted after a restart, so a copy must name that rank's incarnation.
pub const TENON_LOCATION_RESTARTED: u32 = 1u32 << 4;

/// What tenon_fabric_locate() reports.
#[repr(C)]
pub struct tenon_fabric_location {
    /// sizeof(tenon_fabric_location)
    pub struct_size: u32,
    /// TENON_LOCATION_* bits.
    pub flags: u32,
    /// The rank whose window holds the address.
    pub rank: u32,
    /// The window's segment.
    pub segment: tenon_segment,
    /// The address's offset in that window.
    pub offset: u64,
    /// The own or imported slice that holds the address, or NULL.
    pub slice_address: *mut c_void,
    /// That slice's size, or 0.
    pub slice_size: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_fabric_location {}

/// Says which rank's window, and which slice, holds an address.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND if it is in no window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_locate(
    fabric: *mut tenon_fabric,
    address: *const c_void,
    out_location: *mut tenon_fabric_location,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { OutStruct::new(out_location, "out_location") }?;
        handles::with(fabric, |fabric| {
            let (window, slice) = fabric.reserved()?.locate(address.addr() as u64)?;
            let SliceStatus { record, mapped, freed, restarted } = slice.unwrap_or_default();
            out.write(tenon_fabric_location {
                struct_size: 0,
                flags: bit(mapped, TENON_LOCATION_MAPPED)
                    | bit(record.on_device, TENON_LOCATION_CUDA)
                    | bit(record.registered, TENON_LOCATION_REGISTERED)
                    | bit(freed, TENON_LOCATION_FREED)
                    | bit(restarted, TENON_LOCATION_RESTARTED),
                rank: window.rank,
                segment: window.segment as u32,
                offset: window.offset,
                slice_address: pointer(record.address),
                slice_size: record.size,
            });
            Ok(())
        })
    })
}

pub(crate) fn bit(is_set: bool, flag: u32) -> u32 {
    if is_set { flag } else { 0 }
}

/// Sets `*out_contains` to 1 if the whole range lies in one segment, and to 0 otherwise. The range
/// need not be in a slice. A fabric that is not reserved contains nothing. A size of 0 asks about
/// `address` alone.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_contains(
    fabric: *mut tenon_fabric,
    address: *const c_void,
    size: u64,
    out_contains: *mut u32,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::new(out_contains, "out_contains") }?;
        let contains = handles::with(fabric, |fabric| fabric.contains(address.addr() as u64, size));
        out.write(contains?.into());
        Ok(())
    })
}

/// The rank is on this host, so its allocated slices can be mapped.
pub const TENON_REACH_DIRECT: u32 = 1u32 << 0;
/// Both ranks listen, with the same provider.
pub const TENON_REACH_NETWORK: u32 = 1u32 << 1;
/// The rank is not known to have died. A death on this host is noticed at once, and a death on
/// another host by the next copy or ping.
pub const TENON_REACH_ALIVE: u32 = 1u32 << 2;

/// Gives a rank's TENON_REACH_* bits, without sending anything. They are 0 for a rank that has not
/// been imported, has been removed, or is skipped for its role.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child, or before tenon_fabric_reserve().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_get_reach(
    fabric: *mut tenon_fabric,
    rank: u32,
    out_reach: *mut u32,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::new(out_reach, "out_reach") }?;
        let reach = handles::with(fabric, |fabric| fabric.reserved()?.peers.reach(rank))?;
        out.write(
            bit(reach.can_map, TENON_REACH_DIRECT)
                | bit(reach.can_copy, TENON_REACH_NETWORK)
                | bit(reach.is_alive, TENON_REACH_ALIVE),
        );
        Ok(())
    })
}

/// Waits for a rank to answer. Its fabric's threads answer, whatever its program is doing.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_PEER_LOST; TENON_ERR_TIMEOUT; TENON_ERR_NOT_FOUND if the rank has not been
/// imported; TENON_ERR_UNSUPPORTED if no transport reaches it.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_ping(
    fabric: *mut tenon_fabric,
    rank: u32,
    timeout_ns: u64,
) -> tenon_status {
    let deadline = Deadline::after_ns(timeout_ns);
    boundary(|| {
        handles::with(fabric, |fabric| fabric.reserved()?.peers.ping(rank, &fabric.limit(deadline)))
    })
}

/// Stores up to TENON_FABRIC_MAX_EXTRA_CONTEXT bytes of host memory after this rank's record, for
/// its kernels. No other rank sees them, and no other call changes them. A size of 0 clears them.
/// They are in place when the call returns; no kernel may be reading them meanwhile.
///
/// Ownership: `data` is not used after the call.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED if `size` is too large.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_set_extra_context(
    fabric: *mut tenon_fabric,
    data: *const c_void,
    size: usize,
) -> tenon_status {
    boundary(|| {
        ensure!(
            size <= fabric::MAX_EXTRA_CONTEXT,
            LimitExceeded,
            "an extra context of {size} bytes is over the limit of {TENON_FABRIC_MAX_EXTRA_CONTEXT}"
        );
        // SAFETY: the pointer is NULL or leads to `size` bytes.
        let data = unsafe { read_array(data.cast::<u8>(), size, "data") }?;
        handles::with(fabric, |fabric| fabric.set_extra_context(data))
    })
}
