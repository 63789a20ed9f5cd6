"""Parsing of SSA and TTML subtitles, and decoding of their bytes."""

import io
import random

import pytest

from sightline.content.decoding import decode_text
from sightline.content.formats import parse_content
from sightline.content.passages import UnreadableContent
from sightline.content.subtitles.detection import is_subtitles
from sightline.extraction.subtitles import read_subtitles
from tests.support.stored_formats import build_dialogue, build_substation, build_ttml

SRT = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:03,000 --> 00:00:04,000\n{}\n"


def parse_timed_texts(content):
    return [(cue.text, cue.start, cue.end) for cue in parse_content(content, "captions")]


def test_substation_dialogue_is_read_without_overrides_drawings_or_comments():
    content = build_substation(
        build_dialogue(
            "0:01:39.00", "0:01:41.04", r"{\pos(4,5)}deep, {\i1}low{\i0}\Nrumb{\k9}ling"
        ),
        build_dialogue("0:01:39.00", "0:01:41.04", r"{\blur3}deep, low\Nrumbling"),
        "Comment: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,a note",
        "Not an event",
        build_dialogue("0:00:05", "0:00:06.5", r"{\p1}m 0 0 l 9 9{\c&HFF&} l 0 9{\p0}a\hsign"),
        build_dialogue("0:00:07.00", "0:00:08.00", r"{\an7\p1}m 0 0 l 9 9"),
    )
    assert parse_timed_texts(content) == [("a sign", 5, 6.5), ("deep, low rumbling", 99, 101.04)]


def test_substation_cue_with_a_malformed_time_follows_the_previous_cue():
    content = build_substation(
        build_dialogue("0:00:01.00", "0:00:02.00", "one"),
        build_dialogue("0:0x:03.00", "0:00:04.00", "two, too"),
        build_dialogue("0:00:05.00", "0:00:06.00", "three"),
    )
    assert parse_timed_texts(content) == [("one", 1, 2), ("two, too", 2, 2), ("three", 5, 6)]


def test_substation_with_other_event_fields_is_rejected():
    content = "[Events]\nFormat: Start, End, Text\nDialogue: 0:00:01.00,0:00:02.00,one"
    with pytest.raises(UnreadableContent, match="must have the 10 standard fields"):
        parse_timed_texts(content)


@pytest.mark.parametrize("unit", ["{", "{\\p0", "{}", "{\\p1}{\\p0}"])
def test_text_around_heavily_repeated_overrides_is_preserved(unit):
    text = f"a {unit * 100_000} b"  # Large enough that a quadratic parser would not finish.
    [(text, _, _)] = parse_timed_texts(build_substation(build_dialogue("0:00:01", "0:00:02", text)))
    assert text[0] + text[-1] == "ab"


def test_section_name_in_an_srt_cue_is_text():
    assert parse_timed_texts(SRT.format("[Events]", "b")) == [("[Events]", 1, 2), ("b", 3, 4)]


@pytest.mark.parametrize(
    ("times", "parameters"),
    [
        ('begin="00:01:39.200" end="00:01:41.000"', ""),
        ('begin="0:01:39,2" end="101"', ""),
        ('begin="99.2s" dur="1800ms"', ""),
        ('begin="992000000t" end="1010000000t"', 'ttp:tickRate="10000000"'),
        ('begin="00:01:39:05" end="2525f"', 'ttp:frameRate="25"'),
        ('begin="00:01:39:05" end="2525f"', 'ttp:frameRate="50" ttp:frameRateMultiplier="1 2"'),
    ],
)
def test_ttml_time_expressions(times, parameters):
    assert parse_timed_texts(build_ttml(f"<p {times}>a</p>", parameters)) == [("a", 99.2, 101)]


def test_ttml_times_are_relative_to_their_container():
    content = build_ttml(
        '<div begin="10s" end="15s"><p begin="1s" end="2s">a</p><p begin="3s">b</p></div>'
        '<div begin="20s" timeContainer="seq"><p dur="2s">c</p><p begin="1s" dur="2s">d</p></div>'
        '<p><span begin="30s" end="31s">e</span> <span begin="31s" end="32s">f</span></p>'
        '<p begin="soon" end="never">g</p>'
    )
    assert parse_timed_texts(content) == [
        ("a", 11, 12),
        ("b", 13, 15),
        ("c", 20, 22),
        ("d", 23, 25),
        ("e f", 30, 32),
        ("g", 32, 32),
    ]


