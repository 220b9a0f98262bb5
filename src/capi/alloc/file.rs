//! Sources of mapped files. A temporary one leaves nothing behind. A persistent one is a weight
//! cache: one run stores chunks and seals them, and later runs get the same bytes back, by name or
//! by making the same allocations in the same order. A cache holds any number of models, and a
//! source opens one of them.
//!
//! A model has at most 16,384 data files and a manifest of 512 MiB. With `model`, the manifest's
//! name has at most 238 bytes. Several caches can share a directory.
//!
//! Windows differs in these ways:
//! - Building unnamed chunks takes twice the disk space until the source is released, and serving
//!   them counts the whole data file against the commit limit.
//! - A seal makes its data file read-only, and a file's times are trusted only while it stays so.
//!   Make the files writable if you copy them to NFS, which cannot otherwise lock them for removal.
//! - A data file that any process has mapped may stay until a later build or seal.
//! - If another program, such as a virus scanner, holds a file, Tenon tries again for two seconds.
//! - A temporary source holds a file and a handle for each block, and for each 1 MiB that it
//!   commits.
//! - Storing a named chunk on a network drive gives TENON_ERR_UNSUPPORTED.
//! - A manifest's name, a prefix or a suffix is refused if it has a character that Windows
//!   reserves, ends with a dot or a space, or names a device, such as NUL.

use std::ffi::{c_char, c_void};
use std::path::Path;

use super::base::tenon_status;
use super::pool::tenon_pool;
use super::source::{publish, tenon_chunk, tenon_source};
use super::support::{
    Extensible, Out, OutStruct, boundary, check_flags, handles, read_array, read_desc, read_label,
    read_path, write_text,
};
use crate::alloc::cache::{
    self, CacheFiles, CacheOptions, CacheSource, CacheStage, ChunkContent, InvalidModel,
    InvalidReason, ModelSummary, OpenPolicy,
};
use crate::alloc::source::{CheckedSource, FileNaming, FileSource};
use crate::alloc::{DEFAULT_ALIGNMENT, alignment_or};
use crate::error::Result;

/// The most bytes in a cache's key, in a model's name and in a chunk's name.
pub const TENON_CACHE_MAX_KEY_SIZE: usize = 4096;
/// The most unnamed chunks that a model holds at once, and the most named ones.
pub const TENON_CACHE_MAX_CHUNKS: u32 = 1u32 << 22;

const _: () = assert!(TENON_CACHE_MAX_KEY_SIZE == cache::MAX_KEY_SIZE);
const _: () = assert!(TENON_CACHE_MAX_CHUNKS as usize == cache::MAX_CHUNKS);

/// Fail, and write nothing, unless the model is valid.
pub const TENON_FILE_SOURCE_REQUIRE_VALID: u32 = 1u32 << 0;
/// Build the model afresh even if there is a valid one, which stays in use until the seal.
pub const TENON_FILE_SOURCE_REBUILD: u32 = 1u32 << 1;
/// Read all of the data and compare its checksum. Otherwise that happens only to a file that the
/// file system shows to have been written, replaced or copied since its last check.
pub const TENON_FILE_SOURCE_VERIFY: u32 = 1u32 << 2;
/// Let the umask decide who may read the files that this source writes. Otherwise only their
/// owner may. Every source that adds to a model for other users needs it. On Windows it is the
/// directory's access list that decides.
pub const TENON_FILE_SOURCE_PUBLIC: u32 = 1u32 << 3;

