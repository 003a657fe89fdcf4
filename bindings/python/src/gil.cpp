#include "gil.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "tercel/background.h"

namespace tercel::python {
namespace {

using namespace std::chrono_literals;

/// Only this thread receives signals.
unsigned long main_thread = 0;
/// The threads that are in the engine, without the GIL.
std::atomic<int> computing = 0;
std::atomic<bool> is_exiting = false;
/// The saved state while this thread has released the GIL, and otherwise null.
thread_local PyThreadState* dropped = nullptr;

void drop_gil() {
  ++computing;
  dropped = PyEval_SaveThread();
}

void take_gil() {
  --computing;
  outlast_exit([] { PyEval_RestoreThread(std::exchange(dropped, nullptr)); });
}

/// Waits for engine threads, before the C library destroys static objects that they use. A run stops at its
/// next heartbeat, and a load at its end. The time limit is for an operator library that never returns.
void wait_for_engine() {
  is_exiting = true;
  const auto limit = std::chrono::steady_clock::now() + 10s;
  while (computing > 0 && std::chrono::steady_clock::now() < limit) std::this_thread::sleep_for(1ms);
}

void call_in_background(nb::handle function) {
  run_in_background([job = function.inc_ref().ptr()] {
    const Locked gil;
    outlast_exit([job] {
      PyObject* result = PyObject_CallNoArgs(job);
      if (!result) PyErr_WriteUnraisable(job);
      Py_XDECREF(result);
      Py_DECREF(job);
    });
  });
}

}  // namespace

void sleep_until_exit() {
  while (true) std::this_thread::sleep_for(1h);
}

Unlocked::Unlocked() : outer_(dropped) { drop_gil(); }

Unlocked::~Unlocked() {
  take_gil();
  dropped = outer_;
}

Locked::Locked() : was_unlocked_(dropped != nullptr) {
  if (was_unlocked_) {
    take_gil();
    return;
  }
  if (!Py_IsInitialized() && PyThread_get_thread_ident() != main_thread) sleep_until_exit();
  state_ = outlast_exit(PyGILState_Ensure);
}

Locked::~Locked() { was_unlocked_ ? drop_gil() : PyGILState_Release(state_); }

nb::object call(nb::handle function, const nb::tuple& arguments, nb::handle keywords) {
  PyObject* result =
      outlast_exit([&] { return PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

void heartbeat() {
  if (!is_exiting && PyThread_get_thread_ident() != main_thread) return;
  const Locked gil;
  if (PyErr_CheckSignals() < 0) throw nb::python_error();
}

void bind_threads(nb::module_& module) {
  // A program that has not imported `threading` is on its main thread, and need not pay for that import.
  const nb::object threading = nb::module_::import_("sys").attr("modules").attr("get")("threading");
  main_thread = threading.is_none() ? PyThread_get_thread_ident()
                                    : nb::cast<unsigned long>(threading.attr("main_thread")().attr("ident"));
  Py_AtExit(wait_for_engine);
  module.def("run_in_background", call_in_background);
  module.def("forget_other_threads", [] {
    main_thread = PyThread_get_thread_ident();
    computing = 0;
  });
}

}  // namespace tercel::python
