/*
 * Sources: where memory comes from. Pools and arenas divide what a source gives, and any of them
 * works on any source. A source can also be called on its own.
 */

/* Generated from src/capi/alloc/source.rs by `make headers`. Do not edit. */

#ifndef TENON_SOURCE_H
#define TENON_SOURCE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A supplier of blocks of memory. */
typedef struct tenon_source tenon_source;

/** The largest size that an allocator or a source accepts. The smallest is 1, or 0 in a pool. */
static const uint64_t TENON_MAX_SIZE = 72057594037927936;
#define TENON_MAX_SIZE (TENON_LITERAL(1ull) << 56)

/**
 * The largest alignment. Alignments are powers of two, and apply to the address, or to the offset
 * where the base is opaque.
 */
static const uint64_t TENON_MAX_ALIGNMENT = 4294967296;
#define TENON_MAX_ALIGNMENT (TENON_LITERAL(1ull) << 32)

/**
 * A piece of memory: a plain value, which needs no release of its own. Where the base is an
 * address, the first byte is at `base + offset`.
 */
typedef struct tenon_chunk {
    /** An address or an opaque handle, as the source's `base_kind` says. */
    uint64_t base;
    /** Bytes from the base. */
    uint64_t offset;
    /** Usable bytes: at least as many as were asked for. */
    uint64_t size;
} tenon_chunk;

/** What the base of a chunk is. */
typedef uint32_t tenon_base_kind;

/** An address that the host can read and write. */
static const tenon_base_kind TENON_BASE_HOST = 0;
#define TENON_BASE_HOST TENON_LITERAL(0)

/** An address on a device. */
static const tenon_base_kind TENON_BASE_DEVICE = 1;
#define TENON_BASE_DEVICE TENON_LITERAL(1)

/** A handle, such as a VkBuffer. Tenon only ever compares it. */
static const tenon_base_kind TENON_BASE_OPAQUE = 2;
#define TENON_BASE_OPAQUE TENON_LITERAL(2)

/**
 * The chunk overlaps nothing that was allocated since the last trim, freed or not. Engines
 * need this for a tensor that is filled before earlier operations have run.
 */
static const uint32_t TENON_ALLOC_SEPARATE = 1;
#define TENON_ALLOC_SEPARATE (TENON_LITERAL(1u) << 0)

/** Only addresses are wanted, to be committed later. For growable sources alone. */
static const uint32_t TENON_ALLOC_RESERVE = 2;
#define TENON_ALLOC_RESERVE (TENON_LITERAL(1u) << 1)

/**
 * Ask for transparent huge pages everywhere, and commit one at a time: 2 MiB on x86-64. A system
 * that has none gives ordinary pages, with a warning in the log.
 */
static const uint32_t TENON_HOST_SOURCE_HUGE_PAGES = 1;
#define TENON_HOST_SOURCE_HUGE_PAGES (TENON_LITERAL(1u) << 0)

/**
 * Never ask for huge pages, and make no page resident before it is touched. This suits memory that
 * is touched only here and there. It excludes TENON_HOST_SOURCE_HUGE_PAGES.
 */
static const uint32_t TENON_HOST_SOURCE_PLAIN_PAGES = 2;
#define TENON_HOST_SOURCE_PLAIN_PAGES (TENON_LITERAL(1u) << 1)

