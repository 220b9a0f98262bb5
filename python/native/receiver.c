#include "receiver.h"

#include "bundle.h"
#include "layout.h"
#include "message.h"
#include "package.h"

static PyObject *read_array(Slot *slot, Request *request, bool is_copy) {
    const tenon_message *message = &slot->message;
    const tenon_layout *wanted = unless_plain(&request->wanted);
    tenon_layout stated = PLAIN_LAYOUT, *out = needs_stated(request) ? &stated : NULL;
    if ((wanted || out) &&
        !check(library.consumer_get_layout(slot->consumer, message, wanted, out))) {
        return NULL;
    }
    if (!complete_request(request, &stated, message->size)) {
        return NULL;
    }
    return is_copy
               ? new_copy(request->dtype, &request->shape, message->data, (size_t)message->size)
               : new_view(request->dtype, &request->shape, message->data, (PyObject *)slot, false);
}

static PyObject *read_bundle(Slot *slot, bool is_copy) {
    const tenon_message *message = &slot->message;
    if (!check(library.consumer_get_layout(slot->consumer, message, &BUNDLE_LAYOUT, NULL))) {
        return NULL;
    }
    return is_copy ? copy_tensors(message->data, message->size)
                   : view_tensors(message->data, message->size, (PyObject *)slot, false);
}

/* Gives the next message, as a bundle if `request` is NULL. After an error it stays next. */
static PyObject *take_message(Receiver *self, Request *request, PyObject *timeout, bool is_copy) {
    Slot *slot = take_slot(self, timeout);
    if (!slot) {
        return NULL;
    }
    PyObject *content = request ? read_array(slot, request, is_copy) : read_bundle(slot, is_copy);
    PyObject *message = content ? new_message(self, slot, content) : NULL;
    if (!message) {
        return_slot(self, slot);
    }
    Py_XDECREF(content);
    Py_DECREF((PyObject *)slot);
    return message;
}

static PyObject *take(Receiver *self, PyObject *const *arguments, Py_ssize_t count) {
    if (!require_argument_count(count, 4)) {
        return NULL;
    }
    Request request;
    PyObject *message = read_request(arguments[0], arguments[1], &request)
                            ? take_message(self, &request, arguments[2], arguments[3] == Py_True)
                            : NULL;
    Py_XDECREF((PyObject *)request.dtype);
    return message;
}

static PyObject *take_bundle(Receiver *self, PyObject *const *arguments, Py_ssize_t count) {
    return require_argument_count(count, 2)
               ? take_message(self, NULL, arguments[0], arguments[1] == Py_True)
               : NULL;
}

/* A close also drops the returned slots, which would otherwise keep the consumer. */
static int set_consumer(Receiver *self, PyObject *owned, void *unused) {
    Py_CLEAR(self->returned);
    Py_CLEAR(self->notice);
    if (owned && owned != Py_None) {
        self->made_in = process_number;
        self->returned = PyList_New(0);
        if (!self->returned) {
            return -1;
        }
    }
    return set_owned(&self->endpoint, owned, unused);
}

static void receiver_dealloc(Receiver *self) {
    Py_CLEAR(self->returned);
    Py_CLEAR(self->notice);
    endpoint_dealloc(&self->endpoint);
}

bool add_receiver_type(PyObject *module) {
    static PyGetSetDef properties[] = {
        {"owned", (getter)get_owned, (setter)set_consumer, NULL, NULL},
        {0},
    };
    static PyMethodDef methods[] = {
        {"take", METHOD(take), METH_FASTCALL, NULL},
        {"take_bundle", METHOD(take_bundle), METH_FASTCALL, NULL},
        {0},
    };
    PyType_Slot slots[] = {{Py_tp_dealloc, receiver_dealloc},
                           {Py_tp_getset, properties},
                           {Py_tp_methods, methods},
                           {0}};
    PyType_Spec spec = {"tenon._native.Receiver", sizeof(Receiver), 0, SIMPLE_TYPE, slots};
    PyTypeObject *type;
    return add_type(module, &spec, endpoint_type, &type);
}
