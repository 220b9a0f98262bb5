//! The handle table: slots with a generation and a count of the calls that are using them.
//!
//! A handle is `generation << 32 | kind << 24 | index`. A slot's state has the same upper 40 bits,
//! then a live bit and the pin count, so one comparison checks generation, kind and liveness. The
//! object is dropped by whoever takes the last pin from a released slot. Slots are never freed.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

use crate::error::Result;
use crate::sys::lock::GlobalLock;
use crate::sys::random;

/// No process has an address this high, so no garbage collector takes a handle for its own memory.
const LEAST_HANDLE: u64 = 1 << 62;
const INDEX_BITS: u32 = 24;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
const LIVE: u64 = 1 << (INDEX_BITS - 1);
const PINS: u64 = LIVE - 1;
const SLOTS_PER_PAGE: usize = 1 << 11;
const SPARE_SLOTS: usize = 128;
const PAGE_COUNT: usize = (1 << INDEX_BITS) / SLOTS_PER_PAGE;

/// What a handle can stand for.
pub trait Object: Any + Send + Sync {
    fn label(&self) -> &str {
        ""
    }

    /// Runs when the handle has been released, to end the calls that are blocked on it.
    fn on_release(&self) {}
}

#[derive(Default)]
pub struct HandleSlot {
    state: AtomicU64,
    /// Written only while the slot is neither live nor pinned.
    object: UnsafeCell<Option<Arc<dyn Object>>>,
    shortcut: AtomicPtr<()>,
}

impl HandleSlot {
    /// Lets a fast path reach its object without a pin. It is never cleared, so it may be stale.
    #[inline(always)]
    pub fn shortcut(&self) -> *mut () {
        self.shortcut.load(Ordering::Acquire)
    }

    pub fn set_shortcut(&self, target: *mut ()) {
        self.shortcut.store(target, Ordering::Release);
    }
}

// SAFETY: `state` decides who may touch `object`, and objects are `Send + Sync`.
unsafe impl Sync for HandleSlot {}

type SlotPage = [HandleSlot; SLOTS_PER_PAGE];

static PAGES: [AtomicPtr<SlotPage>; PAGE_COUNT] =
    [const { AtomicPtr::new(ptr::null_mut()) }; PAGE_COUNT];

static FREE_SLOTS: GlobalLock<FreeSlots> =
    GlobalLock::new(FreeSlots { free: Vec::new(), total: 0 });

/// Whether fewer than `SPARE_SLOTS` may be free.
static IS_LOW: AtomicBool = AtomicBool::new(true);

struct FreeSlots {
    /// Has room for every slot, so that a release never allocates.
    free: Vec<u32>,
    total: usize,
}

impl FreeSlots {
    #[cold]
    fn add_page(&mut self) -> Result<()> {
        let page = PAGES
            .get(self.total / SLOTS_PER_PAGE)
            .ok_or_else(|| error!(LimitExceeded, "all {} handles are in use", self.total))?;
        self.free.try_reserve(self.total + SLOTS_PER_PAGE)?;
        // A random start makes a handle from another copy of the library all but certain to fail.
        let seed = random::bytes().map_or(0, u32::from_ne_bytes);
        let state = LEAST_HANDLE | u64::from(seed >> 2) << 32;
        let mut slots = Vec::new();
        slots.try_reserve_exact(SLOTS_PER_PAGE)?;
        slots.resize_with(SLOTS_PER_PAGE, || HandleSlot {
            state: state.into(),
            ..HandleSlot::default()
        });
        page.store(slots.leak().as_mut_ptr().cast(), Ordering::Release);
        self.free.extend((self.total..self.total + SLOTS_PER_PAGE).rev().map(|index| index as u32));
        self.total += SLOTS_PER_PAGE;
        Ok(())
    }
}

pub fn kind_of(handle: u64) -> u8 {
    (handle >> INDEX_BITS) as u8
}

/// The slot that any value points at, whoever holds it now.
#[inline]
pub fn slot(handle: u64) -> Option<&'static HandleSlot> {
    let index = (handle & INDEX_MASK) as usize;
    let page = PAGES[index / SLOTS_PER_PAGE].load(Ordering::Acquire);
    // SAFETY: a published page is initialised and never freed.
    unsafe { page.as_ref() }.map(|slots| &slots[index % SLOTS_PER_PAGE])
}

