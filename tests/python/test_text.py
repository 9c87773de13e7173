"""The operators on strings, against Python's own methods and regular expressions."""

import collections
import itertools
import random
import re
import unicodedata

import numpy as np
import pytest

import ferrule
from single_node import Node, i64


def strings(values):
    return np.array(values, object)


def run(operator, *inputs, **attributes):
    return [y.tolist() for y in Node(operator, *inputs, **attributes).run("dynamic")]


def words(alphabet, longest):
    return ["".join(x) for n in range(longest + 1) for x in itertools.product(alphabet, repeat=n)]


def matches(pattern, texts):
    return run("RegexFullMatch", strings(texts), pattern=pattern)[0]


def test_concatenation_broadcasts():
    actual = run("StringConcat", strings([["a"], ["é\0"]]), strings(["", "x", "語"]))
    assert actual == [[["a", "ax", "a語"], ["é\0", "é\0x", "é\0語"]]]


@pytest.mark.parametrize("delimiter", [None, "a", "a "])
@pytest.mark.parametrize("maxsplit", [-1, 0, 1, 2])
def test_splitting_is_that_of_python_but_for_blank_ends(delimiter, maxsplit):
    texts = words("aé \t", 4)
    attributes = {"delimiter": delimiter, "maxsplit": maxsplit}
    parts, counts = run("StringSplit", strings(texts), outputs=(1, 1), **attributes)
    stripped = [text if delimiter else text.strip() for text in texts]
    expected = [text.split(delimiter, maxsplit) if text else [] for text in stripped]
    assert counts == [len(x) for x in expected]
    assert parts == [x + [""] * (max(counts) - len(x)) for x in expected]


@pytest.mark.parametrize(("action", "change"), [("LOWER", str.lower), ("UPPER", str.upper)])
def test_case_changes_are_those_of_unicode(action, change):
    letters = [chr(c) for c in [*range(0xD800), *range(0xE000, 0x20000), 0x10FFFF]]
    actual = run("StringNormalizer", strings(letters), case_change_action=action)[0]
    has_later_letters = int(unicodedata.unidata_version.split(".")[0]) > 15
    for letter, changed in zip(letters, actual, strict=True):
        is_known = changed != letter if has_later_letters else unicodedata.category(letter) != "Cn"
        if len(change(letter)) == 1 and is_known:
            assert changed == change(letter)


def test_stop_words_are_whole_strings_in_any_case():
    x = strings([["ÉTÉ", "ΟΔΟΣ", "", "été là", "Ete"]])
    assert run("StringNormalizer", x, stopwords=["été", "οδος"]) == [[["", "été là", "Ete"]]]


def random_pattern(choose, depth):
    if depth == 0:
        return choose(["a", "a", "B", "é", ".", "[^a]", "[a-cé]", r"\w", r"\S", r"[\W]", r"\n"])
    left, right = random_pattern(choose, depth - 1), random_pattern(choose, choose(range(depth)))
    repeat = choose(["*", "+", "?", "*?", "{2}", "{0}", "{1,3}", "{0,2}", "{2,}"])
    edge = choose([r"\b", "^", r"\A", "(?m:^)", "(?m:$)"])
    forms = [f"{left}{right}", f"{left}|{right}", f"({left}|){right}", f"{left}{edge}{right}"]
    return choose([*forms, f"(?:{left}){repeat}", f"({left}){repeat}{right}", f"(?is:{left})"])


def test_random_patterns_match_as_in_python():
    texts, choose = words("abé\n", 4), random.Random(1).choice
    for _ in range(400):
        pattern = random_pattern(choose, 3)
        expected = [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts]
        assert matches(pattern, texts) == expected, pattern


