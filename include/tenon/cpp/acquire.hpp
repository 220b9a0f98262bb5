// Scoped maps and acquisitions, which a `queue` begins. See <tenon/buffer_commands.h> and
// <tenon/acquire.h>.

#ifndef TENON_CPP_ACQUIRE_HPP
#define TENON_CPP_ACQUIRE_HPP

#include <tenon/cpp/command.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

/// A buffer's elements, mapped into host memory. The map is unmapped at the end of its scope. It
/// borrows its buffer, and may outlive its queue.
template <class T> class [[nodiscard]] mapping {
  public:
    mapping() = default;

    /// Takes over a map from the C API.
    mapping(tenon_queue *on, tenon_buffer *of, span<T> elements) noexcept
        : map_({on, of, elements}) {}

    T *data() const noexcept { return map_->elements.data(); }
    std::size_t size() const noexcept { return map_->elements.size(); }
    T *begin() const noexcept { return data(); }
    T *end() const noexcept { return data() + size(); }
    T &operator[](std::size_t index) const noexcept { return data()[index]; }

    /// Unmaps now, and reports a failure that the destructor would ignore.
    result<void> unmap(const command &how = {}) { return unmap(map_->on, how); }

    /// The same on another queue of the context.
    result<void> unmap(ref<tenon_queue> on, const command &how = {}) {
        if (!map_.is_open())
            return detail::checked(TENON_OK);
        return detail::checked(map_.close_if_ok(
            how.enqueue(tenon_queue_unmap_buffer, on.get(), map_->of, untyped(data()))));
    }

  private:
    struct state {
        tenon_queue *on;
        tenon_buffer *of;
        span<T> elements;
    };
    static void *untyped(T *first) noexcept { return const_cast<std::remove_cv_t<T> *>(first); }
    static tenon_status finish(const state &map) {
        void *first = untyped(map.elements.data());
        if (tenon_queue_unmap_buffer(map.on, map.of, first, nullptr, nullptr) == TENON_OK)
            return TENON_OK;
        return tenon_buffer_unmap(map.of, first);
    }
    detail::pending<state, finish> map_;
};

/// Declares how a kernel accesses a range of a buffer.
inline tenon_use use(ref<tenon_buffer> memory, tenon_access access, std::uint64_t offset,
                     std::uint64_t size) noexcept {
    return {memory.get(), nullptr, offset, size, access, 0};
}

/// The same for a whole buffer. A bad handle is reported by the call that takes the use.
inline tenon_use use(ref<tenon_buffer> memory, tenon_access access) noexcept {
    tenon_buffer_info info{};
    tenon_buffer_get_info(memory.get(), detail::sized(info));
    return use(memory, access, 0, info.size);
}

/// Declares how a kernel accesses an image.
inline tenon_use use(ref<tenon_image> pixels, tenon_access access) noexcept {
    return {nullptr, pixels.get(), 0, 0, access, 0};
}

/// The same for one box of it.
inline result<tenon_use> use(ref<tenon_image> pixels, tenon_access access,
                             const tenon_image_box &part) {
    tenon_use entry{};
    const tenon_status status = tenon_image_use_box(pixels.get(), &part, access, &entry);
    return detail::then(status, [&] { return entry; });
}

/// A kernel's use of buffers and images. At the end of its scope, even by an exception, it is
/// released on its queue, so that later commands wait for whatever was launched. If the queue is
/// gone by then, the destructor waits for that work instead.
class [[nodiscard]] acquisition {
  public:
    acquisition() = default;

    /// Takes over an acquisition from the C API.
    acquisition(tenon_queue *on, tenon_acquisition *handle,
                std::vector<std::uint64_t> addresses) noexcept
        : held_({on, handle}), addresses_(std::move(addresses)) {}

    tenon_acquisition *get() const noexcept { return held_->handle; }

    /// The address or surface of each use, in their order.
    span<const std::uint64_t> addresses() const noexcept { return addresses_; }

    template <class T> T *pointer(std::size_t index) const noexcept {
        return reinterpret_cast<T *>(addresses_[index]);
    }

    /// Releases now. After a failure it is still held.
    result<void> release(const command &how = {}) { return release(held_->on, how); }

    /// The same on another queue of the device.
    result<void> release(ref<tenon_queue> on, const command &how = {}) {
        if (!held_.is_open())
            return detail::checked(TENON_OK);
        return detail::checked(
            held_.close_if_ok(how.enqueue(tenon_queue_release_acquisition, on.get(), get())));
    }

    /// For a launch that failed: later commands do not wait, and nothing counts as written.
    result<void> abandon() {
        return detail::checked(held_.close_if_ok(tenon_acquisition_abandon(get())));
    }

  private:
    struct state {
        tenon_queue *on;
        tenon_acquisition *handle;
    };
    static tenon_status finish(const state &held) {
        if (tenon_queue_release_acquisition(held.on, held.handle, nullptr, nullptr) == TENON_OK ||
            tenon_acquisition_finish(held.handle) == TENON_OK)
            return TENON_OK;
        return tenon_acquisition_abandon(held.handle);
    }
    detail::pending<state, finish> held_;
    std::vector<std::uint64_t> addresses_;
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
