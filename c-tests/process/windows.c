/* Windows kills a process's other threads before it runs the static destructors of its DLLs. */
#include "windows/calls.h"

#include <pthread.h>
#include <stdatomic.h>

#include "../alloc/pools.h"
#include "disk.h"
#include "plugin/plugin.h"
#include "process.h"

static process parent;
static tenon_pool *pool;
static atomic_bool is_ready;

static void use_and_release_the_pool(void) {
    tenon_chunk chunk;
    process_send(parent, tenon_pool_alloc(pool, 64 * MIB, 0, 0, &chunk));
    process_send(parent, tenon_pool_release(pool));
}

static void *idle(void *unused) {
    (void)unused;
    is_ready = true;
    process_idle();
}

static void *idle_after_a_call(void *unused) {
    take(pool, 64);
    return idle(unused);
}

static void *idle_in_a_call(void *unused) {
    DISK_INTERCEPT(VirtualAlloc, idle);
    take(pool, 64);
    return unused;
}

static void *idle_in_a_wait(void *unused) {
    tenon_latest_desc desc = {.struct_size = sizeof desc, .capacity = 1};
    tenon_latest *latest;
    uint64_t version;
    CHECK_OK(tenon_latest_create(&desc, &latest));
    is_ready = true;
    CHECK_OK(tenon_latest_wait(latest, 0, TENON_WAIT_FOREVER, &version));
    return unused;
}

static void *allocate_for_ever(void *unused) {
    for (;; is_ready = true) {
        tenon_chunk chunk = take(pool, 64);
        CHECK_OK(tenon_pool_free(pool, chunk.base, chunk.offset));
    }
    return unused;
}

typedef void *thread_body(void *);

static void exit_beside_a_thread(process peer, void *body) {
    parent = peer;
    pool = pool_owning(host_source(), DEFAULTS);
    const plugin_calls *plugin = system_symbol(system_load(SHARED_PLUGIN), "plugin");
    CHECK_EQ(plugin->at_exit(use_and_release_the_pool), 0);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, *(thread_body **)body, NULL), 0);
    do
        process_sleep_ns(2 * MILLISECOND);
    while (!is_ready);
    ExitProcess(0);
}

/* Gives the status of the destructor's calls, which must agree. */
static tenon_status status_at_exit(thread_body *body) {
    process child = process_spawn_with(exit_beside_a_thread, &body, sizeof body);
    uint64_t sent = process_receive(child);
    CHECK_EQ(process_receive(child), sent);
    process_join(child);
    return (tenon_status)sent;
}

static void calls_work_if_no_thread_was_killed_in_one(void) {
    CHECK_EQ(status_at_exit(idle_after_a_call), TENON_OK);
}

static void calls_are_refused_once_a_thread_was_killed_in_one(void) {
    CHECK_EQ(status_at_exit(idle_in_a_call), TENON_ERR_INVALID_STATE);
}

/* A waiter wakes now and then to look at its peer, and may be killed just then. */
static void calls_work_if_a_thread_was_killed_asleep_in_a_wait(void) {
    for (int tries = 1; status_at_exit(idle_in_a_wait) != TENON_OK; tries++)
        CHECK(tries < 20);
}

static void a_busy_thread_never_makes_a_destructor_hang(void) {
    for (uint64_t round = 0; round < process_kill_count(10); round++) {
        tenon_status status = status_at_exit(allocate_for_ever);
        CHECK(status == TENON_OK || status == TENON_ERR_INVALID_STATE);
    }
}

int main(void) {
    RUN(calls_work_if_no_thread_was_killed_in_one);
    RUN(calls_are_refused_once_a_thread_was_killed_in_one);
    RUN(calls_work_if_a_thread_was_killed_asleep_in_a_wait);
    RUN(a_busy_thread_never_makes_a_destructor_hang);
    return check_finish();
}
