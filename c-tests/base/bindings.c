/* What other languages rely on: tenon_call(), and handles that are no addresses. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "sources.h"

#define ADDRESS(function) ((const void *)(uintptr_t)(function))
#define WORD(pointer) ((uint64_t)(uintptr_t)(pointer))

static tenon_status takes_eight(void *a, uint32_t b, uint64_t c, int32_t d, uint32_t e, int64_t f,
                                uint32_t g, uint32_t h) {
    CHECK(a == NULL && b == 2 && c == UINT64_MAX && d == -4 && e == 5 && f == -6 && g == 7);
    CHECK_EQ(h, 8);
    return TENON_OK;
}

static void every_argument_arrives_and_success_leaves_the_error_alone(void) {
    const uint64_t arguments[] = {0, 2, UINT64_MAX, (uint64_t)-4, 5, (uint64_t)-6, 7, 8};
    tenon_error_info error = {-1, "untouched"};
    CHECK_OK(tenon_call(ADDRESS(takes_eight), arguments, 8, &error));
    CHECK(error.native == -1 && !strcmp(error.message, "untouched"));
}

static void a_refusal_calls_nothing_and_fills_the_error(void) {
    tenon_source *source = host_source();
    const uint64_t arguments[9] = {WORD(source)};
    const void *release = ADDRESS(tenon_source_release);
    tenon_error_info error;
    CHECK_STATUS(tenon_call(release, arguments, 9, &error), TENON_ERR_INVALID_ARGUMENT);
    CHECK(!strcmp(error.message, "count is 9; the most is 8"));
    CHECK_STATUS(tenon_call(NULL, arguments, 1, &error), TENON_ERR_INVALID_ARGUMENT);
    CHECK(!strcmp(error.message, "function is NULL"));
    CHECK_STATUS(tenon_call(release, arguments, 1, NULL), TENON_ERR_INVALID_ARGUMENT);
    CHECK_OK(tenon_call(release, arguments, 1, &error));
}

enum { WORKERS = 4, TASKS = 400 };
static tenon_error_info errors[TASKS];

static uint64_t invented_handle(size_t task) {
    return 0xabc000 + task;
}

static void *run_tasks(void *first) {
    for (size_t task = (uintptr_t)first; task < TASKS; task += WORKERS) {
        uint64_t handle = invented_handle(task);
        CHECK_STATUS(tenon_call(ADDRESS(tenon_source_sync), &handle, 1, &errors[task]),
                     TENON_ERR_INVALID_HANDLE);
    }
    return NULL;
}

static void tasks_that_resume_on_another_thread_have_their_own_errors(void) {
    pthread_t workers[WORKERS];
    for (uintptr_t i = 0; i < WORKERS; i++) {
        CHECK_EQ(pthread_create(&workers[i], NULL, run_tasks, (void *)i), 0);
    }
    for (size_t i = 0; i < WORKERS; i++) {
        pthread_join(workers[i], NULL);
    }
    for (size_t task = 0; task < TASKS; task++) {
        char handle[16];
        snprintf(handle, sizeof handle, "0x%x ", (unsigned)invented_handle(task));
        CHECK(strstr(errors[task].message, handle));
    }
}

static void the_error_has_the_systems_code(void) {
    char missing[1024];
    snprintf(missing, sizeof missing, "%s/no/such/folder", check_temp_dir());
    tenon_source *source = host_source();
    tenon_pool *pool;
    CHECK_OK(tenon_pool_create(source, NULL, &pool));
    const uint64_t arguments[] = {WORD(pool), WORD(missing)};
    tenon_error_info error;
    CHECK(tenon_call(ADDRESS(tenon_pool_dump), arguments, 2, &error) != TENON_OK);
    CHECK(error.native != 0);
    CHECK_EQ(error.native, tenon_last_error_native());
    CHECK_OK(tenon_pool_release(pool));
    CHECK_OK(tenon_source_release(source));
}

/* Each few thousand handles start from another random number. */
static void handles_lie_above_every_address(void) {
    enum { COUNT = 20000 };
    static tenon_source *sources[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        sources[i] = host_source();
        CHECK(WORD(sources[i]) >> 62);
    }
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_OK(tenon_source_release(sources[i]));
    }
}

int main(void) {
    RUN(every_argument_arrives_and_success_leaves_the_error_alone);
    RUN(a_refusal_calls_nothing_and_fills_the_error);
    RUN(tasks_that_resume_on_another_thread_have_their_own_errors);
    RUN(the_error_has_the_systems_code);
    RUN(handles_lie_above_every_address);
    return check_finish();
}
