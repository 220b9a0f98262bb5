/*
 * Images: pixels with one content, whichever of a context's devices uses them.
 *
 * At its first use on a device an image becomes a CUDA array there, or packed rows on a host
 * device. New content is unspecified unless it comes from the caller. Pixels are never converted.
 * Origins and extents are x, y and z in pixels, where z is the layer of a layered image; an axis
 * that the image lacks has origin 0 and extent 1. Commands on images are in
 * `image_commands.h`, and kernels reach them through `acquire.h`.
 *
 * The driver cannot say which device an array is on, so an import must name the right one. Asking
 * for the surface of an imported array that has none gives TENON_ERR_UNSUPPORTED.
 */

/* Generated from src/capi/device/image.rs by `make headers`. Do not edit. */

#ifndef TENON_IMAGE_H
#define TENON_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/buffer.h>
#include <tenon/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/** An image. */
typedef struct tenon_image tenon_image;

/** Which sizes an image has. */
typedef uint32_t tenon_image_type;

/** Width. */
static const tenon_image_type TENON_IMAGE_TYPE_1D = 1;
#define TENON_IMAGE_TYPE_1D TENON_LITERAL(1)

/** Width and height. */
static const tenon_image_type TENON_IMAGE_TYPE_2D = 2;
#define TENON_IMAGE_TYPE_2D TENON_LITERAL(2)

/** Width, height and depth. */
static const tenon_image_type TENON_IMAGE_TYPE_3D = 3;
#define TENON_IMAGE_TYPE_3D TENON_LITERAL(3)

/** Width and layers. */
static const tenon_image_type TENON_IMAGE_TYPE_1D_LAYERED = 4;
#define TENON_IMAGE_TYPE_1D_LAYERED TENON_LITERAL(4)

/** Width, height and layers. */
static const tenon_image_type TENON_IMAGE_TYPE_2D_LAYERED = 5;
#define TENON_IMAGE_TYPE_2D_LAYERED TENON_LITERAL(5)

/** What one channel of a pixel holds. Normalised types are stored as integers. */
typedef uint32_t tenon_image_channel_type;

/** 0 to 1, in 8 bits. */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_UNORM8 = 1;
#define TENON_IMAGE_CHANNEL_UNORM8 TENON_LITERAL(1)

/** -1 to 1, in 8 bits. */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_SNORM8 = 2;
#define TENON_IMAGE_CHANNEL_SNORM8 TENON_LITERAL(2)

/** uint8_t */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_UINT8 = 3;
#define TENON_IMAGE_CHANNEL_UINT8 TENON_LITERAL(3)

/** int8_t */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_SINT8 = 4;
#define TENON_IMAGE_CHANNEL_SINT8 TENON_LITERAL(4)

/** 0 to 1, in 16 bits. */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_UNORM16 = 5;
#define TENON_IMAGE_CHANNEL_UNORM16 TENON_LITERAL(5)

/** -1 to 1, in 16 bits. */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_SNORM16 = 6;
#define TENON_IMAGE_CHANNEL_SNORM16 TENON_LITERAL(6)

/** uint16_t */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_UINT16 = 7;
#define TENON_IMAGE_CHANNEL_UINT16 TENON_LITERAL(7)

/** int16_t */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_SINT16 = 8;
#define TENON_IMAGE_CHANNEL_SINT16 TENON_LITERAL(8)

/** IEEE half precision. */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_FLOAT16 = 9;
#define TENON_IMAGE_CHANNEL_FLOAT16 TENON_LITERAL(9)

/** uint32_t */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_UINT32 = 10;
#define TENON_IMAGE_CHANNEL_UINT32 TENON_LITERAL(10)

/** int32_t */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_SINT32 = 11;
#define TENON_IMAGE_CHANNEL_SINT32 TENON_LITERAL(11)

/** float */
static const tenon_image_channel_type TENON_IMAGE_CHANNEL_FLOAT32 = 12;
#define TENON_IMAGE_CHANNEL_FLOAT32 TENON_LITERAL(12)

/**
 * Kernels may read and write it, which is the default. Reads, writes, copies and fills ignore
 * this flag and the next two, of which at most one may be set.
 */
static const uint32_t TENON_IMAGE_READ_WRITE = 1;
#define TENON_IMAGE_READ_WRITE (TENON_LITERAL(1u) << 0)

/** Kernels may not acquire it with TENON_ACCESS_READ. */
static const uint32_t TENON_IMAGE_WRITE_ONLY = 2;
#define TENON_IMAGE_WRITE_ONLY (TENON_LITERAL(1u) << 1)

/** Kernels may acquire it only with TENON_ACCESS_READ. */
static const uint32_t TENON_IMAGE_READ_ONLY = 4;
#define TENON_IMAGE_READ_ONLY (TENON_LITERAL(1u) << 2)

/** The first content is copied from `host_pointer`, which is not used after the call. */
static const uint32_t TENON_IMAGE_COPY_HOST_POINTER = 32;
#define TENON_IMAGE_COPY_HOST_POINTER (TENON_LITERAL(1u) << 5)

