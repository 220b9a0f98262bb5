#include "pair.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "require.h"

static cpu_set_t allowed_cores(void) {
    cpu_set_t allowed;
    REQUIRE_SYSTEM(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    return allowed;
}

bool pair_can_run(pair_cores cores, const char *row) {
    cpu_set_t allowed = allowed_cores();
    if (CPU_COUNT(&allowed) < (int)cores) {
        fprintf(stderr, "skipped: %s, which needs %d cores\n", row, (int)cores);
        return false;
    }
    return true;
}

/* Forks. The child runs on the `index`th allowed core, and cannot outlive this process. */
static pid_t fork_pinned(int index) {
    cpu_set_t allowed = allowed_cores(), chosen;
    CPU_ZERO(&chosen);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && index-- == 0) {
            CPU_SET(core, &chosen);
        }
    }
    fflush(NULL);
    pid_t child = fork();
    REQUIRE_SYSTEM(child >= 0);
    if (child == 0) {
        REQUIRE_SYSTEM(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        REQUIRE_SYSTEM(sched_setaffinity(0, sizeof chosen, &chosen) == 0);
    }
    return child;
}

double pair_run(pair_cores cores, bench_fn timed, void (*partner)(void *), void *context) {
    double *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE_SYSTEM(shared != MAP_FAILED);
    if (fork_pinned((int)cores - 1) == 0) {
        partner(context);
        _exit(EXIT_SUCCESS);
    }
    if (fork_pinned(0) == 0) {
        *shared = timed(context);
        _exit(EXIT_SUCCESS);
    }
    for (int ended = 0; ended < 2; ended++) {
        int status;
        REQUIRE_SYSTEM(wait(&status) > 0);
        if (status != 0) {
            fprintf(stderr, "a child process failed with wait status %#x\n", (unsigned)status);
            exit(EXIT_FAILURE);
        }
    }
    double cost = *shared;
    munmap(shared, sizeof *shared);
    return cost;
}
