//! Statuses, messages, logging, and the rules that every other header relies on.
//!
//! Calls. A call that can fail returns a tenon_status, and then has changed nothing unless its
//! comment says so. There is no set-up or shutdown call. Every call is thread-safe.
//!
//! Handles. They are checked: NULL, a released one or one of another type gives
//! TENON_ERR_INVALID_HANDLE. Release each once; releasing NULL succeeds. Objects keep alive what
//! they need, so the order of releases never matters.
//!
//! Bindings. A handle has a pointer's type, but is a 64-bit token and no address. Neither a caller
//! nor a garbage collector may follow it, so keep it as an opaque pointer or an unsigned 64-bit
//! integer, and never as a managed reference or a double. Take each constant's type from its
//! `static const`. Where tasks move between threads, see tenon_call().
//!
//! Pointers. Each is NULL or valid until the call returns. NULL gives TENON_ERR_INVALID_ARGUMENT
//! unless it is said to be allowed. Strings are copied. On failure a handle output is NULL and
//! other outputs are untouched.
//!
//! Declarations. Each states its ownership, its threads, and its errors beyond the common ones.
//! Those are TENON_ERR_INVALID_HANDLE, TENON_ERR_INVALID_ARGUMENT, TENON_ERR_OUT_OF_HOST_MEMORY,
//! TENON_ERR_SYSTEM, as when descriptors run out, TENON_ERR_INTERNAL, and any that the top of its
//! header names.
//!
//! Structs that start with `struct_size`. Zero the struct and set that field to its size, whether
//! it is an input or an output. Zero selects each default. In an output, `struct_size` comes back
//! as the number of bytes filled.
//!
//! Arguments. The object comes first and outputs last. A `copy` call names its destination
//! first, and a struct has `to` before `from`. A read or a write names Tenon's object first.
//!
//! Lists. Pass a buffer, its capacity in elements, and `out_count`, which is set even when the
//! call gives TENON_ERR_BUFFER_TOO_SMALL. NULL with a capacity of 0 asks for the count alone.
//!
//! Timeouts. They are in nanoseconds of the monotonic clock, and signals do not cut them short. A
//! timeout of 0 does not wait, unless it is a field whose comment gives a default. Releasing a
//! handle ends the calls blocked on it with TENON_ERR_INVALID_HANDLE, but a wait for a device goes
//! on.
//!
//! Fork. A child has its own copy of each private object. If another thread was using an object at
//! the fork, the child's copy may give TENON_ERR_INVALID_STATE, and can still be released. Pools on
//! the host source always work. Each header says which objects a child cannot use.
//!
//! Parts. A build may leave out some of its parts: alloc, region, device, table and fabric. Their
//! functions are still declared and exported, and each gives TENON_ERR_UNSUPPORTED.
//!
//! Exit on Windows. Windows kills a process's other threads before it runs the static destructors
//! of its DLLs. If one of them was in a call, other than asleep in a wait on a region, a channel or
//! a latest value, every later call does nothing and gives TENON_ERR_INVALID_STATE. That includes
//! releases, so peers see a death and no cache is sealed. Join such threads first. The program's own
//! destructors run earlier, and are not affected.
//!
//! Callbacks. They run on the thread of whichever call needs them, with no lock of Tenon's held,
//! and may call Tenon. They must not throw, longjmp or be cancelled.

use std::ffi::{CStr, c_char, c_void};
use std::mem;
use std::sync::Arc;

use super::support::{
    MAX_LABEL_LENGTH, MAX_MESSAGE_SIZE, OutArray, UserData, boundary, handles, last_message,
    last_native, read_array, write_text,
};
use crate::error::ErrorKind;
use crate::log::{self, Level};

/// Zero is success. Later releases may add codes: treat an unknown one as a failure.
pub type tenon_status = i32;

