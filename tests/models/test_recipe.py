import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import import_extra, needs, run

import sagittal
from sagittal_models import DEMO_CORPUS, FOLDER

torch = import_extra("torch")

from sagittal_tools.parallel import Workers
from sagittal_tools.recipe import vocoder
from sagittal_tools.recipe.alignment import align_with_scores, decode_phones, pronounce
from sagittal_tools.recipe.clip import Clip
from sagittal_tools.recipe.excerpts import cut_word
from sagittal_tools.recipe.gesture_model import correct_tracks
from sagittal_tools.recipe.gestures import MEASURED_VOWELS, get_posture
from sagittal_tools.recipe.head import CHANNELS, CLOSED_LIPS_MM, MEAN_VOWEL
from sagittal_tools.recipe.losses import OFFSET_DISCOUNT, ArticulationLoss, compute_position_loss
from sagittal_tools.recipe.phones import ARPABET, PHONES, Segment, to_frame_phones
from sagittal_tools.recipe.pipeline import HELD_OUT_SINGER_STRIDE, Recipe
from sagittal_tools.recipe.recordings import SpeechRecording, check_unique_names, find_recordings

SOUND_FONT = Path("/usr/share/sounds/sf2/TimGM6mb.sf2")
SENTENCES = {
    "01": "Bob put my map by the pump",
    "03": "Give the cook a good green cake",
    "05": "Five fish swam past the safe shore",
}
UPPER_LIP, LOWER_LIP, VELUM = map(CHANNELS.index, ("ul_y", "ll_y", "v_y"))


def correct_neutral_tracks(*phones, is_sung=False):
    segments = [Segment(phone, 20 * index, 20) for index, phone in enumerate(phones)]
    return correct_tracks(np.tile(MEAN_VOWEL, (20 * len(phones), 1)), segments, is_sung)


def test_the_table_has_the_measured_vowel_postures():
    for vowel, posture in MEASURED_VOWELS.items():
        np.testing.assert_allclose(get_posture(vowel)[:12], posture, atol=0.5)


def test_the_table_completes_a_closure_and_leaves_english_vowels_to_the_measurement():
    tracks = correct_neutral_tracks("IY", "B", "AA")
    assert tracks[30, UPPER_LIP] - tracks[30, LOWER_LIP] - CLOSED_LIPS_MM < 1
    np.testing.assert_allclose(tracks[[5, 55], :12], [MEAN_VOWEL[:12]] * 2, atol=0.3)


def test_a_sung_vowel_takes_its_posture_from_the_table():
    movement = correct_neutral_tracks("IY", "AA", is_sung=True) - MEAN_VOWEL
    np.testing.assert_allclose(movement[[10, 30], :12], [MEASURED_VOWELS["IY"], MEASURED_VOWELS["AA"]], atol=1)


def test_a_vowel_before_a_nasal_lowers_the_velum():
    assert correct_neutral_tracks("AA", "N")[10, VELUM] < correct_neutral_tracks("AA", "D")[10, VELUM] - 1


@pytest.mark.parametrize(
    ("closed_frames", "is_penalized"), [(slice(0), True), (slice(12, 15), False), (slice(4, 7), True)]
)
def test_a_closure_counts_only_inside_its_phone(closed_frames, is_penalized):
    phones = to_frame_phones([Segment("S", 0, 10), Segment("B", 10, 10), Segment("S", 20, 10)], 30)
    positions = np.tile(np.float32(MEAN_VOWEL), (30, 1))
    positions[closed_frames, LOWER_LIP] = MEAN_VOWEL[UPPER_LIP] - CLOSED_LIPS_MM + 1
    loss = ArticulationLoss(torch.ones(len(CHANNELS)))
    assert (loss.compute_contact_loss(torch.tensor(positions[None]), torch.tensor(phones[None])) > 0) == is_penalized


@pytest.mark.parametrize(("closed_frames", "is_penalized"), [(slice(0), False), (slice(14, 17), True)])
def test_the_lips_must_be_open_in_the_middle_of_another_consonant(closed_frames, is_penalized):
    phones = to_frame_phones([Segment("AA", 0, 10), Segment("S", 10, 10), Segment("AA", 20, 10)], 30)
    positions = np.tile(np.float32(MEAN_VOWEL), (30, 1))
    positions[closed_frames, LOWER_LIP] = MEAN_VOWEL[UPPER_LIP] - CLOSED_LIPS_MM
    loss = ArticulationLoss(torch.ones(len(CHANNELS)))
    assert (loss.compute_contact_loss(torch.tensor(positions[None]), torch.tensor(phones[None])) > 0) == is_penalized


