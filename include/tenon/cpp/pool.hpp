// Pools, in call order and in stream order. See <tenon/pool.h>, <tenon/pool_usage.h>,
// <tenon/device_pool.h> and <tenon/pool_sleep.h>.

#ifndef TENON_CPP_POOL_HPP
#define TENON_CPP_POOL_HPP

#include <exception>

#include <tenon/cpp/source.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

/// The bits to OR into an allocation's flags.
inline result<std::uint32_t> tag(zstring name) {
    return detail::fetch<std::uint32_t>(tenon_tag_get, name.c_str());
}

/// An allocator that places each chunk when it is requested.
class pool : public owner<pool, tenon_pool, tenon_pool_release> {
  public:
    using barrier_scope = scope<tenon_pool, tenon_pool_end_barrier>;
    using group_scope = scope<tenon_pool, tenon_pool_end_group>;

    static result<pool> create(ref<tenon_source> from, tenon_pool_desc desc = {}) {
        return detail::make<pool>(tenon_pool_create, from.get(), detail::sized(desc));
    }

    expected<chunk> try_alloc(std::uint64_t size, std::uint64_t alignment = 0,
                              std::uint32_t flags = 0) const {
        return detail::try_fetch<chunk>(tenon_pool_alloc, get(), size, alignment, flags);
    }

    [[nodiscard]] result<chunk> alloc(std::uint64_t size, std::uint64_t alignment = 0,
                                      std::uint32_t flags = 0) const {
        return detail::to_result(try_alloc(size, alignment, flags));
    }

    expected<void *> try_alloc_pointer(std::uint64_t size, std::uint64_t alignment = 0,
                                       std::uint32_t flags = 0) const {
        return detail::try_fetch<void *>(tenon_pool_alloc_pointer, get(), size, alignment, flags);
    }

    [[nodiscard]] result<void *> alloc_pointer(std::uint64_t size, std::uint64_t alignment = 0,
                                               std::uint32_t flags = 0) const {
        return detail::to_result(try_alloc_pointer(size, alignment, flags));
    }

    /// Gives TENON_ERR_DOES_NOT_FIT if the chunk cannot grow where it is.
    expected<chunk> try_resize(const chunk &live, std::uint64_t size,
                               std::uint32_t flags = 0) const {
        return detail::try_fetch<chunk>(tenon_pool_resize, get(), live.base, live.offset, size,
                                        flags);
    }

    [[nodiscard]] result<chunk> resize(const chunk &live, std::uint64_t size,
                                       std::uint32_t flags = 0) const {
        return detail::to_result(try_resize(live, size, flags));
    }

    expected<void *> try_realloc_pointer(void *pointer, std::uint64_t size,
                                         std::uint64_t alignment = 0,
                                         std::uint32_t flags = 0) const {
        return detail::try_fetch<void *>(tenon_pool_realloc_pointer, get(), pointer, size,
                                         alignment, flags);
    }

    [[nodiscard]] result<void *> realloc_pointer(void *pointer, std::uint64_t size,
                                                 std::uint64_t alignment = 0,
                                                 std::uint32_t flags = 0) const {
        return detail::to_result(try_realloc_pointer(pointer, size, alignment, flags));
    }

    result<void> free(const chunk &live) const {
        return detail::checked(tenon_pool_free(get(), live.base, live.offset));
    }

    result<void> free_pointer(void *pointer) const {
        return detail::checked(tenon_pool_free_pointer(get(), pointer));
    }

    result<barrier_scope> barrier() const {
        return detail::then(tenon_pool_begin_barrier(get()), [&] { return barrier_scope(get()); });
    }

    result<group_scope> group() const {
        return detail::then(tenon_pool_begin_group(get()), [&] { return group_scope(get()); });
    }

    result<void> trim() const { return detail::checked(tenon_pool_trim(get())); }
    result<void> free_all() const { return detail::checked(tenon_pool_free_all(get())); }
    result<void> sync() const { return detail::checked(tenon_pool_sync(get())); }
    result<void> reset_peaks() const { return detail::checked(tenon_pool_reset_peaks(get())); }

    /// Shares the live chunks' pages through a weight cache, and gives their size.
    result<std::uint64_t> share(tenon_file_source_desc cache) const {
        return detail::fetch<std::uint64_t>(tenon_pool_share, get(), detail::sized(cache));
    }

    result<tenon_pool_stats> stats() const {
        return detail::fetch<tenon_pool_stats>(tenon_pool_get_stats, get());
    }

