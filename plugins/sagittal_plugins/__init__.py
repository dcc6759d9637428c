"""The built-in plugins. They register through the same hooks as third-party plugins."""

import sagittal

from .features.encoder import Encoder
from .features.learned import Learned
from .features.mel import SPECTRAL_BANDS, LevelledMel, LogMel, Mfcc, MfPlp
from .formats.animation import Gltf, LiveLinkFace, VrmAnimation
from .formats.arrays import Matrix, Npz
from .formats.articulographs import Carstens, Microbeam, NdiWave
from .formats.emu import EmuAnnotation, Ssff
from .formats.est import EstTrack, Mocha
from .formats.french_corpora import By2014, Pb2007
from .formats.labels import Lab
from .formats.mview import Mview
from .formats.praat import PraatWav
from .formats.rhubarb import RhubarbJson, RhubarbTsv
from .formats.table import Csv, Tsv
from .formats.textgrid import TextGrid
from .linear import Linear
from .memory.methods import CMem, Codebook, GMem
from .networks.critical import load_critical_table, make_critical_mask
from .networks.methods import BiLstm, Lstm
from .networks.onnx_method import Onnx
from .post.blend import Blend
from .post.blendshapes import Blendshapes
from .post.derived import Tract
from .post.phones import Phones
from .post.pitch import Pitch
from .post.plausible import Plausible
from .post.smooth import Smooth
from .post.speech import Speech
from .post.spread import Spread
from .post.visemes import Visemes
from .post.voice import Voice
from .sinks.lsl import Lsl
from .sinks.osc import Osc
from .sinks.recorder import Recorder
from .sinks.vmc import Vmc
from .sources.devices import list_devices
from .sources.microphone import Microphone
from .sources.pipe import StandardInput

__all__ = [
    "SPECTRAL_BANDS",
    "Encoder",
    "Learned",
    "LevelledMel",
    "Linear",
    "Spread",
    "list_devices",
    "load_critical_table",
    "make_critical_mask",
]


@sagittal.hookimpl
def sagittal_features() -> list[type[sagittal.Features]]:
    return [Mfcc, MfPlp, LogMel, LevelledMel, Learned, Encoder]


@sagittal.hookimpl
def sagittal_methods() -> list[type[sagittal.Method]]:
    return [GMem, CMem, Codebook, Lstm, BiLstm, Linear, Onnx]


@sagittal.hookimpl
def sagittal_posts() -> list[type[sagittal.Post]]:
    return [Smooth, Blend, Spread, Speech, Voice, Plausible, Phones, Pitch, Tract, Blendshapes, Visemes]


@sagittal.hookimpl
def sagittal_defaults() -> dict[str, str]:
    # A search is the strictest test of features, since a rounding difference can change its best path.
    return {
        "features": Mfcc.name,
        "post": Spread.name,
        "speech-post": Speech.name,
        "voice-post": Voice.name,
        "any-voice-post": Blend.name,
        "phones-post": Phones.name,
        "testing-method": Codebook.name,
    }


@sagittal.hookimpl
def sagittal_sources() -> list[type[sagittal.Source]]:
    return [sagittal.Recording, Microphone, StandardInput]


@sagittal.hookimpl
def sagittal_sinks() -> list[type[sagittal.Sink]]:
    return [Osc, Vmc, Lsl, Recorder]


@sagittal.hookimpl
def sagittal_formats() -> list[type[sagittal.Format]]:
    return [
        Ssff,
        Csv,
        NdiWave,
        Tsv,
        Npz,
        Mocha,
        EstTrack,
        Carstens,
        Microbeam,
        Pb2007,
        By2014,
        Lab,
        TextGrid,
        EmuAnnotation,
        Mview,
        Matrix,
        PraatWav,
        RhubarbJson,
        RhubarbTsv,
        Gltf,
        VrmAnimation,
        LiveLinkFace,
    ]
