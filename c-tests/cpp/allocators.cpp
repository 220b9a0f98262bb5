// Owners, errors, pools and plans through the C++ wrappers.
#include <tenon.hpp>

#include <cerrno>

#include "check.h"
#include "throws.h"

using namespace std::chrono_literals;

static_assert(!std::is_copy_constructible_v<tenon::pool>);
static_assert(std::is_nothrow_move_assignable_v<tenon::pool>);
static_assert(sizeof(tenon::pool) == sizeof(void *));
static_assert(tenon::timeout(1500us).nanoseconds() == 1500000);
static_assert(tenon::timeout(0.5s).nanoseconds() == 500000000);
static_assert(tenon::timeout(0.25ns).nanoseconds() == 1);
static_assert(tenon::timeout(-1s).nanoseconds() == 0);
static_assert(tenon::timeout(std::chrono::hours::max()).nanoseconds() == TENON_WAIT_FOREVER);
static_assert(tenon::forever.nanoseconds() == TENON_WAIT_FOREVER);

static void owners_move_and_release_once() {
    auto first = tenon::source::host();
    auto second = tenon::source::host();
    CHECK_EQ(tenon::list_handles().size(), 2);
    second = std::move(first);
    CHECK(!first && tenon::list_handles().size() == 1);
    CHECK_THROWS(first.info(), TENON_ERR_INVALID_HANDLE);
    first = tenon::source::adopt(second.disown());
    CHECK_EQ(first.info().base_kind, TENON_BASE_HOST);
    first.close();
    first.close();
    CHECK(tenon::list_handles().empty());
}

static void errors_carry_the_native_code() {
    constexpr int windows_already_exists = 183;
    const std::string file = check_temp_dir() + std::string("/a-file"), inside = file + "/cache";
    CHECK(std::fclose(system_open(file.c_str(), "w")) == 0);
    tenon_file_source_desc desc{};
    desc.directory = inside.c_str();
    try {
        static_cast<void>(tenon::source::file(desc).alloc(4096));
        CHECK(false);
    } catch (const tenon::error &failure) {
        CHECK_EQ(failure.native(), ON_WINDOWS ? windows_already_exists : ENOTDIR);
        CHECK(std::strstr(failure.what(), "a-file"));
    }
}

static void weights_are_stored_found_and_shared() {
    tenon_file_source_desc desc{};
    desc.directory = check_temp_dir();
    desc.manifest = "manifest";
    desc.key = "k";
    desc.key_size = 1;
    const std::string_view name = "bias";
    const auto cache = tenon::source::file(desc);
    CHECK_EQ(cache.find(name).size, 0);
    cache.store(name, std::vector<int>{1, 2, 3});
    CHECK_EQ(tenon::address_of<const int>(cache.find(name))[2], 3);
    CHECK_THROWS(tenon::remove_cache(desc), TENON_ERR_NOT_FOUND);

    const auto pool = tenon::pool::create(tenon::source::host());
    static_cast<void>(pool.alloc(1 << 20, 1 << 16));
    if (ON_WINDOWS)
        CHECK_THROWS(pool.share(desc), TENON_ERR_UNSUPPORTED);
    else
        CHECK_EQ(pool.share(desc), 1 << 20);
}

static void barriers_and_groups_end_with_their_scopes() {
    auto pool = tenon::pool::create(tenon::source::host());
    void *first = pool.alloc_pointer(64);
    {
        auto barrier = pool.barrier();
        pool.free_pointer(first);
        auto group = pool.group();
        CHECK(pool.alloc_pointer(64) != first);
        CHECK_THROWS(barrier.end(), TENON_ERR_INVALID_STATE);
    }
    CHECK_EQ(pool.alloc_pointer(64), first);
    for (int i = 0; i < 98; i++)
        static_cast<void>(pool.alloc(1));
    CHECK_EQ(pool.list_chunks().size(), 100);
}

static void containers_use_a_pool() {
    tenon_pool_desc desc{};
    desc.limit = 8 << 20;
    auto pool = tenon::pool::create(tenon::source::host(), desc);
    auto memory = tenon::memory_resource::create(pool);
    {
        std::pmr::vector<int> numbers(1000, 7, &memory);
        CHECK(pool.find_chunk(numbers.data()).size >= 4000);
        try {
            numbers.resize(16 << 20);
            CHECK(false);
        } catch (const std::bad_alloc &failure) {
            const auto &ours = dynamic_cast<const tenon::bad_alloc &>(failure);
            CHECK_EQ(ours.cause().status(), TENON_ERR_LIMIT_EXCEEDED);
        }
    }
    void *one = memory.allocate(0, 1), *other = memory.allocate(0, 1 << 16);
    CHECK(one != other && reinterpret_cast<std::uintptr_t>(other) % (1 << 16) == 0);
    memory.deallocate(one, 0, 1);
    memory.deallocate(other, 0, 1 << 16);
    CHECK_EQ(pool.stats().live_count, 0);

    for (const int kind : {TENON_BASE_DEVICE, TENON_BASE_OPAQUE}) {
        tenon_range_source_desc range{};
        range.base_kind = static_cast<tenon_base_kind>(kind);
        range.base = range.size = 4096;
        auto unreachable = tenon::pool::create(tenon::source::range(range));
        CHECK_THROWS(tenon::memory_resource::create(unreachable), TENON_ERR_UNSUPPORTED);
    }
}

