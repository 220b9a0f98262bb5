//! Finds a stream's timeline by the name that callers know it by.

use std::sync::Arc;

use super::record::StreamName;
use crate::alloc::timeline::Timeline;
use crate::error::Result;

/// Sorted by name. The list is short and rarely changes, so it needs no tree.
#[derive(Default)]
pub struct StreamNames(Vec<(StreamName, Arc<dyn Timeline>)>);

impl StreamNames {
    fn find(&self, name: StreamName) -> Result<usize, usize> {
        self.0.binary_search_by_key(&name, |(name, _)| *name)
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    #[inline]
    pub fn get(&self, name: StreamName) -> Option<Arc<dyn Timeline>> {
        Some(Arc::clone(&self.0[self.find(name).ok()?].1))
    }

    /// Gives the name to `timeline` unless another has it, and returns the one that has it now. A
    /// new name is added only if `prepare` succeeds.
    pub fn add(
        &mut self,
        name: StreamName,
        timeline: &Arc<dyn Timeline>,
        prepare: impl FnOnce() -> Result<()>,
    ) -> Result<Arc<dyn Timeline>> {
        let index = match self.find(name) {
            Ok(known) => return Ok(Arc::clone(&self.0[known].1)),
            Err(index) => index,
        };
        self.0.try_reserve(1)?;
        prepare()?;
        self.0.insert(index, (name, Arc::clone(timeline)));
        Ok(Arc::clone(timeline))
    }

    pub fn remove(&mut self, name: StreamName) -> Option<Arc<dyn Timeline>> {
        Some(self.0.remove(self.find(name).ok()?).1)
    }

    pub fn forget_timeline(&mut self, id: u64) {
        self.0.retain(|(_, timeline)| timeline.id() != id);
    }
}
