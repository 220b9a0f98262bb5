// The C++ header's calls that export and open the system's handles.

#include <tenon.hpp>

#include "check.h"
#include "os_handles.h"

namespace {

void a_region_keeps_its_type() {
    const std::uint64_t shape[] = {2, 3}, other_shape[] = {3, 2};
    const auto region = tenon::region::create<float>(shape, nullptr, TENON_REGION_NAMELESS);
    region.view<float, 2>()(1, 2) = 5;
    const tenon_os_handle handle = region.export_os_handle(TENON_REGION_READ_ONLY);

    const auto any = tenon::region::from_os_handle(handle, TENON_REGION_READ_ONLY);
    const auto typed = tenon::region::from_os_handle<float>(handle, shape, TENON_REGION_READ_ONLY);
    CHECK((any.view<const float, 2>()(1, 2) == 5 && typed.view<const float, 2>()(1, 2) == 5));
    tenon_status status = TENON_OK;
    try {
        tenon::region::from_os_handle<float>(handle, other_shape, TENON_REGION_READ_ONLY);
    } catch (const tenon::error &error) {
        status = error.status();
    }
    CHECK_EQ(status, TENON_ERR_MISMATCH);
    os_handle_close(handle);
}

void a_channel_and_a_latest_value_keep_their_sizes() {
    const tenon_os_handle channel = tenon::channel::create(100).export_os_handle();
    const tenon_os_handle latest = tenon::latest::create(200).export_os_handle();
    CHECK_EQ(tenon::channel::from_os_handle(channel).info().slot_size, 100);
    CHECK_EQ(tenon::latest::from_os_handle(latest).info().capacity, 200);
    os_handle_close(channel);
    os_handle_close(latest);
}

} // namespace

int main() {
    RUN(a_region_keeps_its_type);
    RUN(a_channel_and_a_latest_value_keep_their_sizes);
    return check_finish();
}
