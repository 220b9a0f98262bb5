// Hits among many tables: what one costs, and how long another thread's upload can hold it up.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>
#include <vector>

#include "bench.h"
#include "registry.hpp"
#include "require.h"
#include "rows.h"

namespace {

constexpr size_t TABLES = 10000, TABLE_SIZE = 256, HITS = 200000, UPLOAD_SIZE = 220 * MB;
constexpr size_t HIT_ROUNDS = 21, UPLOAD_ROUNDS = 9;

struct Content {
    Content(size_t byte_count, uint64_t seed)
        : bytes(random_bytes(byte_count, seed), std::free), size(byte_count) {
        REQUIRE(tenon_digest_compute(bytes.get(), size, &digest));
    }

    std::unique_ptr<void, void (*)(void *)> bytes;
    size_t size;
    tenon_digest digest;
};

struct Tenon {
    struct Release {
        void operator()(tenon_table *table) const { REQUIRE(tenon_table_release(table)); }
        void operator()(tenon_device *handle) const { REQUIRE(tenon_device_release(handle)); }
    };
    using Table = std::unique_ptr<tenon_table, Release>;

    Tenon() {
        tenon_device *created;
        REQUIRE(tenon_device_create_host(nullptr, &created));
        device.reset(created);
    }

    Table acquire(const Content &content) {
        return Table(::acquire(device.get(), content.bytes.get(), content.size, &content.digest));
    }

    std::unique_ptr<tenon_device, Release> device;
};

struct Peer {
    using Table = Registry::Table;

    Table acquire(const Content &content) {
        return registry.acquire(0, content.bytes.get(), content.size, content.digest);
    }

    Registry registry;
};

// One side of a row, with every small table resident.
template <class Side> class Filled {
  public:
    Filled() {
        for (size_t t = 0; t < TABLES; t++) {
            contents.emplace_back(TABLE_SIZE, t);
        }
        for (const Content &content : contents) {
            held.push_back(side.acquire(content));
        }
    }

    double mean_hit() {
        double start = bench_now();
        for (size_t i = 0; i < HITS; i++) {
            hit();
        }
        return (bench_now() - start) / HITS;
    }

    double worst_hit_while_uploading(const Content &large) {
        std::atomic<bool> hitting{false}, uploaded{false};
        typename Side::Table table;
        std::thread uploader([&] {
            while (!hitting) {
                std::this_thread::yield();
            }
            table = side.acquire(large);
            uploaded = true;
        });
        double worst = 0;
        hitting = true;
        while (!uploaded) {
            double start = bench_now();
            hit();
            worst = std::max(worst, bench_now() - start);
        }
        uploader.join();
        return worst;
    }

  private:
    void hit() { side.acquire(contents[bench_random(&state) % TABLES]); }

    Side side;
    std::vector<Content> contents;
    std::vector<typename Side::Table> held;
    uint64_t state = 0;
};

template <class Measure>
void compare(const char *row, size_t rounds, const char *unit, double ns_per_unit,
             Measure measure) {
    // Until a process has had a second thread, its mutexes and shared_ptrs skip their atomics.
    std::thread([] {}).join();
    struct Sides {
        Measure measure;
        Filled<Tenon> tenon;
        Filled<Peer> peer;
    } sides{measure, {}, {}};
    bench_fn run_tenon = [](void *context) {
        Sides &both = *static_cast<Sides *>(context);
        return both.measure(both.tenon);
    };
    bench_fn run_peer = [](void *context) {
        Sides &both = *static_cast<Sides *>(context);
        return both.measure(both.peer);
    };
    bench_case cases[] = {{run_tenon, &sides}, {run_peer, &sides}};
    double ns[2];
    bench_medians(cases, 2, rounds, ns);
    bench_row(row, ns[0] / ns_per_unit, ns[1] / ns_per_unit, Registry::NAME, unit);
}

} // namespace

void time_hit() {
    compare("table.hit", HIT_ROUNDS, "ns/pair", 1, [](auto &side) { return side.mean_hit(); });
}

void time_hit_during_upload() {
    Content large(UPLOAD_SIZE, TABLES);
    compare("table.hit_during_upload", UPLOAD_ROUNDS, "ms", 1e6,
            [&](auto &side) { return side.worst_hit_while_uploading(large); });
}