def test_ttml_text_is_read_as_displayed():
    content = build_ttml(
        '<p begin="1s" end="2s">un<span tts:fontStyle="italic">usual</span><br/>'
        "R&amp;D\n  &lt;i&gt; Q&A caf&eacute;<metadata>note</metadata><!-- x --> <![CDATA[a&b]]> "
        '<span>東<span tts:ruby="text">とう</span>京</span></p>'
    )
    expected = [("unusual R&D <i> Q&A café a&b 東京", 1, 2)]
    assert parse_timed_texts(content) == expected
    assert parse_timed_texts(content.replace("ns/ttml", "2006/10/ttaf1")) == expected


@pytest.mark.parametrize("paragraphs", ["<p><secret></p>", "<div>" * 100_000], ids=["tag", "depth"])
def test_malformed_ttml_is_rejected_with_its_line_number(paragraphs):
    with pytest.raises(UnreadableContent, match=r"^The TTML is not well-formed XML at line 5\.$"):
        parse_timed_texts("\n" + build_ttml(paragraphs))


def test_mutated_subtitles_are_read_or_rejected():
    rng = random.Random(0)
    files = [
        SRT.format("a", "b"),
        "WEBVTT\n\nNOTE a\n\nSTYLE\n\n" + SRT.format("a", "b"),
        build_substation(build_dialogue("0:00:01.00", "0:00:02.00", "a")),
        build_ttml('<p begin="00:00:01:05" dur="9t">a</p>', 'ttp:frameRate="25" ttp:tickRate="1"'),
    ]
    insertions = [
        "",
        "\n",
        "\n\n",
        " ",
        "0",
        "9" * 5000,
        "-",
        ",",
        ":",
        "&",
        "²",
        "٣",
        "NOTE ",
        "-->",
    ]
    read_count = 0
    for _ in range(2000):
        content = rng.choice(files)
        for _ in range(3):
            index = rng.randrange(len(content))
            content = content[:index] + rng.choice(insertions) + content[index + rng.randrange(3) :]
        try:
            read_count += all(
                0 <= start <= end < 1e22 for _, start, end in parse_timed_texts(content)
            )
        except UnreadableContent:
            continue
    assert read_count > 1000


@pytest.mark.parametrize("text", ["Agenda\n10:30 -> 11:00 lunch", "<html><tt>a</tt>", "[section]"])
def test_other_text_is_not_subtitles(text):
    assert not is_subtitles(text)


@pytest.mark.parametrize(
    ("encodings", "first_cue", "second_cue"),
    [
        ("cp1252", "Le café est déjà fermé.", "Où est la bibliothèque ?"),
        ("cp1252", "Não há informação.", "A aviação é ótima."),
        ("cp1252", "Grüße aus Köln.", "Wir müssen über die Straße."),
        ("cp1252", "We met at the café.", "It’s a naïve plan – really."),
        ("cp1252", "Perché è così?", "Non lo so."),
        ("cp1252", "È lunedì.", "Verrà domani."),
        ("cp1251", "Купил iPhone вчера.", "Это YouTube-канал."),
        ("cp1250", "Dzień dobry, proszę pana.", "Gdzie jest książka? Już idę."),
        ("cp1251 koi8_r", "Привет, как дела?", "Это очень хорошо."),
        ("shift_jis euc_jp", "こんにちは、元気ですか。", "家に帰ります。"),
        ("gbk", "你好，最近怎么样？", "我们回家吧。"),
        ("ascii", "Hello.", "Goodbye."),
    ],
)
def test_common_encodings_are_detected(encodings, first_cue, second_cue):
    unicode_encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
    for encoding in encodings.split() + unicode_encodings:
        text = decode_text(SRT.format(first_cue, second_cue).encode(encoding))
        assert parse_timed_texts(text) == [(first_cue, 1, 2), (second_cue, 3, 4)], encoding


@pytest.mark.parametrize(
    "start",
    ['<meta charset="iso-8859-1">', "BMW ", "ID3 tags ", "MZ ", "\x1b[1m", "a " * 150_000],
    ids=range(6),
)
def test_utf8_is_detected_whatever_it_starts_with(start):
    assert decode_text(f"{start}café".encode()) == f"{start}café"


@pytest.mark.parametrize(
    ("text", "encoding", "is_reported"),
    [("È lunedì.", "cp1252", True), ("È lunedì.", "utf-8", False), ("Déjà. " * 5, "cp1252", False)],
)
def test_encoding_guessed_from_few_letters_is_reported(text, encoding, is_reported):
    warning = read_subtitles(io.BytesIO(SRT.format(text, "").encode(encoding))).warning
    assert ("encoding was guessed" in (warning or "")) == is_reported


def test_binary_data_is_rejected():
    with pytest.raises(UnreadableContent, match="binary data"):
        decode_text(random.Random(0).randbytes(500))
