/*
 * Sources of mapped files. A temporary one leaves nothing behind. A persistent one is a weight
 * cache: one run stores chunks and seals them, and later runs get the same bytes back, by name or
 * by making the same allocations in the same order. A cache holds any number of models, and a
 * source opens one of them.
 *
 * A model has at most 16,384 data files and a manifest of 512 MiB. With `model`, the manifest's
 * name has at most 238 bytes. Several caches can share a directory.
 *
 * Windows differs in these ways:
 * - Building unnamed chunks takes twice the disk space until the source is released, and serving
 *   them counts the whole data file against the commit limit.
 * - A seal makes its data file read-only, and a file's times are trusted only while it stays so.
 *   Make the files writable if you copy them to NFS, which cannot otherwise lock them for removal.
 * - A data file that any process has mapped may stay until a later build or seal.
 * - If another program, such as a virus scanner, holds a file, Tenon tries again for two seconds.
 * - A temporary source holds a file and a handle for each block, and for each 1 MiB that it
 *   commits.
 * - Storing a named chunk on a network drive gives TENON_ERR_UNSUPPORTED.
 * - A manifest's name, a prefix or a suffix is refused if it has a character that Windows
 *   reserves, ends with a dot or a space, or names a device, such as NUL.
 */

/* Generated from src/capi/alloc/file.rs by `make headers`. Do not edit. */

#ifndef TENON_FILE_H
#define TENON_FILE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/pool.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most bytes in a cache's key, in a model's name and in a chunk's name. */
static const size_t TENON_CACHE_MAX_KEY_SIZE = 4096;
#define TENON_CACHE_MAX_KEY_SIZE TENON_LITERAL(4096)

/** The most unnamed chunks that a model holds at once, and the most named ones. */
static const uint32_t TENON_CACHE_MAX_CHUNKS = 4194304;
#define TENON_CACHE_MAX_CHUNKS (TENON_LITERAL(1u) << 22)

/** Fail, and write nothing, unless the model is valid. */
static const uint32_t TENON_FILE_SOURCE_REQUIRE_VALID = 1;
#define TENON_FILE_SOURCE_REQUIRE_VALID (TENON_LITERAL(1u) << 0)

/** Build the model afresh even if there is a valid one, which stays in use until the seal. */
static const uint32_t TENON_FILE_SOURCE_REBUILD = 2;
#define TENON_FILE_SOURCE_REBUILD (TENON_LITERAL(1u) << 1)

/**
 * Read all of the data and compare its checksum. Otherwise that happens only to a file that the
 * file system shows to have been written, replaced or copied since its last check.
 */
static const uint32_t TENON_FILE_SOURCE_VERIFY = 4;
#define TENON_FILE_SOURCE_VERIFY (TENON_LITERAL(1u) << 2)

/**
 * Let the umask decide who may read the files that this source writes. Otherwise only their
 * owner may. Every source that adds to a model for other users needs it. On Windows it is the
 * directory's access list that decides.
 */
static const uint32_t TENON_FILE_SOURCE_PUBLIC = 8;
#define TENON_FILE_SOURCE_PUBLIC (TENON_LITERAL(1u) << 3)

/** Options for tenon_source_create_file(), and for the other calls that name a weight cache. */
typedef struct tenon_file_source_desc {
    /** sizeof(tenon_file_source_desc) */
    uint32_t struct_size;
    /** TENON_FILE_SOURCE_* bits. They need a manifest. */
    uint32_t flags;
    /**
     * Where the files go. It is created, with its parents, when a file is needed. On Windows, this
     * and the names below must be UTF-8.
     */
    const char *directory;
    /** How the names of data files start, or NULL. */
    const char *prefix;
    /** How they end, with any dot, or NULL. Both have no '/', and at most 200 bytes together. */
    const char *suffix;
    /** The name in `directory` of a weight cache's manifest. NULL makes the source temporary. */
    const char *manifest;
    /**
     * With a manifest, bytes that identify all that the contents depend on: the model, the
     * engine's version, the precision. Copied.
     */
    const void *key;
    /** With a manifest, 1 to TENON_CACHE_MAX_KEY_SIZE. Otherwise 0. */
    size_t key_size;
    /** A name for messages, or NULL. */
    const char *label;
    /**
     * With a manifest, the name of one of the cache's models, or NULL for its default model. Each
     * has its own key and chunks, and is built, served and replaced on its own.
     */
    const char *model;
} tenon_file_source_desc;

