"""Strings, sequences, optionals and control flow."""

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import Body, Tensor, below, data, element, given, op, real, weight

WORDS = [f"{start}{number}" for start in ("Tea", "river", "NORTH", "on") for number in range(250)]


def words(*shape: int) -> Tensor:
    return Tensor(shape, "str", lambda rng: rng.choice(WORDS, shape))


SENTENCES = Tensor((200,), "str", lambda rng: [" ".join(rng.choice(WORDS, 12)) for _ in range(200)])

TEXT = [
    Case(op.StringConcat(words(2000), words(2000))),
    Case(op.StringSplit(SENTENCES, delimiter=" ", outputs=2)),
    Case(
        op.StringNormalizer(
            words(2000), case_change_action="LOWER", stopwords=WORDS[:100], locale="C.UTF-8"
        )
    ),
    Case(op.RegexFullMatch(words(2000), pattern=r"[A-Z][a-z]+\d{2,}")),
    Case(op.Equal(words(2000), words(2000))),
    Case(op.Gather(words(5000).fixed(), below(5000, 2000)), "strings"),
    Case(op.Cast(data("int64", 2000), to=element("str")), "to str"),
    Case(op.Cast(real(2000, dtype="str"), to=element("float32")), "to float32"),
    Case(
        op.TfIdfVectorizer(
            below(1000, 32, 200),
            mode="TF",
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=0,
            pool_int64s=[*range(1000), *range(1000)],  # Each word, and 500 pairs.
            ngram_counts=[0, 1000],
            ngram_indexes=range(1500),
        )
    ),
]

PART = real(1, 128, 256)
LIST = op.SequenceConstruct(*(real(1, 128, 256) for _ in range(8)))

SEQUENCES = [
    Case(LIST),
    Case(op.SequenceEmpty()),
    Case(op.SequenceAt(LIST, given(3))),
    Case(op.SequenceErase(LIST, given(3))),
    Case(op.SequenceInsert(LIST, PART, given(3))),
    Case(op.SequenceLength(LIST)),
    Case(op.SequenceMap(LIST, body=Body([PART], [op.Relu(PART)], like=PART))),
    Case(op.ConcatFromSequence(LIST, axis=1)),
    Case(op.SplitToSequence(real(1, 100, 2048), axis=1, keepdims=0)),
    Case(op.Optional(PART)),
    Case(op.OptionalGetElement(op.Optional(PART))),
    Case(op.OptionalHasElement(op.Optional(PART))),
]

# The parameters of bodies.
TURN, GO_ON, STATE, STEP = given(0), given(True), real(1, 128), real(1, 128)
NEXT = op.Tanh(STATE @ weight(128, 128) + STEP)
ROW = op.Gather(real(100, 1, 128), TURN)

CONTROL = [
    Case(
        op.If(
            given(True), then_branch=Body([], [op.Relu(PART)]), else_branch=Body([], [op.Neg(PART)])
        )
    ),
    Case(
        op.Loop(
            given(100),
            True,
            real(1, 128),
            body=Body(
                [TURN, GO_ON, STATE],
                [op.Identity(GO_ON), op.Tanh(STATE @ weight(128, 128) + ROW), ROW * STATE],
            ),
            outputs=2,
        ),
        "100 turns",
    ),
    Case(
        op.Scan(
            real(1, 128),
            real(100, 1, 128),
            body=Body([STATE, STEP], [NEXT, op.Identity(NEXT)]),
            num_scan_inputs=1,
            outputs=2,
        ),
        "100 turns",
    ),
]

CASES = [*TEXT, *SEQUENCES, *CONTROL]
