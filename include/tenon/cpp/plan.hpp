// Static planning: from lifetimes to offsets. See <tenon/plan.h>.

#ifndef TENON_CPP_PLAN_HPP
#define TENON_CPP_PLAN_HPP

#include <functional>
#include <vector>

#include <tenon/cpp/arguments.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

/// Offsets for a problem's buffers, and how good they are.
struct plan {
    std::vector<std::uint64_t> offsets;
    std::uint64_t size = 0;
    std::uint64_t lower_bound = 0;
    bool optimal = false;
    /// With a largest block: each buffer's block, and each block's size.
    std::vector<std::uint32_t> blocks{};
    std::vector<std::uint64_t> block_sizes{};
};

/// Buffers with known lifetimes, and how hard to work on them, as in tenon_plan_desc.
struct problem {
    std::vector<tenon_plan_buffer> buffers{};
    std::vector<tenon_plan_pin> pins{};
    std::vector<tenon_plan_gap> gaps{};
    std::vector<tenon_plan_alias> aliases{};
    std::uint64_t effort = 0;
    std::uint64_t seed = 0;
    std::uint64_t capacity = 0;
    std::optional<timeout> time_limit{};

    /// Returns true to stop the search. It must not throw. `size` is UINT64_MAX until there is a
    /// plan.
    std::function<bool(std::uint64_t size, std::uint64_t lower_bound)> progress{};

    std::uint64_t max_block = 0;
    /// The block of each pin. Pins past its end are in block 0.
    std::vector<std::uint32_t> pin_blocks{};

    /// Adds a buffer, and returns its index.
    std::size_t add(std::uint64_t lower, std::uint64_t upper, std::uint64_t size,
                    std::uint64_t alignment = 0) {
        tenon_plan_buffer &added = buffers.emplace_back();
        added.lower = lower;
        added.upper = upper;
        added.size = size;
        added.alignment = alignment;
        return buffers.size() - 1;
    }

    /// If the capacity is not met, it fails, and `*best` receives the best plan that was found.
    expected<plan> try_solve(plan *best = nullptr) const {
        tenon_plan_desc desc = describe();
        std::vector<std::uint64_t> offsets(buffers.size());
        std::vector<std::uint32_t> blocks(max_block ? buffers.size() : 0), pinned_in = pin_blocks;
        std::vector<std::uint64_t> block_sizes(blocks.size());
        pinned_in.resize(pins.size());
        desc.pin_blocks = pinned_in.data();
        desc.out_blocks = blocks.data();
        desc.out_block_sizes = block_sizes.data();
        tenon_plan_result quality{};
        const tenon_status status =
            tenon_plan_solve(detail::sized(desc), offsets.data(), detail::sized(quality));
        const auto found = [&] {
            block_sizes.resize(static_cast<std::size_t>(quality.block_count));
            return plan{std::move(offsets),  quality.size,
                        quality.lower_bound, (quality.flags & TENON_PLAN_RESULT_OPTIMAL) != 0,
                        std::move(blocks),   std::move(block_sizes)};
        };
        if (best && (status == TENON_ERR_DOES_NOT_FIT || status == TENON_ERR_BUDGET_EXHAUSTED))
            *best = found();
        return detail::attempt(status, found);
    }

    result<plan> solve(plan *best = nullptr) const { return detail::to_result(try_solve(best)); }

  private:
    tenon_plan_desc describe() const noexcept {
        tenon_plan_desc desc{};
        set_array(buffers, desc.buffers, desc.buffer_count, desc.buffer_stride);
        set_array(pins, desc.pins, desc.pin_count, desc.pin_stride);
        set_array(gaps, desc.gaps, desc.gap_count, desc.gap_stride);
        set_array(aliases, desc.aliases, desc.alias_count, desc.alias_stride);
        desc.effort = effort;
        desc.seed = seed;
        desc.capacity = capacity;
        desc.max_block = max_block;
        desc.time_limit_ns = detail::timeout_field(time_limit);
        if (progress) {
            desc.user_data = const_cast<problem *>(this);
            desc.progress = [](void *self, std::uint64_t size, std::uint64_t bound) noexcept {
                return static_cast<const problem *>(self)->progress(size, bound) ? 1 : 0;
            };
        }
        return desc;
    }

    template <class T>
    static void set_array(const std::vector<T> &items, const T *&first, std::size_t &count,
                          std::size_t &stride) noexcept {
        first = items.data();
        count = items.size();
        stride = sizeof(T);
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
