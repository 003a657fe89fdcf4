// A client on ONNX Runtime's own C++ header; programs.py describes the arguments.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <future>

using Clock = std::chrono::steady_clock;

int main(int, char** arguments) {
  const Ort::Env environment;
  Ort::Session session(environment, arguments[1], Ort::SessionOptions());
  const std::string input_name = session.GetInputNames()[0], output_name = session.GetOutputNames()[0];
  const char *inputs = input_name.c_str(), *outputs = output_name.c_str();

  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  size_t count = 1;
  for (int64_t& size : shape) count *= size = std::max<int64_t>(size, 1);
  std::vector<float> data(count);
  std::ifstream(arguments[2], std::ios::binary)
      .read(reinterpret_cast<char*>(data.data()), count * sizeof(float));
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, data.data(), count, shape.data(), shape.size());

  Ort::Value output{nullptr};
  const auto report = [&](const std::string& way, const std::function<void()>& call) {
    std::vector<int64_t> times;
    const auto end = Clock::now() + std::chrono::duration<double>(std::stod(arguments[4]));
    for (auto start = Clock::now(); times.empty() || start < end;) {
      call();
      const auto stop = Clock::now();
      times.push_back(std::chrono::nanoseconds(stop - start).count());
      start = stop;
    }
    std::sort(times.begin() + times.size() / 2, times.end());
    std::printf("%s %ld\n", way.c_str(), times[times.size() * 3 / 4]);
    const size_t bytes = output.GetTensorSizeInBytes();
    std::ofstream(arguments[3] + ("/" + way), std::ios::binary).write(output.GetTensorData<char>(), bytes);
    std::fill_n(output.GetTensorMutableData<char>(), bytes, 0);
  };

  const Ort::RunOptions options;
  report("Run", [&] { output = std::move(session.Run(options, &inputs, &input, 1, &outputs, 1)[0]); });
  Ort::IoBinding binding(session);
  binding.BindInput(inputs, input);
  binding.BindOutput(outputs, output);
  report("IoBinding", [&] { session.Run(options, binding); });
  report("RunAsync", [&] {
    std::promise<void> done;
    const auto finish = [](void* promise, OrtValue**, size_t, OrtStatus* status) {
      Ort::ThrowOnError(status);
      std::promise<void> taken = std::move(*static_cast<std::promise<void>*>(promise));
      taken.set_value();
    };
    const std::future<void> future = done.get_future();
    session.RunAsync(options, &inputs, &input, 1, &outputs, &output, 1, finish, &done);
    future.wait();
  });
}
