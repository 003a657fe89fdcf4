// Netpbm's bitmaps, graymaps and pixmaps: P1, P2 and P3 in text, and P4, P5 and P6 in binary.
#include "ops/image/codecs.h"

namespace tercel {
namespace {

class PnmScanner {
 public:
  explicit PnmScanner(std::span<const uint8_t> file) : file_(file) {}

  uint32_t byte() {
    TERCEL_CHECK(position_ < file_.size(), ErrorCode::InvalidFile, "the PNM file ends too early");
    return file_[position_++];
  }

  /// Skips white space and comments.
  uint32_t digit() {
    uint32_t next = byte();
    for (bool in_comment = false; (in_comment |= next == '#') || next <= ' '; next = byte())
      in_comment &= next != '\n' && next != '\r';
    TERCEL_CHECK(is_digit(next), ErrorCode::InvalidFile, "the PNM file has no number at byte {}",
                 position_ - 1);
    return next - '0';
  }

  uint32_t decimal() {
    uint64_t value = digit();
    while (position_ < file_.size() && is_digit(file_[position_]))
      value = std::min<uint64_t>(value * 10 + byte() - '0', UINT32_MAX);
    return static_cast<uint32_t>(value);
  }

 private:
  static bool is_digit(uint32_t character) { return character >= '0' && character <= '9'; }

  std::span<const uint8_t> file_;
  size_t position_ = 2;
};

}  // namespace

Tensor decode_pnm(std::span<const uint8_t> file) {
  const bool is_text = file[1] <= '3';
  const bool is_bitmap = file[1] == '1' || file[1] == '4';
  const bool is_colour = file[1] == '3' || file[1] == '6';
  PnmScanner scanner(file);
  const int64_t width = scanner.decimal();
  const int64_t height = scanner.decimal();
  const uint32_t most = is_bitmap ? 1 : scanner.decimal();
  TERCEL_CHECK(most >= 1 && most <= UINT16_MAX, ErrorCode::InvalidFile, "PNM samples cannot go up to {}",
               most);
  if (!is_text) scanner.byte();

  uint32_t packed = 0;
  const auto next_sample = [&](int64_t x) -> uint32_t {
    if (is_bitmap && is_text) return scanner.digit() == 0;  // In a bitmap, 1 is black.
    if (is_text) return scanner.decimal();
    if (!is_bitmap || x % 8 == 0) packed = scanner.byte();
    if (is_bitmap) return (packed << x % 8 & 0x80) == 0;
    return most > UINT8_MAX ? packed << 8 | scanner.byte() : packed;
  };
  Tensor image = allocate_image(height, width);
  auto* pixel = image.data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x, pixel += 3) {
      for (int channel = 0; channel < 3; ++channel)
        pixel[channel] = is_colour || channel == 0 ? to_byte(next_sample(x), most) : pixel[0];
    }
  }
  return image;
}

}  // namespace tercel
