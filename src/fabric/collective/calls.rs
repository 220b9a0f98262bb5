//! The steps of a connect and of a barrier, and how the ranks agree that one has failed.

use std::sync::Arc;

use super::allgather::{Allgather, GatheredFrames, Meeting, StepError};
use super::frame::{CollectiveStep, FrameHeader, HEADER_SIZE, MAX_EXCHANGE_SIZE, Participant};
use super::restarts;
use crate::codec::Writer;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::fabric::blob::{Blob, RANK_BLOB_SIZE, SLICE_BLOB_SIZE};
use crate::fabric::rank::Fabric;
use crate::fabric::resources::RankResources;
use crate::fabric::slices::OldAddresses;
use crate::fallible;

/// How much of a failed rank's message the others get.
const REASON_SIZE: usize = 216;

#[derive(Clone, Copy)]
pub struct CollectiveOptions {
    pub deadline: Deadline,
    /// Whether a new incarnation of a rank may replace one that still runs.
    pub replaces_live_ranks: bool,
}

pub fn barrier(fabric: &Fabric, meeting: Meeting<'_>, options: CollectiveOptions) -> Result<()> {
    run_steps(fabric, meeting, options.deadline, |allgather| {
        let tag =
            fabric.if_reserved(|reserved| restarts::tag(reserved.me.credentials.incarnation))?;
        let mut header = allgather.header(CollectiveStep::Barrier);
        header.slice_count = tag.unwrap_or(0);
        let gathered = allgather.gather(header, &[])?;
        // A rank of another launch must not complete the barrier in place of a live one.
        let is_replaced = |rank: u32, known| {
            let sent = gathered.headers.get(rank as usize).map_or(0, |header| header.slice_count);
            sent != 0 && sent != restarts::tag(known)
        };
        match fabric.if_reserved(Arc::clone)? {
            Some(reserved) if !options.replaces_live_ranks => {
                Ok(restarts::check_ended(&reserved, &allgather.limit, is_replaced)?)
            }
            _ => Ok(()),
        }
    })
}

pub fn connect(fabric: &Fabric, meeting: Meeting<'_>, options: CollectiveOptions) -> Result<()> {
    // It outlasts a new start of the steps, by which time those ranks have been imported.
    let mut new_ranks = Vec::new();
    run_steps(fabric, meeting, options.deadline, |allgather| {
        let exported =
            fabric.reserved().and_then(|reserved| Ok((reserved.export_slices()?, reserved)));
        let slice_count = exported.as_ref().map_or(0, |(slices, _)| slices.len());
        let slice_count = u32::try_from(slice_count).unwrap_or(u32::MAX);
        let header = FrameHeader { slice_count, ..allgather.header(CollectiveStep::Count) };
        let ((slices, reserved), counts) = agree(allgather, header, exported)?;

        let mut body = fallible::filled(0, padded_size(&counts.headers)?)?;
        let (owner, rest) = body.split_at_mut(RANK_BLOB_SIZE);
        owner.copy_from_slice(&reserved.me.encode());
        rest.iter_mut().zip(slices.as_flattened()).for_each(|(to, from)| *to = *from);
        let blobs = allgather.gather(FrameHeader { step: CollectiveStep::Blobs, ..header }, &body);

        // Bytes may be damaged on their way to one rank alone, and the others must hear of it.
        let imported = match blobs {
            Ok(blobs) => check_new_ranks(&reserved, &blobs, allgather, options).and_then(|ranks| {
                fallible::reserve(&mut new_ranks, ranks.len())?;
                new_ranks.extend(ranks);
                import_and_map(&reserved, &blobs, allgather)
            }),
            Err(StepError::Damaged(error)) => Err(error),
            Err(halt) => return Err(halt),
        };
        let outcome =
            agree(allgather, allgather.header(CollectiveStep::Outcome), imported).map(drop);
        if matches!(&outcome, Err(StepError::Failed(error)) if error.kind() == ErrorKind::Mismatch)
        {
            // The new ranks may belong to another launch, which only the rank that refused can
            // tell.
            reserved.peers.remove_ranks(&new_ranks)?;
        }
        outcome
    })
}

