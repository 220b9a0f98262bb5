// Every part through <tenon.hpp>, with exceptions. It is one file because C++ compiles slowly.
#include <tenon.hpp>

#include <cerrno>
#include <numeric>
#include <unistd.h>

#include "check.h"
#include "os_handles.h"
#include "process.h"

using namespace std::chrono_literals;

#define CHECK_THROWS(call, status) CHECK_EQ(failure_of([&] { static_cast<void>(call); }), status)

template <class Call> static tenon_status failure_of(Call call) {
    try {
        call();
    } catch (const tenon::error &failure) {
        CHECK(*failure.what());
        return failure.status();
    }
    return TENON_OK;
}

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

static void views_are_checked_against_their_regions() {
    auto made = tenon::region::create<float>({2, 3, 4});
    const auto cube = made.view<float, 3>();
    std::iota(cube.begin(), cube.end(), 0.0f);
    CHECK(tenon::guid::parse(made.name()).format() == made.name());

    auto opened = tenon::region::open(made.name(), 1s, TENON_REGION_READ_ONLY);
    const auto seen = opened.view<const float, 3>();
    CHECK(seen(1, 2, 3) == 23 && seen[1][0][2] == 14 && seen[1].size() == 12);
    CHECK_THROWS((opened.view<float, 3>()), TENON_ERR_PERMISSION_DENIED);
    CHECK_THROWS((made.view<std::int32_t, 3>()), TENON_ERR_MISMATCH);
    CHECK_THROWS((made.view<float, 2>()), TENON_ERR_MISMATCH);
    CHECK_THROWS(tenon::region::open<float>(made.name(), {24}), TENON_ERR_MISMATCH);

    auto records = tenon::region::create<tenon::chunk>({});
    records.view<tenon::chunk, 0>()().base = 5;
    CHECK_THROWS((records.view<tenon::slot, 0>()), TENON_ERR_MISMATCH);
    CHECK_EQ(records.try_wait(0, 5, 1ms).status(), TENON_ERR_TIMEOUT);
    CHECK(records.add(0, 1) == 5 && records.wait(0, 5) == 6);
    {
        auto seat = records.take_seat(3);
        CHECK_EQ(records.seat_state(3), TENON_PEER_PRESENT);
        CHECK_THROWS(records.take_seat(3, 1ms), TENON_ERR_BUSY);
    }
    CHECK_EQ(records.seat_state(3), TENON_PEER_LEFT);

    auto none = tenon::region::create<double>({4, 0});
    CHECK((none.view<double, 2>().empty()));
}

static void messages_are_finished_and_drafts_cancelled() {
    static tenon::channel channel;
    const std::string name = "cpp-channel-" + tenon::guid::generate().format();
    channel = tenon::channel::create(16, name, 2);
    CHECK(channel.name() == name && channel.info().lane_count == 2);
    auto consumer = tenon::consumer::create(channel, TENON_CONSUMER_REPORT_CLOSES);
    auto producer = tenon::producer::create(channel, 0);
    CHECK_THROWS(tenon::producer::create(channel, 0, 0, 1ms), TENON_ERR_BUSY);
    CHECK_THROWS(tenon::producer::create(channel, 1, 1), TENON_ERR_INVALID_ARGUMENT);
    static_cast<void>(producer.acquire());
    CHECK_THROWS(producer.send(std::array<char, 17>{}), TENON_ERR_INVALID_ARGUMENT);
    CHECK_EQ(consumer.try_receive().status(), TENON_ERR_TIMEOUT);

    tenon::message held;
    for (int round = 0; round < 20; round++) {
        producer.send(std::array{round, 2, 3}, 5s);
        held = consumer.receive(5s);
        CHECK(held.size() == 12 && held.as<const int>()[0] == round);
    }
    held.finish();
    auto draft = producer.acquire();
    draft.as<int>()[0] = 9;
    draft.commit(4);
    CHECK(os_handle_is_ready(consumer.os_handle(), 0));
    CHECK_EQ(consumer.receive().sequence(), 20);
    producer.close();
    CHECK(consumer.receive(5s).is_close());

    const auto abandon_a_producer = [](process, void *text) {
        CHECK(tenon::producer::create(tenon::channel::open(static_cast<char *>(text)), 1).disown());
    };
    process_join(process_spawn_with(abandon_a_producer, name.c_str(), name.size() + 1));
    std::uint32_t lane = 0;
    CHECK_THROWS(consumer.receive(30s, &lane), TENON_ERR_PEER_LOST);
    CHECK_EQ(lane, 1);
    channel.close();
}