/// The call succeeded.
pub const TENON_OK: tenon_status = 0;
/// An argument is NULL, out of range or inconsistent with another.
pub const TENON_ERR_INVALID_ARGUMENT: tenon_status = 1;
/// A handle is NULL, released or of another type.
pub const TENON_ERR_INVALID_HANDLE: tenon_status = 2;
/// The object cannot do this now, or not in this process.
pub const TENON_ERR_INVALID_STATE: tenon_status = 3;
/// Host memory or addresses ran out.
pub const TENON_ERR_OUT_OF_HOST_MEMORY: tenon_status = 4;
/// A device's memory ran out.
pub const TENON_ERR_OUT_OF_DEVICE_MEMORY: tenon_status = 5;
/// A file system or a quota is full.
pub const TENON_ERR_OUT_OF_SPACE: tenon_status = 6;
/// A limit that the caller set, or that Tenon documents, would be passed.
pub const TENON_ERR_LIMIT_EXCEEDED: tenon_status = 7;
/// The caller's buffer cannot hold the result.
pub const TENON_ERR_BUFFER_TOO_SMALL: tenon_status = 8;
/// What was asked for does not exist.
pub const TENON_ERR_NOT_FOUND: tenon_status = 9;
/// The name is taken.
pub const TENON_ERR_ALREADY_EXISTS: tenon_status = 10;
/// The system or the object's access mode forbids it.
pub const TENON_ERR_PERMISSION_DENIED: tenon_status = 11;
/// Stored or shared data is intact, but is not what the caller described.
pub const TENON_ERR_MISMATCH: tenon_status = 12;
/// Stored or shared data is damaged.
pub const TENON_ERR_CORRUPT: tenon_status = 13;
/// This object, system or release of Tenon cannot do it.
pub const TENON_ERR_UNSUPPORTED: tenon_status = 14;
/// A system call failed for another reason. See tenon_last_error_native().
pub const TENON_ERR_SYSTEM: tenon_status = 15;
/// A bug in Tenon. The object may refuse everything but its release.
pub const TENON_ERR_INTERNAL: tenon_status = 16;
/// It is proven that no plan fits the capacity, or a chunk cannot grow where it is.
pub const TENON_ERR_DOES_NOT_FIT: tenon_status = 17;
/// No plan that fits the capacity was found within the budget. One may still exist.
pub const TENON_ERR_BUDGET_EXHAUSTED: tenon_status = 18;
/// The timeout passed first.
pub const TENON_ERR_TIMEOUT: tenon_status = 19;
/// The process on the other side has died or released its handle.
pub const TENON_ERR_PEER_LOST: tenon_status = 20;
/// The resource can have one holder, and already has one. It may be free later.
pub const TENON_ERR_BUSY: tenon_status = 21;
/// A device's driver refused a call. Its code is in tenon_last_error_native().
pub const TENON_ERR_DEVICE: tenon_status = 22;
/// A device has failed permanently, or was reset. Its objects can only be released.
pub const TENON_ERR_DEVICE_LOST: tenon_status = 23;
/// A write was sent and never confirmed. Any part of it may have landed, or may yet land.
pub const TENON_ERR_OUTCOME_UNKNOWN: tenon_status = 24;

#[rustfmt::skip]
const STATUSES: &[(tenon_status, ErrorKind, &CStr)] = &[
    (TENON_ERR_INVALID_ARGUMENT, ErrorKind::InvalidArgument, c"TENON_ERR_INVALID_ARGUMENT"),
    (TENON_ERR_INVALID_HANDLE, ErrorKind::InvalidHandle, c"TENON_ERR_INVALID_HANDLE"),
    (TENON_ERR_INVALID_STATE, ErrorKind::InvalidState, c"TENON_ERR_INVALID_STATE"),
    (TENON_ERR_OUT_OF_HOST_MEMORY, ErrorKind::OutOfHostMemory, c"TENON_ERR_OUT_OF_HOST_MEMORY"),
    (TENON_ERR_OUT_OF_DEVICE_MEMORY, ErrorKind::OutOfDeviceMemory, c"TENON_ERR_OUT_OF_DEVICE_MEMORY"),
    (TENON_ERR_OUT_OF_SPACE, ErrorKind::OutOfSpace, c"TENON_ERR_OUT_OF_SPACE"),
    (TENON_ERR_LIMIT_EXCEEDED, ErrorKind::LimitExceeded, c"TENON_ERR_LIMIT_EXCEEDED"),
    (TENON_ERR_BUFFER_TOO_SMALL, ErrorKind::BufferTooSmall, c"TENON_ERR_BUFFER_TOO_SMALL"),
    (TENON_ERR_NOT_FOUND, ErrorKind::NotFound, c"TENON_ERR_NOT_FOUND"),
    (TENON_ERR_ALREADY_EXISTS, ErrorKind::AlreadyExists, c"TENON_ERR_ALREADY_EXISTS"),
    (TENON_ERR_PERMISSION_DENIED, ErrorKind::PermissionDenied, c"TENON_ERR_PERMISSION_DENIED"),
    (TENON_ERR_MISMATCH, ErrorKind::Mismatch, c"TENON_ERR_MISMATCH"),
    (TENON_ERR_CORRUPT, ErrorKind::Corrupt, c"TENON_ERR_CORRUPT"),
    (TENON_ERR_UNSUPPORTED, ErrorKind::Unsupported, c"TENON_ERR_UNSUPPORTED"),
    (TENON_ERR_SYSTEM, ErrorKind::System, c"TENON_ERR_SYSTEM"),
    (TENON_ERR_INTERNAL, ErrorKind::Internal, c"TENON_ERR_INTERNAL"),
    (TENON_ERR_DOES_NOT_FIT, ErrorKind::DoesNotFit, c"TENON_ERR_DOES_NOT_FIT"),
    (TENON_ERR_BUDGET_EXHAUSTED, ErrorKind::BudgetExhausted, c"TENON_ERR_BUDGET_EXHAUSTED"),
    (TENON_ERR_TIMEOUT, ErrorKind::Timeout, c"TENON_ERR_TIMEOUT"),
    (TENON_ERR_PEER_LOST, ErrorKind::PeerLost, c"TENON_ERR_PEER_LOST"),
    (TENON_ERR_BUSY, ErrorKind::Busy, c"TENON_ERR_BUSY"),
    (TENON_ERR_DEVICE, ErrorKind::Device, c"TENON_ERR_DEVICE"),
    (TENON_ERR_DEVICE_LOST, ErrorKind::DeviceLost, c"TENON_ERR_DEVICE_LOST"),
    (TENON_ERR_OUTCOME_UNKNOWN, ErrorKind::OutcomeUnknown, c"TENON_ERR_OUTCOME_UNKNOWN"),
];

