// Reads a digit with the model in examples/digits: classify path/to/digits.onnx
#include <tercel/tercel.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s digits.onnx\n", argv[0]);
    return 2;
  }
  float pixels[8][8] = {
      {0, 0, 10, 16, 16, 16, 12, 0},  //
      {0, 0, 4, 4, 4, 14, 8, 0},      //
      {0, 0, 0, 0, 3, 16, 2, 0},      //
      {0, 0, 4, 8, 12, 14, 8, 0},     //
      {0, 0, 8, 14, 16, 10, 6, 0},    //
      {0, 0, 0, 12, 10, 0, 0, 0},     //
      {0, 0, 4, 16, 3, 0, 0, 0},      //
      {0, 0, 10, 12, 0, 0, 0, 0},
  };
  try {
    const tercel::Session session(argv[1]);
    const tercel::Tensor input(tercel::DType::Float32, {1, 64}, pixels);  // Borrowed, not copied.
    const auto outputs = session.run_by_name({{"pixels", input}}, {"label", "probabilities"});
    const int digit = static_cast<int>(*outputs[0].tensor().data<int64_t>());
    std::printf("%d (%.1f%%)\n", digit, 100 * outputs[1].tensor().data<float>()[digit]);
  } catch (const tercel::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