@pytest.mark.parametrize(
    ("pattern", "match", "other"),
    [
        ("", "", "a"),
        (r"a$\n?", "a", "a\n"),
        (r"a\z", "a", "az"),
        (r".\B.", "ab", "a-"),
        (r"[[:alpha:][:^ascii:]]+", "aZ語", "a1"),
        (r"[]a-]+", "]-a", "b"),
        (r"\Qa.*\E+", "a.**", "ab"),
        (r"\x41\x{1F600}\101\0\.", "A😀A\0.", "A😀A\0x"),
        (r"a{,2}{x", "a{,2}{x", "aa{x"),
        (r"(?i)é(?-i)a", "Éa", "ÉA"),
        (r"(?i)[^\x{3C3}]", "a", "ς"),
        (r"((?i)a)a", "Aa", "AA"),
        (r"(?P<one>\d)(?<two>\D)", "1x", "11"),
        pytest.param("(a*)*(a|aa)+b", "a" * 100_000 + "b", "a" * 100_000, id="no backtracking"),
        pytest.param("(" * 1000 + "a" + ")" * 1000, "a", "b", id="no recursion"),
    ],
)
def test_the_syntax_of_re2(pattern, match, other):
    assert matches(pattern, [match, other]) == [True, False]


@pytest.mark.parametrize(
    "pattern",
    [
        "(",
        ")",
        "[a",
        "[b-a]",
        "*",
        "a**",
        "a{2,1}",
        "a{1001}",
        "\\",
        r"(a)\1",
        "(?=a)",
        r"\x{110000}",
        "[[:no:]]",
        b"\xff",
        b"\xc0\x80",
        b"\xe2\x82",
    ],
)
def test_bad_patterns_are_refused(pattern):
    with pytest.raises(ferrule.Error, match=r"pattern.* at (character|byte) \d"):
        matches(pattern, ["a"])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("RegexFullMatch", strings(["a"]), pattern=r"\pL"), r"\\p is not supported"),
        (Node("RegexFullMatch", strings(["a"]), pattern="(a{1000}){1000}"), "instructions"),
        (Node("RegexFullMatch", strings(["a"]), pattern="(" * 5000), "nested"),
        (Node("StringConcat", strings(["a"]), i64([1])), "expected strings, got int64"),
        (Node("StringNormalizer", strings([["a"], ["b"]])), r"expected \[1, \?\]"),
        (
            Node("StringNormalizer", strings(["a"]), case_change_action="UPPER", locale="tr_TR"),
            "tr_TR",
        ),
    ],
)
def test_bad_input_is_refused(node, message):
    with pytest.raises(ferrule.Error, match=message):
        node.run("dynamic")


GRAMS = ["b", "a", "ab", "ba", "aa", "abc", "aab"]
POOL = {
    "pool_strings": list("".join(GRAMS)),
    "ngram_counts": [0, 2, 8],
    "ngram_indexes": [6, 5, 4, 3, 2, 1, 0],
    "weights": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0],
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 0,
}


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skip"), [(1, 3, 2), (2, 2, 0), (1, 1, 2**31 - 1)])
def test_n_grams_are_counted_and_weighted_by_their_place_in_the_pool(mode, shortest, longest, skip):
    def expected(text):
        counts = collections.Counter(
            text[start::step][:n]
            for n in range(shortest, longest + 1)
            for step in range(1, skip + 2 if n > 1 else 2)
            for start in range(len(text) - step * (n - 1))
        )
        found = np.array([counts[gram] for gram in GRAMS])
        weighted = (found > 0 if mode == "IDF" else found) * (
            1 if mode == "TF" else np.arange(1, 8)
        )
        return weighted[::-1].tolist()

    texts = ["aabcabxab", "xxxxxxxxx", "abaabbcca"]
    lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skip}
    x = strings([list(text) for text in texts])
    assert run("TfIdfVectorizer", x, **POOL | lengths | {"mode": mode})[0] == [
        *map(expected, texts)
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ngram_counts": [0, 99]}, "rising positions"),
        ({"ngram_counts": [0, 1]}, "2-grams have 13 elements"),
        ({"ngram_counts": [0]}, "are equal"),
        ({"ngram_indexes": [0]}, "each of 7 n-grams"),
        ({"ngram_indexes": [-1] * 7}, "ngram_indexes"),
        ({"min_gram_length": 4}, "max_gram_length"),
    ],
)
def test_a_bad_pool_is_refused(change, message):
    with pytest.raises(ferrule.Error, match=message):
        run("TfIdfVectorizer", strings(["a"]), **POOL | change)
