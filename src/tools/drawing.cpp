#include "tools/drawing.h"

#include <cctype>
#include <cmath>

#include "core/check.h"

namespace tercel {
namespace {

using Colour = std::array<uint8_t, 3>;
/// All dark enough for white letters.
constexpr Colour kColours[] = {{211, 47, 47}, {25, 118, 210}, {46, 125, 50}, {123, 31, 162},
                               {216, 91, 0},  {0, 121, 134},  {194, 24, 91}, {93, 64, 55}};

/// Capitals of 5 x 7 pixels. Each row is a digit in base 32, with its highest bit on the left.
constexpr std::string_view kLetters = " ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%.,-_?";
constexpr std::string_view kGlyphs[] = {
    "0000000", "ehhvhhh", "uhhuhhu", "ehggghe", "uhhhhhu", "vgguggv", "vgguggg", "ehgnhhe", "hhhvhhh",
    "e44444e", "11111he", "hikokih", "ggggggv", "hrllhhh", "hppljjh", "ehhhhhe", "uhhuggg", "ehhhlid",
    "uhhukih", "ehge1he", "v444444", "hhhhhhe", "hhhhaa4", "hhhllrh", "hha4ahh", "hha4444", "v1248gv",
    "ehjlphe", "4c4444e", "eh1248v", "u11e11u", "26aiv22", "vgu11he", "egguhhe", "v124888", "ehhehhe",
    "ehhf11e", "pp248jj", "00000cc", "0000448", "000e000", "000000v", "eh12404"};
static_assert(std::size(kGlyphs) == kLetters.size());

class Canvas {
 public:
  explicit Canvas(const Tensor& rgb) : rgb_(rgb) {}

  /// The side of a drawn pixel, which grows with the picture.
  int unit() const { return static_cast<int>(std::max(rgb_.dim(0), rgb_.dim(1)) / 600 + 1); }
  int caption_height() const { return 11 * unit(); }

  void fill(float left, float top, float width, float height, Colour colour) const {
    const auto place = [&](float position, int axis) {
      return static_cast<int64_t>(std::fmin(std::fmax(position, 0.0F), rgb_.dim(axis)));
    };
    for (int64_t y = place(top, 0); y < place(top + height, 0); ++y) {
      for (int64_t x = place(left, 1); x < place(left + width, 1); ++x)
        std::copy(colour.begin(), colour.end(), rgb_.data<uint8_t>() + y * rgb_.stride(0) + 3 * x);
    }
  }

  void caption(float left, float top, std::string_view text, Colour colour) const {
    const float u = unit(), width = (6 * text.size() + 3) * u;
    left = std::floor(std::fmax(0.0F, std::fmin(left, rgb_.dim(1) - width)));
    top = std::floor(std::fmax(top, 0.0F));
    fill(left, top, width, caption_height(), colour);
    for (size_t i = 0; i < text.size(); ++i) {
      const size_t letter =
          kLetters.find(static_cast<char>(std::toupper(static_cast<unsigned char>(text[i]))));
      for (int pixel = 0; pixel < 35; ++pixel) {
        const int row = pixel / 5, column = pixel % 5;
        const char digit = kGlyphs[std::min(letter, kLetters.size() - 1)][row];
        if ((digit <= '9' ? digit - '0' : digit - 'a' + 10) & 16 >> column)
          fill(left + (6 * i + 2 + column) * u, top + (2 + row) * u, u, u, {255, 255, 255});
      }
    }
  }

 private:
  const Tensor& rgb_;
};

}  // namespace

void draw_answers(const PhotoReport& report, const Tensor& rgb) {
  const Canvas canvas(rgb);
  const float line = canvas.unit() + 1;
  for (size_t i = report.answers.size(); i-- > 0;) {  // The best is drawn last, on top.
    const auto& [box, label, keypoints] = report.answers[i];
    const Colour colour = kColours[static_cast<size_t>(box.index) % std::size(kColours)];
    const std::string text =
        format("{} {:.0f}%", label.empty() ? format("class {}", box.index) : label, 100 * box.score);
    if (report.task == VisionTask::Classify) {
      canvas.caption(0, i * canvas.caption_height(), text, colour);
      continue;
    }
    for (const float x : {box.left, box.right - line})
      canvas.fill(x, box.top, line, box.bottom - box.top, colour);
    for (const float y : {box.top, box.bottom - line})
      canvas.fill(box.left, y, box.right - box.left, line, colour);
    for (const Keypoint& point : keypoints) {
      if (point.score >= 0.5F) canvas.fill(point.x - line, point.y - line, 2 * line, 2 * line, colour);
    }
    canvas.caption(box.left, box.top - canvas.caption_height(), text, colour);
  }
}

}  // namespace tercel
