/*
 * Who holds a pool's memory: tags, a walk over the live chunks, and a dump that `tenon pool` reads.
 *
 * A tag says what an allocation is for. It travels in the flags of any allocation from a pool,
 * stream-ordered ones included, and stays with the chunk until that is freed.
 */

/* Generated from src/capi/alloc/pool_usage.rs by `make headers`. Do not edit. */

#ifndef TENON_POOL_USAGE_H
#define TENON_POOL_USAGE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/pool.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most tags that one process can make. */
static const uint32_t TENON_MAX_TAGS = 65535;
#define TENON_MAX_TAGS TENON_LITERAL(65535)

/** The most bytes in a tag's name, without its terminator. */
static const size_t TENON_MAX_TAG_LENGTH = 127;
#define TENON_MAX_TAG_LENGTH TENON_LITERAL(127)

/**
 * Gives the tag called `name`, which is UTF-8 and not empty, and makes it at the first call. OR
 * `*out_tag` into an allocation's flags; an allocation has at most one tag. It serves every pool of
 * this process, and means nothing to another process. Look it up once, not for each allocation.
 *
 * Ownership: the name is copied. A tag lasts as long as the library is loaded.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED for a new name once there are TENON_MAX_TAGS.
 */
TENON_API
tenon_status tenon_tag_get(const char *name, uint32_t *out_tag);

/** What one tag holds in one pool. */
typedef struct tenon_tag_stats {
    /** The tag's name, which lasts as long as the tag. It is empty for the chunks that have none. */
    const char *name;
    /** What tenon_tag_get() gives for the name, or 0 for no tag. */
    uint32_t tag;
    /** Always 0. */
    uint32_t reserved;
    /** Bytes in live chunks. */
    uint64_t live_bytes;
    /** The most that `live_bytes` has been since tenon_pool_reset_peaks(). */
    uint64_t peak_live_bytes;
    /** Live chunks. */
    uint64_t live_count;
} tenon_tag_stats;

/**
 * Lists the tags that have had a live chunk since the peaks were reset, as they were at one
 * instant, in the order in which they were made. Chunks with no tag come first, and include those
 * lent to other allocators, so the live bytes add up to the pool's. Its time depends on the number
 * of tags, not of chunks.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL.
 */
TENON_API
tenon_status tenon_pool_list_tags(tenon_pool *pool,
                                  tenon_tag_stats *out_tags,
                                  size_t capacity,
                                  size_t *out_count);

/** Another allocator took the chunk through tenon_source_create_pool(), and only it can free it. */
static const uint32_t TENON_LIVE_CHUNK_LENT = 1;
#define TENON_LIVE_CHUNK_LENT (TENON_LITERAL(1u) << 0)

/** One chunk of a walk. */
typedef struct tenon_live_chunk {
    /** Where it is, and its size. */
    tenon_chunk chunk;
    /** Its tag's name, which lasts as long as the tag, or an empty string. */
    const char *tag_name;
    /** What tenon_tag_get() gives for that name, or 0 for no tag. */
    uint32_t tag;
    /** TENON_LIVE_CHUNK_* bits. */
    uint32_t flags;
} tenon_live_chunk;

/** Receives one chunk, which is valid until it returns. Any result but 0 stops the walk. */
typedef int32_t (*tenon_pool_walk_fn)(void *user_data, const tenon_live_chunk *live);

/**
 * Calls `callback` for each chunk that was live at one instant, in address order. The pool is not
 * locked meanwhile, so the callback may free the chunk or make any other call, and other threads
 * may have freed it already. A walk that the callback stops still succeeds.
 *
 * Ownership: the chunks stay with whoever allocated them. `user_data` is borrowed for the call.
 * Threads: any. The callback runs on the caller's.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_pool_walk(tenon_pool *pool, tenon_pool_walk_fn callback, void *user_data);

/**
 * Describes the pool at one instant, as JSON: its statistics, its tags, and every chunk and hole.
 * It writes the file at `path`, which is replaced whole or not at all, and needs no memory for the
 * text. docs/formats.md has the format.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if `path` names a link, a device or anything else that is not
 * a regular file; TENON_ERR_NOT_FOUND if its directory does not exist;
 * TENON_ERR_PERMISSION_DENIED; TENON_ERR_OUT_OF_SPACE.
 */
TENON_API
tenon_status tenon_pool_dump(tenon_pool *pool, const char *path);

#ifdef __cplusplus
}
#endif

#endif /* TENON_POOL_USAGE_H */
