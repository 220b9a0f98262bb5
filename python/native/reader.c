#include "reader.h"

#include "bundle.h"
#include "endpoint.h"
#include "layout.h"
#include "package.h"

typedef struct Reader {
    Endpoint endpoint;
    /* The size of the last value read, which the next one most likely has too. */
    uint64_t last_size;
} Reader;

typedef struct Read {
    uint64_t newer_than;
    const tenon_layout *wanted;
    tenon_layout *stated;
    char *data;
    uint64_t capacity;
    tenon_latest_value found;
} Read;

/* A value that is too large counts as found, and then nothing has been copied. */
static tenon_status attempt_read(void *latest, uint64_t timeout_ns, void *context) {
    Read *it = context;
    tenon_status status =
        library.latest_read_as(latest, it->newer_than, timeout_ns, it->wanted, it->data,
                               (size_t)it->capacity, &it->found, it->stated);
    return status == TENON_ERR_BUFFER_TOO_SMALL ? TENON_OK : status;
}

static bool copy_value(Reader *self, Read *read, PyObject *timeout) {
    return wait_for(&self->endpoint, timeout, read->capacity >= LONG_COPY_SIZE, attempt_read, read);
}

/* Copies the value to `read->data`, which is as aligned as a bundle, and gives that memory's owner.
 */
static PyObject *copy_to_new_memory(Reader *self, Read *read, PyObject *timeout) {
    for (read->capacity = self->last_size;; read->capacity = read->found.size) {
        PyArrayObject *memory = new_bytes(read->capacity + TENON_BUNDLE_ALIGNMENT);
        if (!memory) {
            return NULL;
        }
        read->data = PyArray_BYTES(memory);
        read->data += TENON_BUNDLE_ALIGNMENT - (uintptr_t)read->data % TENON_BUNDLE_ALIGNMENT;
        bool is_found = copy_value(self, read, timeout);
        if (is_found && read->found.size <= read->capacity) {
            self->last_size = read->found.size;
            return (PyObject *)memory;
        }
        Py_DECREF((PyObject *)memory);
        if (!is_found) {
            return NULL;
        }
    }
}

static PyObject *with_version(const Read *read, PyObject *value) {
    return value ? Py_BuildValue("KN", (unsigned long long)read->found.version, value) : NULL;
}

static PyObject *read_array(Reader *self, PyObject *const *arguments, Py_ssize_t count) {
    Read read = {0};
    if (!require_argument_count(count, 4) ||
        !read_unsigned(arguments[2], "newer_than", &read.newer_than)) {
        return NULL;
    }
    Request request;
    tenon_layout stated = PLAIN_LAYOUT;
    PyObject *memory = NULL, *array = NULL;
    if (read_request(arguments[0], arguments[1], &request)) {
        read.wanted = unless_plain(&request.wanted);
        read.stated = needs_stated(&request) ? &stated : NULL;
        memory = copy_to_new_memory(self, &read, arguments[3]);
    }
    if (memory && complete_request(&request, &stated, read.found.size)) {
        array = new_view(request.dtype, &request.shape, read.data, memory, true);
    }
    Py_XDECREF(memory);
    Py_XDECREF((PyObject *)request.dtype);
    return with_version(&read, array);
}

static PyObject *read_bundle(Reader *self, PyObject *const *arguments, Py_ssize_t count) {
    Read read = {.wanted = &BUNDLE_LAYOUT};
    if (!require_argument_count(count, 2) ||
        !read_unsigned(arguments[0], "newer_than", &read.newer_than)) {
        return NULL;
    }
    PyObject *memory = copy_to_new_memory(self, &read, arguments[1]);
    PyObject *tensors = memory ? view_tensors(read.data, read.found.size, memory, true) : NULL;
    Py_XDECREF(memory);
    return with_version(&read, tensors);
}

static bool require_size(PyArrayObject *out, uint64_t size) {
    Shape shape = {.rank = PyArray_NDIM(out)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.extents[axis] = PyArray_DIM(out, axis);
    }
    return fit_shape(&shape, PyArray_DESCR(out), size);
}

static PyObject *read_into(Reader *self, PyObject *const *arguments, Py_ssize_t count) {
    PyArrayObject *out = require_argument_count(count, 3) ? as_memory(arguments[0], true) : NULL;
    Read read = {0};
    tenon_layout wanted;
    if (!out || !read_unsigned(arguments[1], "newer_than", &read.newer_than) ||
        !describe_or_plain(PyArray_DESCR(out), PyArray_NDIM(out), PyArray_DIMS(out), &wanted)) {
        return NULL;
    }
    read.wanted = unless_plain(&wanted);
    read.data = PyArray_BYTES(out);
    /* The library checks the size only for a reader that wants a shape. A read with no room finds
       the size, and leaves `out` as it is. */
    if (!read.wanted &&
        !(copy_value(self, &read, arguments[2]) && require_size(out, read.found.size))) {
        return NULL;
    }
    read.capacity = array_size(out);
    if (!copy_value(self, &read, arguments[2])) {
        return NULL;
    }
    /* A shorter version may have come since the size was found, and must not mix with the last. */
    if (read.found.size < read.capacity) {
        memset(read.data, 0, (size_t)read.found.size);
    }
    return require_size(out, read.found.size) ? PyLong_FromUnsignedLongLong(read.found.version)
                                              : NULL;
}

static tenon_status attempt_wait(void *latest, uint64_t timeout_ns, void *context) {
    Read *it = context;
    return library.latest_wait(latest, it->newer_than, timeout_ns, &it->found.version);
}

static PyObject *wait_for_version(Reader *self, PyObject *const *arguments, Py_ssize_t count) {
    Read read = {0};
    bool is_found = require_argument_count(count, 2) &&
                    read_unsigned(arguments[0], "newer_than", &read.newer_than) &&
                    wait_for(&self->endpoint, arguments[1], false, attempt_wait, &read);
    return is_found ? PyLong_FromUnsignedLongLong(read.found.version) : NULL;
}

bool add_reader_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"read", METHOD(read_array), METH_FASTCALL, NULL},
        {"read_bundle", METHOD(read_bundle), METH_FASTCALL, NULL},
        {"read_into", METHOD(read_into), METH_FASTCALL, NULL},
        {"wait", METHOD(wait_for_version), METH_FASTCALL, NULL},
        {0},
    };
    PyType_Slot slots[] = {{Py_tp_dealloc, endpoint_dealloc}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {"tenon._native.Reader", sizeof(Reader), 0, SIMPLE_TYPE, slots};
    PyTypeObject *type;
    return add_type(module, &spec, endpoint_type, &type);
}
