// A pool behind hooks shaped like those of Arrow's MemoryPool, and the wrappers that inspect it.
#include <algorithm>
#include <tenon.hpp>
#include <thread>

#include "check.h"

// Arrow passes a size of 0 to each hook, expects a pointer that is not null for it, and keeps the
// old buffer if Reallocate fails.
class ArrowHooks {
  public:
    ArrowHooks(tenon_pool *pool, const char *name) : pool_(pool), tag_(tenon::tag(name)) {}

    tenon_status Allocate(std::int64_t size, std::int64_t alignment, std::uint8_t **out) {
        *out = nullptr;
        return Reallocate(0, size, alignment, out);
    }

    tenon_status Reallocate(std::int64_t, std::int64_t size, std::int64_t alignment,
                            std::uint8_t **buffer) {
        void *pointer = *buffer;
        const tenon_status status =
            tenon_pool_realloc_pointer(pool_, pointer, size, alignment, tag_, &pointer);
        *buffer = static_cast<std::uint8_t *>(pointer);
        return status;
    }

    void Free(std::uint8_t *buffer, std::int64_t, std::int64_t) {
        CHECK_OK(tenon_pool_free_pointer(pool_, buffer));
    }

  private:
    tenon_pool *pool_;
    std::uint32_t tag_;
};

static tenon::pool host_pool() {
    return tenon::pool::create(tenon::source::host());
}

// As a column's builder does, it grows a buffer from nothing, cuts it to fit, and empties it.
static void build_columns(ArrowHooks hooks, std::uint8_t fill, std::int64_t alignment) {
    for (int column = 0; column < 40; column++) {
        std::uint8_t *buffer;
        std::int64_t size = 0;
        CHECK_OK(hooks.Allocate(0, alignment, &buffer));
        for (std::int64_t next : {0, 1, 100, 1000, 9000, 5000, 0, 300}) {
            CHECK_OK(hooks.Reallocate(size, next, alignment, &buffer));
            CHECK(buffer && reinterpret_cast<std::uintptr_t>(buffer) % alignment == 0);
            const std::int64_t kept = std::min(size, next);
            CHECK_EQ(std::count(buffer, buffer + kept, fill), kept);
            std::fill_n(buffer, size = next, fill);
        }
        std::uint8_t *const before = buffer;
        CHECK_STATUS(hooks.Reallocate(size, -1, alignment, &buffer), TENON_ERR_INVALID_ARGUMENT);
        CHECK(buffer == before && buffer[size - 1] == fill);
        hooks.Free(buffer, size, alignment);
    }
}

static std::string text_of(const std::string &path) {
    std::string text(1 << 16, '\0');
    std::FILE *file = system_open(path.c_str(), "r");
    CHECK(file != nullptr);
    text.resize(std::fread(text.data(), 1, text.size(), file));
    std::fclose(file);
    return text;
}

static void arrows_hooks_share_a_pool_between_threads_while_it_is_dumped() {
    auto pool = host_pool();
    const std::string path = check_temp_dir() + std::string("/dump.json");
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++) {
        const std::string name = "column " + std::to_string(i);
        threads.emplace_back(build_columns, ArrowHooks(pool.get(), name.c_str()),
                             static_cast<std::uint8_t>(i + 1), 8 << 3 * i);
    }
    for (std::thread &thread : threads) {
        pool.dump(path);
        CHECK_EQ(text_of(path).back(), '\n');
        thread.join();
    }
    const auto tags = pool.list_tags();
    CHECK_EQ(tags.size(), 4);
    for (const tenon_tag_stats &tag : tags)
        CHECK(tag.live_count == 0 && tag.live_bytes == 0 && tag.peak_live_bytes >= 9000);
}

static void a_walk_ends_at_true_or_at_an_exception() {
    auto pool = host_pool();
    for (int i = 0; i < 5; i++)
        CHECK_EQ(pool.resize(pool.alloc(256, 0, tenon::tag("weights")), 64).size, 64);
    int count = 0;
    pool.walk([&](const tenon_live_chunk &live) { count += live.chunk.size == 64; });
    CHECK_EQ(count, 5);
    pool.walk([&](const tenon_live_chunk &) { return ++count == 7; });
    CHECK_EQ(count, 7);
    try {
        pool.walk([&](const tenon_live_chunk &) { throw ++count; });
        CHECK(!"the exception was lost");
    } catch (int thrown) {
        CHECK(thrown == 8 && count == 8);
    }
}

int main() {
    RUN(arrows_hooks_share_a_pool_between_threads_while_it_is_dumped);
    RUN(a_walk_ends_at_true_or_at_an_exception);
    return check_finish();
}
