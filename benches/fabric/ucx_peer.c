#include "ucx_peer.h"

#include <stdio.h>

bool ucx_peer_start(paths allowed, const workload *w, process *out_peer) {
    const char *program = TENON_UCX_PROGRAM;
    if (!*program) {
        fputs("skipped: the peer UCX\n", stderr);
        return false;
    }
    *out_peer = process_exec((const char *[]){program, NULL});
    const uint64_t setup[] = {allowed == NETWORK, w->is_read, w->size, w->pieces, w->repeats};
    for (size_t i = 0; i < sizeof setup / sizeof *setup; i++) {
        process_send(*out_peer, setup[i]);
    }
    return true;
}

double ucx_peer_time_round(process peer) {
    process_send(peer, true);
    return (double)process_receive(peer);
}

void ucx_peer_finish(process peer) {
    process_send(peer, false);
    process_join(peer);
}
