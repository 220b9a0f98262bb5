// Ownership of handles, and of the scopes that are opened on them.

#ifndef TENON_CPP_OWNER_HPP
#define TENON_CPP_OWNER_HPP

#include <memory>
#include <vector>

#include <tenon/cpp/error.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

namespace detail {

inline void release_transfer_and_warn(tenon_transfer *transfer) noexcept {
    std::size_t index = 0;
    const bool is_running =
        transfer && tenon_transfer_wait_any(&transfer, 1, 0, &index) == TENON_ERR_TIMEOUT;
    if (tenon_transfer_release(transfer) != TENON_OK)
        std::fprintf(stderr, "tenon: %s\n", tenon_last_error_message());
    else if (is_running)
        std::fputs("tenon: a transfer was cancelled by its destructor: wait() for it, or close() "
                   "it to cancel\n",
                   stderr);
}

} // namespace detail

/// The move-only base of every class that holds a handle. Like a pointer's, its constness is
/// shallow. Calls on an empty owner, whether new or moved from, give TENON_ERR_INVALID_HANDLE.
template <class Self, class Handle, tenon_status (*Release)(Handle *)> class owner {
  public:
    using handle_type = Handle;

    /// Takes over a handle from the C API.
    [[nodiscard]] static Self adopt(Handle *handle) noexcept {
        Self self;
        static_cast<owner &>(self).handle_ = handle;
        return self;
    }

    /// The handle, still owned, for the C API.
    Handle *get() const noexcept { return handle_; }

    /// Gives up the handle, which the caller must now release.
    [[nodiscard]] Handle *disown() noexcept { return std::exchange(handle_, nullptr); }

    /// Releases the handle now, and reports a failure that the destructor would ignore.
    result<void> close() { return detail::checked(Release(disown())); }

    explicit operator bool() const noexcept { return handle_ != nullptr; }

    owner() = default;
    owner(owner &&other) noexcept : handle_(other.disown()) {}
    owner &operator=(owner &&other) noexcept {
        release_in_destructor(std::exchange(handle_, other.disown()));
        return *this;
    }
    ~owner() {
        if (handle_)
            release_in_destructor(handle_);
    }

  private:
    /// A destructor cannot return a failure, so this prints those that mean lost messages or
    /// copies.
    static void release_in_destructor(Handle *handle) noexcept {
        if constexpr (std::is_same_v<Handle, tenon_transfer>)
            return detail::release_transfer_and_warn(handle);
        constexpr bool can_lose_messages =
            std::is_same_v<Handle, tenon_producer> || std::is_same_v<Handle, tenon_channel>;
        if (Release(handle) == TENON_ERR_PEER_LOST && can_lose_messages)
            std::fprintf(stderr, "tenon: %s\n", tenon_last_error_message());
    }

    Handle *handle_ = nullptr;
};

/// A parameter that borrows a handle, from its owner or from C code.
template <class Handle> class ref {
  public:
    ref(Handle *handle = nullptr) noexcept : handle_(handle) {}

    template <class Self, tenon_status (*Release)(Handle *)>
    ref(const owner<Self, Handle, Release> &held) noexcept : handle_(held.get()) {}

    Handle *get() const noexcept { return handle_; }

  private:
    Handle *handle_;
};

namespace detail {

/// An open operation on a borrowed handle. The destructor calls `End` unless it has been closed.
template <class State, tenon_status (*End)(const State &)> class pending {
  public:
    pending() = default;
    explicit pending(State state) noexcept : state_(state), open_(true) {}
    pending(pending &&other) noexcept
        : state_(std::exchange(other.state_, {})), open_(std::exchange(other.open_, false)) {}
    pending &operator=(pending &&other) noexcept {
        pending taken(std::move(other));
        std::swap(state_, taken.state_);
        std::swap(open_, taken.open_);
        return *this;
    }
    ~pending() {
        if (open_)
            End(state_);
    }

    const State *operator->() const noexcept { return &state_; }
    bool is_open() const noexcept { return open_; }

    /// Takes the status of a call that ends the operation, closes it on success, and returns the
    /// status.
    tenon_status close_if_ok(tenon_status status) noexcept {
        if (status == TENON_OK) {
            state_ = {};
            open_ = false;
        }
        return status;
    }

    tenon_status end() noexcept { return open_ ? close_if_ok(End(state_)) : TENON_OK; }

  private:
    State state_{};
    bool open_ = false;
};

/// Calls a C function whose last parameter receives a new handle.
template <class Owner, class Function, class... Arguments>
expected<Owner> try_make(Function function, Arguments... arguments) {
    typename Owner::handle_type *handle = nullptr;
    return attempt(function(arguments..., &handle), [&] { return Owner::adopt(handle); });
}

template <class Owner, class Function, class... Arguments>
result<Owner> make(Function function, Arguments... arguments) {
    return to_result(try_make<Owner>(function, arguments...));
}

/// Calls a C function that fills a list, and retries while other threads keep growing the list.
template <class T, class Function, class... Arguments>
result<std::vector<T>> list(Function function, Arguments... arguments) {
    std::vector<T> items(16);
    for (;;) {
        std::size_t count = 0;
        const tenon_status status = function(arguments..., items.data(), items.size(), &count);
        items.resize(count);
        if (status != TENON_ERR_BUFFER_TOO_SMALL)
            return then(status, [&] { return std::move(items); });
    }
}

/// Moves `object` to the heap, and passes it to `call` with a destroy callback. Tenon owns it only
/// if the call succeeds.
template <class T, class Call> tenon_status pass_ownership(T object, Call call) {
    auto boxed = std::make_unique<T>(std::move(object));
    const tenon_status status =
        call(boxed.get(), [](void *self) noexcept { delete static_cast<T *>(self); });
    if (status == TENON_OK)
        static_cast<void>(boxed.release());
    return status;
}

} // namespace detail

/// An open barrier or group, which ends with its scope. It borrows its pool or planner.
template <class Handle, tenon_status (*End)(Handle *)> class [[nodiscard]] scope {
  public:
    scope() = default;

    /// Takes over a barrier or group that has already begun.
    explicit scope(Handle *handle) noexcept : open_(handle) {}

    /// Ends it early. After a failure it is still open.
    result<void> end() { return detail::checked(open_.end()); }

  private:
    static tenon_status finish(Handle *const &handle) { return End(handle); }
    detail::pending<Handle *, finish> open_;
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
