/* Problems too large for the exact search, which only repacking can improve. */
#include <string.h>

#include "plans.h"

enum { COUNT = 17000, LONGEST = 24, LARGEST = 100, ROOM = 4 * LONGEST * LARGEST };
/* The first effort is enough to try every fixed order. The second leaves time to repack too. */
enum { ORDERS_EFFORT = 20000, REPACKING_EFFORT = 120000 };
static tenon_plan_buffer buffers[COUNT];
static uint64_t offsets[COUNT];

/* The buffers are sorted by start time, so it is enough to track when each byte becomes free. */
static tenon_plan_result solve_and_sweep(uint64_t effort) {
    static uint64_t free_from[ROOM];
    memset(free_from, 0, sizeof free_from);
    tenon_plan_desc desc = describe(buffers, COUNT);
    desc.effort = effort;
    tenon_plan_result result = {.struct_size = sizeof result};
    CHECK_OK(tenon_plan_solve(&desc, offsets, &result));
    uint64_t size = 0, faults = 0;
    for (size_t i = 0; i < COUNT; i++) {
        uint64_t end = offsets[i] + buffers[i].size;
        size = larger(size, end);
        faults += end > ROOM || offsets[i] % buffers[i].alignment != 0;
        for (uint64_t byte = offsets[i]; byte < end && byte < ROOM; byte++) {
            faults += free_from[byte] > buffers[i].lower;
            free_from[byte] = buffers[i].upper;
        }
    }
    CHECK_EQ(faults, 0);
    CHECK_EQ(result.size, size);
    return result;
}

static void repacking_keeps_plans_valid_and_shrinks_them(void) {
    uint64_t seed = 1;
    /* The rounds have no alignment, one shared alignment, and a random one for each buffer. */
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT; i++) {
            buffers[i] = (tenon_plan_buffer){.lower = i, .alignment = round ? 8 : 1};
            buffers[i].upper = i + 1 + check_random(&seed) % LONGEST;
            buffers[i].size = 1 + check_random(&seed) % LARGEST;
            if (round == 2) {
                buffers[i].alignment = 1 + check_random(&seed) % 12;
            }
        }
        tenon_plan_result ordered = solve_and_sweep(ORDERS_EFFORT);
        tenon_plan_result repacked = solve_and_sweep(REPACKING_EFFORT);
        CHECK(repacked.size < ordered.size || repacked.size == repacked.lower_bound);
    }
}

static int32_t stop_and_note_size(void *first_size, uint64_t size, uint64_t lower_bound) {
    CHECK(size >= lower_bound);
    CHECK_EQ(*(uint64_t *)first_size, 0);
    *(uint64_t *)first_size = size;
    return 1;
}

/* Long lifetimes with gaps collide so often that the first plan is slow. */
static void a_slow_first_plan_can_be_stopped(void) {
    enum { TIED = 8000, SPAN = 4000 };
    static tenon_plan_gap gaps[TIED];
    static uint32_t blocks[TIED];
    uint64_t seed = 1;
    for (size_t i = 0; i < TIED; i++) {
        uint64_t lower = check_random(&seed) % SPAN, third = 1 + check_random(&seed) % (SPAN / 4);
        buffers[i] = (tenon_plan_buffer){.lower = lower, .upper = lower + 3 * third};
        buffers[i].size = 1 + check_random(&seed) % LARGEST;
        gaps[i] = (tenon_plan_gap){.buffer = i, .lower = lower + third, .upper = lower + 2 * third};
    }
    for (int round = 0; round < 3; round++) {
        tenon_plan_desc desc = describe(buffers, TIED);
        desc.gaps = gaps, desc.gap_count = TIED, desc.gap_stride = sizeof *gaps;
        uint64_t first_size = 0;
        desc.progress = stop_and_note_size, desc.user_data = &first_size;
        desc.max_block = round == 1 ? UINT64_C(1) << 30 : 0, desc.out_blocks = blocks;
        desc.time_limit_ns = round == 2;
        tenon_plan_result result = {.struct_size = sizeof result};
        CHECK_OK(tenon_plan_solve(&desc, offsets, &result));
        /* The time limit ends the work long before the callback's first call is due. */
        CHECK_EQ(first_size, round == 2 ? 0 : UINT64_MAX);
        uint64_t collisions = 0;
        for (size_t i = 0; i < TIED; i += 40) {
            tenon_plan_buffer head = buffers[i];
            head.upper = gaps[i].lower;
            for (size_t j = 0; j < TIED; j++) {
                tenon_plan_buffer tail = buffers[j];
                tail.lower = gaps[j].upper;
                collisions += collide(&head, offsets[i], &tail, offsets[j]);
            }
        }
        CHECK_EQ(collisions, 0);
    }
}

int main(void) {
    RUN(repacking_keeps_plans_valid_and_shrinks_them);
    RUN(a_slow_first_plan_can_be_stopped);
    return check_finish();
}
