"""Random music: MIDI rendered by FluidSynth, and melodies arranged from the recorded notes of real instruments."""

import struct
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import signal

from sagittal import SAMPLE_RATE, Array, read_audio

from .programs import run_program

PIECE_S, PHRASE_S = 6, 4
NOTE_FADE = SAMPLE_RATE // 20
BODY_RESPONSE_S = (0.003, 0.04)
TICKS_PER_SECOND = 100
PIANOS, GUITARS = tuple(range(8)), tuple(range(24, 32))
STRINGS_AND_WINDS = (40, 41, 42, 68, 71, 73)
"""Violin, viola, cello, oboe, clarinet and flute."""
VOICES = (52, 53, 54, 85, 91, 94, 121)
DEFAULT_PROGRAMS = (*(PIANOS + GUITARS) * 7, *(program for program in range(128) if program not in VOICES))
SCALE = np.array([12 * octave + step for octave in range(-3, 4) for step in (0, 2, 4, 5, 7, 9, 11)])
DRUM_CHANNEL, HAND_CLAP = 9, 39
NOTE_OFF, NOTE_ON, CONTROL, PROGRAM, ALL_SOUND_OFF = 0x80, 0x90, 0xB0, 0xC0, 120

Event = tuple[float, bytes]


def render_midi(
    sound_font: Path, piece_count: int, seed: int, programs: tuple[int, ...] = DEFAULT_PROGRAMS
) -> list[Array]:
    """Return `piece_count` pieces of 16 kHz audio. With the default `programs`, some have drums or only claps."""
    rng, events = np.random.default_rng(seed), []
    for index in range(piece_count):
        beat, key = rng.uniform(0.13, 0.8), int(rng.integers(54, 66))
        has_drums = programs == DEFAULT_PROGRAMS and rng.random() < 0.3
        piece_events = _compose_drums(rng, beat) if has_drums else []
        for channel in range(rng.choice([0, 1, 2, 3] if has_drums else [1, 1, 1, 2, 3])):
            piece_events += _compose_part(rng, channel, int(rng.choice(programs)), beat, key)
        piece_events += [(PIECE_S - 0.02, bytes([CONTROL | channel, ALL_SOUND_OFF, 0])) for channel in range(16)]
        events += [(index * PIECE_S + min(time, PIECE_S - 0.02), message) for time, message in piece_events]
    with TemporaryDirectory() as directory:
        midi_path, wav_path = Path(directory, "score.mid"), Path(directory, "sound.wav")
        midi_path.write_bytes(_encode_midi(events))
        run_program(
            "fluidsynth", "-niq", "-R0", "-C0", "-g0.5", "-r", SAMPLE_RATE, "-F", wav_path, sound_font, midi_path
        )
        audio = read_audio(wav_path)[0].mean(axis=1)
    return np.split(np.resize(audio, piece_count * PIECE_S * SAMPLE_RATE), piece_count)


def _make_note(channel: int, pitch: int, velocity: int, start: float, stop: float) -> list[Event]:
    return [(start, bytes([NOTE_ON | channel, pitch, velocity])), (stop, bytes([NOTE_OFF | channel, pitch, 0]))]


def _compose_part(rng: np.random.Generator, channel: int, program: int, beat: float, key: int) -> list[Event]:
    """Return the events of a melody, or of chords that may be strummed."""
    events = [(0.0, bytes([PROGRAM | channel, program]))]
    time, degree = rng.uniform(0.02, 0.5), int(rng.integers(12, 30))
    voices, strum, sustain = rng.choice([1, 1, 2, 3, 5]), rng.choice([0, 0.02]), rng.choice([0.6, 0.95, 0.95, 2.5])
    while time < PIECE_S - 0.3:
        length, degree = beat * rng.choice([1, 1, 1, 2, 4]), int(np.clip(degree + rng.integers(-4, 5), 8, 34))
        for voice in range(voices):
            pitch, velocity = key + SCALE[degree + 2 * voice - voices // 2], int(rng.integers(50, 120))
            events += _make_note(
                channel, pitch, velocity, time + voice * strum, time + voice * strum + sustain * length
            )
        time += length
    return events


def _compose_drums(rng: np.random.Generator, beat: float) -> list[Event]:
    kit = [HAND_CLAP] if rng.random() < 0.3 else rng.integers(35, 78, 4)
    times = np.arange(0.1, PIECE_S - 0.3, beat)
    return [
        event
        for time in times
        for event in _make_note(DRUM_CHANNEL, rng.choice(kit), int(rng.integers(60, 127)), time, time + 0.1)
    ]


def _encode_midi(events: list[Event]) -> bytes:
    """Return a MIDI file with one track, at the default tempo of two beats a second."""
    track, tick = bytearray(), 0
    for time, message in sorted(events, key=lambda event: event[0]):
        delta = round(time * TICKS_PER_SECOND) - tick
        track += bytes([0x80 | delta >> 7, delta & 0x7F]) + message
        tick += delta
    track += b"\0\xff\x2f\0"
    return struct.pack(">4sIHHH4sI", b"MThd", 6, 0, 1, TICKS_PER_SECOND // 2, b"MTrk", len(track)) + track


def arrange_notes(notes: Sequence[Array], rng: np.random.Generator) -> Array:
    """Return a melody of one instrument's recorded `notes`, each transposed and some with vibrato.

    Half of the melodies stay in one register, as a played phrase does, and half get another body's resonances.
    """
    audio = np.zeros(PHRASE_S * SAMPLE_RATE, np.float32)
    start = int(rng.uniform(0, 0.3) * SAMPLE_RATE)
    beat, vibrato_depth, is_legato = rng.uniform(0.15, 1.2), rng.choice([0, 0, 0.01, 0.025]), rng.random() < 0.5
    if rng.random() < 0.5:
        notes = [notes[int(rng.integers(len(notes)))]]
    while start < len(audio) - NOTE_FADE:
        note = notes[int(rng.integers(len(notes)))]
        times = np.arange(min(int(beat * rng.choice([1, 1, 2, 3]) * SAMPLE_RATE), len(audio) - start)) / SAMPLE_RATE
        rates = 2 ** (rng.uniform(-4, 4) / 12) * (1 + vibrato_depth * np.sin(2 * np.pi * rng.uniform(5, 7) * times))
        positions = np.cumsum(rates) + is_legato * rng.uniform(0, 0.25) * len(note)  # legato skips the attack
        positions = positions[positions < len(note)]
        ramp = np.arange(len(positions)) / NOTE_FADE
        envelope = np.minimum(np.minimum(ramp if is_legato else 1, ramp[::-1]), 1) * rng.uniform(0.4, 1)
        audio[start : start + len(positions)] += envelope * np.interp(positions, np.arange(len(note)), note)
        start += max(len(positions) - NOTE_FADE, NOTE_FADE)
    return _add_resonances(audio, rng) if rng.random() < 0.5 else audio


def _add_resonances(audio: Array, rng: np.random.Generator) -> Array:
    """Filter `audio` by a random spectral tilt and a few milliseconds of decaying noise, which has jagged peaks."""
    length = int(rng.uniform(*BODY_RESPONSE_S) * SAMPLE_RATE)
    response = rng.standard_normal(length) * np.exp(-5 * np.arange(length) / length)
    response = signal.lfilter([1, -rng.uniform(0, 0.9)], 1, response)
    return np.asarray(signal.fftconvolve(audio, response / np.linalg.norm(response))[: len(audio)], np.float32)
