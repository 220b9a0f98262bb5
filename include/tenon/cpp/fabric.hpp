// One address space over many processes and hosts. See <tenon/fabric.h>, <tenon/slice.h>,
// <tenon/exchange.h>, <tenon/collective.h>, <tenon/rejoin.h>, <tenon/fabric_copy.h> and
// <tenon/fabric_signal.h>.

#ifndef TENON_CPP_FABRIC_HPP
#define TENON_CPP_FABRIC_HPP

#include <array>
#include <functional>

#include <tenon/cpp/arguments.hpp>
#include <tenon/cpp/owner.hpp>
#include <tenon/cpp/transfer.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

using fabric_blob = std::array<std::byte, TENON_FABRIC_BLOB_SIZE>;
using slice_blob = std::array<std::byte, TENON_SLICE_BLOB_SIZE>;

namespace detail {

template <class Blob, class Function, class Handle>
result<Blob> export_blob(Function function, Handle *handle) {
    Blob blob{};
    return then(function(handle, blob.data(), blob.size()), [&] { return blob; });
}

} // namespace detail

/// Memory of this rank that other ranks can reach.
class [[nodiscard]] slice : public owner<slice, tenon_slice, tenon_slice_release> {
  public:
    static result<slice> alloc(ref<tenon_fabric> in, tenon_segment segment, std::uint64_t size,
                               tenon_slice_desc desc = {}) {
        return detail::make<slice>(tenon_slice_alloc, in.get(), segment, size, detail::sized(desc));
    }

    static result<slice> register_memory(ref<tenon_fabric> in, bytes memory,
                                         tenon_slice_desc desc = {}) {
        return detail::make<slice>(tenon_slice_register, in.get(), memory.data(), memory.size(),
                                   detail::sized(desc));
    }

    result<tenon_slice_info> info() const {
        return detail::fetch<tenon_slice_info>(tenon_slice_get_info, get());
    }
    result<slice_blob> export_blob() const {
        return detail::export_blob<slice_blob>(tenon_slice_export, get());
    }
};

/// What a copy does to a word once its data has landed.
struct copy_signal {
    std::uint64_t *word = nullptr;
    std::uint64_t value = 0;
    bool adds = false;

    static copy_signal set(std::uint64_t *word, std::uint64_t value) {
        return {word, value, false};
    }
    static copy_signal add(std::uint64_t *word, std::uint64_t value) { return {word, value, true}; }
};

/// The options of a copy, as in tenon_copy_desc.
struct copy_options {
    std::optional<timeout> limit{};
    ref<tenon_event> after{};
    copy_signal signal{};
    std::uint64_t incarnation = 0;
};

/// A rank whose end also ends a wait, as in tenon_fabric_wait_desc.
struct watched_rank {
    std::uint32_t rank = 0;
    std::uint64_t incarnation = 0;
};

/// The options of an admission, as in tenon_admit_desc.
struct admit_options {
    std::optional<timeout> limit{};
    std::uint32_t flags = 0;
};

/// How the ranks meet for a collective call.
class meeting {
  public:
    /// As tenon_allgather_fn. It must not throw.
    using allgather_function =
        std::function<tenon_status(const void *mine, void *all, std::size_t size_each)>;

    static meeting in_directory(std::string path, std::optional<timeout> limit = {}) {
        return {std::move(path), nullptr, limit};
    }

    static meeting by_allgather(allgather_function allgather, std::optional<timeout> limit = {}) {
        return {std::nullopt, std::move(allgather), limit};
    }

    /// The same meeting, with TENON_COLLECTIVE_REPLACE.
    meeting replacing() const {
        meeting copy = *this;
        copy.flags_ |= TENON_COLLECTIVE_REPLACE;
        return copy;
    }

  private:
    friend class fabric;

    meeting(std::optional<std::string> path, allgather_function allgather,
            std::optional<timeout> limit)
        : directory_(std::move(path)), allgather_(std::move(allgather)), limit_(limit) {}

    template <class Function> result<void> run(Function function, tenon_fabric *handle) const {
        tenon_collective_desc desc{};
        desc.flags = flags_;
        desc.directory = directory_ ? directory_->c_str() : nullptr;
        desc.timeout_ns = detail::timeout_field(limit_);
        if (allgather_) {
            desc.user_data = const_cast<meeting *>(this);
            desc.allgather = [](void *self, const void *mine, void *all,
                                std::size_t each) noexcept {
                return static_cast<const meeting *>(self)->allgather_(mine, all, each);
            };
        }
        return detail::checked(function(handle, detail::sized(desc)));
    }

