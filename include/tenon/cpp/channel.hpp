// Messages from many processes to one. See <tenon/channel.h>.

#ifndef TENON_CPP_CHANNEL_HPP
#define TENON_CPP_CHANNEL_HPP

#include <exception>

#include <tenon/cpp/arguments.hpp>
#include <tenon/cpp/bundle.hpp>
#include <tenon/cpp/layout.hpp>
#include <tenon/cpp/owner.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

namespace detail {

template <class End> struct held_slot {
    End *endpoint;
    tenon_message message;
    /// How many exceptions were in flight when the message was received.
    int exceptions = 0;
};

inline tenon_status cancel_slot(const held_slot<tenon_producer> &held) {
    return tenon_producer_cancel(held.endpoint);
}

inline tenon_status finish_slot(const held_slot<tenon_consumer> &held) {
    if (held.message.flags & TENON_MESSAGE_CLOSED)
        return TENON_OK;
    // If an exception is ending the message's scope, the message has not been processed.
    if (std::uncaught_exceptions() > held.exceptions)
        return tenon_consumer_put_back(held.endpoint, &held.message);
    return tenon_consumer_finish(held.endpoint, &held.message);
}

/// The base of `draft` and `message`. It is empty once the slot has been handed back.
template <class End, tenon_status (*GiveUp)(const held_slot<End> &)> class slot_scope {
  public:
    slot_scope() = default;

    /// Takes over a slot from the C API.
    slot_scope(End *end, const tenon_message &taken) noexcept
        : held_(
              {end, taken, std::is_same_v<End, tenon_consumer> ? std::uncaught_exceptions() : 0}) {}

    void *data() const noexcept { return held_->message.data; }
    std::size_t size() const noexcept { return held_->message.size; }
    std::uint64_t sequence() const noexcept { return held_->message.sequence; }
    std::uint32_t lane() const noexcept { return held_->message.lane; }

    /// As many whole `T` as it holds.
    template <class T> span<T> as() const & noexcept { return elements<T>(data(), size()); }
    template <class T> void as() const && = delete;

  protected:
    pending<held_slot<End>, GiveUp> held_;
};

} // namespace detail

/// A slot that is being written, and is cancelled unless it is committed. It borrows its producer.
class [[nodiscard]] draft : public detail::slot_scope<tenon_producer, detail::cancel_slot> {
  public:
    using slot_scope::slot_scope;

    void *data() const noexcept {
        written_.note<void>();
        return slot_scope::data();
    }

    /// As many whole `T` as it holds.
    template <class T> span<T> as() const & noexcept {
        written_.note<T>();
        return slot_scope::as<T>();
    }
    template <class T> void as() const && = delete;

    /// Sends the first `used` bytes. If they were all written through `as` with one numeric type,
    /// the message states that type.
    result<void> commit(std::uint64_t used) {
        if (written_.describes(used))
            return commit(used, written_.layout());
        return detail::checked(held_.close_if_ok(tenon_producer_commit(held_->endpoint, used)));
    }

    /// Sends the first `used` bytes, and states their type and shape: see `layout_of`.
    result<void> commit(std::uint64_t used, tenon_layout stated) {
        return detail::checked(held_.close_if_ok(
            tenon_producer_commit_as(held_->endpoint, used, detail::sized(stated))));
    }

    result<void> cancel() { return detail::checked(held_.end()); }

  private:
    mutable detail::written_type written_;
};

/// A received message. It is finished at the end of its scope, or put back if an exception ends the
/// scope. It borrows its consumer.
class message : public detail::slot_scope<tenon_consumer, detail::finish_slot> {
  public:
    using slot_scope::slot_scope;

    /// Whether it only says that its lane's producer closed: see TENON_CONSUMER_REPORT_CLOSES.
    bool is_close() const noexcept { return (held_->message.flags & TENON_MESSAGE_CLOSED) != 0; }

    /// The type and shape that its producer stated.
    result<tenon_layout> layout() const {
        return detail::fetch<tenon_layout>(tenon_consumer_get_layout, held_->endpoint,
                                           &held_->message, nullptr);
    }

    /// As many whole `T` as it holds, or TENON_ERR_MISMATCH if its producer stated another type.
    template <class T> expected<span<T>> try_as() const & {
        const tenon_layout wanted = layout_of<T>();
        return detail::attempt(data() ? match(wanted, nullptr) : TENON_OK,
                               [&] { return detail::elements<T>(data(), size()); });
    }
    template <class T> void try_as() const && = delete;

    /// As `try_as`, but a mismatch throws, or without exceptions aborts.
    template <class T> span<T> as() const & { return try_as<T>().value(); }
    template <class T> void as() const && = delete;

