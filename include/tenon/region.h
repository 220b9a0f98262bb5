/*
 * Regions: arrays that processes share, with each other and with unmodified Python and Unreal. A
 * region is removed when its last holder releases it, exits or is killed.
 *
 * A peer opens a region by its name, or from a tenon_os_handle that it has been sent. Android and
 * iOS have no names: there, every call that is given one fails with TENON_ERR_UNSUPPORTED.
 *
 * A tenon_region holds its region, and keeps working in a forked child, which is then a holder
 * too. On Linux, a hold by name keeps no descriptor open. A process's first create or open also
 * runs tenon_region_sweep().
 *
 * A name has no control character, and does not start with ".tenon.". On Linux, a region takes two
 * of /dev/shm's inodes, and a hold through a tenon_os_handle keeps one descriptor. A create fails
 * at once if `ulimit -f` is too low, or if the region exceeds 16 MiB and the machine or a cgroup
 * has no room for it. A process that is reclaiming a region gets a SIGURG, which is ignored by
 * default, if another opens it just then.
 *
 * On Windows, only a service or an administrator can create a `Global\` name, and opening the name
 * of an event or a mutex gives TENON_ERR_MISMATCH. Mode 0666 gives everyone every right, including
 * the right to change who has access, because Python and Unreal ask for that.
 *
 * On macOS, pages are taken at first touch unless TENON_REGION_PREFAULT is set. A hold keeps two
 * descriptors open, and each seat, endpoint and source one more.
 *
 * Each tenon_region takes one mapping, and Linux allows a process about 65,000 by default.
 */

/* Generated from src/capi/region/region.rs by `make headers`. Do not edit. */

#ifndef TENON_REGION_H
#define TENON_REGION_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/dtype.h>
#include <tenon/guid.h>
#include <tenon/layout.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One hold on a shared array. */
typedef struct tenon_region tenon_region;

/** The most dimensions of an array. */
static const uint32_t TENON_REGION_MAX_RANK = 8;
#define TENON_REGION_MAX_RANK TENON_LITERAL(8)

/** The most bytes in a region's name. macOS allows only 30. */
static const size_t TENON_REGION_MAX_NAME_LENGTH = 247;
#define TENON_REGION_MAX_NAME_LENGTH TENON_LITERAL(247)

/**
 * Create: the region stays, even with no holder, until tenon_region_remove() or the machine's
 * restart. Only Linux and macOS support this.
 */
static const uint32_t TENON_REGION_PERSISTENT = 1;
#define TENON_REGION_PERSISTENT (TENON_LITERAL(1u) << 0)

/**
 * Create: its name is removed when the creator releases it, as in Unreal. Other holders keep the
 * memory. Windows does not support this.
 */
static const uint32_t TENON_REGION_UNLINK_ON_CLOSE = 2;
#define TENON_REGION_UNLINK_ON_CLOSE (TENON_LITERAL(1u) << 1)

/**
 * Create: take memory only at first touch, which crashes the process if none is left then. On
 * Linux, a full /dev/shm gives a SIGBUS. Windows does not support this.
 */
static const uint32_t TENON_REGION_SPARSE = 4;
#define TENON_REGION_SPARSE (TENON_LITERAL(1u) << 2)

/** Create or open: map every page now, so that first touches are fast. */
static const uint32_t TENON_REGION_PREFAULT = 8;
#define TENON_REGION_PREFAULT (TENON_LITERAL(1u) << 3)

/**
 * Create: the name is reserved, but nobody can open it until tenon_region_publish(). On
 * Windows, other libraries are denied access until then.
 */
static const uint32_t TENON_REGION_UNPUBLISHED = 16;
#define TENON_REGION_UNPUBLISHED (TENON_LITERAL(1u) << 4)

/** Create: if the name is in use, open it as tenon_region_open() would. */
static const uint32_t TENON_REGION_CREATE_OR_OPEN = 32;
#define TENON_REGION_CREATE_OR_OPEN (TENON_LITERAL(1u) << 5)

/** Open: map it so that a write faults. */
static const uint32_t TENON_REGION_READ_ONLY = 64;
#define TENON_REGION_READ_ONLY (TENON_LITERAL(1u) << 6)

