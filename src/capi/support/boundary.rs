//! The one place where results and panics become statuses.

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_char;
use std::panic::{self, AssertUnwindSafe};

use super::write_text;
use crate::error::{Error, Result};
use crate::sys::thread::{RunningCall, has_locals};

/// With its terminator. A longer message is cut short.
pub const MAX_MESSAGE_SIZE: usize = 1024;

// Neither has a destructor, so both still work in `atexit` handlers and static destructors.
thread_local! {
    static MESSAGE: UnsafeCell<[c_char; MAX_MESSAGE_SIZE]> =
        const { UnsafeCell::new([0; MAX_MESSAGE_SIZE]) };
    static NATIVE: Cell<i32> = const { Cell::new(0) };
}

/// Runs the body of an exported function, and returns its `tenon_status`.
#[inline(always)]
pub fn boundary(body: impl FnOnce() -> Result<()>) -> i32 {
    let Some(_call) = RunningCall::begin() else { return report_killed_call() };
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => report(error),
        Err(payload) => report_panic(payload),
    }
}

#[cold]
fn report(error: Error) -> i32 {
    if has_locals() {
        // SAFETY: the array is this thread's, and Rust holds no other reference to it.
        MESSAGE.with(|message| write_text(unsafe { &mut *message.get() }, error.message()));
        NATIVE.set(error.native());
    }
    error.kind() as i32
}

#[cold]
fn report_killed_call() -> i32 {
    report(error!(InvalidState, "the process is ending, and has killed a thread inside Tenon"))
}

#[cold]
fn report_panic(payload: Box<dyn Any + Send>) -> i32 {
    let text = payload.downcast_ref::<&str>().copied();
    let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    report(error!(Internal, "a bug in Tenon: {}", text.unwrap_or("unknown panic")))
}

pub fn last_message() -> *const c_char {
    if !has_locals() {
        return c"no host memory is left for this thread's messages".as_ptr();
    }
    MESSAGE.with(|message| message.get().cast_const().cast())
}

pub fn last_native() -> i32 {
    if has_locals() { NATIVE.get() } else { 0 }
}

/// No input is known to cause a panic, so the C suite cannot reach this.
#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_text() {
        let index = std::hint::black_box(3);
        assert_eq!(
            boundary(|| panic!("slot {index} is missing")),
            crate::capi::base::TENON_ERR_INTERNAL
        );
        // SAFETY: the message is a C string of this thread's.
        let message = unsafe { CStr::from_ptr(last_message()) };
        assert_eq!(message, c"a bug in Tenon: slot 3 is missing");
    }
}
