import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jmsframework.model.errors import ProtocolError
from jmsframework.model.java_types import Float
from jmsframework.wire.java_text import java_text
from jmsframework.wire.stomp.frames import Frame, FrameParser, Version, encode_frame
from tests.fuzz import stomp as fuzz_target
from tests.wire.test_mutations import mutated

awkward_text = st.text("a :\\ncr\r\n\0é😀")


def parse(*pieces, version=Version.V1_2, limit=2**20, **options):
    parser = FrameParser(limit, **options)
    parser.version = version
    return [frame for piece in pieces for frame in parser.parse(piece)]


@given(
    st.sampled_from([Version.V1_1, Version.V1_2]),
    st.dictionaries(awkward_text.filter(bool), awkward_text),
    st.binary(),
    st.integers(1, 20),
)
def test_frames_survive_any_text_and_any_split(version, headers, body, step):
    frames = [
        Frame("SEND", headers | {"content-length": str(len(body))}, body),
        Frame("SEND", headers, body.replace(b"\0", b"")),
    ]
    data = b"\r\n\n".join(encode_frame(frame, version) for frame in frames)

    assert parse(*(data[at : at + step] for at in range(0, len(data), step)), version=version) == frames


@given(awkward_text)
def test_text_adds_no_header_in_version_1_0_either(text):
    [frame] = parse(encode_frame(Frame("MESSAGE", {"a": text}), Version.V1_0), version=Version.V1_0)

    assert (list(frame.headers), frame.body) == (["a"], b"")


def test_a_frame_as_typed_by_hand_is_read():
    data = b"SEND\r\ndestination: /queue/a \r\npath:C:\\temp\r\npath:second\r\n\r\nhello\0"

    assert parse(data, version=Version.V1_0) == [
        Frame("SEND", {"destination": "/queue/a", "path": "C:\\temp"}, b"hello")
    ]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"SEND\nno colon\n\n\0", "name:value"),
        (b"SEND\na:\xff\n\n\0", "not UTF-8"),
        (b"SEND\ncontent-length:-1\n\n\0", "not a number"),
        (b"SEND\ncontent-length:" + b"9" * 5000 + b"\n\n\0", "not a number"),
        (b"SEND\ncontent-length:1\n\n\xc3\xa9\0", "Count bytes"),
        (b"SEND\ncontent-length:20000\n\n", "maximum frame size"),
        (b"SEND\n\n" + b"a" * 20_000, "maximum frame size"),
        (b"SEND\n" + b"a" * 20_000, "maximum frame size"),
        (b"SEND\na:" + b"a" * 11_000 + b"\n\n\0", "above 10240 bytes"),
        (b"SEND\n" + b"a:b\n" * 1001 + b"\n\0", "more than 1000 headers"),
    ],
    ids=range(10),
)
def test_a_bad_frame_is_refused_as_soon_as_it_shows(data, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        parse(data, limit=20_000, is_server=True)


def test_a_huge_frame_in_small_pieces_is_not_searched_again_for_each():
    # Searching from the start each time would read 800 GB, and so run into the test's time limit.
    pieces = [b"a" * 200] * 90_000

    [frame] = parse(b"SEND\nlong:", *pieces, b"\n\n", *pieces, b"\0", limit=2**26)

    assert len(frame.headers["long"]) == len(frame.body) == 18_000_000


def test_damaged_conversations_are_read_or_refused_with_our_own_error():
    rng, seeds = random.Random(1), fuzz_target.seeds()

    for _ in range(1000):
        fuzz_target.check(mutated(rng.choice(seeds), rng))


def test_a_frames_repr_shows_no_password():
    assert "s3cret" not in repr(Frame("CONNECT", {"passcode": "s3cret"}))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (None, "null"),
        (2.0, "2.0"),
        (1.5e7, "1.5E7"),
        (1e-4, "1.0E-4"),
        (Float(0.10000000149011612), "0.1"),
        (float("-inf"), "-Infinity"),
        (float("nan"), "NaN"),
    ],
)
def test_a_property_is_written_as_java_prints_it(value, text):
    assert java_text(value) == text
