"""Fourier transforms, windows and filter banks."""

import numpy as np
import pytest
from nn_support import expect, expect_error, normal
from support import run_reference

EXACT = {"rtol": 1e-10, "atol": 1e-10}


def parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 61, 67, 400, 1009, 2 * 509])
@pytest.mark.parametrize("given", [40, None])
def test_dft(length, given):
    x = normal(np.random.default_rng(0), 3, given or length, 7, 2, dtype=np.float64)
    z, rest = x[..., 0] + 1j * x[..., 1], [np.array(length), np.array(1)]
    expect("DFT", [x, *rest], parts(np.fft.fft(z, length, 1)), **EXACT)
    expect("DFT", [x, *rest], parts(np.fft.ifft(z, length, 1)), inverse=1, **EXACT)
    expect("DFT", [x[..., :1].copy(), *rest], parts(np.fft.rfft(z.real, length, 1)), onesided=1, **EXACT)
    expect("DFT", [x, *rest], np.fft.irfft(z, length, 1)[..., None], onesided=1, inverse=1, **EXACT)


@pytest.mark.parametrize("components", [1, 2])
def test_stft(components):
    rng = np.random.default_rng(0)
    x, window = normal(rng, 2, 100, components), normal(rng, 12)
    z = x @ np.array([1, 1j])[:components]
    frames = np.lib.stride_tricks.sliding_window_view(z, 12, axis=1)[:, ::5]
    expect(
        "STFT", [x, np.array(5), window], parts(np.fft.fft(frames * window)).astype(np.float32), onesided=0
    )
    half = parts(np.fft.fft(frames))[:, :, :7].astype(np.float32)
    expect("STFT", [x, np.array(5), None, np.array(12)], half)


@pytest.mark.parametrize("size", [0, 1, 2, 9])
def test_symmetric_windows(size):
    for op, window in {
        "HannWindow": np.hanning,
        "BlackmanWindow": np.blackman,
        "HammingWindow": np.hamming,
    }.items():
        expect(op, [np.array(size)], window(size), periodic=0, output_datatype=11, opset=29)


@pytest.mark.parametrize(("filters", "length", "low", "high"), [(80, 400, 0, 8000), (13, 512, 300, 3400)])
def test_mel_weights(filters, length, low, high):
    inputs = [np.array(filters), np.array(length), np.array(16000), np.float32(low), np.float32(high)]
    expect("MelWeightMatrix", [np.asarray(value) for value in inputs], run_reference)


def test_bad_signals():
    x = np.zeros((1, 8, 1), np.float32)
    expect_error("at least 1", "DFT", [x, np.array(0)])
    expect_error("cannot be transformed", "DFT", [x, None, np.array(-1)])
    expect_error("real", "DFT", [np.zeros((1, 8, 3), np.float32)])
    expect_error("at least 1", "STFT", [x, np.array(0), None, np.array(4)])
    expect_error("do not fit", "STFT", [x, np.array(1), None, np.array(40)])
    edges = [np.array(0, np.float32), np.array(9e4, np.float32)]
    expect_error(
        "outside the spectrum", "MelWeightMatrix", [np.array(8), np.array(16), np.array(8000), *edges]
    )
