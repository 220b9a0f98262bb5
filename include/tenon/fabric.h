/*
 * Fabrics: one address space over many processes and hosts.
 *
 * Each process is a rank. Every rank reserves the same addresses: a host segment, then a device
 * segment, each with one window for each rank, so that address = base + rank * stride + offset.
 * A rank backs parts of its own windows with slices (slice.h), tells the others (collective.h or
 * exchange.h), and then any rank can copy to and from any slice (fabric_copy.h). Ranks on one
 * host can also use plain loads and stores.
 *
 * A reserved fabric owns threads, which block all signals. A forked child has none of its sockets
 * or slices, and in the child every call except a release gives TENON_ERR_INVALID_STATE. A call
 * that needs the addresses gives the same status before tenon_fabric_reserve().
 *
 * Ranks on different hosts use libfabric. With "verbs", every host slice is locked in memory, and
 * one that exceeds `ulimit -l` gives TENON_ERR_OUT_OF_HOST_MEMORY. Copies need about 2 MiB more. A
 * forked child keeps each RDMA device open until it execs or starts a fabric of its own, which
 * gives TENON_ERR_UNSUPPORTED if other code holds libfabric or librdmacm. Once libfabric's
 * destructor has run at exit, a new fabric cannot listen. A rank of release 1.0 reaches a later
 * one only on its own host, and its errors say "another provider".
 *
 * A client that sends an invalid message is disconnected. One that sends nothing waits in the
 * kernel's listen queue, and costs the rank no descriptor. If that queue (`net.core.somaxconn`)
 * overflows, such a client is disconnected within about two seconds of being accepted.
 *
 * The CUDA driver takes a device segment's address only as a hint. If it reserves another, the
 * base counts as already in use.
 */

/* Generated from src/capi/fabric/fabric.rs by `make headers`. Do not edit. */

#ifndef TENON_FABRIC_H
#define TENON_FABRIC_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One rank's view of a fabric. */
typedef struct tenon_fabric tenon_fabric;

/** The most ranks in a fabric. */
static const uint32_t TENON_FABRIC_MAX_RANKS = 65536;
#define TENON_FABRIC_MAX_RANKS TENON_LITERAL(65536)

/** Strides, bases and allocated slices are multiples of this. */
static const uint64_t TENON_FABRIC_GRANULE = 2097152;
#define TENON_FABRIC_GRANULE (TENON_LITERAL(1ull) << 21)

/** The most bytes of extra context. */
static const size_t TENON_FABRIC_MAX_EXTRA_CONTEXT = 65536;
#define TENON_FABRIC_MAX_EXTRA_CONTEXT TENON_LITERAL(65536)

/** One of the two parts of a fabric's addresses. */
typedef uint32_t tenon_segment;

/** Host memory. */
static const tenon_segment TENON_SEGMENT_HOST = 0;
#define TENON_SEGMENT_HOST TENON_LITERAL(0)

/** The memory of each rank's device. */
static const tenon_segment TENON_SEGMENT_DEVICE = 1;
#define TENON_SEGMENT_DEVICE TENON_LITERAL(1)

/**
 * Which other ranks a rank connects to. Two connected ranks can each read and write the other's
 * slices, whatever their roles.
 */
typedef uint32_t tenon_fabric_role;

/** Every rank. */
static const tenon_fabric_role TENON_FABRIC_ROLE_PEER = 0;
#define TENON_FABRIC_ROLE_PEER TENON_LITERAL(0)

/** Every rank but other senders. */
static const tenon_fabric_role TENON_FABRIC_ROLE_SENDER = 1;
#define TENON_FABRIC_ROLE_SENDER TENON_LITERAL(1)

/** Every rank but other receivers. */
static const tenon_fabric_role TENON_FABRIC_ROLE_RECEIVER = 2;
#define TENON_FABRIC_ROLE_RECEIVER TENON_LITERAL(2)

/** Share no memory, and reach even ranks on this host through the network. */
static const uint32_t TENON_FABRIC_NETWORK_ONLY = 1;
#define TENON_FABRIC_NETWORK_ONLY (TENON_LITERAL(1u) << 0)

/** Let other users' processes on this host map this rank's slices, if they have its blob. */
static const uint32_t TENON_FABRIC_OTHER_USERS = 2;
#define TENON_FABRIC_OTHER_USERS (TENON_LITERAL(1u) << 1)