def test_silence_does_not_win_when_speech_is_split_among_phones():
    """Silence is the likeliest single class, with 40% of the frames, and the other 60% are three stops."""
    phones = torch.tensor([PHONES.index(phone) for phone in ("SIL", "SIL", "P", "T", "K")])
    logits = torch.zeros(len(ARPABET), requires_grad=True)
    loss, optimiser = ArticulationLoss(torch.ones(len(CHANNELS))), torch.optim.Adam([logits], 0.05)
    for _ in range(200):
        optimiser.zero_grad()
        loss.compute_phone_loss(logits.expand(1, len(phones), -1), phones[None]).backward()
        optimiser.step()
    assert ARPABET[logits.argmax()] in ("P", "T", "K")


def test_false_speech_costs_more_far_from_speech_than_beside_it():
    phones = torch.tensor(to_frame_phones([Segment("AA", 50, 20)], 70))[None]
    losses = []
    for frame in (10, 48):
        logits = 10 * torch.eye(len(ARPABET))[phones]
        logits[0, frame] = logits[0, -1]
        losses.append(ArticulationLoss(torch.ones(len(CHANNELS))).compute_phone_loss(logits, phones))
    assert losses[0] > 3 * losses[1]


@pytest.mark.parametrize(("phone_frames", "expected_loss"), [(80, 1), (8, 1 - OFFSET_DISCOUNT)])
def test_a_constant_offset_is_discounted_in_running_speech_but_not_in_a_held_vowel(phone_frames, expected_loss):
    phones = 1 + torch.arange(80)[None] // phone_frames
    offset = torch.ones(1, 80, len(CHANNELS))
    assert compute_position_loss(offset, phones).item() == pytest.approx(expected_loss)
    assert compute_position_loss(offset * (-1) ** torch.arange(80)[:, None], phones).item() == pytest.approx(1)


def test_a_foreign_u_is_further_back_than_a():
    tracks = correct_neutral_tracks("a", "u")
    assert tracks[30, CHANNELS.index("td_x")] < tracks[10, CHANNELS.index("td_x")] - 2.5


def test_alignment_finds_the_phones_and_only_the_pauses_that_are_there():
    expected = [("SIL", 4), ("K", 5), ("a", 9), ("M", 3), ("u", 6), ("SIL", 15), ("y", 7)]
    phones = np.repeat([PHONES.index(phone) for phone, _ in expected], [length for _, length in expected])
    scores = 5 * np.eye(len(PHONES))[phones] + np.random.default_rng(0).normal(0, 0.5, (len(phones), len(PHONES)))
    words = [["K", "a"], ["M", "u"], ["y"]]
    assert [(segment.phone, segment.length) for segment in align_with_scores(words, scores)] == expected
    assert align_with_scores(words, scores[:10]) == []


def test_decoding_without_a_transcript_ignores_one_outlying_frame_and_nasal_vowels():
    expected = [("SIL", 10), ("M", 8), ("AO", 40), ("i", 20)]
    phones = np.repeat([PHONES.index(phone) for phone, _ in expected], [length for _, length in expected])
    scores = 10 * np.eye(len(PHONES))[phones] + np.random.default_rng(0).normal(0, 0.5, (len(phones), len(PHONES)))
    scores[30, PHONES.index("N")] = 30
    scores[18:58, PHONES.index("ɔ̃")] = 20
    assert [(segment.phone, segment.length) for segment in decode_phones(scores)] == expected


@needs("espeak-ng")
@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("de", "kühe muh", [["K", "y", "ə"], ["M", "u"]]),
        ("ru", "мы", [["M", "ɨ"]]),
        ("fr", "un pont", [["ɛ̃"], ["P", "ɔ̃"]]),
        ("en-gb", "boat", [["B", "OW", "T"]]),
        ("en-gb", "fire", [["F", "AY", "ə"]]),
        ("en-us", "fire", [["F", "AY", "ER"]]),
    ],
)
def test_each_language_keeps_its_vowels_and_diphthongs(language, text, expected):
    assert pronounce(SpeechRecording(Path(), "", text, language)) == expected


@pytest.mark.parametrize(("stop", "expected_prevoicing"), [("P", {False}), ("B", {False, True})])
def test_a_word_begins_in_silence_and_only_a_voiced_stop_is_prevoiced(stop, expected_prevoicing):
    """The closure has the echo of an earlier sound, then silence, then the burst."""
    tone = 9000 * np.sin(2 * np.pi * 150 * np.arange(30 * 160) / 16000)
    audio = np.repeat([0.5] * 4 + [0] * 4 + [1] * 22, 160) * tone
    clip = Clip.from_phones(audio, to_frame_phones([Segment(stop, 0, 10), Segment("AA", 10, 20)], 30))
    words = [cut_word(clip, np.random.default_rng(seed)) for seed in range(20)]
    closures = [word.audio.reshape(-1, 160)[word.phones == PHONES.index(stop)] for word in words]
    assert {bool(frames[:-2].any()) for frames in closures} == expected_prevoicing