struct heap {
    std::shared_ptr<int> blocks;

    tenon_status alloc(std::uint64_t size, std::uint64_t alignment, std::uint32_t,
                       tenon::chunk &block) {
        block.base = reinterpret_cast<std::uintptr_t>(system_map(size, SYSTEM_READ_WRITE));
        CHECK(block.base && block.base % alignment == 0);
        ++*blocks;
        return TENON_OK;
    }
    tenon_status release(const tenon::chunk &block) {
        system_unmap(tenon::address_of(block), block.size);
        --*blocks;
        return TENON_OK;
    }
};

static void callbacks_live_as_long_as_they_are_needed() {
    const auto blocks = std::make_shared<int>();
    {
        auto planner =
            tenon::planner::create(tenon::arena::create(tenon::source::custom(heap{blocks})));
        const auto slot = planner.alloc(256);
        float *pointer = nullptr;
        void *heard = nullptr;
        const auto hear = [&heard, blocks](const tenon::chunk &at) {
            heard = tenon::address_of(at);
        };
        planner.attach_pointer(slot, &pointer);
        planner.attach_callback(slot, hear);
        CHECK_THROWS(planner.attach_callback({}, hear), TENON_ERR_INVALID_ARGUMENT);
        planner.compute();
        planner.apply();
        CHECK(pointer && pointer == heard && *blocks == 1);
    }
    tenon::set_log_callback([blocks](tenon_log_level, const char *) {});
    CHECK_EQ(blocks.use_count(), 2);
    tenon::set_log_callback(nullptr);
    CHECK(*blocks == 0 && blocks.use_count() == 1);
}

static void a_plan_that_does_not_fit_is_still_given() {
    tenon::problem problem;
    problem.add(0, 2, 100);
    problem.add(1, 3, 50);
    problem.add(2, 4, 100);
    CHECK(problem.solve().size == 150 && problem.solve().optimal);
    problem.capacity = 149;
    tenon::plan best;
    CHECK_THROWS(problem.solve(&best), TENON_ERR_DOES_NOT_FIT);
    CHECK(best.size == 150 && best.offsets.size() == 3);
}

static void a_plan_in_blocks_keeps_its_pins() {
    tenon::problem problem;
    problem.add(0, 2, 100);
    problem.add(1, 3, 50);
    CHECK(problem.solve().blocks.empty() && problem.solve().block_sizes.empty());
    problem.add(2, 4, 100);
    problem.max_block = 120;
    problem.pins = {{0, 0}, {1, 0}};
    problem.pin_blocks = {1};
    const tenon::plan plan = problem.solve();
    CHECK(plan.blocks == (std::vector<std::uint32_t>{1, 0, 1}));
    CHECK(plan.block_sizes == (std::vector<std::uint64_t>{50, 100}) && plan.optimal);
}

static void progress_stops_the_search_with_true() {
    tenon::problem problem;
    std::uint64_t seed = 1;
    for (int i = 0; i < 500; i++) {
        const std::uint64_t lower = check_random(&seed) % 100;
        problem.add(lower, lower + 1 + check_random(&seed) % 30, 1 + check_random(&seed) % 1000);
    }
    int calls = 0;
    problem.effort = UINT64_MAX;
    problem.time_limit = 60s;
    problem.progress = [&](std::uint64_t, std::uint64_t) { return ++calls == 3; };
    CHECK(!problem.solve().optimal);
    CHECK_EQ(calls, 3);
}

int main() {
    RUN(owners_move_and_release_once);
    RUN(errors_carry_the_native_code);
    RUN(weights_are_stored_found_and_shared);
    RUN(barriers_and_groups_end_with_their_scopes);
    RUN(containers_use_a_pool);
    RUN(callbacks_live_as_long_as_they_are_needed);
    RUN(a_plan_that_does_not_fit_is_still_given);
    RUN(a_plan_in_blocks_keeps_its_pins);
    RUN(progress_stops_the_search_with_true);
    return check_finish();
}
