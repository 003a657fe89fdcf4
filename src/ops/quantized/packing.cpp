// Pack and Unpack: small codes as a stream of bits along one axis.
#include <bit>
#include <cstring>

#include "core/parallel.h"
#include "ops/op.h"

namespace tercel {
namespace {

/// Each `group` codes form one number in base `radix`, which takes `width` bits.
struct Packing {
  explicit Packing(const Attributes& attributes) {
    if (attributes.has("bits")) {
      const int64_t bits = attributes.integer("bits");
      TERCEL_CHECK(bits >= 1 && bits <= 8 && !attributes.has("radix") && !attributes.has("group_size"),
                   ErrorCode::InvalidModel, "bits must be from 1 to 8, and excludes radix and group_size");
      radix = int64_t{1} << bits;
    } else {
      radix = attributes.integer("radix");
      group = attributes.integer("group_size");
      TERCEL_CHECK(radix >= 2 && radix <= 256 && group >= 1, ErrorCode::InvalidModel,
                   "radix must be from 2 to 256, and group_size positive");
    }
    for (int64_t i = 0; i < group; ++i) limit = checked_mul(limit, radix);
    width = std::bit_width(static_cast<uint64_t>(limit - 1));
  }

  Dim words(const Dim& codes, DType storage) const {
    TERCEL_CHECK(storage == DType::UInt8 || storage == DType::UInt32, "words must be uint8 or uint32, not {}",
                 storage);
    return ceil_div(ceil_div(codes, Dim(group)) * width, Dim(bits_of(storage)));
  }

  int64_t radix, group = 1, limit = 1, width;
};

void infer_pack(InferContext& context) {
  const DType storage =
      dtype_from_onnx(context.attributes.integer("output_type", static_cast<int>(DType::UInt8)));
  context.set_dtype(0, storage);
  Dims shape = context.shape(0);
  Dim& length = shape[normalize_axis(context.attributes.integer("axis", -1), context.rank(0))];
  length = Packing(context.attributes).words(length, storage);
  context.set_shape(0, shape);
}

void infer_unpack(InferContext& context) {
  context.set_dtype(0, DType::UInt8);
  Dims shape = context.shape(0);
  Dim& length = shape[normalize_axis(context.attributes.integer("axis", -1), context.rank(0))];
  const Dims count = context.elements(1).value_or(unknown_dims(1));
  TERCEL_CHECK(count.size() == 1, "expected one count, but {}", context.describe(1));
  TERCEL_CHECK(context.dtype(0) == DType::Undefined ||
                   !differ(length, Packing(context.attributes).words(count[0], context.dtype(0))),
               "{} codes do not take {} words", count[0], length);
  length = count[0];
  context.set_shape(0, shape);
}

/// The codes and the words of one line along the axis.
template <class Word>
struct Line {
  static constexpr int64_t kBits = 8 * sizeof(Word);

  /// Calls `visit(word, shift in the word, bits so far, mask)` for each piece of a group's number.
  template <class Visit>
  void for_pieces(int64_t group, int64_t width, const Visit& visit) const {
    for (int64_t done = 0, bits = 0; done < width; done += bits) {
      const int64_t at = group * width + done;
      bits = std::min(width - done, kBits - at % kBits);
      visit(words[at / kBits * stride], at % kBits, done, (uint64_t{1} << bits) - 1);
    }
  }

  void pack(const Packing& packing) const {
    for (int64_t first = 0; first < length; first += packing.group) {
      uint64_t number = 0;
      for (int64_t i = std::min(first + packing.group, length); i-- > first;) {
        TERCEL_CHECK(codes[i * stride] < packing.radix, "the code {} is not below {}", codes[i * stride],
                     packing.radix);
        number = number * packing.radix + codes[i * stride];
      }
      for_pieces(first / packing.group, packing.width,
                 [&](Word& word, int64_t shift, int64_t done, uint64_t mask) {
                   word |= (number >> done & mask) << shift;
                 });
    }
  }

  void unpack(const Packing& packing) const {
    for (int64_t first = 0; first < length; first += packing.group) {
      uint64_t number = 0;
      for_pieces(first / packing.group, packing.width,
                 [&](Word word, int64_t shift, int64_t done, uint64_t mask) {
                   number |= (word >> shift & mask) << done;
                 });
      TERCEL_CHECK(number < packing.limit, "the packed number {} is not below {}", number, packing.limit);
      for (int64_t i = first; i < std::min(first + packing.group, length); ++i, number /= packing.radix) {
        codes[i * stride] = number % packing.radix;
      }
    }
  }

  uint8_t* codes;
  Word* words;
  int64_t length, stride;
};

void run_packing(RunContext& context) {
  const bool packs = context.node.op_type == "Pack";
  const Tensor &codes = packs ? context.input(0) : context.output(),
               &words = packs ? context.output() : context.input(0);
  const Packing packing(context.attributes);
  const int axis = normalize_axis(context.attributes.integer("axis", -1), codes.rank());
  const int64_t length = codes.dim(axis), inner = element_count(codes.shape(), axis + 1, codes.rank());
  if (packs) std::memset(words.raw(), 0, words.bytes());
  dispatch<uint8_t, uint32_t>(words.dtype(), [&]<class Word>(Word) {
    parallel_for(codes.size() / length, 1 + (1 << 13) / length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Line<Word> line = {codes.data<uint8_t>() + i / inner * length * inner + i % inner,
                                 words.data<Word>() + i / inner * words.dim(axis) * inner + i % inner, length,
                                 inner};
        packs ? line.pack(packing) : line.unpack(packing);
      }
    });
  });
}

}  // namespace

std::span<const OpDef> packing_operators() {
  static const OpDef ops[] = {
      {.name = "Pack", .since = 29, .infer = infer_pack, .run = run_packing},
      {.name = "Unpack", .since = 29, .inputs = {2, 2}, .infer = infer_unpack, .run = run_packing},
  };
  return ops;
}

}  // namespace tercel
