/* Instructions per trace line, from callgrind. The count does not depend on the machine's load. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "require.h"
#include "rows.h"

enum { WARM_PASSES = 3 };

extern char **environ;

/* Callgrind counts inside this function alone, and writes a total each time it returns. */
static void counted_pass(const player *p) {
    play(p);
    __asm__ volatile(""); /* a tail call would leave the function early */
}

void run_counted_passes(const suite *s) {
    void (*volatile never_inlined)(const player *) = counted_pass;
    for (size_t a = 0; a < s->allocator_count; a++) {
        for (size_t i = 0; i < s->activations.count; i++) {
            script work = script_from_trace(&s->activations.items[i], true);
            player p = player_create(&work, s->allocators[a], host_pool(work.alignment, 0));
            for (int pass = 0; pass < WARM_PASSES; pass++) {
                play(&p);
            }
            never_inlined(&p);
            REQUIRE(tenon_pool_release(p.pool));
            player_release(&p);
            free(work.steps);
        }
    }
}

void count_instructions(const suite *s) {
    /* The profile stays beside the program, for callgrind_annotate. */
    char option[4200];
    snprintf(option, sizeof option, "--callgrind-out-file=%s.callgrind", s->program);
    const char *profile_path = strchr(option, '=') + 1;
    char *valgrind = getenv("TENON_BENCH_VALGRIND");
    char *arguments[] = {valgrind && *valgrind ? valgrind : "valgrind",
                         "--quiet",
                         "--tool=callgrind",
                         "--toggle-collect=counted_pass",
                         "--dump-after=counted_pass",
                         "--combine-dumps=yes",
                         option,
                         (char *)s->program,
                         "--counted-passes",
                         "--traces",
                         (char *)s->folder,
                         NULL};
    pid_t child;
    int status = posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ);
    if (status != 0) {
        fprintf(stderr, "skipped: alloc.instructions (valgrind: %s)\n", strerror(status));
        return;
    }
    bool ran = waitpid(child, &status, 0) == child && status == 0;

    size_t count = s->activations.count, wanted = s->allocator_count * count, found = 0;
    double *costs = require_array(wanted, sizeof *costs);
    FILE *profile = ran ? fopen(profile_path, "r") : NULL;
    for (char line[4096]; profile && found < wanted && fgets(line, sizeof line, profile);) {
        double total;
        if (sscanf(line, "totals: %lf", &total) == 1 && total > 0) {
            costs[found] = total / (double)s->activations.items[found % count].op_count;
            found++;
        }
    }
    if (found < wanted) {
        fprintf(stderr, "callgrind counted %zu of %zu passes in %s\n", found, wanted, profile_path);
        exit(EXIT_FAILURE);
    }
    fclose(profile);
    print_against_best_peer(s, "alloc.instructions", costs, count, "instructions/line");
    free(costs);
}
