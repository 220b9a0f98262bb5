/* Builds a weight cache or checks every byte of a valid one, with only what release 1.0 has.
 *
 *     weights DIRECTORY SEED CHUNKS FLAGS
 *
 * It prints the state that it found. The seed decides the sizes, alignments and temporaries. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon.h>

#define OK(call) ((call) == TENON_OK ? (void)0 : fail(#call, tenon_last_error_message()))

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

static void take_chunk(tenon_pool *pool, uint64_t *state, int is_building) {
    /* Every fourth chunk has one size, as a model's layers do. */
    uint64_t largest = 1ull << next_random(state) % 19, size = 1 + next_random(state) % largest;
    size = next_random(state) % 4 ? size : 4096;
    uint64_t alignment = 1ull << next_random(state) % 17, first = next_random(state) % 3;
    uint64_t temporary_size = next_random(state) % 3 ? 0 : 2 * largest;

    void *temporary = NULL, *chunk;
    if (is_building && temporary_size) {
        OK(tenon_pool_alloc_pointer(pool, temporary_size, 0, 0, &temporary));
        memset(temporary, 0xee, temporary_size);
    }
    OK(tenon_pool_alloc_pointer(pool, size, alignment, 0, &chunk));
    if ((uintptr_t)chunk % alignment)
        fail("a chunk", "it is misaligned");
    unsigned char *bytes = chunk;
    for (uint64_t i = 0; i < size; i++) {
        unsigned char expected = (unsigned char)(first + size + i % 251);
        if (is_building)
            bytes[i] = expected;
        else if (bytes[i] != expected)
            fail("a chunk", "it has other bytes");
    }
    if (temporary)
        OK(tenon_pool_free_pointer(pool, temporary));
}

int main(int argc, char **argv) {
    if (argc != 5)
        fail("usage", "weights DIRECTORY SEED CHUNKS FLAGS");
    uint64_t seed = strtoull(argv[2], NULL, 10), state = seed;
    static char key[TENON_CACHE_MAX_KEY_SIZE] = "model";
    tenon_file_source_desc desc = {.struct_size = sizeof desc,
                                   .flags = (uint32_t)atoi(argv[4]),
                                   .directory = argv[1],
                                   .prefix = seed % 2 ? "layer s_" : NULL,
                                   .suffix = seed % 3 ? ".weights" : NULL,
                                   .manifest = argv[2],
                                   .key = key,
                                   .key_size = seed % 2 ? 1 : sizeof key};
    tenon_pool_desc blocks = {.struct_size = sizeof blocks, .min_block_size = seed % 3 << 20};
    tenon_cache_info info = {.struct_size = sizeof info};
    tenon_source *source;
    tenon_pool *pool;
    OK(tenon_source_create_file(&desc, &source));
    OK(tenon_source_get_cache_info(source, &info));
    OK(tenon_pool_create(source, &blocks, &pool));
    for (int left = atoi(argv[3]); left > 0; left--)
        take_chunk(pool, &state, info.stage == TENON_CACHE_STAGE_BUILDING);
    OK(tenon_source_seal(source));
    OK(tenon_pool_release(pool));
    OK(tenon_source_release(source));
    printf("%s found %u\n", tenon_version_string(), info.state);
    return 0;
}