// The boundary turns a kind into a status by its value.
const _: () = {
    let mut index = 0;
    while index < STATUSES.len() {
        assert!(STATUSES[index].0 == STATUSES[index].1 as tenon_status);
        index += 1;
    }
};

/// The kind of a failure that a caller's callback returned.
#[cfg(part = "alloc")]
pub(crate) fn kind_of_status(status: tenon_status) -> ErrorKind {
    let entry = STATUSES.iter().find(|(known, ..)| *known == status);
    entry.map_or(ErrorKind::System, |(_, kind, _)| *kind)
}

const _: () = assert!(TENON_MAX_LABEL_LENGTH == MAX_LABEL_LENGTH);

/// The system's own reference to an object, such as a region's memory: a file descriptor, or a
/// HANDLE on Windows. It has a meaning only in its process. Send it as the system provides, for
/// example with SCM_RIGHTS, Binder, XPC or DuplicateHandle(). Close one that is yours with close()
/// or CloseHandle().
pub type tenon_os_handle = i64;

/// A timeout that never passes.
pub const TENON_WAIT_FOREVER: u64 = 0xFFFF_FFFF_FFFF_FFFFu64;

/// The most bytes in an object's label, which is UTF-8 text that messages use to name it.
pub const TENON_MAX_LABEL_LENGTH: usize = 127;

/// Runs once, after Tenon's last use of what it borrowed. It does not run if the call that was
/// given it fails. It may be NULL.
pub type tenon_destroy_fn = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// A longer message for the log is cut short.
const MAX_LOG_SIZE: usize = 4096;

/// How serious a logged event is.
pub type tenon_log_level = u32;
/// Work failed with no caller to tell, such as a deferred free.
pub const TENON_LOG_ERROR: tenon_log_level = 1;
/// Work succeeded in a slower or less safe way, such as a fallback.
pub const TENON_LOG_WARNING: tenon_log_level = 2;

/// Receives one event. `message` is valid until it returns. Several threads may call it at once.
pub type tenon_log_fn = Option<
    unsafe extern "C" fn(user_data: *mut c_void, level: tenon_log_level, message: *const c_char),
>;

/// One live handle.
#[repr(C)]
pub struct tenon_handle_info {
    /// The handle itself, still owned by whoever made it.
    pub handle: *mut c_void,
    /// Its type's name without the prefix, such as "pool".
    pub kind: [c_char; 24],
    /// Its object's label, or an empty string.
    pub label: [c_char; 128],
}

/// Returns the library's version as "major.minor.patch".
///
/// Ownership: the string is static.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns the name of a status's constant, or "TENON_ERR_UNKNOWN" for any other integer.
///
/// Ownership: the string is static.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_status_name(status: tenon_status) -> *const c_char {
    match STATUSES.iter().find(|(known, ..)| *known == status) {
        Some((.., name)) => name.as_ptr(),
        None if status == TENON_OK => c"TENON_OK".as_ptr(),
        None => c"TENON_ERR_UNKNOWN".as_ptr(),
    }
}

/// Describes the calling thread's last failure, or returns an empty string. A call that succeeds
/// leaves it alone. The wording may change in any release.
///
/// Ownership: the string is valid until this thread's next failure, or its exit.
/// Threads: read it on the thread that failed. A task that cannot stay there uses tenon_call().
/// Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_last_error_message() -> *const c_char {
    last_message()
}

/// Returns the errno or driver code behind the calling thread's last failure, or 0 if it had none.
///
/// Ownership: nothing changes hands.
/// Threads: as for tenon_last_error_message().
/// Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_last_error_native() -> i32 {
    last_native()
}

