//! Divides the fabric's addresses into segments, and each segment into one window for each rank.
//!
//! An address is its segment's base + rank * stride + offset.

use std::fmt;
use std::ops::Range;

use crate::error::Result;

pub const MAX_RANKS: u32 = 1 << 16;
/// The most slices that one rank has at a time.
pub const MAX_SLICES: usize = 1 << 16;
/// The unit of windows and allocated slices: a huge page, which is also the unit that GPUs map.
pub const GRANULE: u64 = 2 << 20;
/// The unit in which registered memory takes addresses, whatever the host's page size is.
pub const REGISTERED_GRANULE: u64 = 4 << 10;

const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;
/// Half of a 47-bit address space.
const MAX_SPAN: u64 = 64 * TIB;
const MAX_BASE: u64 = 1 << 56;

/// Where to look for a base, and in what steps. The first range is clear of executables, libraries
/// and AddressSanitizer's shadow. The second suits ThreadSanitizer and 39-bit address spaces.
pub const DEFAULT_BASES: [(Range<u64>, u64); 2] =
    [(24 * TIB..40 * TIB, 64 * GIB), (192 * GIB..256 * GIB, GIB)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    Host = 0,
    Device = 1,
}

impl SegmentKind {
    pub const ALL: [Self; 2] = [Self::Host, Self::Device];

    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.get(code as usize).copied()
    }
}

impl fmt::Display for SegmentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["host", "device"][*self as usize])
    }
}

/// The window that holds an address, and the address's offset in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowOffset {
    pub segment: SegmentKind,
    pub rank: u32,
    pub offset: u64,
}

/// The sizes of a layout, which are known before its base is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayoutSizes {
    rank_count: u32,
    strides: [u64; 2],
}

impl LayoutSizes {
    pub fn new(rank_count: u32, window_sizes: [u64; 2]) -> Result<Self> {
        let [host, device] = window_sizes;
        ensure!(
            (1..=MAX_RANKS).contains(&rank_count),
            InvalidArgument,
            "the rank count, {rank_count}, is not between 1 and {MAX_RANKS}"
        );
        ensure!(host > 0 || device > 0, InvalidArgument, "both window sizes are 0");
        let strides = window_sizes.map(|size| size.min(2 * MAX_SPAN).next_multiple_of(GRANULE));
        ensure!(
            strides[0] + strides[1] <= MAX_SPAN / u64::from(rank_count),
            LimitExceeded,
            "{rank_count} ranks with windows of {host} and {device} bytes need over 64 TiB of \
             addresses"
        );
        Ok(Self { rank_count, strides })
    }

    pub fn rank_count(self) -> u32 {
        self.rank_count
    }

    /// The size of a window in each segment, indexed by `SegmentKind`. It is 0 for an absent one.
    pub fn strides(self) -> [u64; 2] {
        self.strides
    }

    pub fn at(self, base: u64) -> Result<AddressLayout> {
        ensure!(
            (GRANULE..=MAX_BASE).contains(&base) && base.is_multiple_of(GRANULE),
            InvalidArgument,
            "base {base:#x} is not a multiple of {GRANULE} up to {MAX_BASE:#x}"
        );
        let bases = match self.strides {
            [0, _] => [0, base],
            [_, 0] => [base, 0],
            [host, _] => [base, (base + host * u64::from(self.rank_count)).next_multiple_of(GIB)],
        };
        Ok(AddressLayout { sizes: self, bases })
    }
}

/// Where every window is. All ranks of a fabric have the same layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressLayout {
    sizes: LayoutSizes,
    bases: [u64; 2],
}

impl AddressLayout {
    pub fn sizes(&self) -> LayoutSizes {
        self.sizes
    }

    /// The start of each segment, indexed by `SegmentKind`. It is 0 for an absent one.
    pub fn bases(&self) -> [u64; 2] {
        self.bases
    }

    /// The start of the first segment, which is what [`LayoutSizes::at`] was given.
    pub fn base(&self) -> u64 {
        if self.has(SegmentKind::Host) { self.bases[0] } else { self.bases[1] }
    }

    pub fn has(&self, segment: SegmentKind) -> bool {
        self.sizes.strides[segment as usize] > 0
    }

    /// The segment's addresses. The range is empty for an absent segment.
    pub fn segment(&self, segment: SegmentKind) -> Range<u64> {
        let (base, stride) = (self.bases[segment as usize], self.sizes.strides[segment as usize]);
        base..base + stride * u64::from(self.sizes.rank_count)
    }

    /// The rank whose window holds an address.
    #[inline(always)]
    pub fn owner(&self, address: u64) -> Option<u32> {
        let in_segment = |segment: SegmentKind| {
            let distance = address.wrapping_sub(self.bases[segment as usize]);
            let rank = distance.checked_div(self.sizes.strides[segment as usize])?;
            (rank < self.sizes.rank_count.into()).then_some(rank as u32)
        };
        in_segment(SegmentKind::Host).or_else(|| in_segment(SegmentKind::Device))
    }

    pub fn check_rank(&self, rank: u32) -> Result<()> {
        let count = self.sizes.rank_count;
        ensure!(rank < count, InvalidArgument, "rank {rank} is not below the rank count, {count}");
        Ok(())
    }

    pub fn window(&self, segment: SegmentKind, rank: u32) -> Result<Range<u64>> {
        self.check_rank(rank)?;
        ensure!(
            self.has(segment),
            NotFound,
            "it has no {segment} segment: that window's size is 0"
        );
        let stride = self.sizes.strides[segment as usize];
        let start = self.bases[segment as usize] + stride * u64::from(rank);
        Ok(start..start + stride)
    }

    pub fn locate(&self, address: u64) -> Result<WindowOffset> {
        let mut segments = SegmentKind::ALL.into_iter();
        let segment = segments
            .find(|&segment| self.segment(segment).contains(&address))
            .ok_or_else(|| error!(NotFound, "{address:#x} is in no window of the fabric"))?;
        let distance = address - self.bases[segment as usize];
        let stride = self.sizes.strides[segment as usize];
        Ok(WindowOffset { segment, rank: (distance / stride) as u32, offset: distance % stride })
    }

    /// Whether one segment holds all of the range.
    pub fn contains(&self, address: u64, size: u64) -> bool {
        let holds = |range: Range<u64>| range.contains(&address) && size <= range.end - address;
        SegmentKind::ALL.into_iter().any(|segment| holds(self.segment(segment)))
    }

    /// Whether a segment holds any of the range.
    pub fn overlaps(&self, address: u64, size: u64) -> bool {
        let end = address.saturating_add(size);
        let meets = |range: Range<u64>| range.start.max(address) < range.end.min(end);
        SegmentKind::ALL.into_iter().any(|segment| meets(self.segment(segment)))
    }
}