/** Options for tenon_fabric_create(). All ranks give the same rank count, window sizes and name. */
typedef struct tenon_fabric_desc {
    /** sizeof(tenon_fabric_desc) */
    uint32_t struct_size;
    /** TENON_FABRIC_NETWORK_ONLY and TENON_FABRIC_OTHER_USERS. */
    uint32_t flags;
    /** This process's number, below `rank_count`. */
    uint32_t rank;
    /** From 1 to TENON_FABRIC_MAX_RANKS. */
    uint32_t rank_count;
    /** A TENON_FABRIC_ROLE_* value. */
    tenon_fabric_role role;
    /** Must be 0. */
    uint32_t reserved;
    /**
     * The device whose memory backs this rank's device window. With NULL, the rank has no device
     * slices of its own.
     */
    tenon_device *device;
    /** Each rank's bytes in the host segment, rounded up to TENON_FABRIC_GRANULE. 0 for no segment. */
    uint64_t host_window_size;
    /** The same for the device segment. At least one of the two sizes must be above 0. */
    uint64_t device_window_size;
    /** Tells this fabric from others: any text that is equal on all ranks. NULL is the empty name. */
    const char *name;
    /**
     * The numeric address to listen on: "ip", "ip:port" or "[ipv6]:port", and no wildcard. Traffic
     * is not encrypted. With NULL, only ranks on this host are reached, and libfabric is not
     * loaded.
     */
    const char *listen_address;
    /** The libfabric provider: "verbs" for RDMA, or "tcp", which NULL also means. */
    const char *provider;
    /**
     * NULL, or a directory for the Unix sockets of the ranks on one host. They need one if their
     * network namespaces differ.
     */
    const char *socket_directory;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_fabric_desc;

/**
 * Creates a rank. It has no addresses, sockets or threads until tenon_fabric_reserve().
 *
 * Ownership: release `*out_fabric` with tenon_fabric_release(). It holds the device.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED if the windows of all ranks need more than 64 TiB.
 */
TENON_API
tenon_status tenon_fabric_create(const tenon_fabric_desc *desc,
                                 tenon_fabric **out_fabric);

/**
 * Releases the handle. The addresses, imports and threads last until this rank's slices and
 * transfers are released too.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_fabric_release(tenon_fabric *fabric);

/**
 * Reserves the windows of all ranks, which takes addresses and no memory, and starts to listen.
 *
 * `base` is a multiple of TENON_FABRIC_GRANULE. NULL takes the first free range from 24 TiB
 * upwards, or failing that from 192 GiB, so ranks that reserve the same fabrics in the same order
 * agree. An import checks that they do.
 *
 * Ownership: the addresses are the fabric's until tenon_fabric_unreserve() or its release.
 * Threads: any.
 * Errors: TENON_ERR_ALREADY_EXISTS if something is mapped at `base`; TENON_ERR_INVALID_STATE if
 * the fabric is reserved; TENON_ERR_OUT_OF_HOST_MEMORY if no range is free;
 * TENON_ERR_UNSUPPORTED if libfabric or the provider is missing.
 */
TENON_API
tenon_status tenon_fabric_reserve(tenon_fabric *fabric, void *base);

/**
 * Forgets every import, closes the sockets and gives the addresses back. To the other ranks, a
 * later reserve is a restart. It succeeds if the fabric is not reserved.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE while a slice or a transfer of this rank lives, or another
 * thread's call uses the addresses.
 */
TENON_API
tenon_status tenon_fabric_unreserve(tenon_fabric *fabric);

/** What kernels can read at `record_address`. The extra context comes directly after it. */
typedef struct tenon_fabric_record {
    /** This rank. */
    uint32_t rank;
    /** The number of ranks. */
    uint32_t rank_count;
    /** This rank's role. */
    tenon_fabric_role role;
    /** The bytes that the last tenon_fabric_set_extra_context() stored. */
    uint32_t extra_context_size;
    /** The address of rank 0's host window. 0 with no such segment, or while not reserved. */
    uint64_t host_base;
    /** The bytes from one rank's host window to the next. */
    uint64_t host_stride;
    /** As `host_base`. */
    uint64_t device_base;
    /** As `host_stride`. */
    uint64_t device_stride;
    /** Zero. It aligns the extra context to 64 bytes. */
    uint64_t reserved[2];
} tenon_fabric_record;

/** What tenon_fabric_get_info() reports. */
typedef struct tenon_fabric_info {
    /** sizeof(tenon_fabric_info) */
    uint32_t struct_size;
    /** This rank. */
    uint32_t rank;
    /** The number of ranks. */
    uint32_t rank_count;
    /** This rank's role. */
    tenon_fabric_role role;
    /** Rank 0's host window. NULL with no such segment, or while not reserved. */
    void *host_base;
    /** The bytes in a host window, and from one to the next. */
    uint64_t host_stride;
    /** As `host_base`. */
    void *device_base;
    /** As `host_stride`. */
    uint64_t device_stride;
    /**
     * The record, in the memory of the fabric's device, or of the host if it has none. It never
     * moves, and lasts until the fabric's handle is released.
     */
    const tenon_fabric_record *record_address;
    /** The bytes of extra context. */
    uint32_t extra_context_size;
    /** The port that this rank listens on, or 0. */
    uint32_t listen_port;
    /** This rank's own slices. */
    uint32_t slice_count;
    /** The other ranks that have been imported and not removed. */
    uint32_t imported_rank_count;
    /** Their slices. */
    uint32_t imported_slice_count;
    /** Those of their slices that are mapped. */
    uint32_t mapped_slice_count;
    /** Open connections with ranks on this host, over Unix sockets. */
    uint32_t direct_connection_count;
    /** Open network connections. One counts for each direction between two ranks. */
    uint32_t network_connection_count;
} tenon_fabric_info;

/**
 * Describes the fabric, reserved or not.
 *
 * Ownership: the addresses in it stay the fabric's.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_fabric_get_info(tenon_fabric *fabric, tenon_fabric_info *out_info);

/**
 * Gives the start of a rank's window, whether or not it has any slice.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND if the fabric has no such segment.
 */
TENON_API
tenon_status tenon_fabric_get_window(tenon_fabric *fabric,
                                     tenon_segment segment,
                                     uint32_t rank,
                                     void **out_address);

/**
 * The slice is mapped at its address, so loads and stores work. If it is device memory, only a
 * kernel can make them.
 */
static const uint32_t TENON_LOCATION_MAPPED = 1;
#define TENON_LOCATION_MAPPED (TENON_LITERAL(1u) << 0)

/** The slice is a CUDA device's memory. */
static const uint32_t TENON_LOCATION_CUDA = 2;
#define TENON_LOCATION_CUDA (TENON_LITERAL(1u) << 1)

/** The slice is registered memory, which only copies reach. */
static const uint32_t TENON_LOCATION_REGISTERED = 4;
#define TENON_LOCATION_REGISTERED (TENON_LITERAL(1u) << 2)

/** Its owner has freed it, and this rank has not dropped it yet. */
static const uint32_t TENON_LOCATION_FREED = 8;
#define TENON_LOCATION_FREED (TENON_LITERAL(1u) << 3)

/** Its owner was admitted after a restart, so a copy must name that rank's incarnation. */
static const uint32_t TENON_LOCATION_RESTARTED = 16;
#define TENON_LOCATION_RESTARTED (TENON_LITERAL(1u) << 4)

/** What tenon_fabric_locate() reports. */
typedef struct tenon_fabric_location {
    /** sizeof(tenon_fabric_location) */
    uint32_t struct_size;
    /** TENON_LOCATION_* bits. */
    uint32_t flags;
    /** The rank whose window holds the address. */
    uint32_t rank;
    /** The window's segment. */
    tenon_segment segment;
    /** The address's offset in that window. */
    uint64_t offset;
    /** The own or imported slice that holds the address, or NULL. */
    void *slice_address;
    /** That slice's size, or 0. */
    uint64_t slice_size;
} tenon_fabric_location;

/**
 * Says which rank's window, and which slice, holds an address.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND if it is in no window.
 */
TENON_API
tenon_status tenon_fabric_locate(tenon_fabric *fabric,
                                 const void *address,
                                 tenon_fabric_location *out_location);

/**
 * Sets `*out_contains` to 1 if the whole range lies in one segment, and to 0 otherwise. The range
 * need not be in a slice. A fabric that is not reserved contains nothing. A size of 0 asks about
 * `address` alone.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_fabric_contains(tenon_fabric *fabric,
                                   const void *address,
                                   uint64_t size,
                                   uint32_t *out_contains);

/** The rank is on this host, so its allocated slices can be mapped. */
static const uint32_t TENON_REACH_DIRECT = 1;
#define TENON_REACH_DIRECT (TENON_LITERAL(1u) << 0)

/** Both ranks listen, with the same provider. */
static const uint32_t TENON_REACH_NETWORK = 2;
#define TENON_REACH_NETWORK (TENON_LITERAL(1u) << 1)

/**
 * The rank is not known to have died. A death on this host is noticed at once, and a death on
 * another host by the next copy or ping.
 */
static const uint32_t TENON_REACH_ALIVE = 4;
#define TENON_REACH_ALIVE (TENON_LITERAL(1u) << 2)

/**
 * Gives a rank's TENON_REACH_* bits, without sending anything. They are 0 for a rank that has not
 * been imported, has been removed, or is skipped for its role.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child, or before tenon_fabric_reserve().
 */
TENON_API
tenon_status tenon_fabric_get_reach(tenon_fabric *fabric,
                                    uint32_t rank,
                                    uint32_t *out_reach);

/**
 * Waits for a rank to answer. Its fabric's threads answer, whatever its program is doing.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_PEER_LOST; TENON_ERR_TIMEOUT; TENON_ERR_NOT_FOUND if the rank has not been
 * imported; TENON_ERR_UNSUPPORTED if no transport reaches it.
 */
TENON_API
tenon_status tenon_fabric_ping(tenon_fabric *fabric, uint32_t rank, uint64_t timeout_ns);

/**
 * Stores up to TENON_FABRIC_MAX_EXTRA_CONTEXT bytes of host memory after this rank's record, for
 * its kernels. No other rank sees them, and no other call changes them. A size of 0 clears them.
 * They are in place when the call returns; no kernel may be reading them meanwhile.
 *
 * Ownership: `data` is not used after the call.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED if `size` is too large.
 */
TENON_API
tenon_status tenon_fabric_set_extra_context(tenon_fabric *fabric,
                                            const void *data,
                                            size_t size);

#ifdef __cplusplus
}
#endif

#endif /* TENON_FABRIC_H */