/// Adds slots before they are needed. Then [`insert`] does not fail once a call has done its work,
/// unless other threads take all the spare ones meanwhile.
#[inline]
pub fn make_room() -> Result<()> {
    if !IS_LOW.load(Ordering::Relaxed) {
        return Ok(());
    }
    FREE_SLOTS.with(|free_slots| {
        if free_slots.free.len() < SPARE_SLOTS && free_slots.total < PAGE_COUNT * SLOTS_PER_PAGE {
            free_slots.add_page()?;
        }
        IS_LOW.store(false, Ordering::Relaxed);
        Ok(())
    })
}

#[inline]
pub fn insert(kind: u8, object: Arc<dyn Object>) -> Result<u64> {
    let index = FREE_SLOTS.with(|free_slots| {
        if free_slots.free.len() <= SPARE_SLOTS {
            IS_LOW.store(true, Ordering::Relaxed);
        }
        loop {
            match free_slots.free.pop() {
                Some(index) => return Result::<u64>::Ok(index.into()),
                None => free_slots.add_page()?,
            }
        }
    })?;
    let slot = slot(index).expect("a free slot lies in a published page");
    // SAFETY: the slot is free, and the free list gave it to this thread alone.
    unsafe { *slot.object.get() = Some(object) };
    let generation = (slot.state.load(Ordering::Relaxed) >> 32) + 1;
    let tag = generation << 32 | u64::from(kind) << INDEX_BITS;
    slot.state.store(tag | LIVE, Ordering::Release);
    Ok(tag | index)
}

/// Applies `change` to the slot's state if `handle` is live, and returns the state before.
#[inline]
fn update(handle: u64, change: impl Fn(u64) -> u64) -> Option<(&'static HandleSlot, u64)> {
    let slot = slot(handle)?;
    let live = handle & !INDEX_MASK | LIVE;
    let step = |state| (state & !PINS == live).then(|| change(state));
    Some((slot, slot.state.fetch_update(Ordering::AcqRel, Ordering::Relaxed, step).ok()?))
}

#[cfg(part = "fabric")]
#[inline]
pub fn is_live(handle: u64) -> bool {
    let live = handle & !INDEX_MASK | LIVE;
    slot(handle).is_some_and(|slot| slot.state.load(Ordering::Acquire) & !PINS == live)
}

/// Keeps the handle's object alive. The count cannot overflow: a system has fewer threads.
#[inline]
pub fn pin(handle: u64) -> Option<Pin> {
    update(handle, |state| state + 1).map(|(slot, _)| Pin { slot, handle })
}

/// Makes the handle stale and calls `on_release` with its object. Returns false if it was stale.
#[inline]
pub fn release(handle: u64, on_release: impl FnOnce(&dyn Object)) -> bool {
    // A release takes a pin only if other calls have one, which saves two atomic steps.
    let is_shared = |state| state & PINS != 0;
    let end = |state| (state & !LIVE) + u64::from(is_shared(state));
    let Some((slot, before)) = update(handle, end) else { return false };
    if is_shared(before) {
        on_release(&**Pin { slot, handle }.object());
    } else if let Some(object) = free_slot(slot, handle) {
        on_release(&*object);
    }
    true
}

/// Pins each live handle in turn.
pub fn live() -> impl Iterator<Item = Pin> {
    (0..=INDEX_MASK)
        .map_while(|index| Some(slot(index)?.state.load(Ordering::Relaxed) & !INDEX_MASK | index))
        .filter_map(pin)
}

#[inline]
fn free_slot(slot: &HandleSlot, handle: u64) -> Option<Arc<dyn Object>> {
    // SAFETY: the slot is neither live nor pinned, and only one thread saw it become so.
    let object = unsafe { (*slot.object.get()).take() };
    // A slot whose generation would wrap is retired.
    if handle >> 32 < u32::MAX.into() {
        FREE_SLOTS.with(|free_slots| free_slots.free.push((handle & INDEX_MASK) as u32));
    }
    object
}

pub struct Pin {
    slot: &'static HandleSlot,
    pub handle: u64,
}

impl Pin {
    #[inline]
    pub fn object(&self) -> &Arc<dyn Object> {
        // SAFETY: a slot that was live when pinned keeps its object until the last pin goes.
        unsafe { (*self.slot.object.get()).as_ref().unwrap_unchecked() }
    }
}

impl Drop for Pin {
    #[inline]
    fn drop(&mut self) {
        if self.slot.state.fetch_sub(1, Ordering::AcqRel) & (LIVE | PINS) == 1 {
            drop(free_slot(self.slot, self.handle));
        }
    }
}
