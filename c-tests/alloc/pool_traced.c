/* Recording a pool must not change what it does, or the trace would explain another pool. */
#include "cache.h"
#include "pools.h"

static void traced_pool_places_chunks_as_an_untraced_one_does(void) {
    tenon_pool *pools[2];
    pools[0] = pool_owning(host_source(), DEFAULTS);
    const char *directory = check_temp_dir();
    system_set_variable("TENON_TRACE", directory);
    pools[1] = pool_owning(host_source(), DEFAULTS);

    tenon_chunk live[32][2] = {0};
    uint64_t seed = 1, shift = 0;
    for (int step = 0; step < 4000; step++) {
        tenon_chunk *pair = live[check_random(&seed) % 32];
        uint64_t size = 1 + check_random(&seed) % (64 * KIB);
        for (int i = 0; i < 2; i++) {
            if (pair[i].size)
                give(pools[i], pair[i]);
            pair[i] = take(pools[i], size);
        }
        /* Where a pool puts its first chunk depends on the address of its reservation. */
        if (step == 0)
            shift = pair[1].offset - pair[0].offset;
        CHECK_EQ(pair[0].offset + shift, pair[1].offset);
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(tenon_pool_release(pools[i]));
    CHECK_EQ(count_files(directory, "pool-*.trace"), 1);
}

int main(void) {
    RUN(traced_pool_places_chunks_as_an_untraced_one_does);
    return check_finish();
}