static void a_message_may_exceed_the_slot() {
    tenon_channel_desc desc{};
    desc.slot_size = 16;
    desc.max_message_size = 8000;
    auto channel = tenon::channel::create(desc);
    auto consumer = tenon::consumer::create(channel);
    auto producer = tenon::producer::create(channel);
    producer.send(std::vector<double>(1000, 0.5));
    auto draft = producer.acquire_size(400);
    CHECK_EQ(draft.as<int>().size(), 100);
    draft.as<int>()[99] = 7;
    draft.commit(400);
    CHECK_EQ(producer.try_acquire_size(8001).status(), TENON_ERR_INVALID_ARGUMENT);
    const auto first = consumer.receive(), second = consumer.receive();
    CHECK(first.as<const double>()[999] == 0.5 && second.as<const int>()[99] == 7);
}

static void an_exception_puts_a_message_back() {
    auto channel = tenon::channel::create(16);
    auto consumer = tenon::consumer::create(channel);
    auto producer = tenon::producer::create(channel);
    for (int number = 0; number < 3; number++)
        producer.send(std::array{number});
    try {
        const auto first = consumer.receive(), second = consumer.receive();
        throw std::runtime_error("the work failed");
    } catch (const std::runtime_error &) {
        CHECK_EQ(consumer.receive().sequence(), 0);
    }
    // A destructor that runs during unwinding can still deal with a message of its own.
    struct drain {
        const tenon::consumer &from;
        ~drain() { CHECK_EQ(from.receive().sequence(), 1); }
    };
    try {
        const drain at_the_end{consumer};
        throw std::runtime_error("something else failed");
    } catch (const std::runtime_error &) {
    }
    consumer.receive().put_back();
    CHECK_EQ(producer.try_flush().status(), TENON_ERR_TIMEOUT);
    CHECK_EQ(consumer.receive().sequence(), 2);
    producer.flush();
}

static void a_producer_hears_that_its_messages_are_lost() {
    auto channel = tenon::channel::create(16);
    auto producer = tenon::producer::create(channel);
    tenon::consumer::create(channel).close();
    CHECK_THROWS(producer.send("first"), TENON_ERR_PEER_LOST);
    tenon::producer lone = tenon::producer::create(tenon::channel::create(16));
    lone.send("unheard");
    CHECK_THROWS(lone.close(), TENON_ERR_PEER_LOST);
}

static void numbers_keep_their_type() {
    auto channel = tenon::channel::create(64);
    auto consumer = tenon::consumer::create(channel);
    auto producer = tenon::producer::create(channel);
    std::vector<double> numbers{1, 2, 3, 4, 5, 6};
    const tenon::view<double, 2> matrix(numbers.data(), {2, 3});
    producer.send(numbers);
    auto held = consumer.receive();
    CHECK_THROWS(held.as<float>(), TENON_ERR_MISMATCH);
    CHECK_THROWS((held.view<double, 2>()), TENON_ERR_MISMATCH);
    CHECK(held.as<const double>()[5] == 6 && held.as<std::byte>().size() == 48);
    CHECK_EQ((held.view<double, 1>().size()), 6);
    producer.send(matrix);
    held = consumer.receive();
    CHECK((held.view<const double, 2>()(1, 0) == 4) && held.layout().shape[1] == 3);
    CHECK_THROWS((held.view<double, 3>()), TENON_ERR_MISMATCH);
    producer.acquire().commit(8, tenon::layout_of<float>({2}));
    held = consumer.receive();
    CHECK_EQ(held.try_as<std::int32_t>().status(), TENON_ERR_MISMATCH);
    producer.send(tenon::const_bytes(numbers));
    held = consumer.receive();
    CHECK_EQ(held.as<float>().size(), 12);
    auto slot = producer.acquire();
    slot.as<double>()[0] = 1;
    slot.commit(8);
    held = consumer.receive();
    CHECK_THROWS(held.as<float>(), TENON_ERR_MISMATCH);
    slot = producer.acquire();
    slot.as<int>()[0] = 1;
    slot.as<float>()[1] = 2;
    slot.commit(8);
    held = consumer.receive();
    CHECK(held.as<int>()[0] == 1 && held.as<float>()[1] == 2);
    producer.send(std::array{1.5L});
    held = consumer.receive();
    CHECK(held.as<long double>()[0] == 1.5L);

    auto latest = tenon::latest::create(64);
    auto writer = tenon::latest_writer::create(latest);
    std::array<float, 12> floats{};
    writer.publish(matrix);
    CHECK_THROWS(latest.read(floats), TENON_ERR_MISMATCH);
    CHECK_THROWS(latest.read(tenon::view<double, 2>(numbers.data(), {3, 2})), TENON_ERR_MISMATCH);
    CHECK_EQ(latest.read(numbers).size, 48);
    writer.acquire().commit(8, tenon::layout_of<float>({1, 2}));
    tenon_layout stated{};
    CHECK(latest.read_as({}, floats, 0, 1s, &stated).size == 8 && stated.rank == 2);
    auto room = writer.acquire();
    *room.data<double>() = 1;
    room.commit(8);
    CHECK_THROWS(latest.read(floats), TENON_ERR_MISMATCH);
}

