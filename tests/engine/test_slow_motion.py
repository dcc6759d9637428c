import numpy as np
import pytest

import sagittal


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("speed", [1, 0.75, 0.5, 0.25])
def test_slowed_sound_keeps_its_pitch_and_each_syllable_its_place(rate, speed):
    times, peaks = np.arange(4 * rate) / rate, np.arange(0.3, 3.8, 0.413)
    voice = sum(np.sin(2 * np.pi * 120 * harmonic * times) / harmonic for harmonic in range(1, 6))
    sound = 0.3 * voice * sum(np.exp(-(((times - peak) / 0.03) ** 2)) for peak in peaks)
    sound += np.random.default_rng(0).normal(0, 0.002, len(sound))
    slow = np.concatenate(list(sagittal.slowed(np.array_split(sound, 37), rate, speed)))
    assert len(slow) == round(len(sound) / speed)
    assert np.abs(np.fft.rfft(slow)).argmax() * rate / len(slow) == pytest.approx(120, abs=3)
    output_times = np.arange(len(slow)) / rate
    for expected_time in peaks / speed:
        near = abs(output_times - expected_time) < 0.2 / speed
        assert np.average(output_times[near], weights=slow[near] ** 2) == pytest.approx(expected_time, abs=0.035)


def test_a_speed_out_of_range_is_refused():
    with pytest.raises(sagittal.SagittalError, match=r"from 0\.1 to 2"):
        sagittal.slowed([], 16000, 0)