@pytest.mark.parametrize("kind", ["song", "hum", "falsetto", "whisper"])
def test_a_converted_voice_keeps_its_audio_and_targets_in_step(kind):
    segments = [Segment("AA", 5, 20), Segment("M", 25, 12), Segment("IY", 37, 15)]
    clip = Clip.from_phones(np.random.default_rng(0).normal(size=60 * 160), to_frame_phones(segments, 60))
    for seed in range(5):
        converted = getattr(vocoder, f"convert_to_{kind}")(clip, np.random.default_rng(seed))
        assert len(converted.audio) == 160 * len(converted.phones) == 160 * len(converted.tracks)
        assert converted.audio.reshape(-1, 160)[converted.phones > 0].std() > 500


def test_speech_of_no_stated_language_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(16000), 16000)
    (tmp_path / "metadata.csv").write_text("a|Guten Tag\n")
    assert [recording.text for recording in find_recordings([f"de={tmp_path}"])] == ["guten tag"]
    with pytest.raises(sagittal.SagittalError, match="LANGUAGE=DIRECTORY"):
        find_recordings([str(tmp_path)])


def test_only_singing_may_lack_a_transcript_and_names_are_unique(tmp_path):
    for singer in "ab":
        (tmp_path / singer).mkdir()
        soundfile.write(tmp_path / singer / "song.wav", np.zeros(16000), 16000)
    with pytest.raises(sagittal.SagittalError, match="transcripts"):
        find_recordings([f"it={tmp_path}"])
    singing = find_recordings([f"it={tmp_path}"], is_sung=True)
    assert [Path(recording.speaker).name for recording in singing] == ["a", "b"]
    with pytest.raises(sagittal.SagittalError, match="must be unique"):
        check_unique_names(singing)


@pytest.mark.slow
@needs("transformers", "espeak-ng", "fluidsynth")
def test_the_recipe_runs_from_transcripts_and_measurements_to_five_models(tmp_path):
    """The encoder is small and untrained, so that nothing is downloaded."""
    from transformers import WhisperConfig, WhisperModel

    sizes = {"d_model": 72, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    WhisperModel(WhisperConfig(encoder_layers=5, decoder_layers=0, **sizes)).save_pretrained(tmp_path / "encoder")
    for directory, speakers, listing in (("english", ("1", "1272"), "1.trans.txt"), ("dutch", ("a",), "metadata.csv")):
        (tmp_path / directory).mkdir()
        names = {f"{speaker}-1-{number}": number for speaker in speakers for number in SENTENCES}
        for name, number in names.items():
            shutil.copy(DEMO_CORPUS / f"demo{number}.flac", tmp_path / directory / f"{name}.flac")
        (tmp_path / directory / listing).write_text("".join(f"{name} {SENTENCES[n]}\n" for name, n in names.items()))
    corpus = tmp_path / "corpus"
    for speaker, pattern in (("F", "demo0[2468].*"), ("M", "demo1[0-3].*")):
        (corpus / speaker).mkdir(parents=True)
        for path in DEMO_CORPUS.glob(pattern):
            shutil.copy(path, corpus / speaker)
    (corpus / "corpus.toml").write_text('[speakers]\nF = "F"\nM = "M"\n')
    (tmp_path / "instruments/flute").mkdir(parents=True)
    soundfile.write(tmp_path / "instruments/flute/a.wav", np.sin(np.arange(16000) / 5), 16000)
    for index in range(HELD_OUT_SINGER_STRIDE):
        (tmp_path / f"singing/{index}").mkdir(parents=True)
        shutil.copy(DEMO_CORPUS / "demo07.flac", tmp_path / f"singing/{index}/song{index}.flac")

    output = tmp_path / "models"
    inputs = [f"en-us={tmp_path / 'english'}", f"nl={tmp_path / 'dutch'}", "--corpus", corpus, "--start", FOLDER]
    options = ["--encoder", tmp_path / "encoder", "--sound-font", SOUND_FONT, "--instruments", tmp_path / "instruments"]
    run(
        "recipe",
        *inputs,
        *options,
        "--singing",
        f"en-us={tmp_path / 'singing'}",
        "-o",
        output,
        "--share",
        0.0003,
        "--jobs",
        1,
    )

    figures = json.loads((output / "figures.json").read_text())
    assert figures["left-out speakers"].keys() == {"F", "M"}
    assert figures["default"]["called speech"]["singing"] > 0.8
    for name in ("default", "bilstm", "large", "gmem", "codebook"):
        model = sagittal.load(output / f"{name}.model")
        assert model.invert(np.zeros(1600), 16000).extras.keys() == {"level", "speech", "phone", "ipa", "spread"}
        assert len(model.manifest.provenance["also_seen"]) >= 8
        assert figures[name]["English"]["speech detected"] > 0.8

    # No speaker can be left out of a start that has learned from the corpus.
    continued = Recipe(
        speech_sources=[],
        measured_corpus=sagittal.Corpus(corpus),
        output_directory=tmp_path / "next",
        encoder_name="",
        sound_fonts=[],
        instruments_directory=None,
        singing_sources=[],
        unseen_sources=[],
        start_directory=output,
        step_share=0,
        workers=Workers(),
        progress=sagittal.quietly,
    )
    assert continued.cross_validate() == {}
