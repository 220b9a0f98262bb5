//! Turns pins, gaps and aliases into rectangles with ties, which the solver then places.

pub mod families;
mod outline;

use super::model::instance::{Instance, gcd};
use super::model::problem::{Options, PlanBuffer, PlanProgress, Solution};
use super::model::sort::sort_by_key;
use super::model::ties::ItemTie;
use super::placement;
use crate::error::Result;
use crate::fallible::{collect, gather, with_capacity};
use families::{Families, Family};
use outline::ShapePiece;

/// With more families than this, the search may be unable to repair a poor first plan.
const MAX_SMALL_FAMILIES: usize = 1_000;
/// A plan is poor if it exceeds its bound by more than one part in this many.
const POOR_PARTS: u64 = 8;

pub fn solve(families: &Families, options: &Options) -> Result<Solution> {
    if families.all.iter().all(|family| family.pin.is_none()) && families.fill_their_boxes() {
        let solution = placement::solve(&families.boxes()?, options)?;
        return Ok(Solution { offsets: families.buffer_offsets(&solution.offsets)?, ..solution });
    }
    let (pieces, ties) = tied_pieces(families)?;
    let mut instance = Instance::with_ties(&pieces, &ties)?;
    drop(pieces);
    let ends = families.all.iter().map(|family| family.lowest() + family.size);
    instance.lower_bound = ends.fold(instance.lower_bound, u64::max);
    let solution = placement::solve_instance(&instance, options)?;

    let mut first = 0;
    let offsets = families.all.iter().enumerate().map(|(index, family)| {
        let count = family.pieces.len() + usize::from(lacks_its_top(families, index));
        let rise = if count == 0 { 0 } else { solution.offsets[first] - ties[first].least };
        first += count;
        family.lowest() + rise
    });
    let mut offsets = collect(families.all.len(), offsets)?;
    let Solution { mut size, lower_bound, .. } = solution;
    if families.all.len() > MAX_SMALL_FAMILIES && size - lower_bound > lower_bound / POOR_PARTS {
        let boxed = plan_boxes(families)?;
        let ends = families.all.iter().zip(&boxed).map(|(family, at)| at + family.size);
        let boxed_size = ends.fold(0, u64::max);
        if boxed_size < size {
            (offsets, size) = (boxed, boxed_size);
        }
    }
    let best = PlanProgress { size, lower_bound };
    Ok(Solution::new(families.buffer_offsets(&offsets)?, best, options.capacity))
}

/// Returns the families' offsets in a quick plan of their bounding boxes, above all pins. That
/// wastes the gaps, but far less than a skyline that gives up on collisions and stacks the rest.
fn plan_boxes(families: &Families) -> Result<Vec<u64>> {
    let is_settled = |family: &Family| family.pin.is_some() || family.pieces.is_empty();
    let mut boxes = families.boxes()?;
    for (buffer, family) in boxes.buffers.iter_mut().zip(&families.all) {
        // The box has room to align its family wherever it lies.
        buffer.size = if is_settled(family) { 0 } else { family.size + family.modulus - 1 };
        buffer.alignment = 1;
    }
    let plan = placement::solve(&boxes, &Options { quick: true, ..Options::default() })?;
    let pinned = families.all.iter().filter(|family| family.pin.is_some());
    let floor = pinned.map(|family| family.lowest() + family.size).fold(0, u64::max);
    let offsets = families.all.iter().zip(plan.offsets).map(|(family, at)| {
        if is_settled(family) { family.lowest() } else { family.offset_above(floor + at) }
    });
    collect(families.all.len(), offsets)
}

/// Whether a family holds some bytes, but never its last. That byte must lie in the arena too.
fn lacks_its_top(families: &Families, index: usize) -> bool {
    let highest = families.pieces_of(index).iter().map(|piece| piece.top).max();
    highest.is_some_and(|top| top < families.all[index].size)
}

/// Each family's pieces in turn, as plain buffers and their ties. A family that lacks its top gets
/// one more piece of its whole size, at a time when nothing else is live.
fn tied_pieces(families: &Families) -> Result<(Vec<PlanBuffer>, Vec<ItemTie>)> {
    let extra = (0..families.all.len()).filter(|&index| lacks_its_top(families, index)).count();
    // The times may leave no room after them, so their ranks are used if room is needed.
    let ranked = if extra > 0 { &families.pieces[..] } else { &[] };
    let mut times = gather(ranked.iter().flat_map(|piece| [(piece.lower, 0), (piece.upper, 0)]))?;
    sort_by_key(&mut times);
    let rank = |time| match extra {
        0 => time,
        _ => times.partition_point(|&(other, _)| other < time) as u64,
    };
    let count = families.pieces.len() + extra;
    let (mut pieces, mut ties) = (with_capacity(count)?, with_capacity::<ItemTie>(count)?);
    for (index, family) in families.all.iter().enumerate() {
        let (first, &Family { size, modulus, .. }) = (ties.len(), family);
        let own = families.pieces_of(index).iter().map(|&piece| ShapePiece {
            lower: rank(piece.lower),
            upper: rank(piece.upper),
            ..piece
        });
        let alone = (times.len() + index) as u64;
        let whole = ShapePiece { lower: alone, upper: alone + 1, bottom: 0, top: size };
        for piece in own.chain(lacks_its_top(families, index).then_some(whole)) {
            let (least, ShapePiece { lower, upper, .. }) = (family.lowest() + piece.bottom, piece);
            let alignment = gcd(modulus, least);
            pieces.push(PlanBuffer { size: piece.size(), alignment, lower, upper });
            let next = ties.len() as u32 + 1;
            ties.push(ItemTie { next, least, step: modulus, is_pinned: family.pin.is_some() });
        }
        if let Some(last) = ties[first..].last_mut() {
            last.next = first as u32;
        }
    }
    Ok((pieces, ties))
}
