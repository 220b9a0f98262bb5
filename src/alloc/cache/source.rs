//! One model of a cache, as a source: opens the model, gives out its chunks and seals it.

use std::ffi::OsString;
use std::sync::{Arc, MutexGuard};

use super::additions::NewNames;
use super::files::CacheFiles;
use super::inspect::{
    DataChecks, InvalidModel, InvalidReason, ValidModel, inspect, inspect_manifest,
};
use super::manifest::Manifest;
use super::named::{self, ChunkContent, SealedNames};
use super::publish::CacheLock;
use super::unnamed_builder::UnnamedBuilder;
use super::unnamed_warm::WarmChunks;
use crate::alloc::source::{GrowthMode, Source, SourceInfo};
use crate::alloc::{Chunk, Request};
use crate::error::Result;
use crate::fallible;
use crate::sys::fork::OwningProcess;
use crate::sys::hash::HashMap;
use crate::sys::mapping::FileMapping;
use crate::sys::mutex::Mutex;

/// What an open does with the model that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenPolicy {
    ServeOrBuild,
    RequireValid,
    Rebuild,
}

#[derive(Clone, Copy, Debug)]
pub struct CacheOptions {
    pub policy: OpenPolicy,
    /// Read all of the data, even if it seems untouched.
    pub verify: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheStage {
    Building,
    Sealed,
    Warm,
}

/// See `tenon_cache_info`.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModelSummary {
    pub unnamed_count: u64,
    pub served_count: u64,
    pub named_count: u64,
    pub data_size: u64,
}

impl ModelSummary {
    fn of(manifest: &Manifest) -> Self {
        Self {
            unnamed_count: manifest.unnamed.as_ref().map_or(0, |it| it.extents.len() as u64),
            served_count: 0,
            named_count: manifest.named.len() as u64,
            data_size: manifest.all_files().fold(0, |sum, data| sum.saturating_add(data.size)),
        }
    }
}

/// What an open would find.
pub fn probe(files: &CacheFiles, verify: bool) -> Result<Result<ModelSummary, InvalidModel>> {
    let found = inspect(files, DataChecks { verify, leave_receipts: false }, |_, _| Ok(()))?;
    Ok(found.map(|model| ModelSummary::of(&model.manifest)))
}

pub struct CacheSource {
    files: Arc<CacheFiles>,
    policy: OpenPolicy,
    invalid: Option<InvalidModel>,
    owner: OwningProcess,
    /// `None` unless the open found the model valid, and serves it.
    warm: Option<WarmChunks>,
    names: SealedNames,
    state: Mutex<SealState>,
}

struct SealState {
    /// `None` on a warm source, and after the first seal.
    builder: Option<UnnamedBuilder>,
    /// The mappings in which the builder's chunks still lie.
    built_mappings: Vec<FileMapping>,
    additions: NewNames,
    /// The model as the open found it, or as the last seal left it.
    sealed: ModelSummary,
}

impl CacheSource {
    pub fn open(files: CacheFiles, options: CacheOptions) -> Result<Self> {
        let checks = DataChecks { verify: options.verify, leave_receipts: true };
        let files = Arc::new(files);
        let found = inspect(&files, checks, |data, file| named::map(data, &file))?;
        let (model, invalid) = match (found, options.policy) {
            (Err(invalid), OpenPolicy::RequireValid) => return Err(invalid.error),
            (Err(InvalidModel { reason: InvalidReason::NameTaken, error, .. }), _) => {
                return Err(error);
            }
            (Err(invalid), _) => (None, Some(invalid)),
            (Ok(_), OpenPolicy::Rebuild) => (None, None),
            (Ok(model), _) => (Some(model), None),
        };

        let (mut names, mut mappings, mut sealed) = Default::default();
        let (mut owner, mut warm, mut builder) = (OwningProcess::ANY, None, None);
        if let Some(ValidModel { manifest, unnamed_file, files: mapped }) = model {
            sealed = ModelSummary::of(&manifest);
            let bases = fallible::collect(mapped.len(), mapped.iter().map(FileMapping::address))?;
            names = SealedNames::new(manifest.named, bases);
            HashMap::try_reserve(&mut mappings, mapped.len())?;
            mappings.extend(manifest.files.into_iter().map(|data| data.name).zip(mapped));
            warm = Some(WarmChunks::new(manifest.unnamed.zip(unnamed_file))?);
        } else {
            (owner, builder) = (OwningProcess::this_process(), Some(UnnamedBuilder::new(&files)?));
        }
        let additions = NewNames::new(Arc::clone(&files), checks, mappings);
        let state =
            Mutex::new(SealState { builder, built_mappings: Vec::new(), additions, sealed });
        Ok(Self { files, policy: options.policy, invalid, owner, warm, names, state })
    }

    /// What was wrong with the model that the open found.
    pub fn invalid(&self) -> Option<&InvalidModel> {
        self.invalid.as_ref()
    }