    /// The array that its producer stated. Another type or rank is TENON_ERR_MISMATCH. With no
    /// stated shape, the rank must be 1.
    template <class T, std::size_t Rank> result<tenon::view<T, Rank>> view() const & {
        using typed = tenon::view<T, Rank>;
        std::array<std::uint64_t, Rank> open{};
        open.fill(TENON_ANY_EXTENT);
        tenon_layout found{};
        if (const tenon_status status = match(layout_of<T>(open), detail::sized(found)))
            return detail::fail<typed>(error::last(status));
        // The view may have one more dimension than was stated. That one counts all the elements if
        // there is no shape, and otherwise a vector's lanes.
        if (Rank > found.rank + 1u)
            return detail::fail<typed>(
                error(TENON_ERR_MISMATCH, "the message has no stated shape"));
        typename typed::shape_type shape{};
        std::size_t axis = 0;
        for (std::size_t &extent : shape) {
            const std::size_t rest = found.rank == 0 ? size() / sizeof(T) : found.dtype.lanes;
            extent = axis < found.rank ? found.shape[axis++] : rest;
        }
        return typed(detail::elements<T>(data(), size()).data(), shape);
    }
    template <class T, std::size_t Rank> void view() const && = delete;

    /// Its named tensors, in place. Anything but a bundle is TENON_ERR_MISMATCH.
    result<tenon::bundle> bundle() const & {
        return detail::then(match(tenon::bundle::layout(), nullptr),
                            [&] { return tenon::bundle::over({data(), size()}); });
    }
    void bundle() const && = delete;

    result<void> finish() { return end_with(tenon_consumer_finish); }

    /// Gives the message back unfinished, so that it is delivered again.
    result<void> put_back() { return end_with(tenon_consumer_put_back); }

  private:
    tenon_status match(const tenon_layout &wanted, tenon_layout *found) const noexcept {
        return tenon_consumer_get_layout(held_->endpoint, &held_->message, &wanted, found);
    }

    result<void> end_with(tenon_status (*ending)(tenon_consumer *, const tenon_message *)) {
        const bool is_held = held_.is_open() && !is_close();
        return detail::checked(
            held_.close_if_ok(is_held ? ending(held_->endpoint, &held_->message) : TENON_OK));
    }
};

/// A channel's shared memory, from which its producers and its consumer are made.
class channel : public owner<channel, tenon_channel, tenon_channel_release> {
  public:
    static result<channel> create(tenon_channel_desc desc) {
        return detail::make<channel>(tenon_channel_create, detail::sized(desc));
    }

    static result<channel> create(std::uint64_t slot_size, zstring name = nullptr,
                                  std::uint32_t lane_count = 1) {
        tenon_channel_desc desc{};
        desc.name = name.c_str();
        desc.slot_size = slot_size;
        desc.lane_count = lane_count;
        return create(desc);
    }

    static result<channel> open(zstring name, timeout limit = no_wait, std::uint32_t flags = 0) {
        return detail::make<channel>(tenon_channel_open, name.c_str(), flags, limit.nanoseconds());
    }

    /// The handle stays the caller's.
    static result<channel> from_os_handle(tenon_os_handle handle, std::uint32_t flags = 0) {
        return detail::make<channel>(tenon_channel_import, handle, flags);
    }

    /// A handle for another process's from_os_handle(). The caller must close it.
    result<tenon_os_handle> export_os_handle(std::uint32_t flags = 0) const {
        return detail::fetch<tenon_os_handle>(tenon_channel_export, get(), flags);
    }

    result<tenon_channel_info> info() const {
        return detail::fetch<tenon_channel_info>(tenon_channel_get_info, get());
    }
    result<std::string> name() const {
        return detail::name<tenon_channel_info>(tenon_channel_get_info, get());
    }

    result<tenon_lane_info> lane_info(std::uint32_t lane) const {
        return detail::fetch<tenon_lane_info>(tenon_channel_get_lane_info, get(), lane);
    }
};

/// The endpoint that writes to one lane.
class producer : public owner<producer, tenon_producer, tenon_producer_release> {
  public:
    static result<producer> create(ref<tenon_channel> into, std::uint32_t lane = TENON_ANY_LANE,
                                   std::uint32_t flags = 0, timeout limit = no_wait) {
        return detail::make<producer>(tenon_producer_create, into.get(), lane, flags,
                                      limit.nanoseconds());
    }

    result<std::uint32_t> lane() const {
        return detail::fetch<std::uint32_t>(tenon_producer_get_lane, get());
    }

    expected<draft> try_acquire(timeout limit = no_wait) const {
        tenon_message taken{};
        return detail::attempt(tenon_producer_acquire(get(), limit.nanoseconds(), &taken),
                               [&] { return draft(get(), taken); });
    }

    result<draft> acquire(timeout limit = forever) const {
        return detail::to_result(try_acquire(limit));
    }

    /// A draft of exactly `size` bytes, up to the channel's `max_message_size`.
    expected<draft> try_acquire_size(std::uint64_t size, timeout limit = no_wait) const {
        tenon_message taken{};
        return detail::attempt(
            tenon_producer_acquire_size(get(), size, limit.nanoseconds(), &taken),
            [&] { return draft(get(), taken); });
    }

    result<draft> acquire_size(std::uint64_t size, timeout limit = forever) const {
        return detail::to_result(try_acquire_size(size, limit));
    }

    /// Acquires the content's size, copies and commits.
    expected<void> try_send(const_bytes content, timeout limit = no_wait) const {
        return send_as(content, nullptr, limit);
    }