    std::optional<std::string> directory_;
    allgather_function allgather_;
    std::optional<timeout> limit_;
    std::uint32_t flags_ = 0;
};

/// One rank's view of a fabric.
class fabric : public owner<fabric, tenon_fabric, tenon_fabric_release> {
  public:
    static result<fabric> create(tenon_fabric_desc desc) {
        return detail::make<fabric>(tenon_fabric_create, detail::sized(desc));
    }

    result<void> reserve(void *base = nullptr) const {
        return detail::checked(tenon_fabric_reserve(get(), base));
    }
    result<void> unreserve() const { return detail::checked(tenon_fabric_unreserve(get())); }

    result<tenon_fabric_info> info() const {
        return detail::fetch<tenon_fabric_info>(tenon_fabric_get_info, get());
    }

    template <class T = void> result<T *> window(tenon_segment segment, std::uint32_t rank) const {
        void *start = nullptr;
        return detail::then(tenon_fabric_get_window(get(), segment, rank, &start),
                            [&] { return static_cast<T *>(start); });
    }

    result<tenon_fabric_location> locate(const void *address) const {
        return detail::fetch<tenon_fabric_location>(tenon_fabric_locate, get(), address);
    }

    result<bool> contains(const void *address, std::uint64_t size = 0) const {
        return detail::fetch_bool(tenon_fabric_contains, get(), address, size);
    }

    result<std::uint32_t> reach(std::uint32_t rank) const {
        return detail::fetch<std::uint32_t>(tenon_fabric_get_reach, get(), rank);
    }

    expected<void> try_ping(std::uint32_t rank, timeout limit) const {
        return detail::attempt(tenon_fabric_ping(get(), rank, limit.nanoseconds()), [] {});
    }

    result<void> ping(std::uint32_t rank, timeout limit) const {
        return detail::to_result(try_ping(rank, limit));
    }

    result<void> set_extra_context(const_bytes content) const {
        return detail::checked(
            tenon_fabric_set_extra_context(get(), content.data(), content.size()));
    }

    result<void> connect(const meeting &where) const {
        return where.run(tenon_fabric_connect, get());
    }
    result<void> barrier(const meeting &where) const {
        return where.run(tenon_fabric_barrier, get());
    }
    result<void> cancel_collective() const {
        return detail::checked(tenon_fabric_cancel_collective(get()));
    }

    result<std::uint64_t> incarnation(std::uint32_t rank) const {
        return detail::fetch<std::uint64_t>(tenon_fabric_get_incarnation, get(), rank);
    }

    result<void> announce(zstring directory, std::uint32_t flags = 0) const {
        return detail::checked(tenon_fabric_announce(get(), directory.c_str(), flags));
    }

    result<std::vector<std::byte>> export_announcement() const {
        std::vector<std::byte> message(TENON_SLICE_BLOB_SIZE);
        tenon_status status;
        // Another thread may allocate a slice between two calls.
        do {
            std::size_t size = 0;
            status = tenon_fabric_export_announcement(get(), message.data(), message.size(), &size);
            message.resize(size);
        } while (status == TENON_ERR_BUFFER_TOO_SMALL);
        return detail::then(status, [&] { return std::move(message); });
    }

    /// Admits the rank that made `announcement`.
    result<void> admit(const_bytes announcement, const admit_options &how = {}) const {
        tenon_admit_desc desc{};
        desc.announcement = announcement.data();
        desc.announcement_size = announcement.size();
        return admit_as(desc, how);
    }

    /// Admits these ranks from a directory.
    result<void> admit_ranks(zstring directory, span<const std::uint32_t> ranks,
                             const admit_options &how = {}) const {
        // An empty span may hold a null pointer, which would mean every rank.
        const std::uint32_t none = 0;
        tenon_admit_desc desc{};
        desc.directory = directory.c_str();
        desc.ranks = ranks.size() > 0 ? ranks.data() : &none;
        desc.rank_count = ranks.size();
        return admit_as(desc, how);
    }

    /// Admits every other rank from a directory.
    result<void> admit_all(zstring directory, const admit_options &how = {}) const {
        tenon_admit_desc desc{};
        desc.directory = directory.c_str();
        return admit_as(desc, how);
    }

    result<fabric_blob> export_blob() const {
        return detail::export_blob<fabric_blob>(tenon_fabric_export, get());
    }

