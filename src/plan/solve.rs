//! Validates a problem, and passes it to the layer that its features need.

use std::borrow::Cow;

use super::model::problem::{MAX_BYTES, Options, PlanBuffer, Problem, Solution};
use super::shaped::families::{BufferName, Families};
use super::{placement, shaped};
use crate::error::Result;
use crate::fallible::collect;

/// Returns the smallest plan in one arena that was found within the effort.
pub fn solve(problem: &Problem, options: &Options) -> Result<Solution> {
    let name = |index| format!("buffer {index}");
    let problem = &*half_open(problem, &name)?;
    match checked_families(problem, &name)? {
        Some(families) => shaped::solve(&families, options),
        None => placement::solve(problem, options),
    }
}

/// Reports a problem's first fault. `name` gives the name of the buffer at an index, for the
/// message.
pub fn validate(problem: &Problem, name: impl Fn(usize) -> String) -> Result<()> {
    checked_families(&*half_open(problem, &name)?, &name).map(drop)
}

/// Extends each instant buffer to one step of time, because the methods need `lower < upper`.
pub fn half_open<'a>(problem: &'a Problem, name: BufferName) -> Result<Cow<'a, Problem>> {
    fn copy<T: Clone>(items: &[T]) -> Result<Vec<T>> {
        collect(items.len(), items.iter().cloned())
    }
    Problem::check_count(problem.buffers.len())?;
    if !problem.buffers.iter().any(PlanBuffer::is_instant) {
        return Ok(Cow::Borrowed(problem));
    }
    let mut buffers = copy(&problem.buffers)?;
    for (index, buffer) in buffers.iter_mut().enumerate() {
        buffer.upper = buffer.end();
        ensure!(
            !buffer.is_instant(),
            InvalidArgument,
            "{}: it is live only at time {}, which no time follows",
            name(index),
            buffer.lower
        );
    }
    let (pins, gaps, aliases) =
        (copy(&problem.pins)?, copy(&problem.gaps)?, copy(&problem.aliases)?);
    Ok(Cow::Owned(Problem { buffers, pins, gaps, aliases }))
}

/// Validates the problem. Returns its families, or `None` if it has no pins, gaps or aliases.
pub fn checked_families(problem: &Problem, name: BufferName) -> Result<Option<Families>> {
    check_buffers(problem, name)?;
    let plain = problem.pins.is_empty() && problem.gaps.is_empty() && problem.aliases.is_empty();
    (!plain).then(|| Families::new(problem, name)).transpose()
}

pub fn check_buffers(problem: &Problem, name: BufferName) -> Result<()> {
    Problem::check_feature_counts(problem.pins.len(), problem.gaps.len(), problem.aliases.len())?;
    let mut total = 0u64;
    for (index, &PlanBuffer { size, alignment, lower, upper }) in problem.buffers.iter().enumerate()
    {
        ensure!(
            lower <= upper,
            InvalidArgument,
            "{}: the lifetime is reversed: lower {lower} is after upper {upper}",
            name(index)
        );
        total = total.saturating_add(size).saturating_add(alignment.saturating_sub(1));
        ensure!(
            total <= MAX_BYTES,
            InvalidArgument,
            "{}: size {size} with alignment {alignment} overflows: all buffers together may \
                 take {MAX_BYTES} bytes",
            name(index)
        );
    }
    Ok(())
}
