/*
 * Statuses, messages, logging, and the rules that every other header relies on.
 *
 * Calls. A call that can fail returns a tenon_status, and then has changed nothing unless its
 * comment says so. There is no set-up or shutdown call. Every call is thread-safe.
 *
 * Handles. They are checked: NULL, a released one or one of another type gives
 * TENON_ERR_INVALID_HANDLE. Release each once; releasing NULL succeeds. Objects keep alive what
 * they need, so the order of releases never matters.
 *
 * Bindings. A handle has a pointer's type, but is a 64-bit token and no address. Neither a caller
 * nor a garbage collector may follow it, so keep it as an opaque pointer or an unsigned 64-bit
 * integer, and never as a managed reference or a double. Take each constant's type from its
 * `static const`. Where tasks move between threads, see tenon_call().
 *
 * Pointers. Each is NULL or valid until the call returns. NULL gives TENON_ERR_INVALID_ARGUMENT
 * unless it is said to be allowed. Strings are copied. On failure a handle output is NULL and
 * other outputs are untouched.
 *
 * Declarations. Each states its ownership, its threads, and its errors beyond the common ones.
 * Those are TENON_ERR_INVALID_HANDLE, TENON_ERR_INVALID_ARGUMENT, TENON_ERR_OUT_OF_HOST_MEMORY,
 * TENON_ERR_SYSTEM, as when descriptors run out, TENON_ERR_INTERNAL, and any that the top of its
 * header names.
 *
 * Structs that start with `struct_size`. Zero the struct and set that field to its size, whether
 * it is an input or an output. Zero selects each default. In an output, `struct_size` comes back
 * as the number of bytes filled.
 *
 * Arguments. The object comes first and outputs last. A `copy` call names its destination
 * first, and a struct has `to` before `from`. A read or a write names Tenon's object first.
 *
 * Lists. Pass a buffer, its capacity in elements, and `out_count`, which is set even when the
 * call gives TENON_ERR_BUFFER_TOO_SMALL. NULL with a capacity of 0 asks for the count alone.
 *
 * Timeouts. They are in nanoseconds of the monotonic clock, and signals do not cut them short. A
 * timeout of 0 does not wait, unless it is a field whose comment gives a default. Releasing a
 * handle ends the calls blocked on it with TENON_ERR_INVALID_HANDLE, but a wait for a device goes
 * on.
 *
 * Fork. A child has its own copy of each private object. If another thread was using an object at
 * the fork, the child's copy may give TENON_ERR_INVALID_STATE, and can still be released. Pools on
 * the host source always work. Each header says which objects a child cannot use.
 *
 * Parts. A build may leave out some of its parts: alloc, region, device, table and fabric. Their
 * functions are still declared and exported, and each gives TENON_ERR_UNSUPPORTED.
 *
 * Exit on Windows. Windows kills a process's other threads before it runs the static destructors
 * of its DLLs. If one of them was in a call, other than asleep in a wait on a region, a channel or
 * a latest value, every later call does nothing and gives TENON_ERR_INVALID_STATE. That includes
 * releases, so peers see a death and no cache is sealed. Join such threads first. The program's own
 * destructors run earlier, and are not affected.
 *
 * Callbacks. They run on the thread of whichever call needs them, with no lock of Tenon's held,
 * and may call Tenon. They must not throw, longjmp or be cancelled.
 */

/* Generated from src/capi/base.rs by `make headers`. Do not edit. */

#ifndef TENON_BASE_H
#define TENON_BASE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Zero is success. Later releases may add codes: treat an unknown one as a failure. */
typedef int32_t tenon_status;

/** The call succeeded. */
static const tenon_status TENON_OK = 0;
#define TENON_OK TENON_LITERAL(0)

/** An argument is NULL, out of range or inconsistent with another. */
static const tenon_status TENON_ERR_INVALID_ARGUMENT = 1;
#define TENON_ERR_INVALID_ARGUMENT TENON_LITERAL(1)

/** A handle is NULL, released or of another type. */
static const tenon_status TENON_ERR_INVALID_HANDLE = 2;
#define TENON_ERR_INVALID_HANDLE TENON_LITERAL(2)

/** The object cannot do this now, or not in this process. */
static const tenon_status TENON_ERR_INVALID_STATE = 3;
#define TENON_ERR_INVALID_STATE TENON_LITERAL(3)

/** Host memory or addresses ran out. */
static const tenon_status TENON_ERR_OUT_OF_HOST_MEMORY = 4;
#define TENON_ERR_OUT_OF_HOST_MEMORY TENON_LITERAL(4)

