// Regions, channels and latest values through the C++ wrappers.
#include <tenon.hpp>

#include <numeric>

#include "check.h"
#include "os_handles.h"
#include "process.h"
#include "throws.h"

using namespace std::chrono_literals;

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

int main() {
    RUN(views_are_checked_against_their_regions);
    RUN(messages_are_finished_and_drafts_cancelled);
    RUN(a_message_may_exceed_the_slot);
    RUN(an_exception_puts_a_message_back);
    RUN(a_producer_hears_that_its_messages_are_lost);
    RUN(numbers_keep_their_type);
    RUN(latest_values_are_published_whole);
    return check_finish();
}
