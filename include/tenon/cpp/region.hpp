// Arrays that processes share, and waits on them. See <tenon/region.h> and <tenon/wait.h>.

#ifndef TENON_CPP_REGION_HPP
#define TENON_CPP_REGION_HPP

#include <tenon/cpp/arguments.hpp>
#include <tenon/cpp/bundle.hpp>
#include <tenon/cpp/owner.hpp>
#include <tenon/cpp/view.hpp>

namespace tenon {
inline namespace TENON_CPP_MODE {

namespace detail {

template <class T>
tenon_region_desc describe_array(zstring name, span<const std::uint64_t> shape,
                                 std::uint32_t flags) noexcept {
    static_assert(std::is_trivially_copyable_v<T>, "only plain data can be shared");
    tenon_region_desc desc{};
    desc.flags = flags;
    desc.name = name.c_str();
    desc.dtype = dtype_of<std::remove_cv_t<T>>::value;
    desc.record_size = desc.dtype.bits == 0 ? sizeof(T) : 0;
    desc.rank = shape.size() > UINT32_MAX ? UINT32_MAX : static_cast<std::uint32_t>(shape.size());
    desc.shape = shape.data();
    return desc;
}

/// Describes an array's type. Equal types give equal text, so it also serves to compare them.
inline std::string array_type_text(tenon_dtype type, std::uint64_t element_size, std::size_t rank) {
    static constexpr const char *kinds[] = {"int",    "uint",    "float", "handle",
                                            "bfloat", "complex", "bool"};
    std::string text = "rank " + std::to_string(rank) + " of ";
    if (type.bits == 0)
        return text + std::to_string(element_size) + "-byte records";
    text += type.code < std::size(kinds) ? kinds[type.code]
                                         : "code " + std::to_string(type.code) + ", bits ";
    text += std::to_string(type.bits);
    if (type.lanes > 1)
        text += "x" + std::to_string(type.lanes);
    if (element_size * 8 != type.bits * (type.lanes > 1 ? type.lanes : 1u))
        text += " in " + std::to_string(element_size) + " bytes";
    return text;
}

} // namespace detail

/// A seat that this process holds.
class [[nodiscard]] seat : public owner<seat, tenon_seat, tenon_seat_release> {};

/// A handle on an array in shared memory.
class region : public owner<region, tenon_region, tenon_region_release> {
  public:
    static result<region> create(tenon_region_desc desc) {
        return detail::make<region>(tenon_region_create, detail::sized(desc));
    }

    /// An array of `T`, under a new GUID if it is given no name and is not nameless.
    template <class T>
    static result<region> create(span<const std::uint64_t> shape, zstring name = nullptr,
                                 std::uint32_t flags = 0) {
        return create(detail::describe_array<T>(name, shape, flags));
    }

    /// A region that holds a bundle of these tensors. Others can open it once they have been
    /// copied, unless `flags` has TENON_REGION_UNPUBLISHED.
    static result<region> create_bundle(span<const tenon_tensor_desc> tensors,
                                        zstring name = nullptr, std::uint32_t flags = 0) {
        const auto size = tenon::bundle::try_measure(tensors);
        if (!size)
            return detail::fail<region>(size.error());
        const std::uint32_t hidden = flags & TENON_REGION_NAMELESS ? 0 : TENON_REGION_UNPUBLISHED;
        tenon_region_desc desc = detail::describe_array<std::uint8_t>(
            name, {&*size, 1}, flags | hidden | TENON_REGION_BUNDLE);
        auto made = detail::try_make<region>(tenon_region_create, detail::sized(desc));
        const tenon_status status = made ? made->fill_bundle(tensors, flags) : TENON_OK;
        if (status != TENON_OK)
            return detail::fail<region>(error::last(status));
        return detail::to_result(std::move(made));
    }

    static result<region> open(tenon_region_desc desc) {
        return detail::make<region>(tenon_region_open, detail::sized(desc));
    }

    /// Opens the array of this name, whatever its type and shape.
    static result<region> open(zstring name, timeout limit = no_wait, std::uint32_t flags = 0) {
        tenon_region_desc desc{};
        desc.flags = flags;
        desc.name = name.c_str();
        desc.timeout_ns = limit.nanoseconds();
        return open(desc);
    }

    /// Opens an array that must have this type and shape. A foreign object is viewed as having
    /// them.
    template <class T>
    static result<region> open(zstring name, span<const std::uint64_t> shape,
                               timeout limit = no_wait, std::uint32_t flags = 0) {
        tenon_region_desc desc = detail::describe_array<T>(name, shape, flags);
        desc.timeout_ns = limit.nanoseconds();
        return open(desc);
    }

    /// Opens the array behind a handle, whatever its type and shape. The handle stays the caller's.
    static result<region> from_os_handle(tenon_os_handle handle, std::uint32_t flags = 0) {
        tenon_region_desc desc{};
        desc.flags = flags | TENON_REGION_FROM_OS_HANDLE;
        desc.os_handle = handle;
        return open(desc);
    }

    /// The same for an array that must have this type and shape. Foreign memory is viewed as having
    /// them.
    template <class T>
    static result<region> from_os_handle(tenon_os_handle handle, span<const std::uint64_t> shape,
                                         std::uint32_t flags = 0) {
        tenon_region_desc desc =
            detail::describe_array<T>(nullptr, shape, flags | TENON_REGION_FROM_OS_HANDLE);
        desc.os_handle = handle;
        return open(desc);
    }

    static result<tenon_sweep_report> sweep() {
        return detail::fetch<tenon_sweep_report>(tenon_region_sweep);
    }
    static result<void> remove(zstring name) {
        return detail::checked(tenon_region_remove(name.c_str()));
    }

    result<void> publish() const { return detail::checked(tenon_region_publish(get())); }

    /// A handle for another process's from_os_handle(). The caller must close it.
    result<tenon_os_handle> export_os_handle(std::uint32_t flags = 0) const {
        return detail::fetch<tenon_os_handle>(tenon_region_export, get(), flags);
    }

    result<tenon_region_info> info() const {
        return detail::fetch<tenon_region_info>(tenon_region_get_info, get());
    }
    result<std::string> name() const {
        return detail::name<tenon_region_info>(tenon_region_get_info, get());
    }

    /// The array, valid while this handle is. Another type or rank is TENON_ERR_MISMATCH, and a
    /// read-only region is TENON_ERR_PERMISSION_DENIED unless `T` is const.
    template <class T, std::size_t Rank> result<tenon::view<T, Rank>> view() const & {
        static_assert(std::is_trivially_copyable_v<T>, "only plain data can be shared");
        static_assert(Rank <= TENON_REGION_MAX_RANK, "no region has so many dimensions");
        using typed = tenon::view<T, Rank>;
        const auto found =
            info_as(dtype_of<std::remove_cv_t<T>>::value, sizeof(T), Rank, std::is_const_v<T>);
        if (!found)
            return detail::fail<typed>(found.error());
        typename typed::shape_type shape{};
        const std::uint64_t *stored = found->shape;
        for (std::size_t &extent : shape)
            extent = *stored++;
        return typed(static_cast<T *>(found->data), shape);
    }

    template <class T, std::size_t Rank> void view() const && = delete;

    /// Its named tensors, valid while this handle is. Anything but a bundle is TENON_ERR_MISMATCH.
    result<tenon::bundle> bundle() const & {
        const auto found = detail::try_fetch<tenon_region_info>(tenon_region_get_info, get());
        if (!found)
            return detail::fail<tenon::bundle>(found.error());
        if (!(found->flags & TENON_REGION_BUNDLE))
            return detail::fail<tenon::bundle>(error(
                TENON_ERR_MISMATCH, std::string("region \"") + found->name + "\" is not a bundle"));
        const bytes memory(found->data, found->size);
        return found->flags & TENON_REGION_READ_ONLY ? tenon::bundle::over_read_only(memory)
                                                     : tenon::bundle::over(memory);
    }

    void bundle() const && = delete;

    /// Waits while the word at `offset` equals `value`, and gives what it then holds.
    expected<std::uint32_t> try_wait(std::uint64_t offset, std::uint32_t value, timeout limit,
                                     tenon_wait_desc desc = {}) const {
        return detail::try_fetch<std::uint32_t>(tenon_region_wait, get(), offset, value,
                                                limit.nanoseconds(), detail::sized(desc));
    }

    result<std::uint32_t> wait(std::uint64_t offset, std::uint32_t value, timeout limit = forever,
                               tenon_wait_desc desc = {}) const {
        return detail::to_result(try_wait(offset, value, limit, desc));
    }

    result<void> notify(std::uint64_t offset) const {
        return detail::checked(tenon_region_notify(get(), offset));
    }

    result<void> store(std::uint64_t offset, std::uint32_t value) const {
        return detail::checked(tenon_region_store(get(), offset, value));
    }

    /// Gives what the word held before.
    result<std::uint32_t> add(std::uint64_t offset, std::uint32_t amount) const {
        return detail::fetch<std::uint32_t>(tenon_region_add, get(), offset, amount);
    }

    result<std::uint32_t> load(std::uint64_t offset) const {
        return detail::fetch<std::uint32_t>(tenon_region_load, get(), offset);
    }

    result<seat> take_seat(std::uint32_t number, timeout limit = no_wait) const {
        return detail::make<seat>(tenon_region_take_seat, get(), number, limit.nanoseconds());
    }

    result<tenon_peer_state> seat_state(std::uint32_t number) const {
        return detail::fetch<tenon_peer_state>(tenon_region_get_seat_state, get(), number);
    }

    result<void> reset_seat(std::uint32_t number) const {
        return detail::checked(tenon_region_reset_seat(get(), number));
    }

  private:
    /// A region that TENON_REGION_CREATE_OR_OPEN has found keeps its own tensors.
    tenon_status fill_bundle(span<const tenon_tensor_desc> tensors, std::uint32_t flags) const {
        tenon_region_info found{};
        tenon_status status = tenon_region_get_info(get(), detail::sized(found));
        if (status != TENON_OK || !found.is_creator)
            return status;
        status = tenon_bundle_write(tensors.data(), tensors.size(), found.data, found.size, nullptr,
                                    nullptr);
        return status != TENON_OK || flags & TENON_REGION_UNPUBLISHED ? status
                                                                      : tenon_region_publish(get());
    }

    expected<tenon_region_info> info_as(tenon_dtype type, std::size_t element_size,
                                        std::size_t rank, bool is_const) const {
        const auto found = detail::try_fetch<tenon_region_info>(tenon_region_get_info, get());
        if (!found)
            return found;
        const std::string subject = std::string("region \"") + found->name + "\" is ";
        const std::string stored =
            detail::array_type_text(found->dtype, found->element_size, found->rank);
        const std::string wanted = detail::array_type_text(type, element_size, rank);
        if (stored != wanted)
            return error(TENON_ERR_MISMATCH, subject + stored + ", and the view is " + wanted);
        if (!is_const && (found->flags & TENON_REGION_READ_ONLY))
            return error(TENON_ERR_PERMISSION_DENIED,
                         subject + "read-only, so its view needs const elements");
        return found;
    }
};

} // namespace TENON_CPP_MODE
} // namespace tenon

#endif
