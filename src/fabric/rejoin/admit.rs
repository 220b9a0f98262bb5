//! Imports and maps the ranks that announcements describe, once they have shown that they run.

use std::path::Path;
use std::time::Duration;

use super::duplicate::{DuplicateCheck, is_absence};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::fabric::base::{WaitLimit, name_ranks};
use crate::fabric::blob::{Announcement, RankRecord, SLICE_BLOB_SIZE};
use crate::fabric::collective::files::{FileRole, MeetingFiles};
use crate::fabric::collective::frame::Participant;
use crate::fabric::rank::Fabric;
use crate::fabric::resources::RankResources;
use crate::fabric::slices::OldAddresses;
use crate::fallible;

/// A rank that does not answer gets this long at first, and twice as long in each later round. So
/// it holds up neither the other ranks nor its own successor.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);
const MAX_PATIENCE: Duration = Duration::from_secs(4);
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct AdmitOptions {
    pub deadline: Deadline,
    /// Whether a new incarnation of a rank may replace one that still runs.
    pub replaces_live_ranks: bool,
    pub old_addresses: OldAddresses,
}

/// Why a rank was not admitted.
enum AdmitError {
    /// A later try, or a later announcement, may succeed.
    NotYet(Error),
    Failed(Error),
}

impl From<Error> for AdmitError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl AdmitError {
    fn unless_own_failure(error: Error) -> Self {
        if is_absence(error.kind()) { Self::NotYet(error) } else { Self::Failed(error) }
    }
}

struct AwaitedRank {
    rank: u32,
    patience: Duration,
    /// Why the last try did not admit it.
    cause: Option<Error>,
}

pub fn admit_message(fabric: &Fabric, message: &[u8], options: AdmitOptions) -> Result<()> {
    let reserved = fabric.reserved()?;
    let announcement = Announcement::parse(message).map_err(|it| it.context("the announcement"))?;
    reserved.peers.check_importable(&announcement.owner)?;
    let limit = fabric.limit(options.deadline);
    admit(&reserved, &announcement, options, &limit).map_err(|error| {
        let (AdmitError::NotYet(error) | AdmitError::Failed(error)) = error;
        error.context(format_args!("rank {}", announcement.owner.credentials.rank))
    })
}

/// Waits for each of `ranks`, or with `None` for all.
pub fn admit_from_directory(
    fabric: &Fabric,
    directory: &Path,
    ranks: Option<&[u32]>,
    options: AdmitOptions,
) -> Result<()> {
    let reserved = fabric.reserved()?;
    let mut awaited = awaited_ranks(&reserved.me, ranks)?;
    let files = MeetingFiles::new(directory, Participant::of(&fabric.config))?;
    let limit = fabric.limit(options.deadline);
    let mut backoff = limit.backoff().between(MIN_PAUSE, MAX_PAUSE);
    let (mut duplicate_check, mut status) = (DuplicateCheck::default(), Ok(()));
    loop {
        // Another process may take this rank's file while the call waits.
        if !options.replaces_live_ranks {
            duplicate_check.run(&reserved, &files, &limit)?;
        }
        awaited.retain_mut(|it| match it.try_admit(&reserved, &files, options, &limit) {
            Ok(is_admitted) => !is_admitted,
            Err(error) => {
                if status.is_ok() {
                    status = Err(error.context(format_args!("rank {}", it.rank)));
                }
                false
            }
        });
        limit.check_not_stopped()?;
        if awaited.is_empty() || status.is_err() {
            return status;
        }
        if !backoff.pause() {
            return Err(explain_timeout(&awaited, &files));
        }
    }
}

fn awaited_ranks(me: &RankRecord, named: Option<&[u32]>) -> Result<Vec<AwaitedRank>> {
    let all = 0..if named.is_some() { 0 } else { me.layout.sizes().rank_count() };
    let named = named.unwrap_or_default();
    named.iter().try_for_each(|&rank| me.layout.check_rank(rank))?;
    let others = all.chain(named.iter().copied()).filter(|&rank| rank != me.credentials.rank);
    fallible::gather(others.map(|rank| AwaitedRank { rank, patience: FIRST_PATIENCE, cause: None }))
}

fn explain_timeout(awaited: &[AwaitedRank], files: &MeetingFiles) -> Error {
    let ranks = name_ranks(awaited.iter().map(|it| it.rank));
    let AwaitedRank { rank, cause, .. } = &awaited[0];
    let path = files.path(FileRole::Announcement(*rank));
    let cause = cause.as_ref().map_or("it has not announced itself", Error::message);
    error!(Timeout, "the timeout passed: {ranks} did not come; rank {rank}, in {path:?}: {cause}")
}

