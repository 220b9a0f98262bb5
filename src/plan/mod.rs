//! The solver, which gives buffers with known lifetimes their offsets in one small arena.
//!
//! [`solve`] is the entry. `shaped` turns pins, gaps and aliases into rectangles of time and bytes
//! that are tied together, `placement` places rectangles in one arena, `blocks` divides them among
//! several, and `model` holds the types that all use.
//!
//! Equal input gives equal offsets on every machine: effort is counted in work, and the only
//! floating-point operations are those that IEEE 754 rounds exactly (`+ - * /` and `sqrt`).
//!
//! For the same reason, no method may depend on the order of a hash table or of ties in an unstable
//! sort. A method charges the budget about one step for a nanosecond's work, and draws random
//! numbers from its run alone.
//!
//! Memory is linear in the number of buffers, however many are live together. The search adds at
//! most about 150 MB.

#![forbid(unsafe_code)]

mod blocks;
mod model;
mod placement;
mod shaped;
mod solve;

pub use blocks::{solve, validate_blocks};
pub use model::problem::{
    Alias, DEFAULT_EFFORT, Fit, Gap, MAX_BUFFERS, MAX_BYTES, Observer, Options, PlanBuffer,
    PlanPin, PlanProgress, Problem, Solution,
};
pub use model::rng;
pub use solve::validate;
