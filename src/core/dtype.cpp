#include "tercel/dtype.h"

#include "core/check.h"

namespace tercel {
namespace {

enum class Family : uint8_t { Other, Float, Signed, Unsigned };

struct Facts {
  std::string_view name;
  std::string_view onnx_name;
  int bits;
  Family family;
};

constexpr Facts kFacts[kDTypeCount] = {
    {"undefined", "undefined", 0, Family::Other},
    {"float32", "float", 32, Family::Float},
    {"uint8", "uint8", 8, Family::Unsigned},
    {"int8", "int8", 8, Family::Signed},
    {"uint16", "uint16", 16, Family::Unsigned},
    {"int16", "int16", 16, Family::Signed},
    {"int32", "int32", 32, Family::Signed},
    {"int64", "int64", 64, Family::Signed},
    {"string", "string", 8 * sizeof(std::string), Family::Other},
    {"bool", "bool", 8, Family::Other},
    {"float16", "float16", 16, Family::Float},
    {"float64", "double", 64, Family::Float},
    {"uint32", "uint32", 32, Family::Unsigned},
    {"uint64", "uint64", 64, Family::Unsigned},
    {"complex64", "complex64", 64, Family::Other},
    {"complex128", "complex128", 128, Family::Other},
    {"bfloat16", "bfloat16", 16, Family::Float},
    {"float8_e4m3fn", "float8e4m3fn", 8, Family::Float},
    {"float8_e4m3fnuz", "float8e4m3fnuz", 8, Family::Float},
    {"float8_e5m2", "float8e5m2", 8, Family::Float},
    {"float8_e5m2fnuz", "float8e5m2fnuz", 8, Family::Float},
    {"uint4", "uint4", 4, Family::Unsigned},
    {"int4", "int4", 4, Family::Signed},
    {"float4_e2m1fn", "float4e2m1", 4, Family::Float},
    {"float8_e8m0fnu", "float8e8m0", 8, Family::Float},
    {"uint2", "uint2", 2, Family::Unsigned},
    {"int2", "int2", 2, Family::Signed},
    {"float6_e2m3fn", "float6e2m3", 6, Family::Float},
    {"float6_e3m2fn", "float6e3m2", 6, Family::Float},
};

const Facts& facts(DType dtype) { return kFacts[static_cast<int>(dtype)]; }

}  // namespace

std::string_view name_of(DType dtype) { return facts(dtype).name; }
std::string_view onnx_name_of(DType dtype) { return facts(dtype).onnx_name; }
size_t size_of(DType dtype) { return static_cast<size_t>(facts(dtype).bits + 7) / 8; }
int bits_of(DType dtype) { return facts(dtype).bits; }
bool is_float(DType dtype) { return facts(dtype).family == Family::Float; }

bool is_integer(DType dtype) {
  return facts(dtype).family == Family::Signed || facts(dtype).family == Family::Unsigned;
}

bool is_signed(DType dtype) {
  return facts(dtype).family == Family::Signed || (is_float(dtype) && dtype != DType::Float8E8M0);
}

DType dtype_from_onnx(int64_t code) {
  TERCEL_CHECK(code > 0 && code < kDTypeCount, ErrorCode::Unsupported,
               "element type {} is not one that this version of Tercel knows", code);
  return static_cast<DType>(code);
}

}  // namespace tercel