/**
 * Creates a source of host memory in mapped files. Disk space is taken when memory is, so a full
 * disk is TENON_ERR_OUT_OF_SPACE from an allocation.
 *
 * Without a manifest it is temporary and growable. With one it serves the model if that is valid,
 * and otherwise starts to build it: ask tenon_source_get_cache_info() which.
 *
 * Allocations from a cache are its unnamed chunks. A warm source answers each with the next sealed
 * one, whose writes stay in the process. It gives TENON_ERR_MISMATCH for another size, for one
 * allocation too many, for a size that another thread has taken, and after a chunk has been freed
 * before the seal. Where the order of calls can change, use tenon_source_store().
 *
 * Ownership: release `*out_source` with tenon_source_release(). Once nothing uses it, the model is
 * unmapped and whatever was not sealed is removed.
 * Threads: any. A forked child can use a warm source, and only release the others. Its writes
 * never reach the files.
 * Errors: the file system's; TENON_ERR_ALREADY_EXISTS if another kind of file has the manifest's
 * name. With TENON_FILE_SOURCE_REQUIRE_VALID, the status that each TENON_CACHE_* state names.
 */
TENON_API
tenon_status tenon_source_create_file(const tenon_file_source_desc *desc,
                                      tenon_source **out_source);

/** What was found on the disk. Later releases may add states: only TENON_CACHE_VALID is served. */
typedef uint32_t tenon_cache_state;

/** There is no such cache: TENON_ERR_NOT_FOUND. */
static const tenon_cache_state TENON_CACHE_MISSING = 0;
#define TENON_CACHE_MISSING TENON_LITERAL(0)

/** It is sealed, whole and has the caller's key. */
static const tenon_cache_state TENON_CACHE_VALID = 1;
#define TENON_CACHE_VALID TENON_LITERAL(1)

/** Its first build is still running, or died before its seal was done: TENON_ERR_NOT_FOUND. */
static const tenon_cache_state TENON_CACHE_UNFINISHED = 2;
#define TENON_CACHE_UNFINISHED TENON_LITERAL(2)

/** It was sealed with another key: TENON_ERR_MISMATCH. */
static const tenon_cache_state TENON_CACHE_OTHER_KEY = 3;
#define TENON_CACHE_OTHER_KEY TENON_LITERAL(3)

/** The manifest or the data is cut short, changed or gone: TENON_ERR_CORRUPT. */
static const tenon_cache_state TENON_CACHE_DAMAGED = 4;
#define TENON_CACHE_DAMAGED TENON_LITERAL(4)

/** A later release of Tenon wrote it in a later format: TENON_ERR_UNSUPPORTED. */
static const tenon_cache_state TENON_CACHE_NEWER_VERSION = 5;
#define TENON_CACHE_NEWER_VERSION TENON_LITERAL(5)

/** A file that is not a manifest has its name, and is never replaced: TENON_ERR_ALREADY_EXISTS. */
static const tenon_cache_state TENON_CACHE_NAME_TAKEN = 6;
#define TENON_CACHE_NAME_TAKEN TENON_LITERAL(6)

/** What a source is doing with its cache. */
typedef uint32_t tenon_cache_stage;

/** The description came from tenon_cache_probe(), so there is no source. */
static const tenon_cache_stage TENON_CACHE_STAGE_NONE = 0;
#define TENON_CACHE_STAGE_NONE TENON_LITERAL(0)

/** Chunks are fresh memory, for the caller to fill and then seal. */
static const tenon_cache_stage TENON_CACHE_STAGE_BUILDING = 1;
#define TENON_CACHE_STAGE_BUILDING TENON_LITERAL(1)

/** This source has built and sealed the cache. */
static const tenon_cache_stage TENON_CACHE_STAGE_SEALED = 2;
#define TENON_CACHE_STAGE_SEALED TENON_LITERAL(2)

/** Chunks come filled, from a valid cache. */
static const tenon_cache_stage TENON_CACHE_STAGE_WARM = 3;
#define TENON_CACHE_STAGE_WARM TENON_LITERAL(3)

/** Describes one model of a weight cache. */
typedef struct tenon_cache_info {
    /** sizeof(tenon_cache_info) */
    uint32_t struct_size;
    /**
     * What the probe or the open found. A rebuild can find a valid cache, so go by `stage` to
     * decide whether to fill chunks.
     */
    tenon_cache_state state;
    /** What the source is doing now. */
    tenon_cache_stage stage;
    /** Always 0. */
    uint32_t reserved;
    /** The unnamed chunks that are sealed, or that a seal would now keep. */
    uint64_t chunk_count;
    /** How many of those this source has handed out. */
    uint64_t served_count;
    /** The bytes in the data files, some of which other models may use too. */
    uint64_t data_size;
    /** Why `state` is not TENON_CACHE_VALID, for people to read. Empty if it is. */
    char reason[512];
    /** The named chunks that can be found. */
    uint64_t named_count;
} tenon_cache_info;

/**
 * Says what tenon_source_create_file() would find, and writes nothing. A cache that is not valid
 * is an answer, not a failure. Another process may change it before the open, so an engine that
 * has skipped loading its weights should open with TENON_FILE_SOURCE_REQUIRE_VALID.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: the file system's, if the files cannot be read.
 */
TENON_API
tenon_status tenon_cache_probe(const tenon_file_source_desc *desc,
                               tenon_cache_info *out_info);

