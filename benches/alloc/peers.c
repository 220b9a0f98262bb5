#include "peers.h"

#include <dlfcn.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "require.h"

const char *const ALLOCATOR_NAMES[ALLOCATOR_COUNT] = {"tenon", "glibc", "tcmalloc", "mimalloc",
                                                      "jemalloc"};

static void (*mi_collect)(bool force);
static int (*mallctl)(const char *name, void *old, size_t *old_size, void *new, size_t new_size);

static void trim_glibc(void) {
    malloc_trim(0);
}

static void trim_mimalloc(void) {
    mi_collect(true);
}

static void trim_jemalloc(void) {
    /* Arena 4096 stands for all of them. */
    REQUIRE_SYSTEM(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) == 0);
    REQUIRE_SYSTEM(mallctl("arena.4096.purge", NULL, NULL, NULL, 0) == 0);
}

peer PEERS[ALLOCATOR_COUNT] = {
    [GLIBC] = {malloc, free, trim_glibc},
    [MIMALLOC] = {.trim = trim_mimalloc},
    [JEMALLOC] = {.trim = trim_jemalloc},
};

static const struct {
    const char *file, *malloc, *free, *trim;
    void *out_trim;
} LIBRARIES[ALLOCATOR_COUNT] = {
    [TCMALLOC] = {"libtcmalloc_minimal.so.4", "tc_malloc", "tc_free",
                  "MallocExtension_ReleaseFreeMemory", &PEERS[TCMALLOC].trim},
    [MIMALLOC] = {"libmimalloc.so", "mi_malloc", "mi_free", "mi_collect", &mi_collect},
    [JEMALLOC] = {"libjemalloc.so.2", "malloc", "free", "mallctl", &mallctl},
};

static const char *const SETTINGS[][2] = {
    {"TCMALLOC_RELEASE_RATE", "0"},
    /* This is an hour. With -1, mimalloc would not give memory back even when asked to. */
    {"MIMALLOC_PURGE_DELAY", "3600000"},
    /* By default, jemalloc's threads cache nothing as large as a tensor, and share one arena for
     * the largest. */
    {"MALLOC_CONF", "dirty_decay_ms:-1,muzzy_decay_ms:-1,tcache_max:8388608,oversize_threshold:0"},
    /* Without this room for its thread-local variables, jemalloc cannot be loaded late. */
    {"GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=8192"},
};

void peers_configure(char **argv) {
    bool has_changed = false;
    for (size_t i = 0; i < sizeof SETTINGS / sizeof *SETTINGS; i++) {
        const char *value = getenv(SETTINGS[i][0]);
        has_changed |= !value || strcmp(value, SETTINGS[i][1]) != 0;
        REQUIRE_SYSTEM(setenv(SETTINGS[i][0], SETTINGS[i][1], 1) == 0);
    }
    if (has_changed) {
        REQUIRE_SYSTEM(execvp(argv[0], argv) == 0);
    }
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_TOP_PAD, 64 << 20);
}

static bool find(void *library, const char *name, void *out_function) {
    void *symbol = dlsym(library, name);
    memcpy(out_function, &symbol, sizeof symbol);
    return symbol != NULL;
}

bool peer_load(allocator which) {
    if (!LIBRARIES[which].file) {
        return true;
    }
    const char *folder = getenv("TENON_BENCH_MALLOCS");
    bool has_folder = folder && *folder;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", has_folder ? folder : "", has_folder ? "/" : "",
             LIBRARIES[which].file);
    /* Linking a peer would replace malloc, in the glibc rows and inside Tenon. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool found = library && find(library, LIBRARIES[which].malloc, &PEERS[which].malloc) &&
                 find(library, LIBRARIES[which].free, &PEERS[which].free) &&
                 find(library, LIBRARIES[which].trim, LIBRARIES[which].out_trim);
    if (!found) {
        fprintf(stderr, "skipped: the peer %s (%s)\n", ALLOCATOR_NAMES[which], dlerror());
    }
    return found;
}