/** Options for tenon_source_create_host(). */
typedef struct tenon_host_source_desc {
    /** sizeof(tenon_host_source_desc) */
    uint32_t struct_size;
    /** TENON_HOST_SOURCE_* bits. */
    uint32_t flags;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_host_source_desc;

/**
 * Creates a growable source of the process's own memory. `desc` may be NULL. Without flags, it
 * uses transparent huge pages where enough is committed to fill them, and small pages elsewhere.
 *
 * Resident memory can then exceed the committed bytes by a quarter of a huge page or 1/32 of those
 * bytes, and within an earlier peak by up to two huge pages. A commit above 256 MiB stays on small
 * pages unless the system's mode is `always`. Alignments and trims add at most 8,192 mappings to
 * the process. After that, new memory gets small pages, and the gaps between chunks count against
 * `ulimit -d` and strict overcommit. On Windows, committed pages count against the commit limit
 * even if they are never touched.
 *
 * Ownership: release `*out_source` with tenon_source_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_source_create_host(const tenon_host_source_desc *desc,
                                      tenon_source **out_source);

/** Options for tenon_source_create_range(). */
typedef struct tenon_range_source_desc {
    /** sizeof(tenon_range_source_desc) */
    uint32_t struct_size;
    /** What `base` is. */
    tenon_base_kind base_kind;
    /** The base of every chunk. An address must not be 0. */
    uint64_t base;
    /** Where the range starts, in bytes from the base. */
    uint64_t offset;
    /** The range's bytes, greater than 0. */
    uint64_t size;
    /** The device that the memory is on, or 0. */
    uint64_t device_id;
    /** Passed to `destroy`. */
    void *user_data;
    /** Runs once nothing uses the range. */
    tenon_destroy_fn destroy;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_range_source_desc;

/**
 * Creates a source that divides memory which the caller already has. Tenon never decommits it.
 * Tenon touches it only to move a chunk or an arena's reserved bytes, and for memory checks (see
 * docs/debugging.md). Several pools and arenas may share it.
 *
 * Ownership: release `*out_source` with tenon_source_release(). The range is borrowed until
 * `destroy` runs.
 * Threads: any. If the range is in a shared mapping, a forked child can only release the source.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_source_create_range(const tenon_range_source_desc *desc,
                                       tenon_source **out_source);

/**
 * Supplies a block of `size` bytes by setting the base and offset of `*out_block`, whose size
 * comes set to `size` and may be raised. Blocks may share a base but must not overlap. `flags`
 * holds TENON_ALLOC_* bits. Any status but TENON_OK reaches the caller.
 */
typedef tenon_status (*tenon_source_alloc_fn)(void *user_data,
                                              uint64_t size,
                                              uint64_t alignment,
                                              uint32_t flags,
                                              tenon_chunk *out_block);

/** Acts on a block, or on granules inside one. */
typedef tenon_status (*tenon_source_block_fn)(void *user_data, const tenon_chunk *block);

/** Makes what was written durable or visible. */
typedef tenon_status (*tenon_source_sync_fn)(void *user_data);

/** Options for tenon_source_create_callback(). */
typedef struct tenon_callback_source_desc {
    /** sizeof(tenon_callback_source_desc) */
    uint32_t struct_size;
    /** What the bases of blocks are. */
    tenon_base_kind base_kind;
    /** The device that the memory is on, or 0. */
    uint64_t device_id;
    /** With `commit`, the unit in which memory is committed: a power of two. Otherwise 0. */
    uint64_t granule;
    /** Required. */
    tenon_source_alloc_fn alloc;
    /** Required. Gets back exactly what `alloc` gave, size included, committed or not. */
    tenon_source_block_fn release;
    /** Optional. */
    tenon_source_sync_fn sync;
    /**
     * Optional. Backs uncommitted granules, all or none. It makes the source growable: `alloc`
     * then sees TENON_ALLOC_RESERVE when only addresses are wanted.
     */
    tenon_source_block_fn commit;
    /** Returns committed granules. Given if and only if `commit` is. */
    tenon_source_block_fn decommit;
    /** Passed to every callback. */
    void *user_data;
    /** Runs after the last block has been released. */
    tenon_destroy_fn destroy;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_callback_source_desc;

/**
 * Creates a source from the caller's own functions, which may call into any pool.
 *
 * Ownership: release `*out_source` with tenon_source_release(). `user_data` is borrowed until
 * `destroy` runs.
 * Threads: any. The callbacks run at once on as many threads as use the source.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_source_create_callback(const tenon_callback_source_desc *desc,
                                          tenon_source **out_source);

/**
 * Releases the handle, and the blocks that tenon_source_alloc() gave through it. Pools and arenas
 * on the source keep working.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_source_release(tenon_source *source);

/** Describes a source. None of its values ever changes. */
typedef struct tenon_source_info {
    /** sizeof(tenon_source_info) */
    uint32_t struct_size;
    /** What the bases of its chunks are. */
    tenon_base_kind base_kind;
    /** The device that the memory is on, or 0. */
    uint64_t device_id;
    /** The unit, in bytes, in which a growable source commits. 0 if it is not growable. */
    uint64_t granule;
} tenon_source_info;

/**
 * Describes a source.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_source_get_info(tenon_source *source, tenon_source_info *out_info);

/**
 * Takes a block straight from the source. An `alignment` of 0 means 64. `flags` holds
 * TENON_ALLOC_* bits.
 *
 * Ownership: the block is valid until tenon_source_free() or the handle's release.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_HOST_MEMORY, TENON_ERR_OUT_OF_DEVICE_MEMORY or TENON_ERR_OUT_OF_SPACE,
 * by the kind of source; TENON_ERR_UNSUPPORTED for TENON_ALLOC_RESERVE if it is not growable.
 */
TENON_API
tenon_status tenon_source_alloc(tenon_source *source,
                                uint64_t size,
                                uint64_t alignment,
                                uint32_t flags,
                                tenon_chunk *out_block);

/**
 * Gives back a block from tenon_source_alloc(). It counts as freed even if the source fails.
 *
 * Ownership: the block is the source's again.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if no such block starts there.
 */
TENON_API
tenon_status tenon_source_free(tenon_source *source, uint64_t base, uint64_t offset);

/**
 * Backs whole, uncommitted granules inside one block taken with TENON_ALLOC_RESERVE.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_source_alloc(); TENON_ERR_INVALID_STATE if any is already committed.
 */
TENON_API
tenon_status tenon_source_commit(tenon_source *source,
                                 uint64_t base,
                                 uint64_t offset,
                                 uint64_t size);

/**
 * Returns whole, committed granules inside one block taken with TENON_ALLOC_RESERVE. Their
 * contents are lost, and they must not be touched until they are committed again.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if any is not committed.
 */
TENON_API
tenon_status tenon_source_decommit(tenon_source *source,
                                   uint64_t base,
                                   uint64_t offset,
                                   uint64_t size);

/**
 * Flushes a persistent file source to its disk, or calls a callback source's `sync`. It passes
 * through a pool to that pool's source, and does nothing on the others. It does not seal a cache.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: whatever the disk or the callback reports. Once a cache's flush has failed, its data may
 * be lost, so every later flush and seal fails too.
 */
TENON_API
tenon_status tenon_source_sync(tenon_source *source);

#ifdef __cplusplus
}
#endif

#endif /* TENON_SOURCE_H */