/**
 * Removes the model that `desc` names, whatever its key or state, and the data files that no other
 * model uses. Sources that have it open keep their chunks.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: the file system's; TENON_ERR_NOT_FOUND if the model has no manifest;
 * TENON_ERR_ALREADY_EXISTS if another kind of file has that name; TENON_ERR_TIMEOUT if another
 * process's seal lasts a minute.
 */
TENON_API
tenon_status tenon_cache_remove(const tenon_file_source_desc *desc);

/**
 * Describes a source's weight cache.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED if the source was not created with a manifest.
 */
TENON_API
tenon_status tenon_source_get_cache_info(tenon_source *source, tenon_cache_info *out_info);

/**
 * Looks up a named chunk of the source's model: one that the open found sealed, or that this
 * source has stored. A miss is an answer, not a failure, and gives a chunk of size 0.
 *
 * Ownership: the chunk is read-only, and lasts as long as the source. It is never freed.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED if the source was not created with a manifest.
 */
TENON_API
tenon_status tenon_source_find(tenon_source *source,
                               const void *name,
                               size_t name_size,
                               tenon_chunk *out_chunk);

/**
 * Copies `size` bytes into the source's model, under a name of 1 to TENON_CACHE_MAX_KEY_SIZE
 * bytes of any value, and gives the copy. It works at every stage, and other sources see the chunk
 * after the next tenon_source_seal(). Bytes that any model of the cache already holds are not
 * written again. `alignment` is at most 2 MiB, and 0 means 64. Storing the same bytes under the
 * same name again gives the same chunk.
 *
 * Equal bytes are written again if they lie in another user's file, if another process is storing
 * them at that moment, or if this seal's chunks already refer to 64 older files.
 *
 * Ownership: `name` and `data` are copied. The chunk is as from tenon_source_find().
 * Threads: any.
 * Errors: the file system's; TENON_ERR_ALREADY_EXISTS if the name has other bytes, which it keeps;
 * TENON_ERR_MISMATCH if it has these bytes at a smaller alignment; TENON_ERR_UNSUPPORTED if the
 * source was not created with a manifest.
 */
TENON_API
tenon_status tenon_source_store(tenon_source *source,
                                const void *name,
                                size_t name_size,
                                const void *data,
                                size_t size,
                                uint64_t alignment,
                                tenon_chunk *out_chunk);

/**
 * Publishes what the source has added: flushes the data, and replaces the model's manifest in one
 * step. Named chunks that other processes have sealed under the same key are kept.
 *
 * The first seal of a build also records the unnamed chunks now live, in the order of their
 * allocation, and erases the freed ones. They stay usable where they are, but no write, free or
 * trim reaches the file again, and an allocation gives TENON_ERR_INVALID_STATE. On a warm source
 * the seal checks that each unnamed chunk was given to the same call as in the build.
 *
 * Ownership: nothing changes hands.
 * Threads: any, but no thread may write to the chunks during the call.
 * Errors: each leaves the cache on the disk unchanged and the chunks usable. They are the file
 * system's, after which the seal can be tried again unless a flush or a mapping failed;
 * TENON_ERR_INVALID_STATE if several threads built unnamed chunks of one size; TENON_ERR_MISMATCH
 * if a warm run did not repeat the build; TENON_ERR_ALREADY_EXISTS if another process has sealed
 * one of the names with other bytes; the status of a TENON_CACHE_* state if a model to be added to
 * is no longer valid; TENON_ERR_TIMEOUT if another process's seal lasts a minute;
 * TENON_ERR_UNSUPPORTED if the source was not created with a manifest, or if a later release wrote
 * the model and the source lacks TENON_FILE_SOURCE_REBUILD.
 */
TENON_API
tenon_status tenon_source_seal(tenon_source *source);

/**
 * Lets processes share weights that each has converted for itself, for an engine that cannot name
 * them. It stores the whole pages of the pool's live chunks in a weight cache, and puts
 * copy-on-write views of the cache in their place. Addresses and bytes stay as they are, whatever
 * the cache held before, since each page is compared first.
 *
 * It shares the 4,096 largest chunks, and none that another allocator has taken as a block.
 * The model's key is made from `desc->key` and the bytes. Without `desc->model`, the model is
 * named after the chunks' sizes. `out_shared_size` may be NULL, and gets the bytes that are now
 * shared.
 *
 * Ownership: nothing changes hands.
 * Threads: any. Other threads may read the chunks during the call, but not write or free them.
 * They must not be registered with a device.
 * Errors: TENON_ERR_UNSUPPORTED on Windows, and unless the pool's source is a host source; those
 * of tenon_source_create_file() and tenon_source_seal(). The chunks then still hold their bytes.
 */
TENON_API
tenon_status tenon_pool_share(tenon_pool *pool,
                              const tenon_file_source_desc *desc,
                              uint64_t *out_shared_size);

#ifdef __cplusplus
}
#endif

#endif /* TENON_FILE_H */
