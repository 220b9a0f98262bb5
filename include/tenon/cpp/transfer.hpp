// A fabric's copies in flight. See <tenon/fabric_copy.h> and <tenon/completion.h>.

#ifndef TENON_CPP_TRANSFER_HPP
#define TENON_CPP_TRANSFER_HPP

#include <tenon/cpp/arguments.hpp>
#include <tenon/cpp/owner.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

/// A copy or a batch that runs while its caller goes on. close() cancels it if it has not ended.
/// The destructor does too, and prints the cancellation or any unreported failure to standard
/// error.
class [[nodiscard]] transfer : public owner<transfer, tenon_transfer, tenon_transfer_release> {
  public:
    /// Whether the transfer has ended. If it has failed, this call reports that failure.
    result<bool> query() const { return detail::fetch_bool(tenon_transfer_query, get()); }

    expected<void> try_wait(timeout limit) const {
        return detail::attempt(tenon_transfer_wait(get(), limit.nanoseconds()), [] {});
    }

    result<void> wait(timeout limit = forever) const { return detail::to_result(try_wait(limit)); }

    /// Gives the index of a transfer that has ended. Empty ones are skipped.
    static expected<std::size_t> try_wait_any(span<const transfer> transfers,
                                              timeout limit = no_wait) {
        std::vector<tenon_transfer *> handles;
        handles.reserve(transfers.size());
        for (const transfer &each : transfers)
            handles.push_back(each.get());
        return detail::try_fetch<std::size_t>(tenon_transfer_wait_any, handles.data(),
                                              handles.size(), limit.nanoseconds());
    }

    static result<std::size_t> wait_any(span<const transfer> transfers, timeout limit = forever) {
        return detail::to_result(try_wait_any(transfers, limit));
    }
};

/// Collects an id for each transfer that was added to it, as those transfers end.
class [[nodiscard]] completion_queue
    : public owner<completion_queue, tenon_completion_queue, tenon_completion_queue_release> {
  public:
    static result<completion_queue> create() {
        return detail::make<completion_queue>(tenon_completion_queue_create);
    }

    result<void> add(ref<tenon_transfer> watched, std::uint64_t id) const {
        return detail::checked(tenon_completion_queue_add(get(), watched.get(), id));
    }

    /// Gives how many of `ids` it has filled, which is 0 if none came in time.
    result<std::size_t> collect(span<std::uint64_t> ids, timeout limit = forever) const {
        return detail::fetch<std::size_t>(tenon_completion_queue_collect, get(),
                                          limit.nanoseconds(), ids.data(), ids.size());
    }

    /// It stays the queue's.
    result<tenon_os_handle> os_handle(std::uint32_t flags = 0) const {
        return detail::fetch<tenon_os_handle>(tenon_completion_queue_get_os_handle, get(), flags);
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
