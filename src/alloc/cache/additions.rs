//! The named chunks that one source has stored.

use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::sync::Arc;

use super::duplicates::{Duplicate, DuplicateFinder};
use super::files::CacheFiles;
use super::inspect::{DataChecks, file_holds};
use super::manifest::{self, DataFile, FileExtent, MAX_CHUNKS, Manifest, NamedChunk};
use super::named::{ChunkContent, StoredChunk, map, name_is_taken};
use super::unsealed_file::UnsealedFile;
use crate::alloc::Chunk;
use crate::error::Result;
use crate::fallible;
use crate::sys::hash::HashMap;
use crate::sys::mapping::{FileMapping, Writes};

pub struct NewNames {
    files: Arc<CacheFiles>,
    checks: DataChecks,
    stored: HashMap<Vec<u8>, StoredChunk>,
    /// Whole sealed files, by name.
    mappings: HashMap<OsString, FileMapping>,
    /// The mappings of the files that this source has sealed.
    published: Vec<FileMapping>,
    batch: Option<PendingBatch>,
}

/// What has been stored since the last seal.
struct PendingBatch {
    unsealed: UnsealedFile,
    /// Where the next chunk may start.
    end: u64,
    /// By digest, each chunk of the unsealed file and its offset there.
    written: HashMap<u128, (Chunk, u64)>,
    sealed: DuplicateFinder,
    chunks: Vec<PendingChunk>,
}

struct PendingChunk {
    name: Vec<u8>,
    /// One of the batch's sealed files, or else its unsealed one.
    sealed_file: Option<usize>,
    extent: FileExtent,
    digest: u128,
}

impl NewNames {
    pub fn new(
        files: Arc<CacheFiles>,
        checks: DataChecks,
        mappings: HashMap<OsString, FileMapping>,
    ) -> Self {
        Self {
            files,
            checks,
            stored: HashMap::default(),
            mappings,
            published: Vec::new(),
            batch: None,
        }
    }

    pub fn count(&self) -> u64 {
        self.stored.len() as u64
    }

    pub fn find(&self, name: &[u8]) -> Option<StoredChunk> {
        self.stored.get(name).copied()
    }

    pub fn unsealed_size(&self) -> u64 {
        self.batch.as_ref().map_or(0, |batch| batch.unsealed.size())
    }

    /// The file that takes new contents, if anything has been stored since the last seal.
    pub fn unsealed(&mut self) -> Result<Option<&mut UnsealedFile>> {
        let Some(batch) = &mut self.batch else { return Ok(None) };
        batch.unsealed.owner().check()?;
        Ok(Some(&mut batch.unsealed))
    }

    /// `is_replacing` says that the seal will replace the model on the disk, not add to it.
    pub fn store(
        &mut self,
        name: &[u8],
        content: ChunkContent,
        is_replacing: bool,
    ) -> Result<Chunk> {
        if let Some(stored) = self.find(name) {
            return stored.store_again(name, content);
        }
        ensure!(self.stored.len() < MAX_CHUNKS, LimitExceeded, "a model holds {MAX_CHUNKS} names");
        fallible::check_heap()?;
        let batch = match &mut self.batch {
            Some(batch) => batch,
            empty => empty.insert(PendingBatch::new(&self.files, is_replacing)?),
        };
        batch.unsealed.owner().check()?;
        self.stored.try_reserve(1)?;
        self.mappings.try_reserve(1)?;
        batch.chunks.try_reserve(1)?;

        let (size, digest) = (content.size(), content.digest);
        let (chunk, sealed_file, offset) =
            match batch.sealed.find(&self.files, self.checks, content) {
                Some(Duplicate { index, data, file, offset }) => {
                    let mapping = match self.mappings.entry(data.name.clone()) {
                        Entry::Occupied(entry) => entry.into_mut(),
                        Entry::Vacant(entry) => entry.insert(map(data, file)?),
                    };
                    (Chunk { base: mapping.address(), offset, size }, Some(index), offset)
                }
                None => batch.write(content).map(|(chunk, offset)| (chunk, None, offset))?,
            };
        let extent = FileExtent { offset, size };
        batch.chunks.push(PendingChunk { name: name.into(), sealed_file, extent, digest });
        self.stored.insert(name.into(), StoredChunk { chunk, digest });
        Ok(chunk)
    }

