/*
 * The type and shape that travel with a channel's message or a latest value.
 *
 * A writer may state a layout, and a reader may say which it wants. They must then have the same
 * type and, if both have a shape, the same shape. What was written with no layout is plain bytes,
 * which can be read as any type, and as any shape that has their size. Nothing is ever converted.
 * A bundle, which holds several arrays, matches only a reader that wants a bundle or plain bytes.
 */

/* Generated from src/capi/region/layout.rs by `make headers`. Do not edit. */

#ifndef TENON_LAYOUT_H
#define TENON_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/export.h>
#include <tenon/dtype.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The layout has a type but no shape, so it stands for any number of elements. `rank` must be 0. */
static const uint32_t TENON_LAYOUT_NO_SHAPE = 1;
#define TENON_LAYOUT_NO_SHAPE (TENON_LITERAL(1u) << 0)

/** The bytes are a bundle of named tensors: see bundle.h. Set nothing else but `struct_size`. */
static const uint32_t TENON_LAYOUT_BUNDLE = 2;
#define TENON_LAYOUT_BUNDLE (TENON_LITERAL(1u) << 1)

/** In a layout that a reader wants, this matches every extent. */
static const uint64_t TENON_ANY_EXTENT = 18446744073709551615u;
#define TENON_ANY_EXTENT TENON_LITERAL(18446744073709551615ull)

/** An array in C order. With nothing set but `struct_size`, it is plain bytes. */
typedef struct tenon_layout {
    /** sizeof(tenon_layout) */
    uint32_t struct_size;
    /** TENON_LAYOUT_* bits. */
    uint32_t flags;
    /**
     * The type of an element, or zero. A reader that wants `lanes` to be 1 sees a vector's lanes
     * as a last extent.
     */
    tenon_dtype dtype;
    /** The number of dimensions, at most 8. With 0 there is one element. */
    uint32_t rank;
    /** 0, or in place of `dtype` the bytes in an opaque element. */
    uint64_t record_size;
    /** A number of your choice that tells records of one size apart. 0 matches every id. */
    uint64_t record_id;
    /** `rank` extents, outermost first. The rest are ignored. */
    uint64_t shape[8];
} tenon_layout;

#ifdef __cplusplus
}
#endif

#endif /* TENON_LAYOUT_H */
