#include "providers/cuda/sequence.h"

#include <utility>

namespace tercel::cuda {
namespace {

constexpr size_t kMostGraphs = 8;

}  // namespace

Sequence::Sequence(Context& context, std::span<const gpu::Launch> launches, bool uses_graphs)
    : context_(context),
      launches_(launches.begin(), launches.end()),
      kernels_(context.compile(launches)),
      uses_graphs_(uses_graphs && !launches.empty()) {
  const Context::Turn turn(context);
  size_t bytes = 0;
  for (gpu::Launch& launch : launches_) {
    launch.source = std::string();
    if (launch.routine) bytes = std::max(bytes, static_cast<const Routine&>(*launch.routine).workspace_bytes);
  }
  workspace_ = context.workspace(bytes);
}

Sequence::Substitutes Sequence::substitutes_for(std::span<const gpu::Transfer> in,
                                                std::span<const gpu::Transfer> out) const {
  Substitutes substitutes;
  for (const auto transfers : {in, out}) {
    for (const gpu::Transfer& transfer : transfers) {
      const auto uses = std::ranges::count(in, transfer.memory, &gpu::Transfer::memory) +
                        std::ranges::count(out, transfer.memory, &gpu::Transfer::memory);
      // Kernels read bytes four at a time, and the libraries were promised aligned operands.
      if (transfer.other && uses == 1 && dynamic_cast<const Window*>(transfer.memory) &&
          transfer.bytes == transfer.memory->bytes && transfer.bytes % 4 == 0 &&
          transfer.other->address % gpu::Toolkit::kAlignment == 0)
        substitutes[transfer.memory] = transfer.other->address;
    }
  }
  if (!uses_graphs_ || graphs_.contains(substitutes)) return substitutes;
  if (std::ranges::count(recent_, substitutes) > 0 && graphs_.size() < kMostGraphs) return substitutes;
  recent_.push_front(substitutes);
  recent_.resize(std::min(recent_.size(), kMostGraphs));
  return has_run_ ? Substitutes() : substitutes;
}

void Sequence::enqueue(const Substitutes& substitutes) const {
  if (!std::exchange(has_run_, true) || !uses_graphs_) return launch_each(substitutes);
  if (!graphs_.contains(substitutes)) {
    try {
      graphs_[substitutes] = context_.capture([&] { launch_each(substitutes); });
      note(format("graph of {} steps, with {} tensors in place", launches_.size(), substitutes.size()));
    } catch (const Error& error) {
      note(format("refused graph: {}", error.what()));
      uses_graphs_ = false;
      return launch_each(substitutes);
    }
  }
  context_.driver.check(context_.driver.cuGraphLaunch(graphs_.at(substitutes).get(), context_.stream),
                        "launching a graph");
}

void Sequence::launch_each(const Substitutes& substitutes) const {
  std::vector<CUdeviceptr> addresses;
  std::vector<void*> arguments;
  for (size_t i = 0; i < launches_.size(); ++i) {
    const gpu::Launch& launch = launches_[i];
    addresses.clear();
    for (const auto& [memory, is_written] : launch.buffers) {
      const auto substitute = substitutes.find(memory);
      addresses.push_back(substitute == substitutes.end() ? memory->address : substitute->second);
    }
    if (launch.routine) {
      const auto& routine = static_cast<const Routine&>(*launch.routine);
      Addresses operands = {};
      for (int role = 0, next = 0; role < Call::kRoles; ++role) {
        if (!routine.call.has(role)) continue;
        const auto first = static_cast<CUdeviceptr>(launch.parameters[next + 1]);
        operands[role] = addresses[next++] + first * routine.call.operands[role].element_bytes();
      }
      routine.enqueue(operands, workspace_->address);
      continue;
    }
    arguments = {const_cast<int32_t*>(launch.parameters.data())};
    for (CUdeviceptr& address : addresses) arguments.push_back(&address);
    context_.driver.check(context_.driver.cuLaunchKernel(kernels_[i], launch.groups, 1, 1, launch.lanes, 1, 1,
                                                         0, context_.stream, arguments.data(), nullptr),
                          "launching a kernel");
  }
}

}  // namespace tercel::cuda