/**
 * Open: the stated type and shape need only fit in the bytes that are there. This also opens a
 * region whose trailer is damaged.
 */
static const uint32_t TENON_REGION_RELAXED = 128;
#define TENON_REGION_RELAXED (TENON_LITERAL(1u) << 7)

/**
 * Open, or create or open: accept the object whoever owns it and whatever its mode. Without this
 * flag the object must be this user's or the administrator's, and a create refuses one that admits
 * more users than `mode` does. The risk is that any user can take a name first, and then sees all
 * that is written there. From a handle, only another user's memory that can shrink needs this
 * flag. The risk is then that the sender shrinks it, which makes an access a SIGBUS.
 */
static const uint32_t TENON_REGION_ANY_OWNER = 256;
#define TENON_REGION_ANY_OWNER (TENON_LITERAL(1u) << 8)

/**
 * Create: it has no name, so peers need a handle from its export call. No process can change its
 * size, except on iOS. On Android and iOS, a region that is given no name is always of this kind.
 * On macOS it has a hidden name, which its `mode` guards.
 */
static const uint32_t TENON_REGION_NAMELESS = 512;
#define TENON_REGION_NAMELESS (TENON_LITERAL(1u) << 9)

/** Open: open `os_handle`, in place of a name. */
static const uint32_t TENON_REGION_FROM_OS_HANDLE = 1024;
#define TENON_REGION_FROM_OS_HANDLE (TENON_LITERAL(1u) << 10)

/**
 * Create: mark the region as holding a bundle, which the creator then writes: see bundle.h. Its
 * type must be uint8, and its rank 1. Open: any other region is TENON_ERR_MISMATCH. Without this
 * flag, an open sees a bundle as bytes.
 */
static const uint32_t TENON_REGION_BUNDLE = 2048;
#define TENON_REGION_BUNDLE (TENON_LITERAL(1u) << 11)

/** Options for tenon_region_create() and tenon_region_open(). */
typedef struct tenon_region_desc {
    /** sizeof(tenon_region_desc) */
    uint32_t struct_size;
    /** TENON_REGION_* bits. */
    uint32_t flags;
    /**
     * The exact name, as Python's SharedMemory takes it: UTF-8 with no slash. Or NULL. On
     * Windows it may start with `Global\` or `Local\`, and has no other backslash.
     */
    const char *name;
    /**
     * Zero, or in place of `name` a GUID. The name is then its braced form, or on macOS its short
     * form.
     */
    tenon_guid guid;
    /**
     * The type of an element. Leave it zero if `record_size` is set, or to open whatever is
     * stored.
     */
    tenon_dtype dtype;
    /** The number of dimensions. With 0 there is one element. */
    uint32_t rank;
    /** `rank` extents, outermost first. It may be NULL if `rank` is 0. */
    const uint64_t *shape;
    /** 0, or in place of `dtype` the bytes in an opaque element. */
    uint64_t record_size;
    /** How long an open waits for the region to appear. */
    uint64_t timeout_ns;
    /**
     * A new region's permission bits, whatever the umask. They must include 0600, the default.
     * On Windows, the group's must equal the others'. Android and iOS ignore them.
     */
    uint32_t mode;
    /** Must be 0. */
    uint32_t reserved;
    /** With TENON_REGION_FROM_OS_HANDLE, the memory to open. Otherwise 0. */
    tenon_os_handle os_handle;
} tenon_region_desc;

/**
 * Creates a zero-filled array. It gets a new GUID if `desc` has neither a name nor a GUID, unless
 * it is nameless. An array with no elements makes no object, and has no name.
 *
 * Ownership: release `*out_region` with tenon_region_release().
 * Threads: any.
 * Errors: TENON_ERR_ALREADY_EXISTS if the name is held, persistent or foreign;
 * TENON_ERR_OUT_OF_SPACE if the system's place for shared memory, such as /dev/shm, is full even
 * after a sweep, or Windows' commit limit is reached; TENON_ERR_OUT_OF_HOST_MEMORY;
 * TENON_ERR_UNSUPPORTED for an option that the system lacks; TENON_ERR_TIMEOUT if another process
 * has stopped while removing that name; with TENON_REGION_CREATE_OR_OPEN, those of
 * tenon_region_open().
 */
