"""The features against Kaldi's implementation."""

import numpy as np
import pytest
from scipy.linalg import solve_toeplitz
from support import needs

import sagittal

pytestmark = needs("kaldi_native_fbank")


def extract_features(name, audio):
    return sagittal.extract(name, audio, 16000).values


def extract_kaldi_features(kind, audio, bands, **settings):
    import kaldi_native_fbank as knf

    options = getattr(knf, f"{kind}Options")()
    options.frame_opts.dither, options.frame_opts.window_type = 0, "hamming"
    options.mel_opts.num_bins, options.mel_opts.low_freq = bands, 0
    for key, value in settings.items():
        setattr(options, key, value)
    computer = getattr(knf, f"Online{kind}")(options)
    computer.accept_waveform(16000, np.pad(audio, (200, 199)).tolist())
    return np.array([computer.get_frame(frame) for frame in range(computer.num_frames_ready)])


@pytest.fixture
def audio(speech):
    return speech * 100  # well above both implementations' floors


def test_log_mel(audio):
    np.testing.assert_allclose(
        extract_features("log-mel", audio), extract_kaldi_features("Fbank", audio, 40), atol=5e-3
    )


def test_mfcc(audio):
    np.testing.assert_allclose(
        extract_features("mfcc", audio),
        np.roll(extract_kaldi_features("Mfcc", audio, 26, cepstral_lifter=0), -1, 1),
        atol=5e-3,
    )


@pytest.mark.slow
def test_mf_plp_from_kaldis_bands_by_another_route(audio):
    centres = 700 * ((1 + 8000 / 700) ** (np.arange(1, 27) / 27) - 1)
    loudness = (centres**2 / (centres**2 + 1.6e5)) ** 2 * (centres**2 + 1.44e6) / (centres**2 + 9.61e6)
    for cepstra, bands in zip(
        extract_features("mf-plp", audio), np.exp(extract_kaldi_features("Fbank", audio, 26)), strict=True
    ):
        lags = np.fft.irfft(np.pad((bands * loudness) ** 0.33, 1, "edge"))
        all_pole = 1 / np.fft.rfft([1, *-solve_toeplitz(lags[:12], lags[1:13])], 4096)
        np.testing.assert_allclose(cepstra[:12], 2 * np.fft.irfft(np.log(np.abs(all_pole)))[1:13], atol=2e-3)


def test_levelled_mel_ignores_gain(audio):
    np.testing.assert_allclose(
        extract_features("levelled-mel", audio / 30)[30:], extract_features("levelled-mel", audio)[30:], atol=0.02
    )
