//! The stored samples of the fabric's messages still mean what they did, so ranks of two releases
//! that state the same version understand each other.

#![cfg(part = "fabric")]

use tenon::codec::Reader;
use tenon::fabric::base::{AtomicOperation, Credentials, RankIncarnation};
use tenon::fabric::net::message::Greeting;
use tenon::fabric::net::operation::{OperationHeader, OperationKind, Ticket};
use tenon::fabric::staging::message::{InlineRequest, StagedPiece};

#[test]
fn a_connection_request_is_still_read() {
    let sample = include_bytes!("../data/formats/fabric/v2.greeting");
    let owner = Credentials { rank: 0, incarnation: 90, token: *b"0123456789abcdef" };
    let caller = RankIncarnation { rank: 3, incarnation: 5, started: 7 };
    let greeting = Greeting { caller, epoch: 6, is_bulk: true };
    assert_eq!(Greeting::decode(sample, &owner), Some(greeting));
}

#[test]
fn operations_are_still_read() {
    let sample = include_bytes!("../data/formats/fabric/v2.operations");
    let atomic = |what, sequence| OperationKind::Atomic(what, Ticket { sequence, epoch: 6 });
    let compare_swap = AtomicOperation::CompareSwap { expected: 200, value: 300 };
    let mut reader = Reader::new(sample);
    for (kind, key, offset, size, payload) in [
        (OperationKind::Write, 11, 16, 4, &b"data"[..]),
        (OperationKind::Read, 12, 32, 20, &[]),
        // It carries the first write again.
        (atomic(AtomicOperation::Add(100), 1), 13, 8, 23, &sample[..23]),
        (atomic(AtomicOperation::Swap(200), 2), 13, 8, 0, &[]),
        (atomic(compare_swap, 3), 13, 8, 0, &[]),
    ] {
        let header = OperationHeader { kind, key, offset, size };
        assert_eq!(OperationHeader::decode(&mut reader), Some((header, payload)));
    }
    assert!(reader.rest().is_empty());
}

#[test]
fn an_inline_copy_is_still_read() {
    let sample = include_bytes!("../data/formats/fabric/v1.inline");
    let pieces = vec![StagedPiece { key: 11, offset: 16, size: 4 }];
    assert_eq!(InlineRequest::parse(sample).unwrap(), InlineRequest { pieces, bytes: b"data" });
}
