#include "slot.h"

#include "package.h"

static PyTypeObject *slot_type;
static uint64_t delivery_count;
static Slot all_slots = {.previous = &all_slots, .next = &all_slots};

typedef struct Receipt {
    tenon_message message;
    tenon_status status;
} Receipt;

static tenon_status receive(void *consumer, uint64_t timeout_ns, void *context) {
    Receipt *receipt = context;
    return receipt->status = library.consumer_receive(consumer, timeout_ns, &receipt->message);
}

static Py_ssize_t returned_count(const Receiver *receiver) {
    return receiver->returned ? PyList_Size(receiver->returned) : 0;
}

static Slot *returned_at(const Receiver *receiver, Py_ssize_t index) {
    return (Slot *)PyList_GetItem(receiver->returned, index);
}

static Slot *find_or_make_slot(Receiver *receiver, const tenon_message *message) {
    for (Py_ssize_t index = returned_count(receiver); index-- > 0;) {
        Slot *slot = returned_at(receiver, index);
        if (slot->message.lane == message->lane && slot->message.sequence == message->sequence) {
            Py_INCREF((PyObject *)slot);
            if (PySequence_DelItem(receiver->returned, index) < 0) {
                Py_CLEAR(slot);
            }
            return slot;
        }
    }
    Slot *slot = new_object(slot_type, sizeof *slot);
    if (slot) {
        slot->owned = Py_NewRef(receiver->endpoint.owned);
        slot->consumer = receiver->endpoint.handle;
        slot->made_in = process_number;
        slot->previous = &all_slots;
        slot->next = all_slots.next;
        all_slots.next = slot->next->previous = slot;
    }
    return slot;
}

/* Gives the slot of a message that the library has just delivered. */
static Slot *hold(Receiver *receiver, const tenon_message *message) {
    Slot *slot = require_open(&receiver->endpoint) ? find_or_make_slot(receiver, message) : NULL;
    if (!slot) {
        library.consumer_put_back(receiver->endpoint.handle, message);
        return NULL;
    }
    slot->message = *message;
    slot->is_held = true;
    return slot;
}

/* Takes the exception that is being raised. */
static PyObject *take_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* Its `__init__` is Python code, in which Ctrl-C would drop the notice. */
static PyObject *new_closed_error(uint32_t lane) {
    PyObject *type = package.ProducerClosedError;
    return PyObject_CallMethod(type, "__new__", "OI", type, (unsigned)lane);
}

/* Consumes the reference to `notice`. */
static void raise_notice(PyObject *notice) {
    PyErr_SetObject((PyObject *)Py_TYPE(notice), notice);
    Py_DECREF(notice);
}

/* Raises `notice`, which it consumes. A Ctrl-C from during the wait would cut its handler short, so
   that goes first. A poll puts nothing off, because the descriptor would not show it. */
static void report_end(Receiver *receiver, PyObject *notice, uint32_t lane, PyObject *timeout) {
    PyObject *number = notice ? PyLong_FromUnsignedLong(lane) : NULL;
    bool has_lane = number && PyObject_SetAttrString(notice, "lane", number) == 0;
    Py_XDECREF(number);
    int may_wait = !has_lane ? -1 : timeout == Py_None ? 1 : PyObject_IsTrue(timeout);
    if (may_wait < 0) {
        Py_XDECREF(notice);
    } else if (may_wait && PyErr_CheckSignals() < 0) {
        Py_XDECREF(receiver->notice);
        receiver->notice = notice;
    } else {
        raise_notice(notice);
    }
}

Slot *take_slot(Receiver *receiver, PyObject *timeout) {
    if (!require_open(&receiver->endpoint) ||
        !require_same_process(receiver->made_in, "Consumer")) {
        return NULL;
    }
    PyObject *notice = receiver->notice;
    if (notice) {
        receiver->notice = NULL;
        raise_notice(notice);
        return NULL;
    }
    for (;;) {
        Receipt receipt = {.status = TENON_OK};
        if (!wait_for(&receiver->endpoint, timeout, false, receive, &receipt)) {
            if (receipt.status == TENON_ERR_PEER_LOST) {
                report_end(receiver, take_error(), receipt.message.lane, timeout);
            }
            return NULL;
        }
        if (receipt.message.flags & TENON_MESSAGE_CLOSED) {
            uint32_t lane = receipt.message.lane;
            report_end(receiver, new_closed_error(lane), lane, timeout);
            return NULL;
        }
        Slot *slot = hold(receiver, &receipt.message);
        if (!slot) {
            return NULL;
        }
        if (!slot->is_done) {
            slot->delivery = ++delivery_count;
            return slot;
        }
        Py_DECREF((PyObject *)slot); /* It was discarded while this thread waited. */
    }
}

