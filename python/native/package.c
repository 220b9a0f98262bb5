#include "package.h"

Library library;
Package package;

static bool import(const char *module_name, const char *name, PyObject **out_object) {
    PyObject *module = PyImport_ImportModule(module_name);
    *out_object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *out_object != NULL;
}

static bool find(const char *name, void *out_function) {
    PyObject *number = PyObject_CallFunction(package.address_of, "s", name);
    void *address = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    memcpy(out_function, &address, sizeof address);
    return address != NULL;
}

#define IMPORT(module, name) &&import(module, #name, &package.name)

/* The assignment is never evaluated. It has the compiler check the type against the header's. */
#define FIND(name, parameters)                                                                     \
    &&((void)sizeof(library.name = &tenon_##name), find("tenon_" #name, &library.name))

bool import_package(void) {
    return true PACKAGE_OBJECTS(IMPORT) FIND(status_name, ()) FIND(last_error_message, ())
        FIND(last_error_native, ()) LIBRARY_FUNCTIONS(FIND);
}

bool check_with_prefix(tenon_status status, const char *prefix) {
    if (status == TENON_OK) {
        return true;
    }
    int native = library.last_error_native();
    PyObject *message = PyUnicode_FromFormat("%s%s", prefix, library.last_error_message());
    PyObject *error = status == TENON_ERR_PEER_LOST
                          ? PyObject_CallFunction(package.peer_lost, "N", message)
                          : PyObject_CallFunction(package.exception_for, "sNi",
                                                  library.status_name(status), message, native);
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return false;
}

bool check(tenon_status status) {
    return status == TENON_OK || check_with_prefix(status, "");
}

bool read_unsigned(PyObject *value, const char *what, uint64_t *out_number) {
    PyObject *number = PyNumber_Index(value);
    if (!number) {
        return false;
    }
    *out_number = PyLong_AsUnsignedLongLong(number);
    bool is_valid = *out_number != UINT64_MAX || !PyErr_Occurred();
    if (!is_valid) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%s is %S, but must be from 0 to %llu", what, number,
                     (unsigned long long)UINT64_MAX);
    }
    Py_DECREF(number);
    return is_valid;
}