/** A device's memory ran out. */
static const tenon_status TENON_ERR_OUT_OF_DEVICE_MEMORY = 5;
#define TENON_ERR_OUT_OF_DEVICE_MEMORY TENON_LITERAL(5)

/** A file system or a quota is full. */
static const tenon_status TENON_ERR_OUT_OF_SPACE = 6;
#define TENON_ERR_OUT_OF_SPACE TENON_LITERAL(6)

/** A limit that the caller set, or that Tenon documents, would be passed. */
static const tenon_status TENON_ERR_LIMIT_EXCEEDED = 7;
#define TENON_ERR_LIMIT_EXCEEDED TENON_LITERAL(7)

/** The caller's buffer cannot hold the result. */
static const tenon_status TENON_ERR_BUFFER_TOO_SMALL = 8;
#define TENON_ERR_BUFFER_TOO_SMALL TENON_LITERAL(8)

/** What was asked for does not exist. */
static const tenon_status TENON_ERR_NOT_FOUND = 9;
#define TENON_ERR_NOT_FOUND TENON_LITERAL(9)

/** The name is taken. */
static const tenon_status TENON_ERR_ALREADY_EXISTS = 10;
#define TENON_ERR_ALREADY_EXISTS TENON_LITERAL(10)

/** The system or the object's access mode forbids it. */
static const tenon_status TENON_ERR_PERMISSION_DENIED = 11;
#define TENON_ERR_PERMISSION_DENIED TENON_LITERAL(11)

/** Stored or shared data is intact, but is not what the caller described. */
static const tenon_status TENON_ERR_MISMATCH = 12;
#define TENON_ERR_MISMATCH TENON_LITERAL(12)

/** Stored or shared data is damaged. */
static const tenon_status TENON_ERR_CORRUPT = 13;
#define TENON_ERR_CORRUPT TENON_LITERAL(13)

/** This object, system or release of Tenon cannot do it. */
static const tenon_status TENON_ERR_UNSUPPORTED = 14;
#define TENON_ERR_UNSUPPORTED TENON_LITERAL(14)

/** A system call failed for another reason. See tenon_last_error_native(). */
static const tenon_status TENON_ERR_SYSTEM = 15;
#define TENON_ERR_SYSTEM TENON_LITERAL(15)

/** A bug in Tenon. The object may refuse everything but its release. */
static const tenon_status TENON_ERR_INTERNAL = 16;
#define TENON_ERR_INTERNAL TENON_LITERAL(16)

/** It is proven that no plan fits the capacity, or a chunk cannot grow where it is. */
static const tenon_status TENON_ERR_DOES_NOT_FIT = 17;
#define TENON_ERR_DOES_NOT_FIT TENON_LITERAL(17)

/** No plan that fits the capacity was found within the budget. One may still exist. */
static const tenon_status TENON_ERR_BUDGET_EXHAUSTED = 18;
#define TENON_ERR_BUDGET_EXHAUSTED TENON_LITERAL(18)

/** The timeout passed first. */
static const tenon_status TENON_ERR_TIMEOUT = 19;
#define TENON_ERR_TIMEOUT TENON_LITERAL(19)

/** The process on the other side has died or released its handle. */
static const tenon_status TENON_ERR_PEER_LOST = 20;
#define TENON_ERR_PEER_LOST TENON_LITERAL(20)

/** The resource can have one holder, and already has one. It may be free later. */
static const tenon_status TENON_ERR_BUSY = 21;
#define TENON_ERR_BUSY TENON_LITERAL(21)

/** A device's driver refused a call. Its code is in tenon_last_error_native(). */
static const tenon_status TENON_ERR_DEVICE = 22;
#define TENON_ERR_DEVICE TENON_LITERAL(22)

/** A device has failed permanently, or was reset. Its objects can only be released. */
static const tenon_status TENON_ERR_DEVICE_LOST = 23;
#define TENON_ERR_DEVICE_LOST TENON_LITERAL(23)

/** A write was sent and never confirmed. Any part of it may have landed, or may yet land. */
static const tenon_status TENON_ERR_OUTCOME_UNKNOWN = 24;
#define TENON_ERR_OUTCOME_UNKNOWN TENON_LITERAL(24)

/**
 * The system's own reference to an object, such as a region's memory: a file descriptor, or a
 * HANDLE on Windows. It has a meaning only in its process. Send it as the system provides, for
 * example with SCM_RIGHTS, Binder, XPC or DuplicateHandle(). Close one that is yours with close()
 * or CloseHandle().
 */
