/* Each function measures one thing and prints its rows. */
#ifndef BENCHES_ROWS_H
#define BENCHES_ROWS_H

#include "bench.h"

void bench_create(void);
void bench_open(void);
void bench_open_crowded(void);
void bench_round_trip(void);
void bench_wake(void);
void bench_channel(void);
void bench_channel_memory(void);
void bench_poll(void);
void bench_latency(void);
void bench_stream(void);
void bench_idle_lanes(void);

#endif