static void latest_values_are_published_whole() {
    auto latest = tenon::latest::create(8);
    auto writer = tenon::latest_writer::create(latest);
    CHECK_THROWS(tenon::latest_writer::create(latest, 0, 1ms), TENON_ERR_BUSY);
    CHECK_THROWS(tenon::latest_writer::create(latest, 1), TENON_ERR_INVALID_ARGUMENT);
    double value = 1.5;
    static_cast<void>(writer.acquire());
    CHECK_EQ(writer.publish(tenon::bytes_of(value)), 1);
    auto draft = writer.acquire();
    *draft.data<double>() = 2.5;
    CHECK_EQ(draft.commit(8), 2);
    CHECK(os_handle_is_ready(latest.os_handle(), 0));
    CHECK(latest.read(tenon::bytes_of(value)).version == 2 && value == 2.5);
    CHECK_EQ(latest.try_wait(2).status(), TENON_ERR_TIMEOUT);
}

static void maps_and_acquisitions_may_outlive_their_queue() {
    auto one = tenon::device::create_host(), two = tenon::device::create_host();
    auto context = tenon::context::create({one, two});
    auto writer = tenon::queue::create(context, one), reader = tenon::queue::create(context, two);
    std::array numbers{1, 2};
    auto buffer = tenon::buffer::copy_of(context, numbers);
    reader.prefetch_buffer(buffer, 0, sizeof numbers);
    {
        auto map = writer.map_buffer<int>(buffer, 0, 1);
        auto held = writer.acquire({tenon::use(buffer, TENON_ACCESS_OVERWRITE, 4, 4)});
        writer.close();
        map[0] = 10;
        *held.pointer<int>(0) = 20;
    }
    reader.read_buffer(buffer, 0, numbers, tenon::blocking());
    CHECK((numbers == std::array{10, 20}));
}

static void maps_and_acquisitions_reach_other_devices() {
    auto one = tenon::device::create_host(), two = tenon::device::create_host();
    auto context = tenon::context::create({one, two});
    auto first = tenon::queue::create(context, one), second = tenon::queue::create(context, two);
    std::array numbers{1, 2, 3, 4};
    auto buffer = tenon::buffer::copy_of(context, numbers);
    {
        auto map = first.map_buffer<int>(buffer, 4, 2);
        map[1] = 30;
    }
    CHECK_EQ(buffer.info().map_count, 0);
    CHECK_THROWS(first.map_buffer<int>(buffer, 0, SIZE_MAX / 4 + 2), TENON_ERR_INVALID_ARGUMENT);
    {
        auto held = second.acquire({tenon::use(buffer, TENON_ACCESS_READ_WRITE)});
        held.pointer<int>(0)[3] = held.pointer<int>(0)[2] + 10;
    }
    first.acquire({tenon::use(buffer, TENON_ACCESS_OVERWRITE)}).abandon();
    tenon::event done;
    second.fill_buffer(buffer, 0, 4, std::array{7}, tenon::command().signal(done));
    first.copy_buffer(buffer, 4, buffer, 0, 4, tenon::command().after(done).signal(done));
    first.read_buffer(buffer, 0, numbers, tenon::blocking().after(done));
    CHECK(done.query() && (numbers == std::array{7, 7, 30, 40}));
    auto tail = buffer.create_sub(8, 8);
    CHECK_EQ(first.map_buffer<const int>(tail, 4, 1)[0], 40);

    tenon_image_desc desc{};
    desc.type = TENON_IMAGE_TYPE_2D;
    desc.channel_type = TENON_IMAGE_CHANNEL_SINT32;
    desc.channels = 1;
    desc.width = desc.height = 2;
    auto image = tenon::image::create(context, desc);
    first.write_image(image, {}, numbers.data());
    second.fill_image(image, tenon_image_box{{1, 0, 0}, {1, 1, 1}}, std::array{8});
    {
        auto held = first.acquire({tenon::use(image, TENON_ACCESS_READ, {{1, 0, 0}, {1, 2, 1}})});
        CHECK_EQ(held.pointer<int>(0)[1], 8);
    }
    second.copy_image(image, {0, 0, 0}, image, {1, 1, 0}, {1, 1, 1});
    first.read_image(image, {}, numbers.data(), {}, tenon::blocking());
    CHECK((numbers == std::array{40, 8, 30, 40}));
}

