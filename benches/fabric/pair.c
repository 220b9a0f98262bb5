#include "pair.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench.h"
#include "check.h"
#include "require.h"

enum { QUIT, EXCHANGE, CHECK_SLICE };

typedef struct owner_setup {
    fabric_setup fabric;
    const workload *workload;
    struct sockaddr_in address;
} owner_setup;

static void disable_nagle(int connection) {
    REQUIRE_SYSTEM(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
}

static void send_all(int connection, const uint8_t *bytes, size_t size) {
    for (ssize_t moved; size > 0; bytes += moved, size -= (size_t)moved) {
        REQUIRE_SYSTEM((moved = send(connection, bytes, size, MSG_NOSIGNAL)) > 0);
    }
}

/* Both sides spin through an exchange of words, as Tenon and UCX do, and sleep in a larger one. */
static int receive_flags(size_t sent, size_t answered) {
    return sent + answered <= 2 * sizeof(uint64_t) ? MSG_DONTWAIT : MSG_WAITALL;
}

static void receive_all(int connection, uint8_t *bytes, size_t size, int flags) {
    for (ssize_t moved; size > 0; bytes += moved, size -= (size_t)moved) {
        while ((moved = recv(connection, bytes, size, flags)) < 0 && errno == EAGAIN) {
        }
        REQUIRE_SYSTEM(moved > 0);
    }
}

static void answer_exchanges(process parent, int connection, uint8_t *slice) {
    size_t sent = process_receive(parent);
    size_t answered = process_receive(parent);
    size_t count = process_receive(parent);
    process_send(parent, count);
    while (count--) {
        receive_all(connection, slice, sent, receive_flags(sent, answered));
        send_all(connection, slice, answered);
    }
}

static void run_owner(process parent, void *argument) {
    const owner_setup *setup = argument;
    workload_pin(OWNER);
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE_SYSTEM(connect(connection, (const void *)&setup->address, sizeof setup->address) == 0);
    disable_nagle(connection);
    rank self = rank_open(&setup->fabric, 1);
    uint8_t *slice = rank_slice_of(&self, 1);
    workload_fill(setup->workload, OWNER, slice);
    rank_connect(&self);
    for (uint64_t request; (request = process_receive(parent)) != QUIT;) {
        if (request == EXCHANGE) {
            answer_exchanges(parent, connection, slice);
        } else {
            workload_check(setup->workload, OWNER, slice);
            process_send(parent, request);
        }
    }
    rank_close(&self);
}

pair pair_open(paths allowed, const workload *w) {
    owner_setup setup = {
        .fabric = {2, allowed, workload_span(w) + sizeof(uint64_t), check_temp_dir()},
        .workload = w,
        .address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)},
    };
    socklen_t length = sizeof setup.address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE_SYSTEM(bind(listener, (void *)&setup.address, length) == 0 && listen(listener, 1) == 0);
    REQUIRE_SYSTEM(getsockname(listener, (void *)&setup.address, &length) == 0);

    pair p = {.owner = process_spawn(run_owner, &setup)};
    workload_pin(INITIATOR);
    p.self = rank_open(&setup.fabric, 0);
    rank_connect(&p.self);
    p.remote = rank_slice_of(&p.self, 1);
    p.signal = (void *)(p.remote + workload_span(w));
    REQUIRE_SYSTEM((p.socket = accept(listener, NULL, NULL)) >= 0);
    disable_nagle(p.socket);
    close(listener);

    uint32_t reach;
    REQUIRE(tenon_fabric_get_reach(p.self.fabric, 1, &reach));
    CHECK_EQ(!(reach & TENON_REACH_DIRECT), !(allowed & SAME_HOST));

    p.local = require_array(workload_span(w), 1);
    workload_fill(w, INITIATOR, p.local);
    return p;
}

double pair_time_socket(const pair *p, size_t sent, size_t answered, size_t count) {
    process_send(p->owner, EXCHANGE);
    process_send(p->owner, sent);
    process_send(p->owner, answered);
    process_send(p->owner, count);
    CHECK_EQ(process_receive(p->owner), count);
    double start = bench_now();
    while (count--) {
        send_all(p->socket, p->local, sent);
        receive_all(p->socket, p->local, answered, receive_flags(sent, answered));
    }
    return bench_now() - start;
}

void pair_check(const pair *p, const workload *w) {
    process_send(p->owner, CHECK_SLICE);
    workload_check(w, INITIATOR, p->local);
    CHECK_EQ(process_receive(p->owner), CHECK_SLICE);
}

void pair_close(const pair *p) {
    process_send(p->owner, QUIT);
    rank_close(&p->self);
    process_join(p->owner);
    close(p->socket);
    free(p->local);
}