/// A copy of what a thread knows about one failure.
#[repr(C)]
pub struct tenon_error_info {
    /// As from tenon_last_error_native().
    pub native: i32,
    /// As from tenon_last_error_message().
    pub message: [c_char; 1024],
}

/// Calls `function` and returns its status. If that is a failure, it also fills `out_error`, so a
/// task gets its own call's error whichever thread it runs on next. Success leaves that untouched.
///
/// `function` is the address of any function of Tenon's that returns a status. `arguments` has its
/// `count` arguments in order, each widened to 64 bits. No function has more than 8.
///
/// Ownership: as for `function`.
/// Threads: as for `function`.
/// Errors: those of `function`, and TENON_ERR_UNSUPPORTED except on x86-64 and arm64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_call(
    function: *const c_void,
    arguments: *const u64,
    count: usize,
    out_error: *mut tenon_error_info,
) -> tenon_status {
    type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> tenon_status;
    let mut words = [0; 8];
    let mut status = boundary(|| {
        // RISC-V, for one, has the caller extend an unsigned 32-bit argument by its top bit.
        let is_known = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
        ensure!(is_known, Unsupported, "tenon_call needs x86-64 or arm64");
        ensure!(!function.is_null(), InvalidArgument, "function is NULL");
        ensure!(!out_error.is_null(), InvalidArgument, "out_error is NULL");
        let most = words.len();
        ensure!(count <= most, InvalidArgument, "count is {count}; the most is {most}");
        // SAFETY: the pointer is NULL or valid.
        words[..count].copy_from_slice(unsafe { read_array(arguments, count, "arguments") }?);
        Ok(())
    });
    if status == TENON_OK {
        let [a, b, c, d, e, f, g, h] = words;
        // SAFETY: every function takes only integers and pointers, as tests/abi.py checks. Both
        // processors pass the first eight in a register or a word of their own, and the caller
        // removes them, so a function ignores the bits and the arguments that it does not have.
        status =
            unsafe { mem::transmute::<*const c_void, Function>(function)(a, b, c, d, e, f, g, h) };
    }
    if status != TENON_OK && !out_error.is_null() {
        // SAFETY: the output is valid, though it may be misaligned. A message fits its field.
        unsafe {
            let message = CStr::from_ptr(last_message()).to_bytes_with_nul();
            (&raw mut (*out_error).native).write_unaligned(last_native());
            (&raw mut (*out_error).message).cast::<u8>().copy_from(message.as_ptr(), message.len());
        }
    }
    status
}

const _: () = assert!(size_of::<tenon_error_info>() == size_of::<i32>() + MAX_MESSAGE_SIZE);

/// Sets the process's log callback, which receives the failures and warnings that no call can
/// return. Without one, or with NULL, they are dropped: Tenon never prints.
///
/// Ownership: `user_data` is borrowed until the callback has been replaced and has returned.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_set_log_callback(
    callback: tenon_log_fn,
    user_data: *mut c_void,
    destroy: tenon_destroy_fn,
) -> tenon_status {
    let install = |data: Arc<UserData>| {
        log::set_sink(callback.map(|callback| -> log::Sink {
            Arc::new(move |level, message| {
                let level = match level {
                    Level::Error => TENON_LOG_ERROR,
                    Level::Warning => TENON_LOG_WARNING,
                };
                let mut text = [0; MAX_LOG_SIZE];
                write_text(&mut text, message);
                let length = message.len().min(MAX_LOG_SIZE - size_of::<char>());
                text[..length]
                    .iter_mut()
                    .filter(|it| **it == 0)
                    .for_each(|it| *it = b' ' as c_char);
                // SAFETY: the caller keeps the callback and its data valid until `destroy`.
                unsafe { callback(data.pointer(), level, text.as_ptr()) };
            })
        }));
        Ok(())
    };
    // SAFETY: the header states when `destroy` runs.
    boundary(|| unsafe { UserData::adopt(user_data, destroy, install) })
}

/// Lists the handles that have not been released, to find leaks.
///
/// Ownership: no handle changes hands.
/// Threads: any. Handles that other threads make or release meanwhile may or may not appear.
/// Errors: TENON_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_list_handles(
    out_handles: *mut tenon_handle_info,
    capacity: usize,
    out_count: *mut usize,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let out = unsafe { OutArray::new(out_handles, capacity, out_count, "out_handles") }?;
        let mut list = Vec::new();
        for pin in handles::live() {
            let handle = std::ptr::without_provenance_mut(pin.handle as usize);
            let mut info = tenon_handle_info { handle, kind: [0; 24], label: [0; 128] };
            write_text(&mut info.kind, handles::kind_name(pin.handle));
            write_text(&mut info.label, pin.object().label());
            list.try_reserve(1)?;
            list.push(info);
        }
        out.write(list.into_iter())
    })
}