/// Options for tenon_source_create_file(), and for the other calls that name a weight cache.
#[repr(C)]
pub struct tenon_file_source_desc {
    /// sizeof(tenon_file_source_desc)
    pub struct_size: u32,
    /// TENON_FILE_SOURCE_* bits. They need a manifest.
    pub flags: u32,
    /// Where the files go. It is created, with its parents, when a file is needed. On Windows, this
    /// and the names below must be UTF-8.
    pub directory: *const c_char,
    /// How the names of data files start, or NULL.
    pub prefix: *const c_char,
    /// How they end, with any dot, or NULL. Both have no '/', and at most 200 bytes together.
    pub suffix: *const c_char,
    /// The name in `directory` of a weight cache's manifest. NULL makes the source temporary.
    pub manifest: *const c_char,
    /// With a manifest, bytes that identify all that the contents depend on: the model, the
    /// engine's version, the precision. Copied.
    pub key: *const c_void,
    /// With a manifest, 1 to TENON_CACHE_MAX_KEY_SIZE. Otherwise 0.
    pub key_size: usize,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// With a manifest, the name of one of the cache's models, or NULL for its default model. Each
    /// has its own key and chunks, and is built, served and replaced on its own.
    pub model: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_file_source_desc {
    const FIRST_SIZE: usize = 64;
}

enum Files {
    Temporary(FileNaming),
    Cache(CacheFiles, CacheOptions),
}

impl Files {
    fn into_cache(self) -> Result<(CacheFiles, CacheOptions)> {
        match self {
            Self::Cache(files, options) => Ok((files, options)),
            Self::Temporary(_) => Err(error!(InvalidArgument, "desc->manifest is NULL")),
        }
    }
}

unsafe fn read_files(desc: &tenon_file_source_desc) -> Result<Files> {
    let policies = TENON_FILE_SOURCE_REQUIRE_VALID | TENON_FILE_SOURCE_REBUILD;
    let known = policies | TENON_FILE_SOURCE_VERIFY | TENON_FILE_SOURCE_PUBLIC;
    check_flags(desc.flags, known, "desc->flags")?;
    // SAFETY: each is NULL or a string.
    let name = |text| unsafe { read_path(text) }.map(|path| path.map(Path::as_os_str));
    let (directory, prefix, suffix) =
        (name(desc.directory)?, name(desc.prefix)?, name(desc.suffix)?);
    let (manifest, model) = (name(desc.manifest)?, name(desc.model)?);
    // SAFETY: the key is NULL or has that many bytes.
    let key = unsafe { read_array(desc.key.cast::<u8>(), desc.key_size, "desc->key") }?;
    let directory = directory.ok_or_else(|| error!(InvalidArgument, "desc->directory is NULL"))?;
    let naming = FileNaming::new(
        directory.as_ref(),
        prefix.unwrap_or_default(),
        suffix.unwrap_or_default(),
    )?;
    let Some(manifest) = manifest else {
        ensure!(
            desc.flags == 0 && key.is_empty() && model.is_none(),
            InvalidArgument,
            "desc->manifest is NULL, but the flags, the key or the model are a weight cache's"
        );
        return Ok(Files::Temporary(naming));
    };
    let policy = match desc.flags & policies {
        0 => OpenPolicy::ServeOrBuild,
        TENON_FILE_SOURCE_REQUIRE_VALID => OpenPolicy::RequireValid,
        TENON_FILE_SOURCE_REBUILD => OpenPolicy::Rebuild,
        _ => return Err(error!(InvalidArgument, "desc->flags has both REQUIRE_VALID and REBUILD")),
    };
    let verify = desc.flags & TENON_FILE_SOURCE_VERIFY != 0;
    let files = CacheFiles::new(naming, manifest, key, desc.flags & TENON_FILE_SOURCE_PUBLIC != 0)?
        .for_model(model.unwrap_or_default().as_encoded_bytes())?;
    Ok(Files::Cache(files, CacheOptions { policy, verify }))
}

/// Creates a source of host memory in mapped files. Disk space is taken when memory is, so a full
/// disk is TENON_ERR_OUT_OF_SPACE from an allocation.
///
/// Without a manifest it is temporary and growable. With one it serves the model if that is valid,
/// and otherwise starts to build it: ask tenon_source_get_cache_info() which.
///
/// Allocations from a cache are its unnamed chunks. A warm source answers each with the next sealed
/// one, whose writes stay in the process. It gives TENON_ERR_MISMATCH for another size, for one
/// allocation too many, for a size that another thread has taken, and after a chunk has been freed
/// before the seal. Where the order of calls can change, use tenon_source_store().
///
/// Ownership: release `*out_source` with tenon_source_release(). Once nothing uses it, the model is
/// unmapped and whatever was not sealed is removed.
/// Threads: any. A forked child can use a warm source, and only release the others. Its writes
/// never reach the files.
/// Errors: the file system's; TENON_ERR_ALREADY_EXISTS if another kind of file has the manifest's
/// name. With TENON_FILE_SOURCE_REQUIRE_VALID, the status that each TENON_CACHE_* state names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_file(
    desc: *const tenon_file_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_source, "out_source")?, read_desc(desc, "desc")?) };
        // SAFETY: the pointers in `desc` are NULL or valid.
        let (files, label) = unsafe { (read_files(&desc)?, read_label(desc.label)?) };
        out.write(match files {
            Files::Temporary(naming) => publish(FileSource::new(naming)?, label)?,
            Files::Cache(files, options) => publish(CacheSource::open(files, options)?, label)?,
        });
        Ok(())
    })
}

