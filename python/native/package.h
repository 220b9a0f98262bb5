/* What the module takes from the rest of the package, and from the library that it has loaded. */

#ifndef PACKAGE_H
#define PACKAGE_H

#include "common.h"

/* The module is not linked with the library, so that it calls the copy which TENON_LIBRARY chose.
   Each of these returns a status. */
#define LIBRARY_FUNCTIONS(X)                                                                       \
    X(bundle_measure, (const tenon_tensor_desc *, size_t, uint64_t *))                             \
    X(bundle_write, (const tenon_tensor_desc *, size_t, void *, size_t, void **, uint64_t *))      \
    X(bundle_list, (const void *, size_t, tenon_tensor *, size_t, size_t *))                       \
    X(producer_acquire_size, (tenon_producer *, uint64_t, uint64_t, tenon_message *))              \
    X(producer_commit_as, (tenon_producer *, uint64_t, const tenon_layout *))                      \
    X(producer_cancel, (tenon_producer *))                                                         \
    X(producer_flush, (tenon_producer *, uint64_t))                                                \
    X(consumer_receive, (tenon_consumer *, uint64_t, tenon_message *))                             \
    X(consumer_get_layout,                                                                         \
      (tenon_consumer *, const tenon_message *, const tenon_layout *, tenon_layout *))             \
    X(consumer_put_back, (tenon_consumer *, const tenon_message *))                                \
    X(consumer_finish, (tenon_consumer *, const tenon_message *))                                  \
    X(latest_wait, (tenon_latest *, uint64_t, uint64_t, uint64_t *))                               \
    X(latest_read_as, (tenon_latest *, uint64_t, uint64_t, const tenon_layout *, void *, size_t,   \
                       tenon_latest_value *, tenon_layout *))                                      \
    X(latest_writer_publish_as,                                                                    \
      (tenon_latest_writer *, const void *, size_t, const tenon_layout *, uint64_t *))             \
    X(latest_writer_acquire, (tenon_latest_writer *, void **))                                     \
    X(latest_writer_commit_as,                                                                     \
      (tenon_latest_writer *, uint64_t, const tenon_layout *, uint64_t *))                         \
    X(latest_writer_cancel, (tenon_latest_writer *))                                               \
    X(fabric_get_info, (tenon_fabric *, tenon_fabric_info *))                                      \
    X(fabric_copy_batch, (tenon_fabric *, const tenon_copy_item *, size_t,                         \
                          const tenon_copy_desc *, tenon_transfer **))

typedef struct Library {
    const char *(*status_name)(tenon_status);
    const char *(*last_error_message)(void);
    int32_t (*last_error_native)(void);
#define DECLARE(name, parameters) tenon_status(*name) parameters;
    LIBRARY_FUNCTIONS(DECLARE)
#undef DECLARE
} Library;

#define PACKAGE_OBJECTS(X)                                                                         \
    X("collections.abc", Mapping)                                                                  \
    X("gc", collect)                                                                               \
    X("threading", main_thread)                                                                    \
    X("time", perf_counter_ns)                                                                     \
    X("tenon.errors", exception_for)                                                               \
    X("tenon.errors", peer_lost)                                                                   \
    X("tenon.errors", MismatchError)                                                               \
    X("tenon.errors", ProducerClosedError)                                                         \
    X("tenon._arrays", contiguous)                                                                 \
    X("tenon._arrays", extents)                                                                    \
    X("tenon._dtypes", shareable)                                                                  \
    X("tenon._layouts", describe_type)                                                             \
    X("tenon._layouts", find_type)                                                                 \
    X("tenon._second_mapping", second_mappings)                                                    \
    X("tenon._library", address_of)

typedef struct Package {
#define DECLARE(module, name) PyObject *name;
    PACKAGE_OBJECTS(DECLARE)
#undef DECLARE
} Package;

extern Library library;
extern Package package;

/* Fills in `package` and `library`. */
bool import_package(void);

/* Raises the exception for a status of the library's, unless it is TENON_OK. */
bool check(tenon_status status);

/* As `check`, and the message starts with `prefix`. */
bool check_with_prefix(tenon_status status, const char *prefix);

/* Reads the argument called `what`, which must be a whole number that is not negative. */
bool read_unsigned(PyObject *value, const char *what, uint64_t *out_number);

#endif
