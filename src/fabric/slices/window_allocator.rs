//! Records which addresses in this rank's windows are taken, and places new slices.
//!
//! A slice's address depends only on the order of this rank's own calls, so that ranks which make
//! the same calls get the same offsets. Freed slices therefore play no part in the choice.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::alloc::RangeSet;
use crate::error::Result;
use crate::fabric::base::{GRANULE, MAX_SLICES, REGISTERED_GRANULE, SegmentKind};

/// The end of a window that a slice is placed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowEnd {
    /// For allocated slices.
    Bottom,
    /// For registered slices, so that they do not change the offsets of allocated ones.
    Top,
}

/// `T` is what the caller stores for a live slice.
pub struct WindowAllocator<T> {
    /// Keyed by start address. The claims never overlap.
    claims: BTreeMap<u64, AddressClaim<T>>,
    live_count: usize,
    /// Indexed by `SegmentKind`.
    windows: [OwnWindow; 2],
}

struct AddressClaim<T> {
    end: u64,
    segment: SegmentKind,
    serial: u64,
    /// `None` once the slice is freed. The claim stays while other ranks may map the slice.
    live: Option<T>,
}

struct OwnWindow {
    /// The addresses that no live slice has.
    free: RangeSet,
    /// No allocated slice has ever been above this address, so no other rank maps anything there.
    fresh_start: u64,
}

impl<T> Default for WindowAllocator<T> {
    fn default() -> Self {
        Self::new(Default::default())
    }
}

impl<T> WindowAllocator<T> {
    /// The window of an absent segment is empty.
    pub fn new(windows: [Range<u64>; 2]) -> Self {
        let window = |range: Range<u64>| OwnWindow { fresh_start: range.start, free: range.into() };
        Self { claims: BTreeMap::new(), live_count: 0, windows: windows.map(window) }
    }

    pub fn live_count(&self) -> usize {
        self.live_count
    }

    /// The live slices, in order of address.
    pub fn live(&self) -> impl Iterator<Item = &T> {
        self.claims.values().filter_map(|claim| claim.live.as_ref())
    }

    #[inline]
    pub fn live_at(&self, address: u64) -> Option<&T> {
        let (_, claim) = self.claims.range(..=address).next_back()?;
        claim.live.as_ref().filter(|_| address < claim.end)
    }

    /// The address and serial number of each freed slice that overlaps `range`, highest first.
    pub fn freed_in(&self, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
        let below_end = self.claims.range(..range.end).rev();
        let overlapping = below_end.take_while(move |(_, claim)| claim.end > range.start);
        overlapping.filter(|(_, claim)| claim.live.is_none()).map(|(&at, claim)| (at, claim.serial))
    }

    /// Finds the addresses for a new slice. Nothing changes until [`Self::insert`].
    pub fn choose(&self, segment: SegmentKind, size: u64, from: WindowEnd) -> Result<Range<u64>> {
        ensure!(size > 0, InvalidArgument, "a slice cannot have 0 bytes");
        ensure!(
            self.live_count < MAX_SLICES,
            LimitExceeded,
            "a rank has at most {MAX_SLICES} slices"
        );
        let OwnWindow { free, fresh_start } = &self.windows[segment as usize];
        let found = match from {
            WindowEnd::Bottom => size.checked_next_multiple_of(GRANULE).and_then(|size| {
                let fit = |gap: Range<u64>| {
                    let start = gap.start.next_multiple_of(GRANULE);
                    (gap.end.checked_sub(size)? >= start).then(|| start..start + size)
                };
                free.within(*fresh_start..u64::MAX).chain(free.iter()).find_map(fit)
            }),
            // Freed addresses count at once, or short registrations would use up the window.
            WindowEnd::Top => size.checked_next_multiple_of(REGISTERED_GRANULE).and_then(|size| {
                let highest = free.iter().rfind(|gap| gap.end - gap.start >= size);
                highest.map(|gap| gap.end - size..gap.end)
            }),
        };
        found.ok_or_else(|| {
            let largest = free.iter().map(|gap| gap.end - gap.start).max().unwrap_or(0);
            error!(
                LimitExceeded,
                "the {segment} window has no room for {size} bytes; its largest free part has \
                 {largest}"
            )
        })
    }

    /// Claims a range from [`Self::choose`]. It replaces the freed slices there, which the caller
    /// has waited for.
    pub fn insert(
        &mut self,
        segment: SegmentKind,
        range: Range<u64>,
        from: WindowEnd,
        serial: u64,
        slice: T,
    ) {
        while let Some((address, _)) = { self.freed_in(range.clone()).next() } {
            self.claims.remove(&address);
        }
        let claim = AddressClaim { end: range.end, segment, serial, live: Some(slice) };
        self.claims.insert(range.start, claim);
        self.live_count += 1;
        let window = &mut self.windows[segment as usize];
        if from == WindowEnd::Bottom {
            window.fresh_start = window.fresh_start.max(range.end);
        }
        window.free.remove(range);
    }

