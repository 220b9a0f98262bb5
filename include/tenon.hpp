// Tenon for C++17. Each member is the C function of the same name, so the C headers remain the
// reference for what it does, its threads and its errors. Options are the C structs, whose
// `struct_size` is set for you. <tenon/cpp/error.hpp> says how failures are reported.
//
// A scope, such as a map, an acquisition or a message, borrows the handles that began it, so
// declare it after their owners. A map that outlives its queue is not written back. A callback that
// throws ends the program. With no heap left, a wrapper that returns a string or a vector fails as
// `new` does, and so does making any error outside libstdc++. These headers may follow <windows.h>
// and Unreal's headers, with their `max` and `check` macros.

#ifndef TENON_HPP
#define TENON_HPP

#include <tenon/cpp/acquire.hpp>
#include <tenon/cpp/arguments.hpp>
#include <tenon/cpp/base.hpp>
#include <tenon/cpp/buffer.hpp>
#include <tenon/cpp/bundle.hpp>
#include <tenon/cpp/channel.hpp>
#include <tenon/cpp/command.hpp>
#include <tenon/cpp/device.hpp>
#include <tenon/cpp/error.hpp>
#include <tenon/cpp/fabric.hpp>
#include <tenon/cpp/guid.hpp>
#include <tenon/cpp/latest.hpp>
#include <tenon/cpp/layout.hpp>
#include <tenon/cpp/memory_resource.hpp>
#include <tenon/cpp/owner.hpp>
#include <tenon/cpp/plan.hpp>
#include <tenon/cpp/planner.hpp>
#include <tenon/cpp/pool.hpp>
#include <tenon/cpp/queue.hpp>
#include <tenon/cpp/region.hpp>
#include <tenon/cpp/source.hpp>
#include <tenon/cpp/table.hpp>
#include <tenon/cpp/transfer.hpp>
#include <tenon/cpp/view.hpp>

#endif