/**
 * For tenon_image_import(): the image frees the array when it is destroyed, with cuArrayDestroy()
 * or, on a host device, free(). On Windows, where each C runtime has its own heap, a host device
 * gives TENON_ERR_UNSUPPORTED: borrow the memory, and free it in `destroy`.
 */
static const uint32_t TENON_IMAGE_OWNED = 64;
#define TENON_IMAGE_OWNED (TENON_LITERAL(1u) << 6)

/** Options for tenon_image_create() and tenon_image_import(). */
typedef struct tenon_image_desc {
    /** sizeof(tenon_image_desc) */
    uint32_t struct_size;
    /** TENON_IMAGE_* bits. */
    uint32_t flags;
    /** Which sizes it has. Each of those is greater than 0, and each other one is 0 or 1. */
    tenon_image_type type;
    /** What each channel holds. */
    tenon_image_channel_type channel_type;
    /** 1, 2 or 4. */
    uint32_t channels;
    /** Must be 0. */
    uint32_t reserved;
    /** Pixels in a row. */
    uint64_t width;
    /** Rows in a slice or layer. */
    uint64_t height;
    /** Slices. */
    uint64_t depth;
    /** Layers. */
    uint64_t layers;
    /** Set if and only if TENON_IMAGE_COPY_HOST_POINTER is. */
    const void *host_pointer;
    /** Bytes from row to row at `host_pointer`. 0 means no gaps. */
    uint64_t row_pitch;
    /** Bytes from one slice or layer to the next there: a multiple of the row pitch, or 0. */
    uint64_t slice_pitch;
    /** Passed to `destroy`. */
    void *user_data;
    /**
     * Runs after the last use of an imported array. If no array is imported, it runs before the
     * call returns.
     */
    tenon_destroy_fn destroy;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_image_desc;

/**
 * Creates an image.
 *
 * Ownership: release `*out_image` with tenon_image_release(). It keeps the context alive.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED for another channel type or count; TENON_ERR_LIMIT_EXCEEDED if it
 * is too large for any one of the context's devices. TENON_ERR_OUT_OF_DEVICE_MEMORY comes at a
 * use on a device, not here.
 */
TENON_API
tenon_status tenon_image_create(tenon_context *context,
                                const tenon_image_desc *desc,
                                tenon_image **out_image);

/**
 * Makes an image of the engine's own CUarray on `device`, or of packed rows on a host device, with
 * its present content, which no work may still be changing. `desc` describes it, and takes an
 * access flag and TENON_IMAGE_OWNED. Only a CUarray with CUDA_ARRAY3D_SURFACE_LDST has a surface.
 *
 * Ownership: as for tenon_image_create(). Unless it is owned, the array is borrowed until
 * `destroy` runs, and then holds the latest content, whichever device wrote it.
 * Threads: any.
 * Errors: TENON_ERR_MISMATCH for a CUarray that is not as `desc` says.
 */
TENON_API
tenon_status tenon_image_import(tenon_context *context,
                                tenon_device *device,
                                uint64_t array,
                                const tenon_image_desc *desc,
                                tenon_image **out_image);

/**
 * Gives another handle to the same image, for another owner.
 *
 * Ownership: release `*out_image` with tenon_image_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_image_retain(tenon_image *image, tenon_image **out_image);

/**
 * Releases the handle. Once no other handle or acquisition is left, it waits for the image's
 * commands and frees the storage.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_image_release(tenon_image *image);

/** Describes an image at the time of the call. */
typedef struct tenon_image_info {
    /** sizeof(tenon_image_info) */
    uint32_t struct_size;
    /** Its access flag. */
    uint32_t flags;
    /** As it was created. */
    tenon_image_type type;
    /** As it was created, normalised or not. */
    tenon_image_channel_type channel_type;
    /** 1, 2 or 4. */
    uint32_t channels;
    /** The bytes of all a pixel's channels. */
    uint32_t pixel_size;
    /** Pixels in a row. */
    uint64_t width;
    /** Rows in a slice or layer, or 1. */
    uint64_t height;
    /** Slices, or 1. */
    uint64_t depth;
    /** Layers, or 1. */
    uint64_t layers;
    /** The bytes of a row without gaps, as a host device stores it. */
    uint64_t row_pitch;
    /** The same for a slice or layer. */
    uint64_t slice_pitch;
    /** The bytes of all its pixels. */
    uint64_t size;
    /** The number of its live handles. */
    uint64_t handle_count;
} tenon_image_info;

/**
 * Describes an image. It allocates nothing.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_image_get_info(tenon_image *image, tenon_image_info *out_info);

/**
 * Gives a new handle to the image's context.
 *
 * Ownership: release `*out_context` with tenon_context_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_image_get_context(tenon_image *image, tenon_context **out_context);

/**
 * Gives the image's CUarray and CUsurfObject on `device`, making them if need be. On a host device
 * both are the address of the first pixel. One of the two outputs may be NULL. It moves no data.
 * An image that was never written counts from now on as written on that device.
 *
 * Ownership: both stay the image's, and never change.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY.
 */
TENON_API
tenon_status tenon_image_export(tenon_image *image,
                                tenon_device *device,
                                uint64_t *out_array,
                                uint64_t *out_surface);

#ifdef __cplusplus
}
#endif

#endif /* TENON_IMAGE_H */