    fn lock(&self) -> Result<MutexGuard<'_, SealState>> {
        self.owner.check()?;
        self.state.lock()
    }

    pub fn progress(&self) -> Result<(CacheStage, ModelSummary)> {
        let state = &mut *self.lock()?;
        let mut summary = state.sealed;
        summary.named_count = self.names.count() + state.additions.count();
        summary.data_size = summary.data_size.saturating_add(state.additions.unsealed_size());
        let stage = match (&self.warm, &mut state.builder) {
            (Some(_), _) => CacheStage::Warm,
            (None, None) => CacheStage::Sealed,
            (None, Some(builder)) => {
                summary.unnamed_count = builder.chunk_count();
                summary.data_size += builder.unsealed().size();
                CacheStage::Building
            }
        };
        summary.served_count =
            self.warm.as_ref().map_or(summary.unnamed_count, WarmChunks::served_count);
        Ok((stage, summary))
    }

    pub fn find(&self, name: &[u8]) -> Result<Option<Chunk>> {
        named::check_name(name)?;
        let stored = match self.names.find(name) {
            None => self.lock()?.additions.find(name),
            sealed => sealed,
        };
        Ok(stored.map(|stored| stored.chunk))
    }

    pub fn store(&self, name: &[u8], content: ChunkContent) -> Result<Chunk> {
        named::check_name(name)?;
        if let Some(stored) = self.names.find(name) {
            return stored.store_again(name, content);
        }
        let mut state = self.lock()?;
        let is_replacing = state.builder.is_some();
        state.additions.store(name, content, is_replacing).inspect_err(|_| {
            // Removing a file may be logged, which calls the host, so the lock is released first.
            let _unused = state.additions.take_unused_file();
            drop(state);
        })
    }

    pub fn seal(&self) -> Result<()> {
        self.warm.as_ref().map_or(Ok(()), WarmChunks::seal)?;
        let mut state = self.lock()?;
        let named_file = state.additions.unsealed()?.map(|it| it.name().to_owned());
        let unnamed_file = state.builder.as_mut().map(|it| it.unsealed().name().to_owned());
        let Some(data_name) = unnamed_file.or(named_file) else { return Ok(()) };
        let (lock, superseded) = self.publish(&mut state, data_name).inspect_err(|_| {
            state.builder.iter_mut().for_each(|builder| builder.unsealed().resume());
        })?;
        if let Some(builder) = state.builder.take() {
            state.built_mappings = builder.into_unsealed().publish();
        }
        state.additions.publish();
        drop(state);

        lock.finish(superseded);
        Ok(())
    }

    /// Replaces the manifest. Returns the lock, and the data files of the old manifest.
    fn publish(
        &self,
        state: &mut SealState,
        data_name: OsString,
    ) -> Result<(CacheLock<'_>, Vec<OsString>)> {
        let unnamed = state.builder.as_mut().map(UnnamedBuilder::finish).transpose()?.flatten();
        let named_file =
            state.additions.unsealed()?.map(|unsealed| unsealed.finish()).transpose()?;

        let lock = CacheLock::wait_for(&self.files)?;
        let mut manifest = self.manifest_to_extend(state.builder.is_some())?;
        let unnamed_count = match state.builder {
            Some(ref builder) => builder.chunk_count(),
            None => state.sealed.unnamed_count,
        };
        manifest.unnamed = unnamed.or(manifest.unnamed);
        if let Some(named_file) = &named_file {
            state.additions.add_to(&mut manifest, named_file)?;
        }
        let superseded = lock.publish(&manifest, &data_name)?;
        state.sealed = ModelSummary { unnamed_count, ..ModelSummary::of(&manifest) };
        Ok((lock, superseded))
    }

    /// What a seal keeps of the model that is on the disk now, which another process may have
    /// sealed.
    fn manifest_to_extend(&self, is_build: bool) -> Result<Manifest> {
        let is_rebuild = self.policy == OpenPolicy::Rebuild;
        let damaged = self.invalid.as_ref().and_then(|invalid| invalid.damaged_file.as_ref());
        let is_damaged = |it: &Manifest| it.all_files().any(|data| Some(&data.name) == damaged);
        match inspect_manifest(&self.files)? {
            Ok(manifest) if !is_build || !(is_rebuild || is_damaged(&manifest)) => {
                return Ok(manifest);
            }
            Err(InvalidModel { error, .. }) if !is_build => {
                return Err(error.context("cannot add to a model that has changed since the open"));
            }
            Err(InvalidModel { reason: InvalidReason::NameTaken, error, .. }) => return Err(error),
            Err(InvalidModel { reason: InvalidReason::NewerVersion, error, .. }) if !is_rebuild => {
                return Err(error.context("only TENON_FILE_SOURCE_REBUILD replaces a newer cache"));
            }
            _ => {}
        }
        let (model, key) = (self.files.model.clone(), self.files.key.clone());
        Ok(Manifest { model, key, ..Manifest::default() })
    }
}

impl Source for CacheSource {
    fn info(&self) -> SourceInfo {
        let (owner, recycles) = (self.owner, self.warm.is_none());
        SourceInfo { growth: GrowthMode::EachChunk, recycles, owner, ..SourceInfo::default() }
    }

    fn alloc(&self, request: Request) -> Result<Chunk> {
        if let Some(warm) = &self.warm {
            return warm.alloc(request);
        }
        match &mut self.lock()?.builder {
            Some(builder) => builder.alloc(request),
            None => Err(error!(InvalidState, "the cache is sealed, and takes only named chunks")),
        }
    }

    fn release(&self, block: Chunk) -> Result<()> {
        match &self.warm {
            Some(warm) => warm.release(block),
            None => self.lock()?.builder.iter_mut().for_each(|builder| builder.release(block)),
        }
        Ok(())
    }

    fn note_freed(&self, block: Chunk) -> Result<()> {
        match &self.warm {
            Some(warm) => warm.release(block),
            None => self.lock()?.builder.iter_mut().for_each(|builder| builder.note_freed(block)),
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let state = &mut *self.lock()?;
        let unnamed = state.builder.as_mut().map(UnnamedBuilder::unsealed);
        unnamed
            .into_iter()
            .chain(state.additions.unsealed()?)
            .try_for_each(|unsealed| unsealed.flush())
    }
}
