// Versions of a value, from one process to many. See <tenon/latest.h>.

#ifndef TENON_CPP_LATEST_HPP
#define TENON_CPP_LATEST_HPP

#include <tenon/cpp/arguments.hpp>
#include <tenon/cpp/bundle.hpp>
#include <tenon/cpp/layout.hpp>
#include <tenon/cpp/owner.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

/// A reader's own copy of one version of a bundle.
class latest_bundle : public bundle {
  public:
    latest_bundle() = default;
    latest_bundle(latest_bundle &&other) noexcept { *this = std::move(other); }
    latest_bundle &operator=(latest_bundle &&other) noexcept {
        bundle::operator=(std::exchange<bundle>(other, {}));
        lines_ = std::move(other.lines_);
        version_ = std::exchange(other.version_, 0);
        return *this;
    }

    std::uint64_t version() const noexcept { return version_; }

  private:
    friend class latest;
    struct alignas(TENON_BUNDLE_ALIGNMENT) line {
        std::byte content[TENON_BUNDLE_ALIGNMENT];
    };

    std::unique_ptr<line[]> lines_;
    std::uint64_t version_ = 0;
};

/// A latest value's shared memory, through which it is read.
class latest : public owner<latest, tenon_latest, tenon_latest_release> {
  public:
    static result<latest> create(tenon_latest_desc desc) {
        return detail::make<latest>(tenon_latest_create, detail::sized(desc));
    }

    static result<latest> create(std::uint64_t capacity, zstring name = nullptr) {
        tenon_latest_desc desc{};
        desc.name = name.c_str();
        desc.capacity = capacity;
        return create(desc);
    }

    static result<latest> open(zstring name, timeout limit = no_wait, std::uint32_t flags = 0) {
        return detail::make<latest>(tenon_latest_open, name.c_str(), flags, limit.nanoseconds());
    }

    /// The handle stays the caller's.
    static result<latest> from_os_handle(tenon_os_handle handle, std::uint32_t flags = 0) {
        return detail::make<latest>(tenon_latest_import, handle, flags);
    }

    /// A handle for another process's from_os_handle(). The caller must close it.
    result<tenon_os_handle> export_os_handle(std::uint32_t flags = 0) const {
        return detail::fetch<tenon_os_handle>(tenon_latest_export, get(), flags);
    }

    result<tenon_latest_info> info() const {
        return detail::fetch<tenon_latest_info>(tenon_latest_get_info, get());
    }
    result<std::string> name() const {
        return detail::name<tenon_latest_info>(tenon_latest_get_info, get());
    }

    expected<tenon_latest_value> try_read(bytes to, std::uint64_t newer_than = 0,
                                          timeout limit = no_wait) const {
        return detail::try_fetch<tenon_latest_value>(tenon_latest_read, get(), newer_than,
                                                     limit.nanoseconds(), to.data(), to.size());
    }

    result<tenon_latest_value> read(bytes to, std::uint64_t newer_than = 0,
                                    timeout limit = forever) const {
        return detail::to_result(try_read(to, newer_than, limit));
    }

    /// The same, but a value that does not match `wanted` is TENON_ERR_MISMATCH. `*stated` receives
    /// what its writer stated.
    expected<tenon_latest_value> try_read_as(tenon_layout wanted, bytes to,
                                             std::uint64_t newer_than = 0, timeout limit = no_wait,
                                             tenon_layout *stated = nullptr) const {
        tenon_latest_value value{};
        const tenon_status status = tenon_latest_read_as(
            get(), newer_than, limit.nanoseconds(), detail::sized(wanted), to.data(), to.size(),
            &value, stated ? detail::sized(*stated) : nullptr);
        return detail::attempt(status, [&] { return value; });
    }

    result<tenon_latest_value> read_as(tenon_layout wanted, bytes to, std::uint64_t newer_than = 0,
                                       timeout limit = forever,
                                       tenon_layout *stated = nullptr) const {
        return detail::to_result(try_read_as(wanted, to, newer_than, limit, stated));
    }

    /// Reads into a range of numbers and checks their type. For a `view`, it checks the shape too.
    template <class Range, class = detail::if_numbers<Range>>
    expected<tenon_latest_value> try_read(Range &&numbers, std::uint64_t newer_than = 0,
                                          timeout limit = no_wait) const {
        return try_read_as(detail::layout_of_range(numbers), numbers, newer_than, limit);
    }

    template <class Range, class = detail::if_numbers<Range>>
    result<tenon_latest_value> read(Range &&numbers, std::uint64_t newer_than = 0,
                                    timeout limit = forever) const {
        return detail::to_result(try_read(numbers, newer_than, limit));
    }

    /// Copies a bundle into new memory of its size. Anything else is TENON_ERR_MISMATCH.
    expected<latest_bundle> try_read_bundle(std::uint64_t newer_than = 0,
                                            timeout limit = no_wait) const {
        using line = latest_bundle::line;
        const tenon_layout wanted = bundle::layout();
        latest_bundle copy;
        // The first read gives only the size, and a larger version may follow it at any time.
        for (std::size_t count = 0;;) {
            tenon_latest_value value{};
            const tenon_status status =
                tenon_latest_read_as(get(), newer_than, limit.nanoseconds(), &wanted,
                                     copy.lines_.get(), count * sizeof(line), &value, nullptr);
            if (status != TENON_ERR_BUFFER_TOO_SMALL)
                return detail::attempt(status, [&] {
                    copy.bundle::operator=(bundle::over({copy.lines_.get(), value.size}));
                    copy.version_ = value.version;
                    return std::move(copy);
                });
            count = value.size / sizeof(line) + 1;
            copy.lines_.reset(new (std::nothrow) line[count]);
            if (!copy.lines_)
                return error(TENON_ERR_OUT_OF_HOST_MEMORY, "there is no room to copy the bundle");
        }
    }

