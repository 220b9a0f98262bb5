//! Records which graph captures never run together, and so may share memory.

use crate::error::Result;
use crate::fallible;

struct Member {
    capture: u64,
    group: u64,
    is_dropped: bool,
}

/// The members of all groups, in the order in which they joined.
#[derive(Default)]
pub struct CaptureGroups(Vec<Member>);

impl CaptureGroups {
    fn group_of(&self, capture: u64) -> Option<u64> {
        self.0.iter().rfind(|member| member.capture == capture).map(|member| member.group)
    }

    fn members(&self, group: Option<u64>) -> impl Iterator<Item = &Member> {
        self.0.iter().filter(move |member| Some(member.group) == group)
    }

    pub fn contains(&self, capture: u64) -> bool {
        self.group_of(capture).is_some()
    }

    /// Returns false if the capture was a member already.
    pub fn add(&mut self, capture: u64, group: u64) -> Result<bool> {
        if let Some(known) = self.group_of(capture) {
            ensure!(known == group, InvalidState, "capture {capture} is already in group {known}");
            return Ok(false);
        }
        fallible::push(&mut self.0, Member { capture, group, is_dropped: false }).map(|()| true)
    }

    /// The captures whose frees `capture` may reuse, sorted. Memory passes only to later members, so
    /// it can never come back to a parallel branch of the graph that freed it.
    pub fn earlier_than(&self, capture: u64) -> Result<Vec<u64>> {
        let members = self.members(self.group_of(capture)).map(|member| member.capture);
        let mut earlier = fallible::gather(members.take_while(|&other| other != capture))?;
        earlier.sort_unstable();
        Ok(earlier)
    }

    /// Notes that one graph is gone, or all. Gives a test for the captures that end with that. Any
    /// member may use what another has freed, so the members of a group end together.
    pub fn drop_capture(&mut self, only: Option<u64>) -> impl Fn(u64) -> bool {
        for member in &mut self.0 {
            member.is_dropped |= only.is_none_or(|only| only == member.capture);
        }
        let group = only.and_then(|only| self.group_of(only));
        let (is_gone, groups) = (self.members(group).all(|member| member.is_dropped), &*self);
        move |capture| match group {
            Some(_) => is_gone && groups.group_of(capture) == group,
            None => only.is_none_or(|only| only == capture),
        }
    }

    /// Forgets the group of that capture if all its members have been dropped, or every group.
    pub fn forget_if_gone(&mut self, only: Option<u64>) {
        let Some(only) = only else { return self.0.clear() };
        let group = self.group_of(only);
        if self.members(group).all(|member| member.is_dropped) {
            self.0.retain(|member| Some(member.group) != group);
        }
    }
}
