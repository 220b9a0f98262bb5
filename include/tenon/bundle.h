/*
 * Bundles: named tensors that describe themselves, written and read in place. A bundle is one run
 * of bytes with no pointers in it, so these calls work on any memory.
 *
 * To send one, write it into a channel's slot or a latest value's buffer, and commit it with a
 * layout that has TENON_LAYOUT_BUNDLE. To share one, create a region with TENON_REGION_BUNDLE and
 * TENON_REGION_UNPUBLISHED, write the bundle into it, and publish it. A reader that asks with the
 * same flag is never given plain bytes. Read a latest value's bundle into a buffer that is aligned
 * to TENON_BUNDLE_ALIGNMENT, so that the tensors are too.
 *
 * A reader need not trust the writer. Whatever the bytes hold, and even if they change during the
 * call, every tensor that it is given lies within them.
 */

/* Generated from src/capi/region/bundle.rs by `make headers`. Do not edit. */

#ifndef TENON_BUNDLE_H
#define TENON_BUNDLE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/dtype.h>
#include <tenon/layout.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Each tensor starts at a multiple of this many bytes from its bundle's start. Slots, a latest
 * value's buffers and regions are at least as aligned.
 */
static const uint64_t TENON_BUNDLE_ALIGNMENT = 64;
#define TENON_BUNDLE_ALIGNMENT TENON_LITERAL(64)

/** The most bytes in a tensor's name. */
static const size_t TENON_BUNDLE_MAX_NAME_LENGTH = 255;
#define TENON_BUNDLE_MAX_NAME_LENGTH TENON_LITERAL(255)

/** The most tensors in a bundle. */
static const size_t TENON_BUNDLE_MAX_TENSORS = 1048576;
#define TENON_BUNDLE_MAX_TENSORS TENON_LITERAL(1048576)

/** A tensor to put in a bundle. */
typedef struct tenon_tensor_desc {
    /** UTF-8 text that no other tensor in the bundle has. */
    const char *name;
    /** The element whose indices are all 0. NULL leaves the tensor to be filled in place. */
    const void *data;
    /**
     * The bytes from one index to the next in each dimension of `data`, which may be zero or
     * negative. NULL means C order. The copy is always in C order.
     */
    const int64_t *strides;
    /** The type of an element, or zero if `record_size` is set. */
    tenon_dtype dtype;
    /** The number of dimensions, at most 8. With 0 there is one element. */
    uint32_t rank;
    /** 0, or in place of `dtype` the bytes in an opaque element. */
    uint64_t record_size;
    /** A number of your choice that tells records of one size apart, or 0. */
    uint64_t record_id;
    /** `rank` extents, outermost first, which may be 0. The rest are ignored. */
    uint64_t shape[8];
} tenon_tensor_desc;

/** A tensor in a bundle. All but its elements is a copy, which the writer cannot change. */
typedef struct tenon_tensor {
    /** The elements, in C order, inside the bundle. They are writable if the bundle is. */
    void *data;
    /** The bytes of all the elements. */
    uint64_t size;
    /** Zero for opaque records. */
    tenon_dtype dtype;
    /** The number of dimensions. */
    uint32_t rank;
    /** The bytes in an opaque element, or 0 for numbers. */
    uint64_t record_size;
    /** The id that the writer gave its records, or 0. */
    uint64_t record_id;
    /** `rank` extents, then zeros. */
    uint64_t shape[8];
    /** Terminated UTF-8 text. */
    char name[256];
} tenon_tensor;

/**
 * Gives the bytes that a bundle of these tensors takes. It reads none of their elements.
 *
 * Beyond the elements it takes 32 bytes, and for each tensor 40, its name, 8 for each dimension
 * and up to 63 of padding.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT, also for a name that is repeated or too long;
 * TENON_ERR_LIMIT_EXCEEDED for too many tensors, or more than 2^56 bytes.
 */
TENON_API
tenon_status tenon_bundle_measure(const tenon_tensor_desc *tensors,
                                  size_t count,
                                  uint64_t *out_size);

/**
 * Writes a bundle of these tensors to `out_bundle`, which must overlap none of the inputs. It
 * copies each tensor that has `data`, and leaves the old bytes where the others' elements go.
 * `out_pointers` receives the address of each tensor's elements, or is NULL. `out_size` receives
 * the bundle's size, or is NULL.
 *
 * A write that fails changes no byte of `out_bundle`.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_bundle_measure(); TENON_ERR_BUFFER_TOO_SMALL, with `*out_size` set, if
 * the bundle does not fit `capacity`.
 */
TENON_API
tenon_status tenon_bundle_write(const tenon_tensor_desc *tensors,
                                size_t count,
                                void *out_bundle,
                                size_t capacity,
                                void **out_pointers,
                                uint64_t *out_size);

/**
 * Lists the tensors of the bundle that starts these `size` bytes, in their writer's order. No two
 * overlap or share a name. `out_tensors` may be NULL, to ask for the count alone.
 *
 * Ownership: each tensor's `data` is valid for as long as the bundle's memory is.
 * Threads: any.
 * Errors: TENON_ERR_MISMATCH if the bytes are not a bundle; TENON_ERR_CORRUPT if it is damaged or
 * cut short; TENON_ERR_UNSUPPORTED if it has a later release's format; TENON_ERR_BUFFER_TOO_SMALL.
 */
TENON_API
tenon_status tenon_bundle_list(const void *bundle,
                               size_t size,
                               tenon_tensor *out_tensors,
                               size_t capacity,
                               size_t *out_count);

/**
 * Finds a tensor by its name, in time that grows with the logarithm of their number. `wanted` is
 * the type and shape that it must have, as for a message, or NULL.
 *
 * Ownership: the tensor's `data` is valid for as long as the bundle's memory is.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND; TENON_ERR_MISMATCH if the bytes are not a bundle, or the tensor is
 * not what is wanted; TENON_ERR_CORRUPT if the search meets damage; TENON_ERR_UNSUPPORTED if the
 * bundle has a later release's format.
 */
TENON_API
tenon_status tenon_bundle_find(const void *bundle,
                               size_t size,
                               const char *name,
                               const tenon_layout *wanted,
                               tenon_tensor *out_tensor);

#ifdef __cplusplus
}
#endif

#endif /* TENON_BUNDLE_H */
