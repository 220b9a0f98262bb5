//! The input's first 24 bytes are the table that a newcomer wants, and the rest is a holder's
//! greeting. That is accepted only if it encodes to the same bytes, and describes that very table.
#![no_main]

use tenon::device::backend::NativeContextId;
use tenon::error::ErrorKind::{Corrupt, Mismatch};
use tenon::table::identity::{TableIdentity, TableName};
use tenon::table::processes::greeting::Greeting;
use tenon_fuzz::accepted;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((wanted, packet)) = input.split_at_checked(Greeting::SIZE) else { return };
    let Some(greeting) = accepted(Greeting::decode(packet), &[Corrupt]) else { return };
    assert_eq!(greeting.encode().unwrap(), packet);

    let Greeting { size, digest } = Greeting::decode(wanted).unwrap();
    let is_accepted_for = |name| {
        let context = NativeContextId { kind: 0, number: 0 };
        let identity = TableIdentity { context, size, name, across_processes: true };
        accepted(greeting.check(&identity), &[Mismatch]).is_some()
    };
    assert_eq!(is_accepted_for(TableName::Digest(digest)), packet == wanted);
    assert_eq!(is_accepted_for(TableName::Key(digest.low)), greeting.size == size);
});