typedef int64_t tenon_os_handle;

/** A timeout that never passes. */
static const uint64_t TENON_WAIT_FOREVER = 18446744073709551615u;
#define TENON_WAIT_FOREVER TENON_LITERAL(18446744073709551615ull)

/** The most bytes in an object's label, which is UTF-8 text that messages use to name it. */
static const size_t TENON_MAX_LABEL_LENGTH = 127;
#define TENON_MAX_LABEL_LENGTH TENON_LITERAL(127)

/**
 * Runs once, after Tenon's last use of what it borrowed. It does not run if the call that was
 * given it fails. It may be NULL.
 */
typedef void (*tenon_destroy_fn)(void *user_data);

/** How serious a logged event is. */
typedef uint32_t tenon_log_level;

/** Work failed with no caller to tell, such as a deferred free. */
static const tenon_log_level TENON_LOG_ERROR = 1;
#define TENON_LOG_ERROR TENON_LITERAL(1)

/** Work succeeded in a slower or less safe way, such as a fallback. */
static const tenon_log_level TENON_LOG_WARNING = 2;
#define TENON_LOG_WARNING TENON_LITERAL(2)

/** Receives one event. `message` is valid until it returns. Several threads may call it at once. */
typedef void (*tenon_log_fn)(void *user_data, tenon_log_level level, const char *message);

/** One live handle. */
typedef struct tenon_handle_info {
    /** The handle itself, still owned by whoever made it. */
    void *handle;
    /** Its type's name without the prefix, such as "pool". */
    char kind[24];
    /** Its object's label, or an empty string. */
    char label[128];
} tenon_handle_info;

/**
 * Returns the library's version as "major.minor.patch".
 *
 * Ownership: the string is static.
 * Threads: any.
 * Errors: none.
 */
TENON_API
const char *tenon_version_string(void);

/**
 * Returns the name of a status's constant, or "TENON_ERR_UNKNOWN" for any other integer.
 *
 * Ownership: the string is static.
 * Threads: any.
 * Errors: none.
 */
TENON_API
const char *tenon_status_name(tenon_status status);

/**
 * Describes the calling thread's last failure, or returns an empty string. A call that succeeds
 * leaves it alone. The wording may change in any release.
 *
 * Ownership: the string is valid until this thread's next failure, or its exit.
 * Threads: read it on the thread that failed. A task that cannot stay there uses tenon_call().
 * Errors: none.
 */
TENON_API
const char *tenon_last_error_message(void);

/**
 * Returns the errno or driver code behind the calling thread's last failure, or 0 if it had none.
 *
 * Ownership: nothing changes hands.
 * Threads: as for tenon_last_error_message().
 * Errors: none.
 */
TENON_API
int32_t tenon_last_error_native(void);

/** A copy of what a thread knows about one failure. */
typedef struct tenon_error_info {
    /** As from tenon_last_error_native(). */
    int32_t native;
    /** As from tenon_last_error_message(). */
    char message[1024];
} tenon_error_info;

/**
 * Calls `function` and returns its status. If that is a failure, it also fills `out_error`, so a
 * task gets its own call's error whichever thread it runs on next. Success leaves that untouched.
 *
 * `function` is the address of any function of Tenon's that returns a status. `arguments` has its
 * `count` arguments in order, each widened to 64 bits. No function has more than 8.
 *
 * Ownership: as for `function`.
 * Threads: as for `function`.
 * Errors: those of `function`, and TENON_ERR_UNSUPPORTED except on x86-64 and arm64.
 */
TENON_API
tenon_status tenon_call(const void *function,
                        const uint64_t *arguments,
                        size_t count,
                        tenon_error_info *out_error);

/**
 * Sets the process's log callback, which receives the failures and warnings that no call can
 * return. Without one, or with NULL, they are dropped: Tenon never prints.
 *
 * Ownership: `user_data` is borrowed until the callback has been replaced and has returned.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_set_log_callback(tenon_log_fn callback,
                                    void *user_data,
                                    tenon_destroy_fn destroy);

/**
 * Lists the handles that have not been released, to find leaks.
 *
 * Ownership: no handle changes hands.
 * Threads: any. Handles that other threads make or release meanwhile may or may not appear.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL.
 */
TENON_API
tenon_status tenon_list_handles(tenon_handle_info *out_handles,
                                size_t capacity,
                                size_t *out_count);

#ifdef __cplusplus
}
#endif

#endif /* TENON_BASE_H */