TENON_API
tenon_status tenon_region_create(const tenon_region_desc *desc,
                                 tenon_region **out_region);

/**
 * Opens an array by its name or GUID, or from a handle. A type and shape in `desc` must equal the
 * stored ones. An object that Tenon did not create has no stored type, so it is seen as `desc`
 * states, or else as bytes. If `desc` states an array with no elements, it needs no name.
 *
 * The handle may be another library's memfd, ASharedMemory or section, but not an AHardwareBuffer.
 * On Windows, a foreign object is too short only if the stated array passes its last page.
 *
 * Ownership: release `*out_region` with tenon_region_release(). `desc->os_handle` stays the
 * caller's, who may close it at once.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND if it has not appeared within the timeout, where a region that is
 * neither held nor persistent counts as absent; TENON_ERR_MISMATCH for another type or shape, a
 * short file, a symbolic link, or anything else that is not an array; TENON_ERR_CORRUPT;
 * TENON_ERR_PERMISSION_DENIED, also for another user's object without TENON_REGION_ANY_OWNER;
 * TENON_ERR_TIMEOUT if another library has created it but not yet given it a size, or if a process
 * has stopped while removing it. The call waits one second beyond its timeout for such a process.
 * From a handle, it never waits: TENON_ERR_INVALID_ARGUMENT if the handle is not open;
 * TENON_ERR_MISMATCH if it is not memory; TENON_ERR_PERMISSION_DENIED if it is read-only and
 * TENON_REGION_READ_ONLY is not set.
 */
TENON_API
tenon_status tenon_region_open(const tenon_region_desc *desc,
                               tenon_region **out_region);

/**
 * Makes a handle from which another process can open the region, with TENON_REGION_FROM_OS_HANDLE.
 * `flags` is 0 or TENON_REGION_READ_ONLY. On Android, a read-only export also makes every other
 * handle of the region read-only, though whoever already has it open for writing can go on. On
 * Linux, a receiver whom the region's mode lets write can regain that access from the system.
 *
 * On Windows, the receiver of a named region can likewise duplicate the handle with more rights. A
 * handle that enters or leaves an app container gives the data, but may not reach the region's
 * events. The same holds in another session, unless the region is nameless or has a `Global\`
 * name. Waits then take up to 10 ms longer, a seat's state is unknown, and taking a seat or making
 * a source, an endpoint or a writer gives TENON_ERR_UNSUPPORTED.
 *
 * On Linux, seats, sources, channels and latest values that are reached through a handle need
 * /proc, and a mode that lets the user write. On macOS, a process that cannot open the region's
 * lock file, such as another user's, has no seats or sources. On iOS, only the creator can make a
 * read-only handle from a writable region.
 *
 * Ownership: close `*out_os_handle`. It and its copies keep the memory alive. Programs that this
 * process starts do not inherit it.
 * Threads: any.
 * Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only and `flags` is not;
 * TENON_ERR_NOT_FOUND if it has been removed or has no elements; TENON_ERR_UNSUPPORTED if the
 * system cannot make this memory read-only.
 */
TENON_API
tenon_status tenon_region_export(tenon_region *region,
                                 uint32_t flags,
                                 tenon_os_handle *out_os_handle);

/**
 * Lets others open a region that was created with TENON_REGION_UNPUBLISHED. They see all that was
 * written before. It does nothing to any other region.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_ALREADY_EXISTS if a foreign object has taken the name; TENON_ERR_NOT_FOUND if
 * the region has been removed. After a system error the name may already be visible, and the call
 * can be repeated.
 */
TENON_API
tenon_status tenon_region_publish(tenon_region *region);

