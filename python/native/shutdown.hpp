// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its
// stack. That aborts the process at the first C++ frame that may not throw, in this module or in
// PyTorch. So a thread that uses gdnkit stays where it is instead, as it does in later versions.
#pragma once

#include <nanobind/nanobind.h>

namespace gdn::python {

// Once, on import.
void guard_shutdown();

// Each call says that its thread is one to keep.
void keep_this_thread_at_shutdown();

// Calls a function that may give up the GIL, as any that is written in Python may. Unwinding stops
// here, before the caller's references are dropped without the GIL.
nanobind::object call_python(nanobind::handle function, nanobind::handle argument);

}  // namespace gdn::python
