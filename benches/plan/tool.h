/* Runs the `tenon` tool, and measures the process. */
#ifndef BENCHES_TOOL_H
#define BENCHES_TOOL_H

/* The files are in a temporary folder that is removed at exit. */
typedef struct tool_files {
    char input[4200], output[4200], printed[4200];
} tool_files;

typedef struct tool_cost {
    int status;
    double cpu_seconds, peak_mib;
} tool_cost;

const tool_files *tool_paths(void);

/* `arguments` ends with NULL. Exits, showing what the tool printed, at a status above `allowed`. */
tool_cost tool_run(const char *const *arguments, int allowed);

/* The same for any program, whatever its status. */
tool_cost program_run(const char *program, const char *const *arguments);

/* What the last run printed, or its first few KiB. */
const char *tool_printed(void);

/* The CPU time that this process has used. */
double cpu_seconds(void);

#endif
