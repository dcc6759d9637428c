"""Face animation for 3D tools: glTF morph targets, VRM animation and Live Link Face CSV."""

import base64
import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from sagittal import Array, Destination, Format, Options, SagittalError, Track, interpolate_frames

from ..post.blendshapes import BLENDSHAPES
from ..post.visemes import VOWEL_COLUMNS

GLTF_FLOAT = 5126
PLACEHOLDER_TRIANGLE = np.array([[0, 0, 0], [0.01, 0, 0], [0, 0.01, 0]])  # in metres
LIVE_LINK_FRAME_RATE = 60
LIVE_LINK_COLUMNS = """
    EyeBlinkLeft EyeLookDownLeft EyeLookInLeft EyeLookOutLeft EyeLookUpLeft EyeSquintLeft EyeWideLeft
    EyeBlinkRight EyeLookDownRight EyeLookInRight EyeLookOutRight EyeLookUpRight EyeSquintRight EyeWideRight
    JawForward JawRight JawLeft JawOpen MouthClose MouthFunnel MouthPucker MouthRight MouthLeft
    MouthSmileLeft MouthSmileRight MouthFrownLeft MouthFrownRight MouthDimpleLeft MouthDimpleRight
    MouthStretchLeft MouthStretchRight MouthRollLower MouthRollUpper MouthShrugLower MouthShrugUpper
    MouthPressLeft MouthPressRight MouthLowerDownLeft MouthLowerDownRight MouthUpperUpLeft MouthUpperUpRight
    BrowDownLeft BrowDownRight BrowInnerUp BrowOuterUpLeft BrowOuterUpRight CheekPuff CheekSquintLeft CheekSquintRight
    NoseSneerLeft NoseSneerRight TongueOut HeadYaw HeadPitch HeadRoll
    LeftEyeYaw LeftEyePitch LeftEyeRoll RightEyeYaw RightEyePitch RightEyeRoll
""".split()  # noqa: SIM905


def _make_keyframes(track: Track, columns: Sequence[str], post: str) -> tuple[Array, Array]:
    """Return evenly spaced times from 0 and finite weights of `columns`, which the stage `post` adds.

    A last keyframe at rest is appended, because players hold the final pose.
    """
    if not len(track):
        return np.zeros(1), np.zeros((1, len(columns)))
    if not all(column in track for column in columns):
        raise SagittalError(f"the track has no {columns[0]} column; make it with --post {post}")
    track, frame_rate = track.evenly_spaced()
    weights = np.column_stack([track[column] for column in columns])
    weights = np.nan_to_num(interpolate_frames(track.times, track.times, weights, "bridge"))
    return np.arange(len(track) + 1) / frame_rate, np.pad(weights, [(0, 1), (0, 0)])


class _GltfDocument:
    """A glTF 2.0 document with one scene, one buffer and one animation."""

    def __init__(self, name: str, times: Array, nodes: list[dict[str, Any]]) -> None:
        self._buffer = bytearray()
        self._animation: dict[str, Any] = {"name": name, "samplers": [], "channels": []}
        self.fields: dict[str, Any] = {
            "asset": {"version": "2.0", "generator": "Sagittal"},
            "scene": 0,
            "scenes": [{"nodes": list(range(len(nodes)))}],
            "nodes": nodes,
            "animations": [self._animation],
            "accessors": [],
            "bufferViews": [],
        }
        self._times_accessor = self.add_accessor(times)

    def add_accessor(self, array: Array, **view_fields: int) -> int:
        """Store `array`, of shape (count,) or (count, 3), and return its accessor's index."""
        rows, index = array.astype("<f4").reshape(len(array), -1), len(self.fields["accessors"])
        view = {"buffer": 0, "byteOffset": len(self._buffer), "byteLength": rows.nbytes}
        self.fields["bufferViews"].append(view | view_fields)
        self.fields["accessors"].append(
            {
                "bufferView": index,
                "componentType": GLTF_FLOAT,
                "type": "SCALAR" if array.ndim == 1 else "VEC3",
                "count": len(rows),
                "min": rows.min(axis=0).tolist(),
                "max": rows.max(axis=0).tolist(),
            }
        )
        self._buffer += rows.tobytes()
        return index

    def add_channel(self, node: int, path: str, values: Array) -> None:
        samplers = self._animation["samplers"]
        self._animation["channels"].append({"sampler": len(samplers), "target": {"node": node, "path": path}})
        samplers.append({"input": self._times_accessor, "output": self.add_accessor(values)})

    def encode(self, as_text: bool = False) -> bytes:
        """Return a GLB container or, with `as_text`, JSON that embeds the buffer."""
        buffer: dict[str, Any] = {"byteLength": len(self._buffer)}
        if as_text:
            buffer["uri"] = f"data:application/octet-stream;base64,{base64.b64encode(self._buffer).decode()}"
        text = json.dumps(self.fields | {"buffers": [buffer]}).encode()
        if as_text:
            return text
        text += b" " * (-len(text) % 4)
        chunks = b"".join(
            struct.pack("<I4s", len(data), kind) + data for kind, data in ((b"JSON", text), (b"BIN", self._buffer))
        )
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


