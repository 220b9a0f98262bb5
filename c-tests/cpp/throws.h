// A check that a call through the C++ wrappers throws.
#ifndef TENON_TEST_THROWS_H
#define TENON_TEST_THROWS_H

#include <tenon/cpp/error.hpp>

#include "check.h"

#define CHECK_THROWS(call, status) CHECK_EQ(failure_of([&] { static_cast<void>(call); }), status)

template <class Call> tenon_status failure_of(Call call) {
    try {
        call();
    } catch (const tenon::error &failure) {
        CHECK(*failure.what());
        return failure.status();
    }
    return TENON_OK;
}

#endif
