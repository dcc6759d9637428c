import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagittal.tracks.labels import fold_phones, match_phones


@pytest.mark.parametrize(
    ("names", "known", "expected"),
    [
        ("ah AH0 b sp zz", "AH B sil", "AH AH B sil -"),
        ("AH1 B SH", "ah b sh @", "ah b sh"),
        ("ah ah2 ih0", "AH0 AH1 AH2 IH1", "AH1 AH2 IH1"),
        ("S s a E", "s a e", "- s a -"),
        ("s e", "S E a", "- -"),
        ('"a ˈe 2 9', "a e 2 9", "a e 2 9"),
    ],
)
def test_labels_match_in_spite_of_case_and_stress_unless_case_tells_phones_apart(names, known, expected):
    matched = match_phones(names.split(), known.split())
    assert [matched.get(name, "-") for name in names.split()] == expected.split()


def test_one_corpus_gets_one_spelling_of_each_phone():
    assert set(fold_phones(["AH0", "ah", "AH1", "b", "B", "pau"]).values()) == {"AH", "B", "sil"}
    sampa = ["S", "s", "aI", "ai", "E", "e", "@", "2"]
    assert list(fold_phones(sampa).values()) == sampa


@given(st.sets(st.text('aAhHsS012ˈ"', min_size=1, max_size=3)))
def test_a_known_phone_is_always_itself(phones):
    assert match_phones(phones, phones) == {phone: phone for phone in phones}