    result<void> send(const_bytes content, timeout limit = forever) const {
        return detail::to_result(try_send(content, limit));
    }

    /// The same, and states the content's type and shape: see `layout_of`.
    expected<void> try_send(const_bytes content, tenon_layout stated,
                            timeout limit = no_wait) const {
        return send_as(content, detail::sized(stated), limit);
    }

    result<void> send(const_bytes content, tenon_layout stated, timeout limit = forever) const {
        return detail::to_result(try_send(content, stated, limit));
    }

    /// Sends a range of numbers and states their type. For a `view`, it states the shape too.
    template <class Range, class = detail::if_numbers<const Range>>
    expected<void> try_send(const Range &numbers, timeout limit = no_wait) const {
        return try_send(numbers, detail::layout_of_range(numbers), limit);
    }

    template <class Range, class = detail::if_numbers<const Range>>
    result<void> send(const Range &numbers, timeout limit = forever) const {
        return detail::to_result(try_send(numbers, limit));
    }

    /// Acquires room for a bundle, and copies those of its tensors that have elements.
    expected<bundle_draft<draft>> try_acquire_bundle(span<const tenon_tensor_desc> tensors,
                                                     timeout limit = no_wait) const {
        const auto size = bundle::try_measure(tensors);
        if (!size)
            return size.error();
        auto held = try_acquire_size(*size, limit);
        if (!held)
            return held.error();
        const bytes room(held->data(), held->size());
        return bundle_draft<draft>::try_write(std::move(*held), room, tensors);
    }

    result<bundle_draft<draft>> acquire_bundle(span<const tenon_tensor_desc> tensors,
                                               timeout limit = forever) const {
        return detail::to_result(try_acquire_bundle(tensors, limit));
    }

    /// Acquires, copies and commits a bundle.
    expected<void> try_send_bundle(span<const tenon_tensor_desc> tensors,
                                   timeout limit = no_wait) const {
        const auto size = bundle::try_measure(tensors);
        if (!size)
            return size.error();
        tenon_message taken{};
        if (const tenon_status status =
                tenon_producer_acquire_size(get(), *size, limit.nanoseconds(), &taken))
            return error::last(status);
        detail::pending<detail::held_slot<tenon_producer>, detail::cancel_slot> held(
            {get(), taken});
        if (const auto written = bundle::try_write({taken.data, taken.size}, tensors); !written)
            return written.error();
        const tenon_layout mark = bundle::layout();
        return detail::attempt(held.close_if_ok(tenon_producer_commit_as(get(), *size, &mark)),
                               [] {});
    }

    result<void> send_bundle(span<const tenon_tensor_desc> tensors, timeout limit = forever) const {
        return detail::to_result(try_send_bundle(tensors, limit));
    }

    /// Waits until a consumer has finished every message of this lane.
    expected<void> try_flush(timeout limit = no_wait) const {
        return detail::attempt(tenon_producer_flush(get(), limit.nanoseconds()), [] {});
    }

    result<void> flush(timeout limit = forever) const {
        return detail::to_result(try_flush(limit));
    }

  private:
    expected<void> send_as(const_bytes content, const tenon_layout *stated, timeout limit) const {
        if (!content.data() && content.size() != 0)
            return error(TENON_ERR_INVALID_ARGUMENT, "the content to send is null");
        tenon_message taken{};
        if (const tenon_status status =
                tenon_producer_acquire_size(get(), content.size(), limit.nanoseconds(), &taken))
            return error::last(status);
        detail::pending<detail::held_slot<tenon_producer>, detail::cancel_slot> held(
            {get(), taken});
        detail::fill_if_room({taken.data, taken.size}, content);
        return detail::attempt(
            held.close_if_ok(tenon_producer_commit_as(get(), content.size(), stated)), [] {});
    }
};

/// The endpoint that reads from all lanes.
class consumer : public owner<consumer, tenon_consumer, tenon_consumer_release> {
  public:
    static result<consumer> create(ref<tenon_channel> from, std::uint32_t flags = 0,
                                   timeout limit = no_wait) {
        return detail::make<consumer>(tenon_consumer_create, from.get(), flags,
                                      limit.nanoseconds());
    }

    /// With TENON_ERR_PEER_LOST, `*lost_lane` receives the lane whose producer died.
    expected<message> try_receive(timeout limit = no_wait,
                                  std::uint32_t *lost_lane = nullptr) const {
        tenon_message taken{};
        const tenon_status status = tenon_consumer_receive(get(), limit.nanoseconds(), &taken);
        if (lost_lane && status == TENON_ERR_PEER_LOST)
            *lost_lane = taken.lane;
        return detail::attempt(status, [&] { return message(get(), taken); });
    }

    [[nodiscard]] result<message> receive(timeout limit = forever,
                                          std::uint32_t *lost_lane = nullptr) const {
        return detail::to_result(try_receive(limit, lost_lane));
    }

    /// For an event loop: see <tenon/event_loop.h>. It stays this object's.
    result<tenon_os_handle> os_handle(std::uint32_t flags = 0) const {
        return detail::fetch<tenon_os_handle>(tenon_consumer_get_os_handle, get(), flags);
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