class Gltf(Format):
    """A glTF animation of ARKit's shapes, as the named morph targets of a placeholder mesh."""

    name = "gltf"
    suffixes = (".glb", ".gltf")
    Options = Options
    posts = ("blendshapes",)

    def write_track(self, to: Destination, track: Track) -> None:
        times, weights = _make_keyframes(track, BLENDSHAPES, *self.posts)
        document = _GltfDocument(to.path.stem, times, [{"name": "Face", "mesh": 0}])
        positions, *targets = (
            {"POSITION": document.add_accessor(vertices, target=34962)}  # ARRAY_BUFFER
            for vertices in (PLACEHOLDER_TRIANGLE, *[np.zeros((3, 3))] * len(BLENDSHAPES))
        )
        primitive = {"attributes": positions, "targets": targets}
        document.fields["meshes"] = [{"primitives": [primitive], "extras": {"targetNames": BLENDSHAPES}}]
        document.add_channel(0, "weights", weights.ravel())
        to.scratch.write_bytes(document.encode(as_text=to.path.suffix.lower() == ".gltf"))


class VrmAnimation(Format):
    """A VRM animation of the five vowel expressions."""

    name = "vrma"
    suffixes = (".vrma",)
    Options = Options
    posts = ("visemes",)

    def write_track(self, to: Destination, track: Track) -> None:
        times, weights = _make_keyframes(track, VOWEL_COLUMNS, *self.posts)
        vowels = [column.removeprefix("vrm_") for column in VOWEL_COLUMNS]
        document = _GltfDocument(to.path.stem, times, [{"name": vowel} for vowel in vowels])
        for node, column in enumerate(weights.T):  # an expression's weight is its node's translation along x
            document.add_channel(node, "translation", np.outer(column, [1, 0, 0]))
        expressions = {"preset": {vowel: {"node": node} for node, vowel in enumerate(vowels)}}
        document.fields["extensions"] = {"VRMC_vrm_animation": {"specVersion": "1.0", "expressions": expressions}}
        document.fields["extensionsUsed"] = list(document.fields["extensions"])
        to.scratch.write_bytes(document.encode())


class LiveLinkFace(Format):
    """ARKit's shapes as the Live Link Face app records them, at 60 frames a second."""

    name = "live-link-face"
    suffixes = (".csv",)
    Options = Options
    posts = ("blendshapes",)

    def write_track(self, to: Destination, track: Track) -> None:
        times, weights = _make_keyframes(track, BLENDSHAPES, *self.posts)
        frame_times = np.arange(np.ceil(times[-1] * LIVE_LINK_FRAME_RATE - 1e-6) + 1) / LIVE_LINK_FRAME_RATE
        rows = np.zeros((len(frame_times), len(LIVE_LINK_COLUMNS)))
        indices = [LIVE_LINK_COLUMNS.index(name[0].upper() + name[1:]) for name in BLENDSHAPES]
        rows[:, indices] = interpolate_frames(frame_times, times, weights)
        with to.scratch.open("w", encoding="utf-8", newline="") as file:
            file.write(",".join(["Timecode", "BlendShapeCount", *LIVE_LINK_COLUMNS]) + "\n")
            for index, row in enumerate(rows):
                seconds, frame = divmod(index, LIVE_LINK_FRAME_RATE)
                timecode = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}:{frame:02}.000"
                file.write(f"{timecode},{len(row)},{','.join(f'{weight:.4f}' for weight in row.tolist())}\n")