/**
 * Releases the handle. Its hold ends once no source or seat needs it, and the last hold's end
 * removes the region.
 *
 * Ownership: the region's data is no longer valid.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_region_release(tenon_region *region);

/** What a handle sees of its region. */
typedef struct tenon_region_info {
    /** sizeof(tenon_region_info) */
    uint32_t struct_size;
    /** TENON_REGION_READ_ONLY, TENON_REGION_UNPUBLISHED and TENON_REGION_BUNDLE, if they apply. */
    uint32_t flags;
    /** The first element, at the start of a page. NULL if there is none. */
    void *data;
    /** The bytes in the array. */
    uint64_t size;
    /**
     * The bytes in the whole object, which is the size that Python reports. Windows and macOS
     * round it up to whole pages even for a foreign object. On macOS, Python finds 16 KiB more in
     * one of Tenon's.
     */
    uint64_t file_size;
    /** The bytes in an element or a record. */
    uint64_t element_size;
    /** Zero for opaque records. */
    tenon_dtype dtype;
    /** The number of dimensions. */
    uint32_t rank;
    /** `rank` extents, then zeros. */
    uint64_t shape[8];
    /** The bytes from one index to the next in each dimension, then zeros. The array is in C order. */
    uint64_t strides[8];
    /** Zero unless the name is the one that a GUID gives. */
    tenon_guid guid;
    /** 1 if this handle created the region, and otherwise 0. */
    uint32_t is_creator;
    /** 1 if Tenon did not create the object, and otherwise 0. */
    uint32_t is_foreign;
    /** Empty if the array is nameless, was opened from a handle or has no elements. */
    char name[256];
} tenon_region_info;

/**
 * Describes a region.
 *
 * Ownership: `data` is valid until the handle's release.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_region_get_info(tenon_region *region, tenon_region_info *out_info);

/** What a sweep found, counted in regions. */
typedef struct tenon_sweep_report {
    /** sizeof(tenon_sweep_report) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /** Regions that were removed, because nobody held them. */
    uint64_t removed_count;
    /** The bytes of memory that the removed regions gave back. */
    uint64_t removed_bytes;
    /** Regions that were kept, because they are in use. */
    uint64_t held_count;
    /** Regions that were kept, because they are persistent. */
    uint64_t persistent_count;
    /** Regions that were kept, because they are another user's or could not be examined. */
    uint64_t skipped_count;
} tenon_sweep_report;

/**
 * Removes every region, channel and latest value that Tenon created and nobody holds, through
 * Tenon or, on Linux, otherwise. `out_report` may be NULL. Windows, Android and iOS free such
 * memory themselves, so there it does nothing, and every count is 0.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: the system's, if the regions cannot be listed.
 */
TENON_API
tenon_status tenon_region_sweep(tenon_sweep_report *out_report);

/**
 * Removes the name of a region, channel or latest value now, persistent or not. Those who hold it
 * keep its memory until they release it.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND; TENON_ERR_PERMISSION_DENIED if it is another user's or Tenon did
 * not create it; TENON_ERR_TIMEOUT if another process has stopped while removing it;
 * TENON_ERR_UNSUPPORTED on Windows, where a name lasts for as long as anyone holds it.
 */
TENON_API
tenon_status tenon_region_remove(const char *name);

/** Options for tenon_source_create_region(). */
typedef struct tenon_region_source_desc {
    /** sizeof(tenon_region_source_desc) */
    uint32_t struct_size;
    /** Must be 0. */
    uint32_t flags;
    /** Where the part to divide starts, in bytes from the region's data. */
    uint64_t offset;
    /** The part's bytes, or 0 for all the rest. */
    uint64_t size;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_region_source_desc;

/**
 * Creates a source that divides a region, or part of one. Every chunk's base is the region's
 * `data`, so its offset means the same in every process. The source's records are private to this
 * process, so give each allocating process a part of its own. `desc` may be NULL.
 *
 * Alignment beyond a page holds only in this process. The bytes are free for another source once
 * this one is released or its process has died. On Windows, the call gives TENON_ERR_TIMEOUT after
 * 5 s if another process has stopped while making a source.
 *
 * Ownership: release `*out_source` with tenon_source_release(). It holds the region. A forked
 * child can only release it.
 * Threads: any.
 * Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only; TENON_ERR_INVALID_STATE if
 * another source, in any process, has any of those bytes; TENON_ERR_NOT_FOUND if the region has
 * been removed; TENON_ERR_UNSUPPORTED on iOS, and for foreign memory without a name on Android and
 * Windows; TENON_ERR_LIMIT_EXCEEDED beyond a region's 256 sources on Windows, or 254 on Android.
 */
TENON_API
tenon_status tenon_source_create_region(tenon_region *region,
                                        const tenon_region_source_desc *desc,
                                        tenon_source **out_source);

#ifdef __cplusplus
}
#endif

#endif /* TENON_REGION_H */