    result<latest_bundle> read_bundle(std::uint64_t newer_than = 0, timeout limit = forever) const {
        return detail::to_result(try_read_bundle(newer_than, limit));
    }

    expected<std::uint64_t> try_wait(std::uint64_t newer_than, timeout limit = no_wait) const {
        return detail::try_fetch<std::uint64_t>(tenon_latest_wait, get(), newer_than,
                                                limit.nanoseconds());
    }

    result<std::uint64_t> wait(std::uint64_t newer_than, timeout limit = forever) const {
        return detail::to_result(try_wait(newer_than, limit));
    }

    /// For an event loop: see <tenon/event_loop.h>. It stays this object's.
    result<tenon_os_handle> os_handle(std::uint32_t flags = 0) const {
        return detail::fetch<tenon_os_handle>(tenon_latest_get_os_handle, get(), flags);
    }
};

/// A write in place, which is cancelled unless it is committed. It borrows its writer.
class [[nodiscard]] latest_draft {
  public:
    latest_draft() = default;

    /// Takes over a write from the C API.
    latest_draft(tenon_latest_writer *writer, void *room) noexcept : write_({writer, room}) {}

    /// The memory to write, which is as large as the value's capacity.
    template <class T = void> T *data() const noexcept {
        written_.note<T>();
        return static_cast<T *>(write_->room);
    }

    /// Publishes the first `used` bytes, and gives their version. If they were all written through
    /// `data` with one numeric type, the version states that type.
    result<std::uint64_t> commit(std::uint64_t used) {
        if (written_.describes(used))
            return commit(used, written_.layout());
        std::uint64_t published = 0;
        const tenon_status status = tenon_latest_writer_commit(write_->writer, used, &published);
        return detail::then(write_.close_if_ok(status), [&] { return published; });
    }

    /// The same, and states their type and shape: see `layout_of`.
    result<std::uint64_t> commit(std::uint64_t used, tenon_layout stated) {
        std::uint64_t published = 0;
        const tenon_status status =
            tenon_latest_writer_commit_as(write_->writer, used, detail::sized(stated), &published);
        return detail::then(write_.close_if_ok(status), [&] { return published; });
    }

    result<void> cancel() { return detail::checked(write_.end()); }

  private:
    struct state {
        tenon_latest_writer *writer;
        void *room;
    };
    static tenon_status cancel_write(const state &write) {
        return tenon_latest_writer_cancel(write.writer);
    }
    detail::pending<state, cancel_write> write_;
    mutable detail::written_type written_;
};

/// The one writer of a latest value.
class latest_writer
    : public owner<latest_writer, tenon_latest_writer, tenon_latest_writer_release> {
  public:
    static result<latest_writer> create(ref<tenon_latest> of, std::uint32_t flags = 0,
                                        timeout limit = no_wait) {
        return detail::make<latest_writer>(tenon_latest_writer_create, of.get(), flags,
                                           limit.nanoseconds());
    }

    /// Gives the new version.
    result<std::uint64_t> publish(const_bytes value) const {
        return detail::fetch<std::uint64_t>(tenon_latest_writer_publish, get(), value.data(),
                                            value.size());
    }

    /// The same, and states the value's type and shape: see `layout_of`.
    result<std::uint64_t> publish(const_bytes value, tenon_layout stated) const {
        return detail::fetch<std::uint64_t>(tenon_latest_writer_publish_as, get(), value.data(),
                                            value.size(), detail::sized(stated));
    }

    /// Publishes a range of numbers and states their type. For a `view`, it states the shape too.
    template <class Range, class = detail::if_numbers<const Range>>
    result<std::uint64_t> publish(const Range &numbers) const {
        return publish(numbers, detail::layout_of_range(numbers));
    }

    result<latest_draft> acquire() const {
        void *room = nullptr;
        return detail::then(tenon_latest_writer_acquire(get(), &room),
                            [&] { return latest_draft(get(), room); });
    }

    result<std::uint64_t> capacity() const {
        return detail::fetch<std::uint64_t>(tenon_latest_writer_get_capacity, get());
    }

    /// Begins to write a bundle in place, and copies those of its tensors that have elements.
    result<bundle_draft<latest_draft>> acquire_bundle(span<const tenon_tensor_desc> tensors) const {
        return detail::to_result(begin_bundle(tensors));
    }

    /// Gives the new version.
    result<std::uint64_t> publish_bundle(span<const tenon_tensor_desc> tensors) const {
        auto written = begin_bundle(tensors);
        return written ? written->commit() : detail::fail<std::uint64_t>(written.error());
    }

  private:
    expected<bundle_draft<latest_draft>> begin_bundle(span<const tenon_tensor_desc> tensors) const {
        std::uint64_t size = 0;
        void *room = nullptr;
        tenon_status status = tenon_latest_writer_get_capacity(get(), &size);
        if (status == TENON_OK)
            status = tenon_latest_writer_acquire(get(), &room);
        if (status != TENON_OK)
            return error::last(status);
        return bundle_draft<latest_draft>::try_write({get(), room}, {room, size}, tensors);
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
