//! What moves the bytes of a piece, which depends on where its two sides are.

use std::mem;
use std::sync::Arc;

use super::request::CopyItem;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fabric::base::{
    Credentials, Direction, Divisible, RemoteAccess, Rounds, WaitLimit, packed,
};
use crate::fabric::resources::RankResources;
use crate::fabric::slices::{RangeMemory, RemoteSlice, ResolvedRange};
use crate::fabric::transport::HostWork;
use crate::fabric::workers::GroupKey;
use crate::fallible;
use crate::sys::copy::racing_copy;

/// The device has two such rounds under way, and a copy may overrun its deadline by both.
const DEVICE_ROUND: u64 = 64 << 20;
/// The size of the buffer between two remote slices.
const RELAY_ROUND: u64 = 8 << 20;
const MAX_PIECES_PER_ROUND: usize = 1024;
/// A part of up to this size never waits for a worker behind larger ones.
const MAX_SMALL_PART: u64 = 1 << 20;

/// A copy, or the part of one, that crosses no slice boundary. It is never empty.
#[derive(Clone, Copy)]
pub struct CopyPiece<'a> {
    to: Location<'a>,
    from: Location<'a>,
    size: u64,
}

#[derive(Clone, Copy)]
struct Location<'a> {
    /// `None` for memory that this process or its device can address.
    remote: Option<&'a RemoteSlice>,
    /// The offset in the remote slice, or else the address in this process.
    position: u64,
    on_device: bool,
}

impl<'a> Location<'a> {
    #[inline]
    fn of(address: u64, range: &'a ResolvedRange) -> Result<Self> {
        let offset = address - range.addresses.start;
        let (remote, position) = match &range.memory {
            RangeMemory::Caller => (None, address),
            RangeMemory::Mapped(mapped) => mapped.check().map(|()| (None, address))?,
            RangeMemory::Own { start, .. } => (None, start + offset),
            RangeMemory::Remote(slice) => (Some(slice), offset),
            RangeMemory::Lost(error) => return Err(error.clone()),
        };
        Ok(Self { remote, position, on_device: range.on_device })
    }
}

impl<'a> CopyPiece<'a> {
    /// The item must lie within both ranges. It fails if either has been lost.
    #[inline]
    pub fn locate(item: CopyItem, to: &'a ResolvedRange, from: &'a ResolvedRange) -> Result<Self> {
        let (to, from) = (Location::of(item.to, to)?, Location::of(item.from, from)?);
        Ok(Self { to, from, size: item.size })
    }

    /// A piece of [`Route::HostTransport`], as an engine takes it.
    pub fn host_access(&self) -> (&'a Credentials, RemoteAccess) {
        let (slice, access, _) = self.for_transport();
        (&slice.connection.peer, access)
    }

    /// The piece as a transport takes it: the remote slice, the access, and whether the local
    /// memory and the remote are a device's.
    #[inline]
    fn for_transport(&self) -> (&'a RemoteSlice, RemoteAccess, [bool; 2]) {
        let (direction, slice, here, there) = match (self.to.remote, self.from.remote) {
            (Some(slice), _) => (Direction::Write, slice, self.from, self.to),
            (_, Some(slice)) => (Direction::Read, slice, self.to, self.from),
            _ => unreachable!("only a piece with a remote location goes to a transport"),
        };
        let (offset, local) = (there.position, here.position);
        let access = RemoteAccess { direction, key: slice.key, offset, local, size: self.size };
        (slice, access, [here.on_device, there.on_device])
    }
}

impl Divisible for CopyPiece<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn part(&self, skipped: u64, size: u64) -> Self {
        let [to, from] =
            [self.to, self.from].map(|it| Location { position: it.position + skipped, ..it });
        Self { to, from, size }
    }
}

/// What moves a piece's bytes. The pieces of a batch that have equal routes run together.
///
/// Each pair describes the destination and then the source. A peer is identified by the address of
/// its connection, and this process by 0. With an `Option` there, the optimiser's comparison would
/// branch on unset bytes, which Valgrind reports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// Both locations are host memory that this process can address.
    Processor,
    /// Both are host memory and one is remote. The transport serves all its peers in one call.
    HostTransport { transport: usize },
    /// Neither is remote, and one or both are device memory.
    Device,
    /// One is remote, and one or both are device memory.
    DeviceTransport { peers: [usize; 2], on_device: [bool; 2] },
    /// Both are remote, so the bytes pass through a buffer here.
    Relay { peers: [usize; 2], on_device: [bool; 2] },
}

impl Route {
    #[inline]
    pub fn of(&CopyPiece { to, from, .. }: &CopyPiece<'_>) -> Self {
        let peer = |slice: &RemoteSlice| Arc::as_ptr(&slice.connection).addr();
        let peers = || [to.remote.map_or(0, peer), from.remote.map_or(0, peer)];
        let on_device = [to.on_device, from.on_device];
        match (to.remote, from.remote, to.on_device || from.on_device) {
            (None, None, false) => Self::Processor,
            (None, None, true) => Self::Device,
            (Some(_), Some(_), _) => Self::Relay { peers: peers(), on_device },
            (Some(slice), _, false) | (_, Some(slice), false) => {
                Self::HostTransport { transport: slice.connection.transport }
            }
            _ => Self::DeviceTransport { peers: peers(), on_device },
        }
    }

