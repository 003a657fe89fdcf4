#include "ops/image/codecs.h"
#include "ops/op.h"

namespace tercel {
namespace {

using namespace std::string_view_literals;

Tensor decode_rgb(std::span<const uint8_t> file) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  if (bytes.starts_with("\xFF\xD8\xFF")) return decode_jpeg(file);
  if (bytes.starts_with("\x89PNG")) return decode_png(file);
  if (bytes.starts_with("BM")) return decode_bmp(file);
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return decode_pnm(file);
  constexpr struct {
    std::string_view name;
    size_t offset;
    std::string_view signature;
  } kOthers[] = {{"TIFF", 0, "II*\0"sv},
                 {"TIFF", 0, "MM\0*"sv},
                 {"WebP", 8, "WEBP"},
                 {"JPEG 2000", 4, "jP  "},
                 {"JPEG 2000", 0, "\xFF\x4F\xFF\x51"}};
  for (const auto& other : kOthers) {
    TERCEL_CHECK(!bytes.substr(std::min(other.offset, bytes.size())).starts_with(other.signature),
                 ErrorCode::Unsupported,
                 "{} images cannot be read; convert this one to JPEG, PNG, BMP or PNM", other.name);
  }
  fail(ErrorCode::InvalidFile, "the bytes are not a JPEG, PNG, BMP or PNM image");
}

Tensor to_gray(const Tensor& rgb) {
  Tensor gray = Tensor::empty(DType::UInt8, {rgb.dim(0), rgb.dim(1), 1});
  const auto* pixel = rgb.data<const uint8_t>();
  for (uint8_t& luma : gray.span<uint8_t>()) {
    // ITU-R BT.601: 0.299, 0.587 and 0.114, in 16-bit fixed point.
    luma = static_cast<uint8_t>((pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16);
    pixel += 3;
  }
  return gray;
}

DecodedChannels pixel_format_of(const Attributes& attributes) {
  return static_cast<DecodedChannels>(attributes.choice("pixel_format", {"RGB", "BGR", "Grayscale"}));
}

int64_t channel_count(DecodedChannels format) { return format == DecodedChannels::Gray ? 1 : 3; }

void infer_decoder(InferContext& context) {
  const int64_t channels = channel_count(pixel_format_of(context.attributes));
  context.output() = Type::tensor(DType::UInt8, Dims{Dim::unknown(), Dim::unknown(), channels});
}

void run_decoder(RunContext& context) {
  const DecodedChannels format = pixel_format_of(context.attributes);
  try {
    context.set(0, decode_image(context.input(0).span<const uint8_t>(), format));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidFile) throw;
    context.allocate(0, DType::UInt8, {0, 0, channel_count(format)});  // As the operator is specified.
  }
}

}  // namespace

Tensor allocate_image(int64_t height, int64_t width) {
  constexpr int64_t kMostPixels = int64_t{1} << 29;
  TERCEL_CHECK(height > 0 && width > 0 && height <= kMostPixels / width, ErrorCode::InvalidFile,
               "the image claims {} x {} pixels, but may have from 1 to {}", width, height, kMostPixels);
  return Tensor::empty(DType::UInt8, {height, width, 3});
}

Tensor decode_image(std::span<const uint8_t> file, DecodedChannels format) {
  Tensor image = decode_rgb(file);
  if (format == DecodedChannels::Gray) return to_gray(image);
  auto* pixels = image.data<uint8_t>();
  for (int64_t i = 0; i < image.size() && format == DecodedChannels::Bgr; i += 3)
    std::swap(pixels[i], pixels[i + 2]);
  return image;
}

std::span<const OpDef> image_operators() {
  static const OpDef ops[] = {
      {.name = "ImageDecoder", .since = 20, .infer = infer_decoder, .run = run_decoder},
  };
  return ops;
}

}  // namespace tercel
