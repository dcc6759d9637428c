import base64
import csv
import json
import struct
from dataclasses import replace

import numpy as np
import pytest

import sagittal
from sagittal_plugins.post.blendshapes import BLENDSHAPES
from sagittal_plugins.post.visemes import VOWEL_COLUMNS

COLUMNS = (*BLENDSHAPES, *VOWEL_COLUMNS)
TIMES = np.arange(150) / 100
TRACK = sagittal.Track(
    ("ll_y",), TIMES, np.zeros((150, 1)), {name: TIMES / (index + 2) for index, name in enumerate(COLUMNS)}, True
)


def write_and_parse(path, track=TRACK):
    """Return the JSON document, and the flat (times, values) of each animated node."""
    sagittal.write_track(path, track)
    data = path.read_bytes()
    if path.suffix == ".gltf":
        document = json.loads(data)
        buffer = base64.b64decode(document["buffers"][0]["uri"].partition(",")[2])
    else:
        *header, text_length = struct.unpack_from("<4sIII", data)
        assert header == [b"glTF", 2, len(data)]
        document, buffer = json.loads(data[20 : 20 + text_length]), data[28 + text_length :]
    views = [document["bufferViews"][accessor["bufferView"]] for accessor in document["accessors"]]
    arrays = [np.frombuffer(buffer, "<f4", view["byteLength"] // 4, view["byteOffset"]) for view in views]
    (animation,) = document["animations"]
    samplers = {item["target"]["node"]: animation["samplers"][item["sampler"]] for item in animation["channels"]}
    return document, {node: (arrays[item["input"]], arrays[item["output"]]) for node, item in samplers.items()}


@pytest.mark.parametrize("suffix", [".glb", ".gltf"])
def test_gltf_animates_each_named_morph_target_and_ends_at_rest(tmp_path, suffix):
    document, channels = write_and_parse(tmp_path / f"face{suffix}")
    times, weights = channels[0]
    np.testing.assert_allclose(times, [*TIMES, 1.5], atol=1e-6)
    expected = [[*TRACK[name], 0] for name in document["meshes"][0]["extras"]["targetNames"]]
    np.testing.assert_allclose(weights.reshape(151, len(BLENDSHAPES)).T, expected, atol=1e-6)


@pytest.mark.parametrize("vowel", ["aa", "ih", "ou", "ee", "oh"])
def test_vrma_stores_each_vowel_as_a_translation_along_x(tmp_path, vowel):
    document, channels = write_and_parse(tmp_path / "face.vrma")
    node = document["extensions"]["VRMC_vrm_animation"]["expressions"]["preset"][vowel]["node"]
    np.testing.assert_allclose(channels[node][1][::3], [*TRACK[f"vrm_{vowel}"], 0], atol=1e-6)


def test_missing_samples_are_interpolated(tmp_path):
    jaw = np.where((TIMES > 0.5) & (TIMES < 0.7), np.nan, TRACK["jawOpen"])
    _, channels = write_and_parse(tmp_path / "face.glb", replace(TRACK, extras=TRACK.extras | {"jawOpen": jaw}))
    np.testing.assert_allclose(channels[0][1][:: len(BLENDSHAPES)][:-1], TRACK["jawOpen"], atol=1e-6)


def test_live_link_face_has_61_values_at_60_frames_a_second(tmp_path):
    sagittal.write_track(tmp_path / "take.csv", TRACK, "live-link-face")
    rows = list(csv.DictReader((tmp_path / "take.csv").read_text().splitlines()))
    assert (len(rows), len(rows[0])) == (91, 63)
    expected = {"Timecode": "00:00:01:06.000", "BlendShapeCount": "61", "JawOpen": "0.5500", "HeadYaw": "0.0000"}
    assert expected.items() <= rows[66].items()


def test_a_track_without_shapes_names_the_post_stage(tmp_path):
    with pytest.raises(sagittal.SagittalError, match="--post blendshapes"):
        sagittal.write_track(tmp_path / "face.glb", replace(TRACK, extras={}))