/// What was found on the disk. Later releases may add states: only TENON_CACHE_VALID is served.
pub type tenon_cache_state = u32;
/// There is no such cache: TENON_ERR_NOT_FOUND.
pub const TENON_CACHE_MISSING: tenon_cache_state = 0;
/// It is sealed, whole and has the caller's key.
pub const TENON_CACHE_VALID: tenon_cache_state = 1;
/// Its first build is still running, or died before its seal was done: TENON_ERR_NOT_FOUND.
pub const TENON_CACHE_UNFINISHED: tenon_cache_state = 2;
/// It was sealed with another key: TENON_ERR_MISMATCH.
pub const TENON_CACHE_OTHER_KEY: tenon_cache_state = 3;
/// The manifest or the data is cut short, changed or gone: TENON_ERR_CORRUPT.
pub const TENON_CACHE_DAMAGED: tenon_cache_state = 4;
/// A later release of Tenon wrote it in a later format: TENON_ERR_UNSUPPORTED.
pub const TENON_CACHE_NEWER_VERSION: tenon_cache_state = 5;
/// A file that is not a manifest has its name, and is never replaced: TENON_ERR_ALREADY_EXISTS.
pub const TENON_CACHE_NAME_TAKEN: tenon_cache_state = 6;

/// What a source is doing with its cache.
pub type tenon_cache_stage = u32;
/// The description came from tenon_cache_probe(), so there is no source.
pub const TENON_CACHE_STAGE_NONE: tenon_cache_stage = 0;
/// Chunks are fresh memory, for the caller to fill and then seal.
pub const TENON_CACHE_STAGE_BUILDING: tenon_cache_stage = 1;
/// This source has built and sealed the cache.
pub const TENON_CACHE_STAGE_SEALED: tenon_cache_stage = 2;
/// Chunks come filled, from a valid cache.
pub const TENON_CACHE_STAGE_WARM: tenon_cache_stage = 3;

/// Describes one model of a weight cache.
#[repr(C)]
pub struct tenon_cache_info {
    /// sizeof(tenon_cache_info)
    pub struct_size: u32,
    /// What the probe or the open found. A rebuild can find a valid cache, so go by `stage` to
    /// decide whether to fill chunks.
    pub state: tenon_cache_state,
    /// What the source is doing now.
    pub stage: tenon_cache_stage,
    /// Always 0.
    pub reserved: u32,
    /// The unnamed chunks that are sealed, or that a seal would now keep.
    pub chunk_count: u64,
    /// How many of those this source has handed out.
    pub served_count: u64,
    /// The bytes in the data files, some of which other models may use too.
    pub data_size: u64,
    /// Why `state` is not TENON_CACHE_VALID, for people to read. Empty if it is.
    pub reason: [c_char; 512],
    /// The named chunks that can be found.
    pub named_count: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_cache_info {
    const FIRST_SIZE: usize = 552;
}

fn describe(
    invalid: Option<&InvalidModel>,
    stage: Option<CacheStage>,
    held: ModelSummary,
) -> tenon_cache_info {
    let mut reason = [0; 512];
    write_text(&mut reason, invalid.map_or("", |invalid| invalid.error.message()));
    tenon_cache_info {
        struct_size: 0,
        state: match invalid.map(|invalid| invalid.reason) {
            None => TENON_CACHE_VALID,
            Some(InvalidReason::Missing) => TENON_CACHE_MISSING,
            Some(InvalidReason::Unfinished) => TENON_CACHE_UNFINISHED,
            Some(InvalidReason::OtherKey) => TENON_CACHE_OTHER_KEY,
            Some(InvalidReason::Damaged) => TENON_CACHE_DAMAGED,
            Some(InvalidReason::NewerVersion) => TENON_CACHE_NEWER_VERSION,
            Some(InvalidReason::NameTaken) => TENON_CACHE_NAME_TAKEN,
        },
        stage: match stage {
            None => TENON_CACHE_STAGE_NONE,
            Some(CacheStage::Building) => TENON_CACHE_STAGE_BUILDING,
            Some(CacheStage::Sealed) => TENON_CACHE_STAGE_SEALED,
            Some(CacheStage::Warm) => TENON_CACHE_STAGE_WARM,
        },
        reserved: 0,
        chunk_count: held.unnamed_count,
        served_count: held.served_count,
        data_size: held.data_size,
        reason,
        named_count: held.named_count,
    }
}

/// Says what tenon_source_create_file() would find, and writes nothing. A cache that is not valid
/// is an answer, not a failure. Another process may change it before the open, so an engine that
/// has skipped loading its weights should open with TENON_FILE_SOURCE_REQUIRE_VALID.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: the file system's, if the files cannot be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_cache_probe(
    desc: *const tenon_file_source_desc,
    out_info: *mut tenon_cache_info,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers, and those in `desc`, are NULL or valid.
        let (out, files) = unsafe {
            (OutStruct::new(out_info, "out_info")?, read_files(&read_desc(desc, "desc")?)?)
        };
        let (files, options) = files.into_cache()?;
        out.write(match cache::probe(&files, options.verify)? {
            Ok(summary) => describe(None, None, summary),
            Err(invalid) => describe(Some(&invalid), None, ModelSummary::default()),
        });
        Ok(())
    })
}

