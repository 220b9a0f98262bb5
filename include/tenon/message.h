/*
 * The messages of a channel, as its producers and its consumer see them. See channel.h.
 */

/* Generated from src/capi/region/message.rs by `make headers`. Do not edit. */

#ifndef TENON_MESSAGE_H
#define TENON_MESSAGE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * This is not a message, but a notice that the lane's producer closed. See
 * TENON_CONSUMER_REPORT_CLOSES.
 */
static const uint32_t TENON_MESSAGE_CLOSED = 1;
#define TENON_MESSAGE_CLOSED (TENON_LITERAL(1u) << 0)

/** A slot that is being written or read. */
typedef struct tenon_message {
    /** The slot's bytes in shared memory, aligned to 64. */
    void *data;
    /** For a producer, the room that it acquired; for the consumer, the size that was committed. */
    uint64_t size;
    /** The number of messages committed in this lane before this one, by any producer. */
    uint64_t sequence;
    /** The lane, from 0. */
    uint32_t lane;
    /** TENON_MESSAGE_* bits. */
    uint32_t flags;
} tenon_message;

#ifdef __cplusplus
}
#endif

#endif /* TENON_MESSAGE_H */
