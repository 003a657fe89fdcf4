// In place of NVRTC and the GPU: a kernel's CUDA C is compiled as C++, and its threads take turns.
#include <nvrtc.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr std::string_view kPrelude = R"(#define __device__
#define __shared__ static
#define memcpy __builtin_memcpy
#define rintf __builtin_rintf
struct Place { unsigned x, y; };
struct Thread { Place block, thread, grid; void (*barrier)(); };
static const Thread* now;
#define blockIdx now->block
#define threadIdx now->thread
#define gridDim now->grid
#define __syncthreads now->barrier
#define FUNCTION(name) inline float name(float a) { return __builtin_##name##f(a); }
namespace kernels {
FUNCTION(exp) FUNCTION(log) FUNCTION(sqrt) FUNCTION(floor) FUNCTION(ceil) FUNCTION(sin) FUNCTION(cos)
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float abs(float a) { return __builtin_fabsf(a); }
inline int abs(int a) { return a < 0 ? -a : a; }
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }
template <class P, class... B> void call(void (*run)(P, B...), void* parameters, void** buffers) {
  struct Call { Call(void (*run)(P, B...), P p, B... b) { run(p, b...); } };
  Call{run, *static_cast<P*>(parameters), static_cast<B>(*buffers++)...};
}
}
)";

/// As in kPrelude.
struct Thread {
  unsigned block, block_y, lane, lane_y, blocks, blocks_y;
  void (*barrier)();
};

struct Kernel {
  std::string source;
  void (*entry)(const Thread*, void* parameters, void** buffers) = nullptr;

  std::string name() const { return "k" + std::to_string(std::hash<std::string>()(source)); }
  std::string library() const { return STAND_IN_CACHE "/" + name() + ".so"; }
  size_t number_after(std::string_view words) const {
    return std::stoul(source.substr(source.find(words) + words.size(), 9));
  }
};
std::vector<Kernel*> uncompiled;

/// Replaces from `start` up to and including `end`.
void replace(std::string& text, std::string_view start, std::string_view end, std::string_view by) {
  const size_t from = text.find(start);
  require(from != std::string::npos, "a kernel is spelt as the stand-in expects");
  text.replace(from, text.find(end, from) + end.size() - from, by);
}

/// Starting the compiler takes longer than a kernel does, so all that are new share a library.
void compile_all() {
  namespace fs = std::filesystem;
  std::string text;
  for (const Kernel* kernel : uncompiled) {
    if (fs::exists(kernel->library())) continue;
    std::string body = kernel->source;
    replace(body, "extern \"C\" __global__", ")", "void");
    replace(body, "asm(\"cvt.rn.f16.f32", "));", "_Float16 half = value; memcpy(&bits, &half, 2);");
    replace(body, "asm(\"cvt.f32.f16", "));", "_Float16 half; memcpy(&half, &bits, 2); value = half;");
    text += "namespace kernels::of_" + kernel->name() + " {\n" + body + "extern \"C\" void " +
            kernel->name() +
            "(const Thread* thread, void* p, void** b) { now = thread; call(run, p, b); }\n}\n";
  }
  const std::string stem = STAND_IN_CACHE "/" + std::to_string(getpid());
  if (!text.empty()) {
    fs::create_directories(STAND_IN_CACHE);
    std::ofstream(stem + ".cpp") << kPrelude << text;
    const std::string command = STAND_IN_COMPILER " -o '" + stem + ".so' '" + stem + ".cpp'";
    require(std::system(command.c_str()) == 0, "kernels compile as C++");  // NOLINT(*-env33-c,*-command-*)
  }
  for (Kernel* kernel : uncompiled) {
    std::error_code is_there_already;
    fs::create_hard_link(stem + ".so", kernel->library(), is_there_already);
    void* library = dlopen(kernel->library().c_str(), RTLD_NOW);
    require(library, "kernels load");
    kernel->entry = reinterpret_cast<decltype(kernel->entry)>(dlsym(library, kernel->name().c_str()));
  }
  fs::remove(stem + ".cpp");
  fs::remove(stem + ".so");
  uncompiled.clear();
}