    /// Runs pieces that have this route. Local memory is never touched afterwards.
    pub fn run(
        self,
        rank: &RankResources,
        pieces: &[CopyPiece<'_>],
        limit: &WaitLimit,
    ) -> Result<()> {
        match self {
            _ if pieces.is_empty() => Ok(()),
            Self::Processor => {
                pieces.iter().copied().for_each(copy_with_processor);
                Ok(())
            }
            Self::HostTransport { .. } => copy_host_by_transport(pieces, limit),
            Self::Device => copy_with_device(rank, pieces, limit),
            Self::DeviceTransport { .. } => copy_device_by_transport(pieces, limit),
            Self::Relay { .. } => relay(rank, pieces, limit),
        }
    }

    /// Parts are in one group if the same ranks can stall them, and they are alike in being small
    /// or not. No connection has a tiny address.
    pub fn worker_group(self, size: u64) -> GroupKey {
        let peers = match self {
            Self::Processor => [0, 0],
            Self::Device => [1, 0],
            Self::HostTransport { transport } => [2, transport],
            Self::DeviceTransport { peers, .. } | Self::Relay { peers, .. } => peers,
        };
        (peers, size <= MAX_SMALL_PART)
    }
}

#[inline]
pub fn copy_with_processor(CopyPiece { to, from, size }: CopyPiece<'_>) {
    // SAFETY: each location is either the caller's memory, which the header requires to be valid,
    // or lies in a slice that the piece's `ResolvedRange` keeps mapped.
    unsafe { racing_copy(from.position as *const u8, to.position as *mut u8, size as usize) };
}

fn copy_host_by_transport(pieces: &[CopyPiece<'_>], limit: &WaitLimit) -> Result<()> {
    let engine = pieces[0].for_transport().0.connection.copier.engine();
    let accesses = &mut pieces.iter().map(CopyPiece::host_access);
    engine.run(HostWork { accesses, atomic: None }, limit).map(drop)
}

fn copy_device_by_transport(pieces: &[CopyPiece<'_>], limit: &WaitLimit) -> Result<()> {
    let (slice, _, on_device) = pieces[0].for_transport();
    let accesses = fallible::collect(pieces.len(), pieces.iter().map(|it| it.for_transport().1))?;
    slice.connection.copier.copy_device(&accesses, on_device, limit)
}

fn copy_with_device(
    rank: &RankResources,
    pieces: &[CopyPiece<'_>],
    limit: &WaitLimit,
) -> Result<()> {
    pieces.iter().try_for_each(check_no_hidden_overlap)?;
    rank.streams.with_stream(|stream| {
        let side = |location: Location<'_>| stream.side(location.position, location.on_device);
        let mut rounds = Rounds::new(pieces, DEVICE_ROUND, MAX_PIECES_PER_ROUND);
        let mut previous_round = None;
        while let Some(round) = rounds.next().transpose()? {
            limit.check()?;
            round.iter().try_for_each(|it| stream.copy(side(it.to), side(it.from), it.size))?;
            if !rounds.is_empty()
                && let Some(fence) = mem::replace(&mut previous_round, stream.record()?)
            {
                fence.wait(Deadline::NEVER)?;
            }
        }
        Ok(())
    })
}

/// Reads each round into a buffer, and then writes it. Doing both at once could deadlock, since it
/// would hold one owner's staging buffers while it waited for another's.
fn relay(rank: &RankResources, pieces: &[CopyPiece<'_>], limit: &WaitLimit) -> Result<()> {
    let total = pieces.iter().fold(0, |total: u64, piece| total.saturating_add(piece.size));
    let mut buffer = Vec::<u8>::new();
    buffer.try_reserve_exact(total.min(RELAY_ROUND) as usize)?;
    let start = buffer.as_mut_ptr() as u64;
    let in_buffer = |position| Location { remote: None, position, on_device: false };
    for round in Rounds::new(pieces, RELAY_ROUND, MAX_PIECES_PER_ROUND) {
        let round = round?;
        let buffered = || packed(&round, start).map(|(piece, at)| (piece, in_buffer(at)));
        let reads = fallible::gather(buffered().map(|(piece, to)| CopyPiece { to, ..piece }))?;
        Route::of(&reads[0]).run(rank, &reads, limit)?;
        let writes = fallible::gather(buffered().map(|(piece, from)| CopyPiece { from, ..piece }))?;
        Route::of(&writes[0]).run(rank, &writes, limit)?;
    }
    Ok(())
}

/// Refuses local locations that overlap. The caller's addresses do not show that when one of them
/// is in a registered slice, and the other points to the memory that was registered.
pub fn check_no_hidden_overlap(&CopyPiece { to, from, size }: &CopyPiece<'_>) -> Result<()> {
    let is_same_memory = to.remote.or(from.remote).is_none() && to.on_device == from.on_device;
    let (to, from) = (to.position, from.position);
    ensure!(
        !is_same_memory || to == from || to.abs_diff(from) >= size,
        InvalidArgument,
        "the {size} bytes at {to:#x} and at {from:#x} overlap, through a registered slice"
    );
    Ok(())
}
