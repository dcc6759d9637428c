"""Live acoustic-to-articulatory inversion: speech in; the lips, jaw, tongue and velum out.

model = sagittal.load()
track = model.invert(*sagittal.read_audio("speech.wav"))
"""

from .anatomy.head import HEAD_VIEW, PALATE, POSTURE, Head
from .anatomy.names import plain_name
from .anatomy.sensors import TONGUE, Anatomy, Point, Posture, phone_postures
from .anatomy.tract_variables import tract_variables
from .audio.channel_selection import speech_channel
from .audio.fingerprint import find_copies, fingerprints_in
from .audio.framing import as_floats
from .audio.pcm import ENCODINGS, RawAudio, decode_pcm
from .audio.reader import AUDIO_SUFFIXES, BLOCK_S, AudioFile, read_audio
from .audio.time_stretch import slowed
from .core.atomic_write import discard_unfinished, replacing, restrict_permissions
from .core.constants import FRAME_MS, FRAME_RATE, HOP, SAMPLE_RATE, Array
from .core.csv_cells import as_cell, escape_formula, from_cell
from .core.errors import SagittalError, StageError, require, unknown_name, warnings_about
from .core.input_files import files_by_name, most_unpacked, open_zip, read_text
from .core.options import OptionInfo, Options, Settings, option
from .core.outputs import check_replaceable, identify_outputs, replacing_own
from .core.progress import Progress, quietly
from .core.toml import read_toml
from .corpora.building import (
    add_features,
    add_posts,
    build,
    build_from,
    method_options,
    prepare_training,
    split_settings,
)
from .corpora.config import CONFIG_FILE
from .corpora.corpus import Corpus, Speaker
from .corpora.examples import read_examples, read_training
from .corpora.features import extract, usable_cores, with_features
from .corpora.findings import Finding
from .corpora.lookup import find_utterance
from .corpora.splits import SPLITS
from .corpora.utterance import Utterance
from .graphs.builder import Value
from .graphs.graph import Graph, GraphColumns
from .graphs.session import open_session
from .inference.export import export_onnx
from .inference.lookahead import LookaheadLimit
from .inference.model import DEFAULT_MODEL, Model, identify_model, load, take_settings
from .inference.model_file import Manifest, StageEntry, read_model
from .inference.stage_executor import run_stage
from .inference.stages import open_stage, stage_entry
from .inference.stream_batch import Batch, BatchFrames, Pipeline
from .inference.track_posts import apply_posts
from .measuring.corrections import check_track_file
from .measuring.measure import measure
from .measuring.table import Measurements
from .measuring.tokens import compute_speeds, find_gestures
from .measuring.trajectory import LANDMARKS
from .measuring.transcripts import align_text, align_transcript, find_transcript
from .plugin.chunks import LONGEST_CHUNKED, Chunked, split_lookahead
from .plugin.endpoints import Gap, Notice, Sink, Source
from .plugin.features import Features, UtteranceFeatures
from .plugin.file_selection import find_labels, is_recording, recordings_by_name
from .plugin.format import Destination, Format
from .plugin.graph_stage import GraphStage
from .plugin.hooks import API_VERSION, hookimpl
from .plugin.method import Method, MethodOptions
from .plugin.post import Post
from .plugin.registry import Registry, installed
from .plugin.simple_methods import UtteranceMethod, WindowMethod
from .plugin.sources import Recording, open_sink, open_source
from .plugin.stage import ALL, Lookahead, Parts, Request, Stage, StoredStage
from .plugin.stream import BatchStream, EachFrame, Output, State, Stream, Windowed, as_columns
from .plugin.track_files import (
    find_format,
    format_for,
    format_suffixes,
    is_estimate,
    read_embedded_audio,
    read_labels,
    read_raw,
    read_tiers,
    read_track,
    tracks_by_name,
    write_tiers,
    write_track,
)
from .plugin.training import Example, Training
from .tracks.column_mapping import MILLIMETRES, RawTrack, TrackOptions
from .tracks.frames import Columns, Context, join_columns, windows
from .tracks.head_correction import RESIDUAL_COLUMN, find_references
from .tracks.interpolation import interpolate_frames
from .tracks.labels import (
    ALIGNED,
    GIVEN,
    MODEL_LABELLED,
    SILENCE,
    Label,
    fold_phones,
    get_label_origin,
    ipa,
    is_word_tier,
    match_phones,
    normalize_phone,
    phone_labels,
    phones_by_frame,
    phones_to_ipa,
)
from .tracks.offsets import compute_offsets
from .tracks.preprocessing import at_frames, speech_span
from .tracks.provenance import PROVENANCE_COLUMNS, Provenance, identify_audio
from .tracks.retiming import Retimer, retime
from .tracks.track import ORIGIN_COLUMN, SPREAD_90, Track

