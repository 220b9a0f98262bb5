// What a device holds once every worker has asked for the same tables.
#include <cstdlib>
#include <thread>
#include <vector>

#include "bench.h"
#include "registry.hpp"
#include "require.h"
#include "rows.h"

namespace {

constexpr size_t WORKERS = 32;
constexpr size_t SIZES[] = {72 * MB, 72 * MB, 58 * MB, 18 * MB};
constexpr size_t TABLES = std::size(SIZES);

// Asks the device, so that the figure does not depend on Tenon's counters of tables.
uint64_t used_bytes(tenon_device *device) {
    tenon_device_info info = {};
    info.struct_size = sizeof info;
    REQUIRE(tenon_device_get_info(device, &info));
    return info.total_bytes - info.free_bytes;
}

void count(const char *row, size_t device_count, const std::vector<void *> &contents) {
    std::vector<tenon_device *> devices(device_count);
    for (tenon_device *&device : devices) {
        REQUIRE(tenon_device_create_host(nullptr, &device));
    }
    tenon_digest digests[TABLES];
    for (size_t t = 0; t < TABLES; t++) {
        REQUIRE(tenon_digest_compute(contents[t], SIZES[t], &digests[t]));
    }
    std::vector<tenon_table *> held(WORKERS * TABLES);
    Registry registry;
    std::vector<Registry::Table> held_by_peer(held.size());
    std::vector<std::thread> workers;
    for (size_t w = 0; w < WORKERS; w++) {
        workers.emplace_back([&, w] {
            for (size_t t = 0; t < TABLES; t++) {
                size_t d = w % device_count;
                held[w * TABLES + t] = acquire(devices[d], contents[t], SIZES[t], nullptr);
                held_by_peer[w * TABLES + t] =
                    registry.acquire(int(d), contents[t], SIZES[t], digests[t]);
            }
        });
    }
    for (std::thread &worker : workers) {
        worker.join();
    }

    double used = 0;
    for (tenon_device *device : devices) {
        used += used_bytes(device);
        REQUIRE(tenon_device_release(device));
    }
    for (tenon_table *table : held) {
        REQUIRE(tenon_table_release(table));
    }
    bench_row(row, used / MB, double(registry.uploaded_bytes()) / MB, Registry::NAME, "MB");
}

} // namespace

void count_resident() {
    std::vector<void *> contents;
    for (size_t t = 0; t < TABLES; t++) {
        contents.push_back(random_bytes(SIZES[t], t));
    }
    count("table.resident", 1, contents);
    count("table.resident.two_devices", 2, contents);
    for (void *bytes : contents) {
        std::free(bytes);
    }
}