static void stream_order_takes_an_alignment_and_flags() {
    auto device = tenon::device::create_host();
    auto queue = tenon::queue::create(tenon::context::create({device}), device);
    auto parent = tenon::pool::create(tenon::source::device(device));
    auto pool = tenon::pool::create(tenon::source::pool(parent, {0, 0, "child"}));
    const std::uint64_t first = pool.alloc_on_queue(queue, 1);
    CHECK_EQ(pool.alloc_on_queue(queue, 1, 4096) % 4096, 0);
    pool.free_on_queue(queue, first);
    CHECK(pool.alloc_on_queue(queue, 1, 0, TENON_ALLOC_SEPARATE) != first);
    parent.sleep();
    CHECK(parent.sleep_info().is_asleep);
    parent.wake();
    CHECK(!parent.sleep_info().is_asleep);
}

static void tables_are_typed_and_shared() {
    using table = tenon::table<float>;
    auto device = tenon::device::create_host();
    const std::vector<float> gains{1, 2, 3};
    auto hasher = tenon::hasher::create();
    hasher.update(gains);
    const auto digest = tenon::digest::compute(gains);
    CHECK(hasher.digest() == digest);
    CHECK_EQ(table::try_find(device, digest, 3).status(), TENON_ERR_NOT_FOUND);
    auto mine = table::acquire(device, gains);
    CHECK(mine.count() == 3 && mine.pointer()[2] == 3);
    CHECK_EQ(table::try_find(device, digest, 3)->pointer(), mine.pointer());
    CHECK_EQ(tenon::table_stats(device).upload_count, 1);
    tenon_table_desc named{};
    named.digest = &digest;
    CHECK_EQ(table::try_find_across_processes(device, 3, named).status(),
             ON_WINDOWS ? TENON_ERR_UNSUPPORTED : TENON_ERR_NOT_FOUND);
}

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
    RUN(owners_move_and_release_once);
    RUN(errors_carry_the_native_code);
    RUN(weights_are_stored_found_and_shared);
    RUN(barriers_and_groups_end_with_their_scopes);
    RUN(containers_use_a_pool);
    RUN(callbacks_live_as_long_as_they_are_needed);
    RUN(a_plan_that_does_not_fit_is_still_given);
    RUN(a_plan_in_blocks_keeps_its_pins);
    RUN(progress_stops_the_search_with_true);
    RUN(views_are_checked_against_their_regions);
    RUN(messages_are_finished_and_drafts_cancelled);
    RUN(a_message_may_exceed_the_slot);
    RUN(an_exception_puts_a_message_back);
    RUN(a_producer_hears_that_its_messages_are_lost);
    RUN(numbers_keep_their_type);
    RUN(latest_values_are_published_whole);
    RUN(maps_and_acquisitions_may_outlive_their_queue);
    RUN(maps_and_acquisitions_reach_other_devices);
    RUN(stream_order_takes_an_alignment_and_flags);
    RUN(tables_are_typed_and_shared);
    RUN_ON_LINUX(CHECK_NEEDS_FABRIC, a_fabric_connects_and_copies);
    RUN_ON_LINUX(CHECK_NEEDS_FABRIC, a_dropped_transfer_says_what_it_lost);
    RUN_ON_WINDOWS("Linux has the fabric", a_fabric_is_unsupported);
    return check_finish();
}