    /// Frees the live slice that starts at `address`. `is_mapped` says whether another rank maps
    /// the slice with a given serial number.
    pub fn free(&mut self, address: u64, is_mapped: impl Fn(u64) -> bool) {
        let Some(claim) = self.claims.get_mut(&address) else { return };
        claim.live = None;
        self.live_count -= 1;
        self.windows[claim.segment as usize].free.insert(address..claim.end);
        if !is_mapped(claim.serial) {
            self.claims.remove(&address);
        } else if self.claims.len() > 2 * self.live_count {
            // This visits every claim, so it waits until most of them are freed ones.
            self.claims.retain(|_, claim| claim.live.is_some() || is_mapped(claim.serial));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use xxhash_rust::xxh3::xxh3_64;

    const HOST: SegmentKind = SegmentKind::Host;

    fn table(granules: u64) -> WindowAllocator<()> {
        WindowAllocator::new([GRANULE..(granules + 1) * GRANULE, 0..0])
    }

    #[test]
    fn a_freed_slice_keeps_its_claim_only_while_it_is_mapped() {
        let mut table = table(2);
        for serial in [1, 2] {
            let range = table.choose(HOST, 1, WindowEnd::Bottom).unwrap();
            table.insert(HOST, range, WindowEnd::Bottom, serial, ());
        }
        table.free(GRANULE, |_| true);
        table.free(2 * GRANULE, |serial| serial == 1);
        assert!(table.live_at(GRANULE).is_none());
        let range = table.choose(HOST, 2 * GRANULE, WindowEnd::Bottom).unwrap();
        assert_eq!(table.freed_in(range.clone()).collect::<Vec<_>>(), [(GRANULE, 1)]);
        table.insert(HOST, range, WindowEnd::Bottom, 3, ());
        assert_eq!((table.claims.len(), table.live_at(2 * GRANULE)), (1, Some(&())));
    }

    /// The search passes a hole near the top, which is too small for the later slices.
    #[test]
    fn placing_a_slice_does_not_visit_the_live_ones() {
        let (mut table, start) = (table(1024), Instant::now());
        for serial in 0..MAX_SLICES as u64 {
            let size = if serial == 0 { 1 } else { 2 * REGISTERED_GRANULE };
            let range = table.choose(HOST, size, WindowEnd::Top).unwrap();
            table.insert(HOST, range, WindowEnd::Top, serial, ());
            if serial == 1 {
                table.free(1025 * GRANULE - REGISTERED_GRANULE, |_| false);
            }
            assert!(start.elapsed().as_secs() < 20, "only {serial} slices were placed");
        }
    }

    /// The model tries every address, and knows nothing of freed slices or of where to start.
    #[test]
    fn slices_go_where_a_search_of_every_address_puts_them() {
        let (start, end) = (GRANULE, 7 * GRANULE);
        let (mut table, mut live, mut fresh_start) = (table(6), Vec::<Range<u64>>::new(), start);
        for step in 0..3000 {
            let random = xxh3_64(format!("{step}").as_bytes());
            if random % 5 < 2 && !live.is_empty() {
                let freed = live.swap_remove((random >> 8) as usize % live.len());
                table.free(freed.start, |serial| serial % 3 > 0);
                continue;
            }
            let (from, unit, units) = match random & 64 {
                0 => (WindowEnd::Bottom, GRANULE, 1 + (random >> 8) % 2),
                _ => (WindowEnd::Top, REGISTERED_GRANULE, 1 << ((random >> 8) % 10)),
            };
            let size = unit * units;
            let is_free = |at: &u64| live.iter().all(|it| it.end <= *at || at + size <= it.start);
            let mut free = (start / unit..=(end - size) / unit).map(|it| it * unit).filter(is_free);
            let expected = match from {
                WindowEnd::Bottom => free.clone().find(|&at| at >= fresh_start).or(free.next()),
                WindowEnd::Top => free.next_back(),
            };
            let chosen = table.choose(HOST, size - 1, from).ok();
            assert_eq!(chosen, expected.map(|at| at..at + size), "step {step}");
            let Some(range) = chosen else { continue };
            if from == WindowEnd::Bottom {
                fresh_start = fresh_start.max(range.end);
            }
            table.insert(HOST, range.clone(), from, step, ());
            live.push(range);
        }
    }
}
