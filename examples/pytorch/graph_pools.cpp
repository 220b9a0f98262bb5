#include "graph_pools.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <set>

namespace graph_pools {
namespace {

struct Group {
    uint64_t number = 0;
    int graph_count = 0;
    // It is set only while a graph is being captured.
    Filter filter;
    std::set<uint64_t> captures;
};

// It is never destroyed, because PyTorch may delete graphs after our destructors have run.
auto &groups = *new std::map<std::pair<int, Id>, Group>;
std::mutex mutex;
uint64_t last_number;
// Most allocations are outside any capture, and so skip the mutex.
std::atomic<int> filter_count;

// A pinned source waits for all work on its device before it frees a block.
bool wait_for(tenon_device *device) {
    tenon_source *source = nullptr;
    tenon_chunk block;
    bool is_idle = tenon_source_create_pinned(device, nullptr, &source) == TENON_OK &&
                   tenon_source_alloc(source, 1, 0, 0, &block) == TENON_OK &&
                   tenon_source_free(source, block.base, block.offset) == TENON_OK;
    tenon_source_release(source);
    return is_idle;
}

} // namespace

void begin(int device, Id id, Filter filter) {
    std::lock_guard<std::mutex> lock(mutex);
    Group &group = groups[{device, id}];
    group.number = group.number ? group.number : ++last_number;
    group.graph_count++;
    filter_count += !group.filter;
    group.filter = std::move(filter);
}

void end(int device, Id id) noexcept {
    std::lock_guard<std::mutex> lock(mutex);
    auto found = groups.find({device, id});
    if (found != groups.end() && found->second.filter) {
        found->second.filter = nullptr;
        filter_count--;
    }
}

void release(int device, Id id) noexcept {
    std::lock_guard<std::mutex> lock(mutex);
    auto found = groups.find({device, id});
    if (found != groups.end() && found->second.graph_count > 0) {
        found->second.graph_count--;
    }
}

tenon_status share(int device, tenon_pool *pool, void *stream) {
    if (filter_count == 0) {
        return TENON_OK;
    }
    std::lock_guard<std::mutex> lock(mutex);
    for (auto &[key, group] : groups) {
        if (key.first == device && group.filter && group.filter(stream)) {
            uint64_t native = reinterpret_cast<uintptr_t>(stream), capture;
            tenon_status status = tenon_pool_group_capture(pool, native, group.number, &capture);
            if (status == TENON_OK) {
                group.captures.insert(capture);
            }
            // torch.cuda.use_mem_pool() comes here too, with no capture.
            if (status != TENON_ERR_INVALID_STATE) {
                return status;
            }
        }
    }
    return TENON_OK;
}

bool drop_released(int device, tenon_device *handle, tenon_pool *pool) {
    std::lock_guard<std::mutex> lock(mutex);
    bool has_waited = false;
    for (auto it = groups.begin(); it != groups.end();) {
        const Group &group = it->second;
        if (it->first.first != device || group.graph_count > 0 || group.filter) {
            ++it;
            continue;
        }
        // A graph's last launch may outlive the graph.
        if (!has_waited && !wait_for(handle)) {
            return false;
        }
        has_waited = true;
        bool is_dropped = true;
        for (uint64_t capture : group.captures) {
            is_dropped &= tenon_pool_drop_capture(pool, capture) == TENON_OK;
        }
        it = is_dropped ? groups.erase(it) : std::next(it);
    }
    return has_waited;
}

void clear() noexcept {
    std::lock_guard<std::mutex> lock(mutex);
    groups.clear();
    filter_count = 0;
}

} // namespace graph_pools
