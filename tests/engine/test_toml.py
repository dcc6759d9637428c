import pytest

import sagittal
from sagittal import SagittalError
from sagittal_tools.cli import run

INVALID_FILES = {
    "arrays": ("workers = " + "[" * 5000 + "]" * 5000, "nest at most"),
    "inline tables": ("workers = " + "{a = " * 5000 + "1" + "}" * 5000, "nest at most"),
    "dotted keys": ("workers" + ".a" * 100 + " = 1", "nest at most"),
    "long integer": ("workers = " + "9" * 5000, "invalid TOML"),
    "syntax": ("=", "invalid TOML"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_toml_is_a_user_error_for_a_corpus_and_for_a_server(tmp_path, case):
    text, message = INVALID_FILES[case]
    (path := tmp_path / "corpus.toml").write_text(text)
    with pytest.raises(SagittalError, match=message):
        sagittal.Corpus(tmp_path)
    with pytest.raises(SagittalError, match=message):
        run(["serve", "--config", str(path)])


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    (path := tmp_path / "serve.toml").write_bytes("\ufeffa = 'é'\r\n[b]\r\nc = [[1, 2]]\r\n".encode())
    assert sagittal.read_toml(path) == {"a": "é", "b": {"c": [[1, 2]]}}
