/* One buffer at a time on PoCL's CPU device. */
#ifndef BENCHES_DEVICE_POCL_H
#define BENCHES_DEVICE_POCL_H

#include <stdbool.h>
#include <stddef.h>

/* Creates the buffer, in `memory` unless that is NULL. If PoCL is not installed, it says so and
 * returns false. */
bool pocl_open(size_t size, void *memory);
/* Does nothing if no buffer is open. */
void pocl_close(void);

/* Writes all of the buffer, and waits for that. */
void pocl_write(const void *from);
/* Maps all of the buffer for reading and writing, and waits for that. */
void *pocl_map(void);
/* Does not wait. */
void pocl_unmap(void *mapped);
void pocl_finish(void);

#endif