/// Removes the model that `desc` names, whatever its key or state, and the data files that no other
/// model uses. Sources that have it open keep their chunks.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: the file system's; TENON_ERR_NOT_FOUND if the model has no manifest;
/// TENON_ERR_ALREADY_EXISTS if another kind of file has that name; TENON_ERR_TIMEOUT if another
/// process's seal lasts a minute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_cache_remove(desc: *const tenon_file_source_desc) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer, and those in `desc`, are NULL or valid.
        let (files, _) = unsafe { read_files(&read_desc(desc, "desc")?) }?.into_cache()?;
        cache::remove_model(&files)
    })
}

fn cache_of(source: &CheckedSource) -> Result<&CacheSource> {
    source.downcast().ok_or_else(|| error!(Unsupported, "this source is not a weight cache"))
}

/// Describes a source's weight cache.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_UNSUPPORTED if the source was not created with a manifest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_get_cache_info(
    source: *mut tenon_source,
    out_info: *mut tenon_cache_info,
) -> tenon_status {
    boundary(|| {
        handles::with(source, |source| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { OutStruct::new(out_info, "out_info") }?;
            let cache = cache_of(source)?;
            let (stage, summary) = cache.progress()?;
            out.write(describe(cache.invalid(), Some(stage), summary));
            Ok(())
        })
    })
}

/// Looks up a named chunk of the source's model: one that the open found sealed, or that this
/// source has stored. A miss is an answer, not a failure, and gives a chunk of size 0.
///
/// Ownership: the chunk is read-only, and lasts as long as the source. It is never freed.
/// Threads: any.
/// Errors: TENON_ERR_UNSUPPORTED if the source was not created with a manifest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_find(
    source: *mut tenon_source,
    name: *const c_void,
    name_size: usize,
    out_chunk: *mut tenon_chunk,
) -> tenon_status {
    boundary(|| {
        handles::with(source, |source| {
            // SAFETY: the pointers are NULL or valid.
            let (out, name) = unsafe {
                (Out::new(out_chunk, "out_chunk")?, read_array(name.cast(), name_size, "name")?)
            };
            out.write(cache_of(source)?.find(name)?.unwrap_or_default().into());
            Ok(())
        })
    })
}