    /// Ends a batch whose first store has failed.
    pub fn take_unused_file(&mut self) -> Option<UnsealedFile> {
        self.batch.take_if(|batch| batch.chunks.is_empty()).map(|batch| batch.unsealed)
    }

    /// Adds the batch's chunks to `manifest`, apart from those that another process has sealed
    /// meanwhile. `unsealed` describes the finished file.
    pub fn add_to(&mut self, manifest: &mut Manifest, unsealed: &DataFile) -> Result<()> {
        let Some(batch) = &self.batch else { return Ok(()) };
        // `publish` cannot fail, so its room is taken here.
        self.published.try_reserve(batch.unsealed.mapping_count())?;
        let mut indexes = HashMap::default();
        indexes.try_reserve(manifest.files.len())?;
        for (index, data) in manifest.files.iter().enumerate() {
            fallible::check_heap()?;
            indexes.insert(data.name.clone(), index);
        }
        let sealed_count = manifest.named.len();
        for &PendingChunk { ref name, sealed_file, extent, digest } in &batch.chunks {
            if let Some(sealed) = manifest::find(&manifest.named[..sealed_count], name) {
                if (sealed.extent.size, sealed.digest) != (extent.size, digest) {
                    return Err(name_is_taken(name).context("another process has sealed first"));
                }
                continue;
            }
            let data = sealed_file.map_or(unsealed, |index| batch.sealed.data_file(index));
            indexes.try_reserve(1)?;
            let file = *indexes.entry(data.name.clone()).or_insert(manifest.files.len());
            if file == manifest.files.len() {
                fallible::push(&mut manifest.files, data.clone())?;
            }
            let chunk = NamedChunk { name: name.clone(), file, extent, digest };
            fallible::push(&mut manifest.named, chunk)?;
        }
        manifest.named.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        Ok(())
    }

    /// Ends the batch, which a manifest now holds.
    pub fn publish(&mut self) {
        if let Some(PendingBatch { unsealed, sealed, .. }) = self.batch.take() {
            self.published.extend(unsealed.publish());
            sealed.unlock();
        }
    }
}

impl PendingBatch {
    fn new(files: &Arc<CacheFiles>, is_replacing: bool) -> Result<Self> {
        let sealed = DuplicateFinder::read(files, !is_replacing)?;
        let unsealed = UnsealedFile::create(files, Writes::Refused)?;
        Ok(Self { unsealed, end: 0, written: HashMap::default(), sealed, chunks: Vec::new() })
    }

    /// Appends the bytes to the unsealed file, unless it has them. Returns their chunk and offset.
    fn write(&mut self, content: ChunkContent) -> Result<(Chunk, u64)> {
        let size = content.size();
        if let Some(&(chunk, offset)) = self.written.get(&content.digest)
            && chunk.size == size
            && offset.is_multiple_of(content.alignment)
            && file_holds(self.unsealed.mapped_file(), offset, content.bytes)?
        {
            return Ok((chunk, offset));
        }
        self.written.try_reserve(1)?;
        let offset = self.end.next_multiple_of(content.alignment);
        ensure!(
            self.end > 0 || self.unsealed.mapped_file().mappings_show_writes()?,
            Unsupported,
            "a mapping of a network file may not show what is written to it: store named chunks \
             on a local disk, and copy the cache"
        );
        let chunk = self.unsealed.view(FileExtent { offset, size }, content.alignment)?;
        self.unsealed.mapped_file().write_at(content.bytes, offset)?;
        self.end = offset + size;
        self.written.insert(content.digest, (chunk, offset));
        Ok((chunk, offset))
    }
}
