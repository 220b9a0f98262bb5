#include "writer.h"

#include "bundle.h"
#include "draft.h"
#include "layout.h"
#include "package.h"

typedef struct Writer {
    Endpoint endpoint;
    bool is_producer;
    /* What an extent of -1 fills. */
    uint64_t usual_size;
    uint64_t max_size;
} Writer;

static Writer *writer_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *name;
    int is_producer;
    unsigned long long usual_size, max_size;
    if (!PyArg_ParseTuple(arguments, "UpKK", &name, &is_producer, &usual_size, &max_size)) {
        return NULL;
    }
    Writer *self = (Writer *)new_endpoint(type, name);
    if (self) {
        self->is_producer = is_producer;
        self->usual_size = usual_size;
        self->max_size = max_size;
    }
    return self;
}

static Write *begin(Writer *self, uint64_t size, PyObject *timeout) {
    if (!require_room(size, self->max_size)) {
        return NULL;
    }
    return self->is_producer ? begin_message(&self->endpoint, size, timeout)
                             : begin_version(&self->endpoint);
}

typedef struct Publication {
    const void *data;
    uint64_t size;
    const tenon_layout *layout;
    uint64_t version;
} Publication;

static tenon_status attempt_publish(void *writer, uint64_t Py_UNUSED(timeout_ns), void *context) {
    Publication *it = context;
    return library.latest_writer_publish_as(writer, it->data, (size_t)it->size, it->layout,
                                            &it->version);
}

/* Unlike writes in place, these may come from several threads at once. */
static PyObject *publish(Writer *self, const void *data, uint64_t size,
                         const tenon_layout *layout) {
    Publication it = {data, size, layout, 0};
    bool is_published =
        require_room(size, self->max_size) &&
        wait_for(&self->endpoint, Py_None, size >= LONG_COPY_SIZE, attempt_publish, &it);
    return is_published ? PyLong_FromUnsignedLongLong(it.version) : NULL;
}

static PyObject *write_bytes(Writer *self, PyObject *bytes, PyObject *timeout) {
    const char *data = PyBytes_AsString(bytes);
    size_t size = (size_t)Py_SIZE(bytes);
    if (!self->is_producer) {
        return publish(self, data, size, NULL);
    }
    Write *write = begin(self, size, timeout);
    if (!write) {
        return NULL;
    }
    copy_bytes(write->slot.data, data, size);
    PyObject *number = commit_write(write, size, NULL);
    Py_DECREF((PyObject *)write);
    return number;
}

static PyObject *write_array(Writer *self, PyArrayObject *array, PyObject *timeout) {
    tenon_layout layout;
    if (!describe_or_plain(PyArray_DESCR(array), PyArray_NDIM(array), PyArray_DIMS(array),
                           &layout)) {
        return NULL;
    }
    uint64_t size = array_size(array);
    PyObject *number = NULL;
    if (self->is_producer) {
        Write *write = begin(self, size, timeout);
        if (write && copy_array(write->slot.data, array)) {
            number = commit_write(write, size, unless_plain(&layout));
        }
        Py_XDECREF((PyObject *)write);
    } else {
        PyArrayObject *ordered = PyArray_GETCONTIGUOUS(array);
        if (ordered) {
            number = publish(self, PyArray_DATA(ordered), size, unless_plain(&layout));
        }
        Py_XDECREF((PyObject *)ordered);
    }
    return number;
}

/* Begins a write, and puts the bundle in it. */
static Write *begin_bundle(Writer *self, const Tensors *tensors, PyObject *timeout) {
    Write *write = begin(self, tensors->size, timeout);
    if (write && !write_tensors(tensors, write->slot.data, tensors->size)) {
        Py_CLEAR(write);
    }
    return write;
}

static PyObject *write_bundle(Writer *self, PyObject *mapping, PyObject *timeout) {
    Tensors tensors;
    Write *write = read_arrays(mapping, &tensors) ? begin_bundle(self, &tensors, timeout) : NULL;
    PyObject *number = write ? commit_write(write, tensors.size, &BUNDLE_LAYOUT) : NULL;
    Py_XDECREF((PyObject *)write);
    release_tensors(&tensors);
    return number;
}

static PyObject *write_copy(Writer *self, PyObject *const *arguments, Py_ssize_t count) {
    if (!require_argument_count(count, 2)) {
        return NULL;
    }
    PyObject *data = arguments[0], *timeout = arguments[1];
    if (PyBytes_CheckExact(data)) {
        return write_bytes(self, data, timeout);
    }
    int is_bundle = is_mapping(data);
    if (is_bundle) {
        return is_bundle < 0 ? NULL : write_bundle(self, data, timeout);
    }
    PyArrayObject *array = to_array(data);
    PyObject *number = array ? write_array(self, array, timeout) : NULL;
    Py_XDECREF((PyObject *)array);
    return number;
}

/* Makes an extent of -1 the largest that fits the usual size, and gives the array's bytes. */
static bool choose_size(const Writer *self, PyArray_Descr *dtype, Shape *shape,
                        uint64_t *out_size) {
    uint64_t size = known_size(shape, (uint64_t)PyDataType_ELSIZE(dtype));
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->extents[axis] == -1 && size) {
            if (!require_room(size, self->usual_size)) {
                return false;
            }
            size = self->usual_size - self->usual_size % size;
        }
    }
    *out_size = size;
    return require_room(size, self->max_size) && fit_shape(shape, dtype, size);
}

static PyObject *acquire(Writer *self, PyObject *const *arguments, Py_ssize_t count) {
    Shape shape;
    if (!require_argument_count(count, 3) || !read_shape(arguments[1], &shape)) {
        return NULL;
    }
    bool is_shaped = !is_flat(&shape);
    uint64_t size = 0;
    PyArray_Descr *dtype = read_dtype(arguments[0]);
    Write *write =
        dtype && choose_size(self, dtype, &shape, &size) ? begin(self, size, arguments[2]) : NULL;
    PyObject *draft = write ? new_array_draft(write, size, dtype, &shape, is_shaped) : NULL;
    Py_XDECREF((PyObject *)write);
    Py_XDECREF((PyObject *)dtype);
    return draft;
}

static PyObject *acquire_bundle(Writer *self, PyObject *const *arguments, Py_ssize_t count) {
    if (!require_argument_count(count, 2)) {
        return NULL;
    }
    Tensors tensors;
    Write *write =
        read_layouts(arguments[0], &tensors) ? begin_bundle(self, &tensors, arguments[1]) : NULL;
    PyObject *draft = write ? new_bundle_draft(write, tensors.size) : NULL;
    Py_XDECREF((PyObject *)write);
    release_tensors(&tensors);
    return draft;
}

static tenon_status attempt_flush(void *producer, uint64_t timeout_ns, void *Py_UNUSED(context)) {
    return library.producer_flush(producer, timeout_ns);
}

static PyObject *flush(Writer *self, PyObject *timeout) {
    return wait_for(&self->endpoint, timeout, false, attempt_flush, NULL) ? none() : NULL;
}

bool add_writer_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"write", METHOD(write_copy), METH_FASTCALL, NULL},
        {"acquire", METHOD(acquire), METH_FASTCALL, NULL},
        {"acquire_bundle", METHOD(acquire_bundle), METH_FASTCALL, NULL},
        {"flush", METHOD(flush), METH_O, NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_new, writer_new}, {Py_tp_dealloc, endpoint_dealloc}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {"tenon._native.Writer", sizeof(Writer), 0, SIMPLE_TYPE, slots};
    PyTypeObject *type;
    return add_type(module, &spec, endpoint_type, &type);
}