/// Copies `size` bytes into the source's model, under a name of 1 to TENON_CACHE_MAX_KEY_SIZE
/// bytes of any value, and gives the copy. It works at every stage, and other sources see the chunk
/// after the next tenon_source_seal(). Bytes that any model of the cache already holds are not
/// written again. `alignment` is at most 2 MiB, and 0 means 64. Storing the same bytes under the
/// same name again gives the same chunk.
///
/// Equal bytes are written again if they lie in another user's file, if another process is storing
/// them at that moment, or if this seal's chunks already refer to 64 older files.
///
/// Ownership: `name` and `data` are copied. The chunk is as from tenon_source_find().
/// Threads: any.
/// Errors: the file system's; TENON_ERR_ALREADY_EXISTS if the name has other bytes, which it keeps;
/// TENON_ERR_MISMATCH if it has these bytes at a smaller alignment; TENON_ERR_UNSUPPORTED if the
/// source was not created with a manifest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_store(
    source: *mut tenon_source,
    name: *const c_void,
    name_size: usize,
    data: *const c_void,
    size: usize,
    alignment: u64,
    out_chunk: *mut tenon_chunk,
) -> tenon_status {
    boundary(|| {
        handles::with(source, |source| {
            // SAFETY: the pointers are NULL or valid.
            let (out, name, data) = unsafe {
                (
                    Out::new(out_chunk, "out_chunk")?,
                    read_array(name.cast(), name_size, "name")?,
                    read_array(data.cast(), size, "data")?,
                )
            };
            let cache = cache_of(source)?;
            let content = ChunkContent::new(data, alignment_or(alignment, DEFAULT_ALIGNMENT)?)?;
            out.write(cache.store(name, content)?.into());
            Ok(())
        })
    })
}

/// Publishes what the source has added: flushes the data, and replaces the model's manifest in one
/// step. Named chunks that other processes have sealed under the same key are kept.
///
/// The first seal of a build also records the unnamed chunks now live, in the order of their
/// allocation, and erases the freed ones. They stay usable where they are, but no write, free or
/// trim reaches the file again, and an allocation gives TENON_ERR_INVALID_STATE. On a warm source
/// the seal checks that each unnamed chunk was given to the same call as in the build.
///
/// Ownership: nothing changes hands.
/// Threads: any, but no thread may write to the chunks during the call.
/// Errors: each leaves the cache on the disk unchanged and the chunks usable. They are the file
/// system's, after which the seal can be tried again unless a flush or a mapping failed;
/// TENON_ERR_INVALID_STATE if several threads built unnamed chunks of one size; TENON_ERR_MISMATCH
/// if a warm run did not repeat the build; TENON_ERR_ALREADY_EXISTS if another process has sealed
/// one of the names with other bytes; the status of a TENON_CACHE_* state if a model to be added to
/// is no longer valid; TENON_ERR_TIMEOUT if another process's seal lasts a minute;
/// TENON_ERR_UNSUPPORTED if the source was not created with a manifest, or if a later release wrote
/// the model and the source lacks TENON_FILE_SOURCE_REBUILD.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_seal(source: *mut tenon_source) -> tenon_status {
    boundary(|| handles::with(source, |source| cache_of(source)?.seal()))
}

/// Lets processes share weights that each has converted for itself, for an engine that cannot name
/// them. It stores the whole pages of the pool's live chunks in a weight cache, and puts
/// copy-on-write views of the cache in their place. Addresses and bytes stay as they are, whatever
/// the cache held before, since each page is compared first.
///
/// It shares the 4,096 largest chunks, and none that another allocator has taken as a block.
/// The model's key is made from `desc->key` and the bytes. Without `desc->model`, the model is
/// named after the chunks' sizes. `out_shared_size` may be NULL, and gets the bytes that are now
/// shared.
///
/// Ownership: nothing changes hands.
/// Threads: any. Other threads may read the chunks during the call, but not write or free them.
/// They must not be registered with a device.
/// Errors: TENON_ERR_UNSUPPORTED on Windows, and unless the pool's source is a host source; those
/// of tenon_source_create_file() and tenon_source_seal(). The chunks then still hold their bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_share(
    pool: *mut tenon_pool,
    desc: *const tenon_file_source_desc,
    out_shared_size: *mut u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            // SAFETY: the pointers, and those in `desc`, are NULL or valid.
            let (out, files) = unsafe {
                let out = (!out_shared_size.is_null()).then(|| Out::new(out_shared_size, "out"));
                (out.transpose()?, read_files(&read_desc(desc, "desc")?)?)
            };
            let (files, options) = files.into_cache()?;
            // SAFETY: the header forbids writing or freeing the chunks during the call.
            let size = unsafe { cache::share(pool, files, options) }?;
            out.into_iter().for_each(|out| out.write(size));
            Ok(())
        })
    })
}
