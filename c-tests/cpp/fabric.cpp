// A fabric through the C++ wrappers.
#include <tenon.hpp>

#include <unistd.h>

#include "check.h"
#include "throws.h"

using namespace std::chrono_literals;

#if HAS_FABRIC
static void a_fabric_connects_and_copies() {
    tenon_fabric_desc desc{};
    desc.rank_count = 1;
    desc.host_window_size = TENON_FABRIC_GRANULE;
    auto fabric = tenon::fabric::create(desc);
    fabric.reserve();
    auto slice = tenon::slice::alloc(fabric, TENON_SEGMENT_HOST, 4096);
    fabric.connect(tenon::meeting::in_directory(check_temp_dir(), 30s));
    fabric.cancel_collective();
    fabric.connect(tenon::meeting::in_directory(check_temp_dir(), 30s).replacing());
    fabric.barrier(tenon::meeting::by_allgather([](const void *mine, void *all, std::size_t size) {
        std::memcpy(all, mine, size);
        return TENON_OK;
    }));
    int *window = fabric.window<int>(TENON_SEGMENT_HOST, 0);
    CHECK_EQ(fabric.import_blobs({slice.export_blob()})[0], window);
    const std::string directory = check_temp_dir();
    fabric.announce(directory);
    fabric.admit_all(directory, {30s});
    fabric.admit_ranks(directory, {0u});
    fabric.admit(fabric.export_announcement());
    CHECK(fabric.incarnation(0) != 0);
    CHECK_THROWS(fabric.admit_ranks(directory, {1u}), TENON_ERR_INVALID_ARGUMENT);

    int sent = 42, received = 0;
    fabric.copy(window, &sent, sizeof sent, {30s});
    fabric.start_copy_batch({{&received, window, sizeof received}}).wait();
    CHECK(received == 42 && fabric.contains(window) && !fabric.contains(&sent));

    auto *word = fabric.window<std::uint64_t>(TENON_SEGMENT_HOST, 0) + 1;
    tenon::copy_options signalled;
    signalled.signal = tenon::copy_signal::add(word, 5);
    signalled.incarnation = fabric.incarnation(0);
    std::vector<tenon::transfer> transfers(1);
    transfers.push_back(fabric.start_copy(window, &sent, sizeof sent, signalled));
    CHECK_EQ(tenon::transfer::wait_any(transfers), 1);
    auto queue = tenon::completion_queue::create();
    queue.add(transfers[1], 9);
    std::uint64_t ids[2] = {};
    CHECK(queue.os_handle() >= 0 && queue.collect(ids, 30s) == 1 && ids[0] == 9);
    CHECK_EQ(fabric.wait(word, TENON_COMPARE_AT_LEAST, 1, 30s), 5);
    CHECK_EQ(fabric.fetch_add(word, 1), 5);
    CHECK_EQ(fabric.swap(word, 7), 6);
    CHECK_EQ(fabric.compare_swap(word, 7, 8), 7);
    CHECK(!fabric.try_wait(word, TENON_COMPARE_NOT_EQUAL, 8, 1ms));
}

template <class Call> static std::string printed_by(Call call) {
    int ends[2], saved = dup(STDERR_FILENO);
    CHECK(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    call();
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0 && close(ends[1]) == 0);
    char text[1024] = "";
    CHECK(read(ends[0], text, sizeof text - 1) >= 0 && close(ends[0]) == 0);
    return text;
}

static void a_dropped_transfer_says_what_it_lost() {
    tenon_fabric_desc desc{};
    desc.rank_count = 1;
    desc.host_window_size = TENON_FABRIC_GRANULE;
    auto fabric = tenon::fabric::create(desc);
    fabric.reserve();
    auto slice = tenon::slice::alloc(fabric, TENON_SEGMENT_HOST, TENON_FABRIC_GRANULE);
    std::vector<char> sent(TENON_FABRIC_GRANULE);
    const tenon_copy_item item{fabric.window<char>(TENON_SEGMENT_HOST, 0), sent.data(),
                               sent.size()};
    const std::vector<tenon_copy_item> endless(100000, item);
    auto failed = [&] {
        auto transfer = fabric.start_copy_batch(endless, {1ns});
        CHECK_EQ(tenon::transfer::wait_any({&transfer, 1}, 30s), 0);
        return transfer;
    };
    const auto cancelled = printed_by([&] { auto dropped = fabric.start_copy_batch(endless); });
    CHECK(cancelled.find("cancelled by its destructor") != cancelled.npos);
    const auto unseen = printed_by([&] { auto dropped = failed(); });
    CHECK(unseen.find("failure unseen") != unseen.npos);
    const auto nothing = printed_by([&] {
        fabric.start_copy_batch(endless).close();
        fabric.start_copy_batch({item}).wait();
        CHECK_THROWS(failed().wait(), TENON_ERR_TIMEOUT);
        CHECK_THROWS(failed().close(), TENON_ERR_TIMEOUT);
    });
    CHECK(nothing.empty());
}
#else
static void a_fabric_is_unsupported() {
    tenon_fabric_desc desc{};
    desc.rank_count = 1;
    desc.host_window_size = TENON_FABRIC_GRANULE;
    CHECK_THROWS(tenon::fabric::create(desc), TENON_ERR_UNSUPPORTED);
}
#endif

int main() {
    RUN_ON_LINUX(CHECK_NEEDS_FABRIC, a_fabric_connects_and_copies);
    RUN_ON_LINUX(CHECK_NEEDS_FABRIC, a_dropped_transfer_says_what_it_lost);
    RUN_ON_WINDOWS("Linux has the fabric", a_fabric_is_unsupported);
    return check_finish();
}
