//! Sends a message through a channel, with the declarations that bindgen makes from the headers.
//! Statuses, flags and timeouts need no casts. `make check-bindings` runs it.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::{mem, slice};

#[allow(dead_code, non_camel_case_types, non_upper_case_globals)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/tenon.rs"));
}
use sys::*;

/// Call it straight after the call, with no `await` between them: the message is the thread's.
fn check(status: tenon_status) -> Result<(), String> {
    match status {
        TENON_OK => Ok(()),
        // SAFETY: the message is a C string that lasts until this thread's next failure.
        _ => Err(unsafe { CStr::from_ptr(tenon_last_error_message()) }.to_string_lossy().into()),
    }
}

fn main() -> Result<(), String> {
    let text = b"hello from Rust";
    let (mut channel, mut producer, mut consumer) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the structs may be zero, and a slot is used only while it is held, within its size.
    unsafe {
        let desc = tenon_channel_desc {
            struct_size: size_of::<tenon_channel_desc>() as u32,
            flags: TENON_REGION_NAMELESS,
            slot_size: 64,
            lane_count: 1,
            depth: 4,
            ..mem::zeroed()
        };
        check(tenon_channel_create(&desc, &mut channel))?;
        check(tenon_consumer_create(channel, 0, 0, &mut consumer))?;
        check(tenon_producer_create(channel, TENON_ANY_LANE, 0, 0, &mut producer))?;

        let mut message: tenon_message = mem::zeroed();
        assert_eq!(tenon_consumer_receive(consumer, 0, &mut message), TENON_ERR_TIMEOUT);
        check(tenon_producer_acquire(producer, TENON_WAIT_FOREVER, &mut message))?;
        message.data.copy_from(text.as_ptr().cast(), text.len());
        check(tenon_producer_commit(producer, text.len() as u64))?;

        check(tenon_consumer_receive(consumer, TENON_WAIT_FOREVER, &mut message))?;
        let received = slice::from_raw_parts(message.data.cast::<u8>(), message.size as usize);
        assert_eq!(received, text);
        println!("Rust received \"{}\".", received.escape_ascii());
        check(tenon_consumer_finish(consumer, &message))?;

        check(tenon_producer_release(producer))?;
        check(tenon_consumer_release(consumer))?;
        check(tenon_channel_release(channel))
    }
}
