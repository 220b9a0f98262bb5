/* The planners that Tenon's is compared with. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "require.h"
#include "rows.h"
#include "tool.h"

/* OmniMalloc's set-up ignores its time limit. Above this size it takes gigabytes, and far too long.
 */
enum { MOST_FOR_OMNIMALLOC = 20000 };
enum { NO_PLAN = 3 };

static const char *omnimalloc_folder(void) {
    const char *folder = getenv("TENON_BENCH_OMNIMALLOC");
    return folder && *folder ? folder : NULL;
}

const char *peer_name(void) {
    return omnimalloc_folder() ? "OmniMalloc or greedy by size" : "greedy by size";
}

static outcome run_omnimalloc(instance *p, double goal, double time_limit, uint64_t capacity) {
    const tool_files *files = tool_paths();
    char seconds[32], bytes[32];
    snprintf(seconds, sizeof seconds, "%g", time_limit);
    snprintf(bytes, sizeof bytes, "%" PRIu64, capacity);
    instance_write(p, files->input);
    REQUIRE_SYSTEM(setenv("PYTHONPATH", omnimalloc_folder(), true) == 0);
    const char *arguments[] = {
        "python3", TENON_OMNIMALLOC_PEER, files->input, files->output, seconds, bytes, NULL};
    int status = program_run("python3", arguments).status;
    if (status != 0 && status != NO_PLAN) {
        fail("%s%s: OmniMalloc failed with status %d", tool_printed(), p->name, status);
    }
    double cpu = strtod(tool_printed(), NULL);
    return (outcome){.ratio = status == 0 ? (double)check_output(p) / goal : INFINITY,
                     .seconds = cpu};
}

outcome measure_peer(instance *p, double goal, double time_limit, uint64_t capacity) {
    double start = cpu_seconds();
    place_greedily(p);
    outcome best = {.seconds = cpu_seconds() - start};
    best.ratio = (double)instance_check(p) / goal;
    if (best.ratio <= 1 || p->count > MOST_FOR_OMNIMALLOC) {
        return best;
    }
    if (!omnimalloc_folder()) {
        static bool has_said;
        if (!has_said) {
            fputs("skipped: the peer OmniMalloc\n", stderr);
        }
        has_said = true;
        return best;
    }
    outcome searched = run_omnimalloc(p, goal, time_limit, capacity);
    best.ratio = fmin(best.ratio, searched.ratio);
    best.seconds += searched.seconds;
    return best;
}
