/*
 * Waiting for a consumer or a latest value in an event loop: poll(), select(), epoll, kqueue or
 * WaitForMultipleObjects().
 *
 * Each call here gives a descriptor that is readable, or on Windows an event that is signalled,
 * for as long as there is something to take. Take it with a timeout of 0, and wait again after
 * TENON_ERR_TIMEOUT. Do not read, reset or close the handle.
 *
 * The first call on an object starts a thread, which blocks all signals and ends with the object's
 * release. Later calls give the same handle. A forked child has neither the thread nor the handle.
 *
 * That thread wakes every 10 ms to check for deaths. A message passes through two wake-ups, so a
 * blocking receive is faster. With an edge-triggered loop, keep taking until the timeout.
 */

/* Generated from src/capi/region/event_loop.rs by `make headers`. Do not edit. */

#ifndef TENON_EVENT_LOOP_H
#define TENON_EVENT_LOOP_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/consumer.h>
#include <tenon/latest.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * On Windows, asks for a SOCKET in place of an event, for select(), WSAPoll() and libuv. It is
 * bound to the loopback address. Elsewhere the handle is the same with and without this flag.
 */
static const uint32_t TENON_OS_HANDLE_SOCKET = 1;
#define TENON_OS_HANDLE_SOCKET (TENON_LITERAL(1u) << 0)

/**
 * Gives a handle that is ready while tenon_consumer_receive() has a message, a notice or a
 * producer's death to give. `flags` is 0 or TENON_OS_HANDLE_SOCKET.
 *
 * Ownership: it stays the consumer's, whose release closes it. Take it out of the loop first.
 * Threads: any. The first call starts one.
 * Errors: TENON_ERR_INVALID_STATE if `flags` differs from the first call's, or in a forked child.
 */
TENON_API
tenon_status tenon_consumer_get_os_handle(tenon_consumer *consumer,
                                          uint32_t flags,
                                          tenon_os_handle *out_os_handle);

/**
 * Gives a handle that is ready while there is a version that no read or wait on `latest` has given
 * or passed over, or a lost writer that none has reported. Pass the last version as `newer_than`,
 * because only a call that finds nothing newer reports the loss. `flags` is 0 or
 * TENON_OS_HANDLE_SOCKET. A forked child that calls this gets a handle of its own.
 *
 * Ownership: it stays `latest`'s, whose release closes it. Take it out of the loop first.
 * Threads: any. The first call starts one.
 * Errors: TENON_ERR_INVALID_STATE if `flags` differs from the first call's.
 */
TENON_API
tenon_status tenon_latest_get_os_handle(tenon_latest *latest,
                                        uint32_t flags,
                                        tenon_os_handle *out_os_handle);

#ifdef __cplusplus
}
#endif

#endif /* TENON_EVENT_LOOP_H */
