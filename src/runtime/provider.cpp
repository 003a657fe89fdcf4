#include "runtime/provider.h"

namespace tercel {
namespace {

/// No valid file can hold an attribute of this name and kind.
constexpr std::string_view kKernelAttribute = "tercel.kernel";

}  // namespace

void attach_kernel(Node& node, std::shared_ptr<const Kernel> kernel) {
  node.attributes.set(std::string(kKernelAttribute), std::shared_ptr<const Payload>(std::move(kernel)));
}

std::shared_ptr<const Kernel> kernel_of(const Node& node) {
  const Attribute* attribute = node.attributes.find(kKernelAttribute);
  const auto* payload = attribute ? std::get_if<std::shared_ptr<const Payload>>(&attribute->data) : nullptr;
  return payload ? std::static_pointer_cast<const Kernel>(*payload) : nullptr;
}

void absorb_input(Graph& graph, Node& node, int index) {
  Edge* weight = node.inputs[index];
  Graph::set_input(node, index, graph.add_edge(weight->name, weight->type));
  if (!weight->constant) return;
  if (const auto& owner = weight->constant->owner())
    owner->release_pages(weight->constant->raw(), weight->constant->bytes());
  if (!weight->is_used()) weight->constant.reset();
}

}  // namespace tercel