/// Runs the threads of a block, each on a stack of its own as far as the next barrier.
class Block {
 public:
  static void run(unsigned& lane, unsigned lanes, const std::function<void()>& body) {
    static std::vector<Fiber> fibers(kMostLanes);
    body_ = &body;
    for (lane = 0; lane < lanes; ++lane) {
      ucontext_t& context = fibers[lane].context;
      getcontext(&context);
      context.uc_stack = {.ss_sp = fibers[lane].stack, .ss_flags = 0, .ss_size = sizeof Fiber::stack};
      context.uc_link = &scheduler_;
      makecontext(&context, [] { (*body_)(); }, 0);
    }
    // Going both ways in turn lets a missing barrier show.
    for (bool backwards = true;; backwards = !backwards) {
      waiting_ = 0;
      for (unsigned i = 0; i < lanes; ++i) {
        lane = backwards ? lanes - 1 - i : i;
        swapcontext(&scheduler_, current_ = &fibers[lane].context);
      }
      if (waiting_ == 0) return;
      require(waiting_ == lanes, "all of a block's threads reach a barrier");
    }
  }
  static void barrier() {
    ++waiting_;
    swapcontext(current_, &scheduler_);
  }

  static constexpr unsigned kMostLanes = 1024;

 private:
  struct Fiber {
    ucontext_t context;
    char stack[32 << 10];
  };

  inline static ucontext_t scheduler_, *current_;
  inline static const std::function<void()>* body_;
  inline static unsigned waiting_;
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-*): the names are NVIDIA's.
struct _nvrtcProgram : std::string {};  // NOLINT(*-reserved-identifier)

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  auto* kernel = new Kernel{static_cast<const char*>(image)};
  *module = reinterpret_cast<CUmodule>(kernel);
  if (is_mode("dry") || is_mode("sm_990")) {
    // NVRTC itself may have made it.
    const bool is_ptx = kernel->source.find(".entry run(") != std::string::npos;
    require(is_ptx == is_mode("sm_990"), "a GPU that is newer than NVRTC gets PTX, and no other does");
  } else {
    uncompiled.push_back(kernel);
  }
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned, unsigned lanes,
                        unsigned, unsigned, unsigned, CUstream stream, void** arguments, void**) {
  require(blocks > 0 && blocks_y == 1 && lanes > 0 && lanes <= Block::kMostLanes, "a grid is valid");
  if (is_mode("dry") || is_mode("sm_990")) return CUDA_SUCCESS;
  const Kernel& kernel = *reinterpret_cast<Kernel*>(function);
  if (!kernel.entry) compile_all();
  require(lanes == kernel.number_after("__launch_bounds__("), "a block is of the kernel's size");
  const auto* first = static_cast<const int32_t*>(*arguments);
  std::vector<int32_t> parameters(first, first + 4 * kernel.number_after("run(array<array<i32, 4>, "));
  std::vector<CUdeviceptr> addresses;
  for (size_t at = 0; (at = kernel.source.find("__restrict__", at + 1)) != std::string::npos;)
    addresses.push_back(*static_cast<CUdeviceptr*>(*++arguments));
  enqueue(stream, [=, &kernel]() mutable {
    std::vector<void*> buffers;
    for (const CUdeviceptr address : addresses) buffers.push_back(host_of(address, 0));
    Thread thread = {0, 0, 0, 0, blocks, 1, Block::barrier};
    const auto body = [&] { kernel.entry(&thread, parameters.data(), buffers.data()); };
    const bool has_barrier = kernel.source.find("workgroupBarrier()") != std::string::npos;
    for (; thread.block < blocks; ++thread.block) {
      if (has_barrier) Block::run(thread.lane, lanes, body);
      for (thread.lane = 0; !has_barrier && thread.lane < lanes; ++thread.lane) body();
    }
  });
  return CUDA_SUCCESS;
}

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13, *minor = 0;
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* known) { return *known = 90, NVRTC_SUCCESS; }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
/// Leaves the source in the folder that STAND_IN_KERNELS names, for NVRTC itself to compile.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  if (const char* folder = std::getenv("STAND_IN_KERNELS"))
    std::ofstream(std::string(folder) + "/" + Kernel{*program}.name() + ".cu") << *program;
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return *size = program->size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return std::memcpy(image, program->c_str(), program->size() + 1), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
const char* nvrtcGetErrorString(nvrtcResult) { return "the stand-in's error"; }
}
// NOLINTEND(readability-*)
