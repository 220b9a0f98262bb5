/* The slots of received messages, and the rule that none is finished while an array views it. */

#ifndef SLOT_H
#define SLOT_H

#include "endpoint.h"

/* Every view of the message holds a reference. Dropping the last one finishes the message if it
   `is_done`, and otherwise puts it back. */
typedef struct Slot {
    PyObject ob_base;
    PyObject *owned;
    tenon_consumer *consumer;
    tenon_message message;
    /* Whether the library counts it as received, and not as put back. */
    bool is_held;
    bool is_done;
    /* Tells this delivery of the message from all others. */
    uint64_t delivery;
    unsigned long made_in;
    /* Its neighbours in the list of all slots. */
    struct Slot *previous, *next;
} Slot;

typedef struct Receiver {
    Endpoint endpoint;
    unsigned long made_in;
    /* The slots that have been put back, or NULL. A traceback may keep views of one, so its next
       delivery must share the object. */
    PyObject *returned;
    /* The exception for a producer's end that Ctrl-C has put off until the next receive, or NULL.
     */
    PyObject *notice;
} Receiver;

/* Also adds `live_slots`. */
bool add_slot_type(PyObject *module);

/* Waits for the next message. */
Slot *take_slot(Receiver *receiver, PyObject *timeout);

/* Has the message delivered again at once, whatever views it has. It keeps any exception. */
void return_slot(Receiver *receiver, Slot *slot);

/* Finishes a message that was returned after this `delivery`, unless it has come again. */
bool discard_returned(Receiver *receiver, uint64_t delivery);

#endif
