// Buffers, device pools and tables through the C++ wrappers.
#include <tenon.hpp>

#include "check.h"
#include "throws.h"

using namespace std::chrono_literals;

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

int main() {
    RUN(maps_and_acquisitions_may_outlive_their_queue);
    RUN(maps_and_acquisitions_reach_other_devices);
    RUN(stream_order_takes_an_alignment_and_flags);
    RUN(tables_are_typed_and_shared);
    return check_finish();
}
