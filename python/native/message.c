#include "message.h"

#include "handover.h"

typedef struct Message {
    PyObject ob_base;
    /* NULL once the message is finished. */
    Receiver *receiver;
    /* These two are NULL once it is finished or returned. */
    Slot *slot;
    PyObject *content;
    uint64_t delivery;
    uint64_t sequence;
    uint32_t lane;
    bool is_in_block;
} Message;

static PyTypeObject *message_type;

PyObject *new_message(Receiver *receiver, Slot *slot, PyObject *content) {
    Message *self = new_object(message_type, sizeof *self);
    if (self) {
        self->receiver = (Receiver *)Py_NewRef((PyObject *)receiver);
        self->slot = (Slot *)Py_NewRef((PyObject *)slot);
        self->content = Py_NewRef(content);
        self->delivery = slot->delivery;
        self->sequence = slot->message.sequence;
        self->lane = slot->message.lane;
    }
    return (PyObject *)self;
}

/* Outside a `with` block, success cannot be seen, so any use counts as finishing. */
static void mark_used(Message *self) {
    if (self->slot && !self->is_in_block) {
        self->slot->is_done = true;
    }
}

static void let_go(Message *self) {
    Py_CLEAR(self->slot);
    Py_CLEAR(self->content);
}

static void finish(Message *self) {
    self->slot->is_done = true;
    let_go(self);
    Py_CLEAR(self->receiver);
}

static bool require_readable(const Message *self) {
    if (!self->slot) {
        PyErr_SetString(PyExc_ValueError, "the Message is closed");
        return false;
    }
    return require_same_process(self->receiver->made_in, "Message");
}

static PyObject *get_content(Message *self, bool is_bundle) {
    if (!require_readable(self)) {
        return NULL;
    }
    if ((bool)PyDict_CheckExact(self->content) != is_bundle) {
        PyErr_SetString(PyExc_ValueError,
                        is_bundle ? "the Message was borrowed as one array: use its `array`"
                                  : "the Message was borrowed as a bundle: use its `bundle`");
        return NULL;
    }
    mark_used(self);
    return Py_NewRef(self->content);
}

static PyObject *get_array(Message *self, void *Py_UNUSED(unused)) {
    return get_content(self, false);
}

static PyObject *get_bundle(Message *self, void *Py_UNUSED(unused)) {
    return get_content(self, true);
}

static PyObject *get_lane(Message *self, void *Py_UNUSED(unused)) {
    mark_used(self);
    return PyLong_FromUnsignedLong(self->lane);
}

static PyObject *get_sequence(Message *self, void *Py_UNUSED(unused)) {
    mark_used(self);
    return PyLong_FromUnsignedLongLong(self->sequence);
}

/* A message whose copy nobody got is dropped unused, and so is delivered again. */
static void settle(PyObject *message, bool has_call_raised) {
    Message *self = (Message *)message;
    if (!has_call_raised || Py_REFCNT(self->content) > 1) {
        finish(self);
    }
    Py_DECREF(message);
}

/* Python runs signal handlers after a call to C, and an exception from one drops the result. It
   runs none after reading an attribute, so a receive finishes its message through this one. */
static PyObject *get_finished_content(Message *self, void *Py_UNUSED(unused)) {
    int is_watched = require_readable(self) ? watch_handover((PyObject *)self, settle) : -1;
    if (is_watched < 0) {
        return NULL;
    }
    PyObject *content = Py_NewRef(self->content);
    if (!is_watched) {
        finish(self);
    }
    return content;
}

static PyObject *close_message(Message *self, PyObject *Py_UNUSED(unused)) {
    if (self->slot) {
        finish(self);
        return none();
    }
    Receiver *receiver = self->receiver;
    self->receiver = NULL;
    bool is_closed = !receiver || discard_returned(receiver, self->delivery);
    Py_XDECREF((PyObject *)receiver);
    return is_closed ? none() : NULL;
}

static PyObject *put_message_back(Message *self, PyObject *Py_UNUSED(unused)) {
    if (!require_readable(self)) {
        return NULL;
    }
    return_slot(self->receiver, self->slot);
    let_go(self);
    Py_CLEAR(self->receiver);
    return none();
}

static PyObject *enter_block(Message *self, PyObject *Py_UNUSED(unused)) {
    if (self->slot) {
        self->slot->is_done = false;
        self->is_in_block = true;
    }
    return Py_NewRef((PyObject *)self);
}

static PyObject *exit_block(Message *self, PyObject *const *exception, Py_ssize_t count) {
    if (self->slot && count > 0 && exception[0] != Py_None) {
        return_slot(self->receiver, self->slot);
        let_go(self);
    } else if (self->slot) {
        finish(self);
    }
    return none();
}

static void message_dealloc(Message *self) {
    if (self->slot && !self->slot->is_done) {
        return_slot(self->receiver, self->slot);
    }
    let_go(self);
    Py_CLEAR(self->receiver);
    free_object(self);
}

bool add_message_type(PyObject *module) {
    static PyGetSetDef properties[] = {
        {"array", (getter)get_array, NULL,
         "The slot itself, read-only. Copy what you keep, or its producer will run out of slots.",
         NULL},
        {"bundle", (getter)get_bundle, NULL,
         "After `borrow_bundle`, a dict of read-only arrays, each of which holds the slot.", NULL},
        {"lane", (getter)get_lane, NULL, "The lane that it came through.", NULL},
        {"sequence", (getter)get_sequence, NULL, "The number of earlier messages in its lane.",
         NULL},
        {"_finished_array", (getter)get_finished_content, NULL, NULL, NULL},
        {"_finished_bundle", (getter)get_finished_content, NULL, NULL, NULL},
        {0},
    };
    static PyMethodDef methods[] = {
        {"close", METHOD(close_message), METH_NOARGS,
         "close($self, /)\n--\n\n"
         "Finishes the message, even after an exception, unless it has been delivered again."},
        {"put_back", METHOD(put_message_back), METH_NOARGS,
         "put_back($self, /)\n--\n\nGives the message back unfinished, so that it comes again."},
        {"__enter__", METHOD(enter_block), METH_NOARGS, "__enter__($self, /)\n--\n\n"},
        {"__exit__", METHOD(exit_block), METH_FASTCALL, "__exit__($self, /, *_exception)\n--\n\n"},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "A message, read in place. Its slot is not reused while it, or any view of it, exists.\n\n"
         "It is delivered again if an exception ends its `with` block, or if it is dropped "
         "unused."},
        {Py_tp_dealloc, message_dealloc},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {0},
    };
    PyType_Spec spec = {"tenon.Message", sizeof(Message), 0, FINAL_TYPE, slots};
    return add_type(module, &spec, NULL, &message_type);
}
