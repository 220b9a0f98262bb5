#include "tool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "instance.h"

static char folder[4096];
static tool_files files;

static void remove_files(void) {
    unlink(files.input);
    unlink(files.output);
    unlink(files.printed);
    rmdir(folder);
}

const tool_files *tool_paths(void) {
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/tenon-bench-XXXXXX", parent ? parent : "/tmp");
        if (!mkdtemp(folder)) {
            fail("%s: %s", folder, strerror(errno));
        }
        snprintf(files.input, sizeof files.input, "%s/input.csv", folder);
        snprintf(files.output, sizeof files.output, "%s/output.csv", folder);
        snprintf(files.printed, sizeof files.printed, "%s/printed.txt", folder);
        atexit(remove_files);
    }
    return &files;
}

const char *tool_printed(void) {
    static char text[4096];
    FILE *file = fopen(files.printed, "r");
    if (!file) {
        fail("%s: %s", files.printed, strerror(errno));
    }
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

tool_cost program_run(const char *program, const char *const *arguments) {
    unlink(tool_paths()->output);
    /* After posix_spawn, the child's peak memory would start from this process's own peak. */
    pid_t child = fork();
    if (child == 0) {
        int printed = open(files.printed, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (dup2(printed, STDOUT_FILENO) >= 0 && dup2(printed, STDERR_FILENO) >= 0) {
            execvp(program, (char *const *)arguments);
        }
        perror(program);
        _exit(127);
    }
    int status;
    struct rusage used;
    if (child < 0 || wait4(child, &status, 0, &used) != child) {
        fail("cannot run %s: %s", program, strerror(errno));
    }
    status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    double seconds = (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                     (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
    return (tool_cost){status, seconds, (double)used.ru_maxrss / 1024};
}

tool_cost tool_run(const char *const *arguments, int allowed) {
    tool_cost cost = program_run(TENON_TOOL, arguments);
    if (cost.status > allowed) {
        fail("%stenon %s failed with status %d", tool_printed(), arguments[1], cost.status);
    }
    return cost;
}

double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
