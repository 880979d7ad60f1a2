#include "shutdown.hpp"

#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>

namespace gdn::python {
namespace {

namespace nb = nanobind;

thread_local bool is_kept = false;
std::thread::id ending_thread;
std::terminate_handler previous_handler = nullptr;

[[noreturn]] void hang_or_terminate() {
  while (is_kept && Py_IsInitialized() == 0 && std::this_thread::get_id() != ending_thread) {
    std::this_thread::sleep_for(std::chrono::hours(1));
  }
  previous_handler();
  std::abort();
}

[[gnu::noinline]] PyObject* call_without_unwinding(PyObject* function,
                                                   PyObject* argument) noexcept {
  return PyObject_CallOneArg(function, argument);
}

}  // namespace

// The handler is installed only when Python begins to end.
void guard_shutdown() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    ending_thread = std::this_thread::get_id();
    previous_handler = std::set_terminate(hang_or_terminate);
  }));
}

void keep_this_thread_at_shutdown() { is_kept = true; }

nb::object call_python(nb::handle function, nb::handle argument) {
  PyObject* result = call_without_unwinding(function.ptr(), argument.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace gdn::python