/// Runs the steps of a call, and starts them over whenever the ranks turn out to be out of step.
fn run_steps(
    fabric: &Fabric,
    meeting: Meeting<'_>,
    deadline: Deadline,
    mut steps: impl FnMut(&mut Allgather<'_>) -> Result<(), StepError>,
) -> Result<()> {
    let _guard = fabric.lock_collective()?;
    let me = Participant::of(&fabric.config);
    let mut allgather = Allgather::new(me, meeting, fabric.collective_limit(deadline)?)?;
    let error = loop {
        match steps(&mut allgather) {
            Ok(()) => return Ok(()),
            Err(StepError::Failed(error) | StepError::Damaged(error)) => break error,
            Err(StepError::OutOfStep) => match allgather.limit.check() {
                Ok(()) => {}
                Err(error) => break error.context("the ranks are out of step"),
            },
        }
    };
    let is_cancelled = allgather.limit.stop.is_set() && !fabric.is_released();
    ensure!(!is_cancelled, Timeout, "the call was cancelled");
    Err(error)
}

/// Tells every rank whether this one succeeded, and succeeds only if they all did.
fn agree<T>(
    allgather: &mut Allgather<'_>,
    header: FrameHeader,
    mine: Result<T>,
) -> Result<(T, GatheredFrames), StepError> {
    let own_error = mine.as_ref().err();
    let header = FrameHeader { failure: own_error.map(Error::kind), ..header };
    let verdict = allgather.gather(header, &[]).and_then(|gathered| {
        check_no_failure(allgather, &gathered.headers, own_error).map(|()| gathered)
    });
    match (mine, verdict) {
        (_, Err(StepError::OutOfStep)) => Err(StepError::OutOfStep),
        (Err(error), _) => Err(error.context(format_args!("rank {}", allgather.me.rank)).into()),
        (Ok(value), verdict) => Ok((value, verdict?)),
    }
}

/// Gives the error of the lowest rank that failed. Messages travel in a step of their own, which
/// keeps the steps of a successful call small.
fn check_no_failure(
    allgather: &mut Allgather<'_>,
    headers: &[FrameHeader],
    own: Option<&Error>,
) -> Result<(), StepError> {
    let failure = headers.iter().find_map(|header| Some((header.sender.rank, header.failure?)));
    let Some((rank, kind)) = failure else { return Ok(()) };
    let mut reason = [0; REASON_SIZE];
    reason.iter_mut().zip(own.map_or("", Error::message).bytes()).for_each(|(to, from)| *to = from);
    let reasons = match allgather.gather(allgather.header(CollectiveStep::Reason), &reason) {
        // A rank's death may have caused the failure, and its successor is now at the first step.
        Err(StepError::OutOfStep) => return Err(StepError::OutOfStep),
        reasons => reasons.ok(),
    };
    let reason = reasons.as_ref().and_then(|reasons| reasons.bodies().nth(rank as usize));
    let reason = String::from_utf8_lossy(reason.unwrap_or(b"it could not say why"));
    let reason = reason.trim_end_matches('\0');
    Err(Error::new(kind, format_args!("rank {rank} failed: {reason}")).into())
}

/// An allgather moves equal sizes, so every rank sends room for the most slices that any has.
fn padded_size(headers: &[FrameHeader]) -> Result<usize> {
    let busiest =
        headers.iter().map(|header| (header.slice_count as usize, header.sender.rank)).max();
    let (most, rank) = busiest.unwrap_or_default();
    let size = RANK_BLOB_SIZE + most * SLICE_BLOB_SIZE;
    let total = (HEADER_SIZE + size).saturating_mul(headers.len());
    ensure!(
        total <= MAX_EXCHANGE_SIZE,
        LimitExceeded,
        "rank {rank} has {most} slices, so {} ranks would exchange {total} bytes; the most is \
         {MAX_EXCHANGE_SIZE}. Use fewer slices, or exchange their blobs by hand",
        headers.len()
    );
    Ok(size)
}

/// Refuses to replace a live rank unless the options allow it. Gives the ranks not yet imported.
fn check_new_ranks(
    reserved: &RankResources,
    blobs: &GatheredFrames,
    allgather: &Allgather<'_>,
    options: CollectiveOptions,
) -> Result<Vec<u32>> {
    if !options.replaces_live_ranks {
        // The import will report a blob that does not parse.
        restarts::check_ended(reserved, &allgather.limit, |rank, known| {
            let sent = blobs.bodies().nth(rank as usize).and_then(|body| Blob::parse(body).ok());
            sent.is_some_and(|blob| blob.owner.credentials.incarnation != known)
        })?;
    }
    let known = reserved.peers.imported_ranks(|_, _| true)?;
    let is_new = |rank: &u32| *rank != allgather.me.rank && known.binary_search(rank).is_err();
    fallible::gather((0..allgather.me.rank_count).filter(is_new))
}

/// Makes the gathered slices, and no others, this rank's view of its peers.
fn import_and_map(
    reserved: &RankResources,
    blobs: &GatheredFrames,
    allgather: &Allgather<'_>,
) -> Result<()> {
    let (mut owners, mut slices) = (Writer::growing(0), Writer::growing(0));
    for (header, body) in blobs.headers.iter().zip(blobs.bodies()) {
        let (owner, rest) = body.split_at(RANK_BLOB_SIZE);
        let (rank, count) = (header.sender.rank, header.slice_count as usize);
        let used = rest.get(..count * SLICE_BLOB_SIZE);
        let used = used.ok_or_else(|| error!(Corrupt, "rank {rank} sent under {count} slices"))?;
        owners.bytes(owner);
        slices.bytes(used);
    }
    let (owners, slices) = (owners.finish()?, slices.finish()?);
    reserved.peers.import(&owners, RANK_BLOB_SIZE, OldAddresses::ReachSuccessor)?;
    reserved.peers.import(&slices, SLICE_BLOB_SIZE, OldAddresses::ReachSuccessor)?;
    reserved.peers.keep_addresses(|_| true)?;
    reserved.peers.retain(&slices)?;
    reserved.peers.map(&allgather.limit)
}