    result<std::vector<chunk>> list_chunks() const {
        return detail::list<chunk>(tenon_pool_list_chunks, get());
    }

    result<std::vector<tenon_tag_stats>> list_tags() const {
        return detail::list<tenon_tag_stats>(tenon_pool_list_tags, get());
    }

    /// Calls `visit(const tenon_live_chunk &)`, which returns nothing, or true to stop. An
    /// exception that leaves it stops the walk, and reaches the caller.
    template <class Visit> result<void> walk(Visit visit) const {
        std::exception_ptr thrown;
        auto step = [&](const tenon_live_chunk &live) noexcept -> bool {
#ifdef __cpp_exceptions
            try {
#endif
                if constexpr (std::is_void_v<decltype(visit(live))>) {
                    visit(live);
                    return false;
                } else {
                    return visit(live);
                }
#ifdef __cpp_exceptions
            } catch (...) {
                thrown = std::current_exception();
                return true;
            }
#endif
        };
        const auto call = [](void *self, const tenon_live_chunk *live) noexcept -> std::int32_t {
            return (*static_cast<decltype(step) *>(self))(*live);
        };
        const tenon_status status = tenon_pool_walk(get(), call, &step);
        if (thrown)
            std::rethrow_exception(thrown);
        return detail::checked(status);
    }

    result<void> dump(zstring path) const {
        return detail::checked(tenon_pool_dump(get(), path.c_str()));
    }

    result<chunk> find_chunk(std::uint64_t base, std::uint64_t offset) const {
        return detail::fetch<chunk>(tenon_pool_find_chunk, get(), base, offset);
    }

    result<chunk> find_chunk(const void *pointer) const {
        return find_chunk(reinterpret_cast<std::uintptr_t>(pointer), 0);
    }

    [[nodiscard]] result<std::uint64_t> alloc_on_queue(ref<tenon_queue> on, std::uint64_t size,
                                                       std::uint64_t alignment = 0,
                                                       std::uint32_t flags = 0) const {
        return detail::fetch<std::uint64_t>(tenon_pool_alloc_on_queue, get(), on.get(), size,
                                            alignment, flags);
    }

    result<void> free_on_queue(ref<tenon_queue> on, std::uint64_t address) const {
        return detail::checked(tenon_pool_free_on_queue(get(), on.get(), address));
    }

    result<void> mark_used_on_queue(ref<tenon_queue> on, std::uint64_t address) const {
        return detail::checked(tenon_pool_mark_used_on_queue(get(), on.get(), address));
    }

    [[nodiscard]] result<std::uint64_t> alloc_on_stream(std::uint64_t cuda_stream,
                                                        std::uint64_t size,
                                                        std::uint64_t alignment = 0,
                                                        std::uint32_t flags = 0) const {
        return detail::fetch<std::uint64_t>(tenon_pool_alloc_on_stream, get(), cuda_stream, size,
                                            alignment, flags);
    }

    result<void> free_on_stream(std::uint64_t cuda_stream, std::uint64_t address) const {
        return detail::checked(tenon_pool_free_on_stream(get(), cuda_stream, address));
    }

    result<void> mark_used_on_stream(std::uint64_t cuda_stream, std::uint64_t address) const {
        return detail::checked(tenon_pool_mark_used_on_stream(get(), cuda_stream, address));
    }

    result<void> detach_stream(std::uint64_t cuda_stream) const {
        return detail::checked(tenon_pool_detach_stream(get(), cuda_stream));
    }

    [[nodiscard]] result<std::uint64_t> group_capture(std::uint64_t cuda_stream,
                                                      std::uint64_t group) const {
        return detail::fetch<std::uint64_t>(tenon_pool_group_capture, get(), cuda_stream, group);
    }

    result<void> drop_capture(std::uint64_t capture_id) const {
        return detail::checked(tenon_pool_drop_capture(get(), capture_id));
    }

    result<tenon_pool_stream_stats> stream_stats() const {
        return detail::fetch<tenon_pool_stream_stats>(tenon_pool_get_stream_stats, get());
    }

    result<void> sleep(tenon_pool_sleep_desc desc = {}) const {
        return detail::checked(tenon_pool_sleep(get(), detail::sized(desc)));
    }

    result<void> wake() const { return detail::checked(tenon_pool_wake(get())); }

    result<tenon_pool_sleep_info> sleep_info() const {
        return detail::fetch<tenon_pool_sleep_info>(tenon_pool_get_sleep_info, get());
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