/* If this fails the slot stays held, and the loss of its last reference ends it. */
static void put_back(Receiver *receiver, Slot *slot) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (receiver->returned && PyList_Append(receiver->returned, (PyObject *)slot) == 0) {
        slot->is_held = false;
        library.consumer_put_back(slot->consumer, &slot->message);
    }
    PyErr_Restore(type, error, traceback);
}

void return_slot(Receiver *receiver, Slot *slot) {
    slot->is_done = false;
    put_back(receiver, slot);
}

/* Only a message that is held can be finished. Those that were put back come before any other, so
   this receives them until it meets `unwanted`, and then puts the rest back again. */
static bool receive_until(Receiver *receiver, const Slot *unwanted) {
    PyObject *others = PyList_New(0);
    tenon_message message;
    while (others && !unwanted->is_held && !PyErr_Occurred() &&
           check(library.consumer_receive(unwanted->consumer, 0, &message))) {
        Slot *slot = hold(receiver, &message);
        if (slot && !slot->is_done) {
            PyList_Append(others, (PyObject *)slot);
        }
        Py_XDECREF((PyObject *)slot);
    }
    for (Py_ssize_t index = 0; others && index < PyList_Size(others); index++) {
        put_back(receiver, (Slot *)PyList_GetItem(others, index));
    }
    Py_XDECREF(others);
    return !PyErr_Occurred();
}

bool discard_returned(Receiver *receiver, uint64_t delivery) {
    for (Py_ssize_t index = 0; index < returned_count(receiver); index++) {
        Slot *slot = returned_at(receiver, index);
        if (slot->delivery != delivery) {
            continue;
        }
        slot->is_done = true;
        /* A thread that is waiting receives it, and a forked child leaves it to its parent. */
        if (receiver->endpoint.waiter_count || receiver->made_in != process_number) {
            return true;
        }
        Py_INCREF((PyObject *)slot);
        bool is_received = receive_until(receiver, slot);
        Py_DECREF((PyObject *)slot);
        return is_received;
    }
    return true;
}

static PyObject *live_slots(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *list = PyList_New(0);
    for (Slot *slot = all_slots.next; list && slot != &all_slots;) {
        /* An allocation can run the collector, which must not free this slot. */
        Py_INCREF((PyObject *)slot);
        if (slot->made_in == process_number) {
            PyObject *item = Py_BuildValue("OOKK", slot, slot->owned,
                                           (unsigned long long)(uintptr_t)slot->message.data,
                                           (unsigned long long)slot->message.size);
            if (!item || PyList_Append(list, item) < 0) {
                Py_CLEAR(list);
            }
            Py_XDECREF(item);
        }
        Slot *next = slot->next;
        Py_DECREF((PyObject *)slot);
        slot = next;
    }
    return list;
}

static void slot_dealloc(Slot *self) {
    self->previous->next = self->next;
    self->next->previous = self->previous;
    /* These calls fail in a forked child, and leave the message to the parent. */
    if (self->is_held) {
        (self->is_done ? library.consumer_finish : library.consumer_put_back)(self->consumer,
                                                                              &self->message);
    }
    Py_CLEAR(self->owned);
    free_object(self);
}

bool add_slot_type(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_dealloc, slot_dealloc}, {0}};
    PyType_Spec spec = {"tenon._native.Slot", sizeof(Slot), 0, FINAL_TYPE, slots};
    static PyMethodDef functions[] = {{"live_slots", live_slots, METH_NOARGS, NULL}, {0}};
    return add_type(module, &spec, NULL, &slot_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
