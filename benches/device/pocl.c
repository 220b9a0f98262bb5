/* PoCL's writes and maps, as a peer. It is loaded at run time, so that the build needs no OpenCL.
 */
#include "pocl.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { CL_TRUE = 1, CL_DEVICE_TYPE_CPU = 2, CL_MEM_READ_WRITE = 1, CL_MAP_READ_AND_WRITE = 3 };
enum { CL_MEM_USE_HOST_PTR = 8, CL_PLATFORM_NAME = 0x902 };

static struct {
    int32_t (*GetPlatformIDs)(uint32_t, void **, uint32_t *);
    int32_t (*GetPlatformInfo)(void *, uint32_t, size_t, void *, size_t *);
    int32_t (*GetDeviceIDs)(void *, uint64_t, uint32_t, void **, uint32_t *);
    void *(*CreateContext)(const intptr_t *, uint32_t, void **, void *, void *, int32_t *);
    void *(*CreateCommandQueue)(void *, void *, uint64_t, int32_t *);
    void *(*CreateBuffer)(void *, uint64_t, size_t, void *, int32_t *);
    void *(*EnqueueMapBuffer)(void *, void *, uint32_t, uint64_t, size_t, size_t, uint32_t, void **,
                              void **, int32_t *);
    int32_t (*EnqueueUnmapMemObject)(void *, void *, void *, uint32_t, void **, void **);
    int32_t (*EnqueueWriteBuffer)(void *, void *, uint32_t, size_t, size_t, const void *, uint32_t,
                                  void **, void **);
    int32_t (*Finish)(void *);
    int32_t (*ReleaseMemObject)(void *);
} cl;

static void *context, *queue, *buffer;
static size_t buffer_size;

static void find(void *library, const char *name, void *out_function) {
    void *symbol = dlsym(library, name);
    CHECK(symbol);
    memcpy(out_function, &symbol, sizeof symbol);
}

#define FIND(name) find(library, "cl" #name, &cl.name)

static void *find_platform(void) {
    void *platforms[16];
    uint32_t count = 0;
    cl.GetPlatformIDs(16, platforms, &count);
    for (uint32_t i = 0; i < count && i < 16; i++) {
        char name[256] = "";
        cl.GetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strcmp(name, "Portable Computing Language") == 0) {
            return platforms[i];
        }
    }
    return NULL;
}

static bool create_queue(void) {
    /* This device runs commands in the calling thread, which is far quicker than the default. */
    setenv("POCL_DEVICES", "basic", 0);
    const char *path = getenv("TENON_BENCH_OPENCL");
    void *library = dlopen(path && *path ? path : "libOpenCL.so.1", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "skipped: the peer PoCL (%s)\n", dlerror());
        return false;
    }
    FIND(GetPlatformIDs), FIND(GetPlatformInfo), FIND(GetDeviceIDs), FIND(CreateContext);
    FIND(CreateCommandQueue), FIND(CreateBuffer), FIND(EnqueueMapBuffer);
    FIND(EnqueueUnmapMemObject), FIND(EnqueueWriteBuffer), FIND(Finish), FIND(ReleaseMemObject);
    void *platform = find_platform(), *device;
    if (!platform || cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL) != 0) {
        fprintf(stderr, "skipped: the peer PoCL (OpenCL does not list it)\n");
        return false;
    }
    context = cl.CreateContext(NULL, 1, &device, NULL, NULL, NULL);
    CHECK(context);
    queue = cl.CreateCommandQueue(context, device, 0, NULL);
    CHECK(queue);
    return true;
}

bool pocl_open(size_t size, void *memory) {
    if (!queue && !create_queue()) {
        return false;
    }
    uint64_t flags = CL_MEM_READ_WRITE | (memory ? CL_MEM_USE_HOST_PTR : 0);
    buffer = cl.CreateBuffer(context, flags, size, memory, NULL);
    buffer_size = size;
    CHECK(buffer);
    return true;
}

void pocl_close(void) {
    if (buffer) {
        CHECK_EQ(cl.ReleaseMemObject(buffer), 0);
        buffer = NULL;
    }
}

void pocl_write(const void *from) {
    CHECK_EQ(cl.EnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, buffer_size, from, 0, NULL, NULL), 0);
}

void *pocl_map(void) {
    void *mapped = cl.EnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ_AND_WRITE, 0,
                                       buffer_size, 0, NULL, NULL, NULL);
    CHECK(mapped);
    return mapped;
}

void pocl_unmap(void *mapped) {
    CHECK_EQ(cl.EnqueueUnmapMemObject(queue, buffer, mapped, 0, NULL, NULL), 0);
}

void pocl_finish(void) {
    CHECK_EQ(cl.Finish(queue), 0);
}