impl AwaitedRank {
    /// Gives false if the rank is worth another try.
    fn try_admit(
        &mut self,
        reserved: &RankResources,
        files: &MeetingFiles,
        options: AdmitOptions,
        limit: &WaitLimit,
    ) -> Result<bool> {
        fallible::check_heap()?;
        let attempt = limit.with_timeout(self.patience.min(limit.deadline.remaining()));
        let outcome = match files.inspect(FileRole::Announcement(self.rank), None) {
            Ok(None) => return Ok(false),
            Ok(Some(file)) => self
                .parse(&file.contents)
                .map_err(AdmitError::unless_own_failure)
                .and_then(|announcement| admit(reserved, &announcement, options, &attempt)),
            Err(error) if error.kind() == ErrorKind::Corrupt => Err(AdmitError::NotYet(error)),
            Err(error) => return Err(error),
        };
        match outcome {
            Ok(()) => Ok(true),
            Err(AdmitError::Failed(error)) => Err(error),
            Err(AdmitError::NotYet(cause)) => {
                if attempt.deadline.has_passed() {
                    self.patience = MAX_PATIENCE.min(self.patience * 2);
                }
                // A try that the call's deadline cut short explains less than the one before it.
                if self.cause.is_none() || !limit.deadline.has_passed() {
                    self.cause = Some(cause);
                }
                Ok(false)
            }
        }
    }

    fn parse<'a>(&self, contents: &'a [u8]) -> Result<Announcement<'a>> {
        let announcement = Announcement::parse(contents)?;
        let announced = announcement.owner.credentials.rank;
        ensure!(announced == self.rank, Corrupt, "its file holds rank {announced}'s announcement");
        Ok(announcement)
    }
}

fn admit(
    reserved: &RankResources,
    announcement: &Announcement<'_>,
    options: AdmitOptions,
    limit: &WaitLimit,
) -> Result<(), AdmitError> {
    let (peers, owner) = (&reserved.peers, &announcement.owner);
    // No connection could show that a skipped rank runs, and no copy needs it.
    if *owner == reserved.me || reserved.me.role.skips(owner.role) {
        return Ok(());
    }
    let check_runs = || {
        peers.probe_record(owner, limit).map_err(|error| {
            AdmitError::unless_own_failure(error.context("the announced process does not answer"))
        })
    };
    // On the network a rank that refuses this one does not answer it. On one host it does.
    if check_runs()?.forbid_copies() {
        return Err(AdmitError::NotYet(error!(
            PeerLost,
            "it refuses this rank's copies until it admits this rank, because it has met a later \
             process with the same number"
        )));
    }
    if !options.replaces_live_ranks {
        check_predecessor_ended(reserved, owner, limit)?;
    }
    peers.import(announcement.blobs, SLICE_BLOB_SIZE, options.old_addresses)?;
    if options.old_addresses == OldAddresses::ReachSuccessor {
        peers.keep_addresses(|record| record == owner)?;
    }
    peers.drop_freed(owner, |serial| announcement.says_freed(serial))?;
    match peers.map_rank(owner.credentials.rank, limit) {
        Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Busy) => {
            Err(AdmitError::NotYet(error))
        }
        Err(error) if error.kind() == ErrorKind::PeerLost => Err(AdmitError::NotYet(error)),
        // A rank that died just before the import looks like one that no transport reaches.
        Err(error) => check_runs().and(Err(error.into())),
        Ok(()) => Ok(()),
    }
}

/// Fails if this rank has imported another incarnation of `owner`'s rank, which may still run.
fn check_predecessor_ended(
    reserved: &RankResources,
    owner: &RankRecord,
    limit: &WaitLimit,
) -> Result<(), AdmitError> {
    const ADVICE: &str = "end it first, or pass TENON_REJOIN_REPLACE";
    let (peers, rank) = (&reserved.peers, owner.credentials.rank);
    if peers.incarnation(rank)?.is_none_or(|known| known == owner.credentials.incarnation) {
        return Ok(());
    }
    match peers.has_ended(rank, limit) {
        Ok(true) => Ok(()),
        Ok(false) => Err(error!(
            Mismatch,
            "another process was announced, but the imported one still runs; {ADVICE}"
        )
        .into()),
        Err(error) if error.kind() == ErrorKind::Timeout => Err(AdmitError::NotYet(error!(
            Timeout,
            "another process was announced, but the imported one may still run; {ADVICE}"
        ))),
        Err(error) => Err(error.into()),
    }
}