__all__ = [
    "ALIGNED",
    "ALL",
    "API_VERSION",
    "AUDIO_SUFFIXES",
    "BLOCK_S",
    "CONFIG_FILE",
    "DEFAULT_MODEL",
    "ENCODINGS",
    "FRAME_MS",
    "FRAME_RATE",
    "GIVEN",
    "HEAD_VIEW",
    "HOP",
    "LANDMARKS",
    "LONGEST_CHUNKED",
    "MILLIMETRES",
    "MODEL_LABELLED",
    "ORIGIN_COLUMN",
    "PALATE",
    "POSTURE",
    "PROVENANCE_COLUMNS",
    "RESIDUAL_COLUMN",
    "SAMPLE_RATE",
    "SILENCE",
    "SPLITS",
    "SPREAD_90",
    "TONGUE",
    "Anatomy",
    "Array",
    "AudioFile",
    "Batch",
    "BatchFrames",
    "BatchStream",
    "Chunked",
    "Columns",
    "Context",
    "Corpus",
    "Destination",
    "EachFrame",
    "Example",
    "Features",
    "Finding",
    "Format",
    "Gap",
    "Graph",
    "GraphColumns",
    "GraphStage",
    "Head",
    "Label",
    "Lookahead",
    "LookaheadLimit",
    "Manifest",
    "Measurements",
    "Method",
    "MethodOptions",
    "Model",
    "Notice",
    "OptionInfo",
    "Options",
    "Output",
    "Parts",
    "Pipeline",
    "Point",
    "Post",
    "Posture",
    "Progress",
    "Provenance",
    "RawAudio",
    "RawTrack",
    "Recording",
    "Registry",
    "Request",
    "Retimer",
    "SagittalError",
    "Settings",
    "Sink",
    "Source",
    "Speaker",
    "Stage",
    "StageEntry",
    "StageError",
    "State",
    "StoredStage",
    "Stream",
    "Track",
    "TrackOptions",
    "Training",
    "Utterance",
    "UtteranceFeatures",
    "UtteranceMethod",
    "Value",
    "WindowMethod",
    "Windowed",
    "add_features",
    "add_posts",
    "align_text",
    "align_transcript",
    "apply_posts",
    "as_cell",
    "as_columns",
    "as_floats",
    "at_frames",
    "build",
    "build_from",
    "check_replaceable",
    "check_track_file",
    "compute_offsets",
    "compute_speeds",
    "decode_pcm",
    "discard_unfinished",
    "escape_formula",
    "export_onnx",
    "extract",
    "files_by_name",
    "find_copies",
    "find_format",
    "find_gestures",
    "find_labels",
    "find_references",
    "find_transcript",
    "find_utterance",
    "fingerprints_in",
    "fold_phones",
    "format_for",
    "format_suffixes",
    "from_cell",
    "get_label_origin",
    "hookimpl",
    "identify_audio",
    "identify_model",
    "identify_outputs",
    "installed",
    "interpolate_frames",
    "ipa",
    "is_estimate",
    "is_recording",
    "is_word_tier",
    "join_columns",
    "load",
    "match_phones",
    "measure",
    "method_options",
    "most_unpacked",
    "normalize_phone",
    "open_session",
    "open_sink",
    "open_source",
    "open_stage",
    "open_zip",
    "option",
    "phone_labels",
    "phone_postures",
    "phones_by_frame",
    "phones_to_ipa",
    "plain_name",
    "prepare_training",
    "quietly",
    "read_audio",
    "read_embedded_audio",
    "read_examples",
    "read_labels",
    "read_model",
    "read_raw",
    "read_text",
    "read_tiers",
    "read_toml",
    "read_track",
    "read_training",
    "recordings_by_name",
    "replacing",
    "replacing_own",
    "require",
    "restrict_permissions",
    "retime",
    "run_stage",
    "slowed",
    "speech_channel",
    "speech_span",
    "split_lookahead",
    "split_settings",
    "stage_entry",
    "take_settings",
    "tracks_by_name",
    "tract_variables",
    "unknown_name",
    "usable_cores",
    "warnings_about",
    "windows",
    "with_features",
    "write_tiers",
    "write_track",
]