    /// Gives each slice's address, and null for a rank's blob.
    result<std::vector<void *>> import_blobs(const void *blobs, std::size_t blob_size,
                                             std::size_t count) const {
        std::vector<void *> addresses(count);
        return detail::then(tenon_fabric_import(get(), blobs, blob_size, count, addresses.data()),
                            [&] { return std::move(addresses); });
    }

    result<std::vector<void *>> import_blobs(span<const fabric_blob> blobs) const {
        return import_blobs(blobs.data(), sizeof(fabric_blob), blobs.size());
    }

    result<std::vector<void *>> import_blobs(span<const slice_blob> blobs) const {
        return import_blobs(blobs.data(), sizeof(slice_blob), blobs.size());
    }

    result<void> map(timeout limit) const {
        return detail::checked(tenon_fabric_map(get(), limit.nanoseconds()));
    }
    result<void> unmap() const { return detail::checked(tenon_fabric_unmap(get())); }
    result<void> drop_slice(const void *address) const {
        return detail::checked(tenon_fabric_drop_slice(get(), address));
    }

    result<void> remove_ranks(span<const std::uint32_t> ranks) const {
        return detail::checked(tenon_fabric_remove_ranks(get(), ranks.data(), ranks.size()));
    }

    result<void> copy(void *to, const void *from, std::uint64_t size,
                      const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::checked(tenon_fabric_copy(get(), to, from, size, &desc, nullptr));
    }

    result<transfer> start_copy(void *to, const void *from, std::uint64_t size,
                                const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::make<transfer>(tenon_fabric_copy, get(), to, from, size, &desc);
    }

    result<void> copy_batch(span<const tenon_copy_item> items, const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::checked(
            tenon_fabric_copy_batch(get(), items.data(), items.size(), &desc, nullptr));
    }

    result<transfer> start_copy_batch(span<const tenon_copy_item> items,
                                      const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::make<transfer>(tenon_fabric_copy_batch, get(), items.data(), items.size(),
                                      &desc);
    }

    /// This and the next two give what the word held before.
    result<std::uint64_t> fetch_add(std::uint64_t *word, std::uint64_t value,
                                    const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::fetch<std::uint64_t>(tenon_fabric_fetch_add, get(), word, value, &desc);
    }

    result<std::uint64_t> swap(std::uint64_t *word, std::uint64_t value,
                               const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::fetch<std::uint64_t>(tenon_fabric_swap, get(), word, value, &desc);
    }

    result<std::uint64_t> compare_swap(std::uint64_t *word, std::uint64_t compared,
                                       std::uint64_t value, const copy_options &how = {}) const {
        const tenon_copy_desc desc = describe(how);
        return detail::fetch<std::uint64_t>(tenon_fabric_compare_swap, get(), word, compared, value,
                                            &desc);
    }

    expected<std::uint64_t> try_wait(const std::uint64_t *word, tenon_comparison comparison,
                                     std::uint64_t value, timeout limit = no_wait,
                                     std::optional<watched_rank> watched = {}) const {
        tenon_fabric_wait_desc desc{};
        if (watched) {
            desc.flags = TENON_FABRIC_WAIT_WATCH;
            desc.rank = watched->rank;
            desc.incarnation = watched->incarnation;
        }
        return detail::try_fetch<std::uint64_t>(tenon_fabric_wait, get(), word, comparison, value,
                                                limit.nanoseconds(), detail::sized(desc));
    }

    result<std::uint64_t> wait(const std::uint64_t *word, tenon_comparison comparison,
                               std::uint64_t value, timeout limit = forever,
                               std::optional<watched_rank> watched = {}) const {
        return detail::to_result(try_wait(word, comparison, value, limit, watched));
    }

  private:
    result<void> admit_as(tenon_admit_desc desc, const admit_options &how) const {
        desc.flags = how.flags;
        desc.timeout_ns = detail::timeout_field(how.limit);
        return detail::checked(tenon_fabric_admit(get(), detail::sized(desc)));
    }

    static tenon_copy_desc describe(const copy_options &how) noexcept {
        tenon_copy_desc desc{};
        desc.timeout_ns = detail::timeout_field(how.limit);
        desc.after = how.after.get();
        desc.flags = how.signal.adds ? TENON_COPY_SIGNAL_ADD : 0;
        desc.signal = how.signal.word;
        desc.signal_value = how.signal.value;
        desc.incarnation = how.incarnation;
        return *detail::sized(desc);
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
