#include "ops/nn/fft.h"

#include <bit>
#include <numbers>

namespace tercel {
namespace {

using Complex = std::complex<double>;

/// A pass costs its radix in products for each sample; beyond this, two padded transforms cost less.
constexpr int64_t kLargestRadix = 61;

/// exp(-2 pi i k / n), exact on the axes.
Complex root_of_unity(int64_t k, int64_t n) {
  constexpr Complex kQuarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  const double angle = static_cast<double>(4 * k % n) / static_cast<double>(n) * (std::numbers::pi / 2);
  return std::polar(1.0, -angle) * kQuarters[4 * k / n % 4];
}

/// to[to_start...] += factor * from[from_start...]
void add_scaled(const Signals& from, int64_t from_start, Complex factor, Signals& to, int64_t to_start,
                int64_t count) {
  const double* __restrict real = from.real.data() + from_start;
  const double* __restrict imaginary = from.imaginary.data() + from_start;
  double* __restrict to_real = to.real.data() + to_start;
  double* __restrict to_imaginary = to.imaginary.data() + to_start;
  for (int64_t i = 0; i < count; ++i) {
    to_real[i] += real[i] * factor.real() - imaginary[i] * factor.imag();
    to_imaginary[i] += real[i] * factor.imag() + imaginary[i] * factor.real();
  }
}

/// The first samples times `factors`, padded with zeros to `length`.
Signals multiplied(const Signals& signals, const std::vector<Complex>& factors, int64_t length) {
  Signals result(length, signals.lanes);
  for (int64_t i = 0; i < std::ssize(factors); ++i) {
    add_scaled(signals, i * signals.lanes, factors[i], result, i * signals.lanes, signals.lanes);
  }
  return result;
}

}  // namespace

Fft::Fft(int64_t length) : length_(length) {
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest == 1) {
    for (int64_t k = 0; k < length; ++k) roots_.push_back(root_of_unity(k, length));
    return;
  }
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  padded_ = std::make_unique<Fft>(size);
  Signals filter(size, 1);
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
    chirp_.push_back(root_of_unity(square, 2 * length));
    filter.real[k] = filter.real[(size - k) % size] = chirp_[k].real() / size;
    filter.imaginary[k] = filter.imaginary[(size - k) % size] = -chirp_[k].imag() / size;
  }
  padded_->transform(filter);
  for (int64_t k = 0; k < size; ++k) filter_.emplace_back(filter.real[k], filter.imaginary[k]);
}

void Fft::transform(Signals& signals) const {
  padded_ ? transform_by_chirp(signals) : transform_by_factors(signals);
}

// Stockham's ordering needs no permutation, and its inner loop is contiguous in every pass.
void Fft::transform_by_factors(Signals& signals) const {
  Signals next(length_, signals.lanes);
  int64_t done = 1;
  for (const int64_t radix : radices_) {
    const int64_t rest = length_ / done / radix, run = done * signals.lanes;
    for (int64_t q = 0; q < rest; ++q) {
      for (int64_t k = 0; k < radix; ++k) {
        const int64_t to = (q * radix + k) * run;
        std::fill_n(&next.real[to], run, 0.0);
        std::fill_n(&next.imaginary[to], run, 0.0);
        for (int64_t j = 0, root = k * q * done; j < radix; ++j) {
          add_scaled(signals, (q + j * rest) * run, roots_[root], next, to, run);
          root += k * rest * done;
          if (root >= length_) root -= length_;
        }
      }
    }
    std::swap(signals, next);
    done *= radix;
  }
}

void Fft::transform_by_chirp(Signals& signals) const {
  Signals padded = multiplied(signals, chirp_, padded_->length_);
  padded_->transform(padded);
  padded = multiplied(padded, filter_, padded_->length_);
  // Exchanging the parts before and after turns the transform into its inverse.
  padded.real.swap(padded.imaginary);
  padded_->transform(padded);
  padded.real.swap(padded.imaginary);
  signals = multiplied(padded, chirp_, length_);
}

}  // namespace tercel
