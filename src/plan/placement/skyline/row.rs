//! The sections that are occupied at one height, as disjoint ranges.

use std::ops::Range;

use crate::error::Result;
use crate::fallible::{filled, push};

pub struct Row {
    /// The first level has a bit for each section at which a range starts. Each later level has a
    /// bit for each word of the one before that is not 0.
    levels: Vec<Vec<u64>>,
    /// For each section at which a range starts, its end.
    ends: Vec<u32>,
}

impl Row {
    pub fn new(sections: usize) -> Result<Self> {
        let (mut levels, mut bits) = (Vec::new(), sections.max(2));
        while bits > 1 {
            bits = bits.div_ceil(64);
            push(&mut levels, filled(0, bits)?)?;
        }
        Ok(Self { levels, ends: filled(0, sections)? })
    }

    pub fn clear(&mut self) {
        self.levels.iter_mut().for_each(|words| words.fill(0));
    }

    /// The range must be free.
    pub fn occupy(&mut self, range: Range<u32>) {
        let mut bit = range.start as usize;
        self.ends[bit] = range.end;
        for words in &mut self.levels {
            words[bit / 64] |= 1 << (bit % 64);
            bit /= 64;
        }
    }

    /// Frees the range that starts at `start`.
    pub fn vacate(&mut self, start: u32) {
        let mut bit = start as usize;
        for words in &mut self.levels {
            words[bit / 64] &= !(1 << (bit % 64));
            bit /= 64;
            if words[bit] != 0 {
                break;
            }
        }
    }

    /// The longest free range around a section, if that is free.
    pub fn free_around(&self, section: u32) -> Option<Range<u32>> {
        let start = self.nearest::<false>(section).map_or(0, |start| self.ends[start]);
        let end = || self.nearest::<true>(section).unwrap_or(self.ends.len()) as u32;
        (start <= section).then(|| start..end())
    }

    /// The nearest start of a range from `section` on, or else up to `section`.
    fn nearest<const LATER: bool>(&self, section: u32) -> Option<usize> {
        let pick = |word: u64| if LATER { word.trailing_zeros() } else { word.ilog2() } as usize;
        let mut bit = section as usize;
        for (level, words) in self.levels.iter().enumerate() {
            let mask = if LATER { u64::MAX << (bit % 64) } else { u64::MAX >> (63 - bit % 64) };
            let word = words.get(bit / 64)? & mask;
            if word != 0 {
                let lower = self.levels[..level].iter().rev();
                let found = bit / 64 * 64 + pick(word);
                return Some(lower.fold(found, |bit, words| bit * 64 + pick(words[bit])));
            }
            bit = if LATER { bit / 64 + 1 } else { (bit / 64).checked_sub(1)? };
        }
        None
    }
}
