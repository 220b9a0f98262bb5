//! An accepted footer of a macOS region encodes to the same bytes, and is refused after any damage.
//! The library has this module only on that system, so it is compiled in here.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/sys/unix/shm_open/footer.rs"]
mod footer;

use footer::{Identity, MAX_NAME_LENGTH, SIZE};
use tenon::{codec, error};
use tenon_fuzz::{damaged, padded, seal};

const NAME_LENGTH_AT: usize = 32;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = padded::<SIZE>(input);
    let name_end = NAME_LENGTH_AT + 1 + usize::from(bytes[NAME_LENGTH_AT]);
    seal(&mut bytes, 0..name_end);
    let Some(identity) = Identity::from_footer(&bytes) else { return };
    assert!(identity.name.len() <= MAX_NAME_LENGTH);
    let used = 0..name_end + 8;
    assert_eq!(identity.to_footer().unwrap()[used.clone()], bytes[used.clone()]);
    assert!(Identity::from_footer(&padded(&damaged(&bytes, used))).is_none());
});
