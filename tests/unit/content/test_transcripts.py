"""Parsing of SRT and WebVTT captions, and of JSON segments."""

import json
import random

import pytest

from sightline.content.formats import parse_content
from sightline.content.passages import Passage, UnreadableContent

SRT = """\
1
00:00:10,000 --> 00:00:13,000
now open
the billing

2
00:00:13,000 --> 00:00:15,250
settings page

3
00:00:16,000 --> 00:00:17,000
42
"""
TEAMS = """\
WEBVTT

0f8fad5b-d9cb-469f-a165-70867728950e/7-0
00:00:01.000 --> 00:00:02.000
<v Host>now open
the billing</v>

0f8fad5b-d9cb-469f-a165-70867728950e/7-1
00:00:02.000 --> 00:00:03.000
<v Host>settings page</v>

0f8fad5b-d9cb-469f-a165-70867728950e/9-0
00:00:03.000 --> 00:00:04.000
<v.loud R&amp;D>Done.</v> <v Host>Good.</v>
"""
YOUTUBE = (
    "WEBVTT\nKind: captions\nLanguage: en\n\n"
    "00:00:00.000 --> 00:00:01.990 align:start position:0%\n \nsay<00:00:00.500><c> it</c>\n\n"
    "00:00:01.990 --> 00:00:02.000 align:start position:0%\nsay it\n \n\n"
    "00:00:02.000 --> 00:00:03.990 align:start position:0%\nsay it\nagain\n\n"
    "00:00:03.990 --> 00:00:04.000 align:start position:0%\nagain\n \n\n"
    "00:00:04.000 --> 00:00:05.990 align:start position:0%\nagain\nagain\n\n"
    "00:00:05.990 --> 00:00:06.000 align:start position:0%\nagain\n \n"
)


def parse_caption_texts(content):
    return [passage.text for passage in parse_content(content, "captions")]


def build_srt(*texts):
    return "".join(
        f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{text}\n\n"
        for n, text in enumerate(texts)
    )


def test_each_cue_is_a_passage():
    assert parse_content(SRT, "captions") == [
        Passage("now open the billing", start=10, end=13),
        Passage("settings page", start=13, end=15.25),
        Passage("42", start=16, end=17),
    ]


@pytest.mark.parametrize("clean", [SRT, TEAMS, YOUTUBE], ids=["srt", "teams", "youtube"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \n"),
        ("\n", "\n\t"),
        ("\n", "\r\r\n"),
        ("\n\n", "\n"),
        ("\n\n", "\n\n\n\n"),
        (" \n", "\n"),
        (" --> ", "->"),
        (",000", ".0"),
        (".000", ",000"),
        ("00:00:", "0:00:"),
        ("00:00:", "00:"),
    ],
)
def test_format_variations_parse_like_the_standard_file(clean, old, new):
    assert parse_content("\ufeff\n" + clean.replace(old, new), "captions") == parse_content(
        clean, "captions"
    )


def test_hours_are_optional_and_cues_are_sorted():
    vtt = "WEBVTT\n\n01:02:05.500 --> 01:02:05.000\nlate\n\n02:05.500 --> 02:06.000\nearly"
    assert parse_content(vtt, "captions") == [
        Passage("early", start=125.5, end=126),
        Passage("late", start=3725.5, end=3725.5),
    ]


def test_sbv_format_is_parsed():
    assert parse_caption_texts("0:00:01.000,0:00:02.000\n7\n\n0:00:02.000,0:00:03.000\nb") == [
        "7",
        "b",
    ]


def test_headers_styles_and_notes_are_skipped():
    vtt = (
        "WEBVTT - a title\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nREGION\nid:top\n\n"
        "NOTE a --> b\nmore\n\nintro\n00:01.000 --> 00:02.000 region:top\nNOTE this\n\n"
        "NOTE later\n\nSTYLE\n::cue { color: blue }\n\n00:02.000 --> 00:03.000\n\n"
        "00:03.000 --> 00:04.000\n \nNOTE THAT\n\nNOTE the end"
    )
    assert parse_caption_texts(vtt) == ["NOTE this", "NOTE THAT"]
    assert parse_caption_texts("WEBVTT") == []


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('{\\an8}<i>un</i><font color="red">usual</font><br><c.a.b>day</c>', "unusual day"),
        ("R&amp;D &lt;i&gt;&nbsp;&#233; ?a=1&region=2", "R&D <i> é ?a=1&region=2"),
        ("<s> and <pad>, a < b > c, 10^{-5}", "<s> and <pad>, a < b > c, 10^{-5}"),
        ("File --> Save\n1 --> 2", "File --> Save 1 --> 2"),
        ("1:30.5, 1:45.2 were the laps", "1:30.5, 1:45.2 were the laps"),
        ("\nafter a blank\n\nand another", "after a blank and another"),
        ("打开\n设置，\n然后\nclick\nセーブ\nする", "打开设置，然后 click セーブする"),
        ("설정\n열기", "설정 열기"),
        ("<ruby>東<rt>とう</rt></ruby>京", "東京"),
    ],
)
def test_cue_text_is_normalized(header, source, expected):
    assert parse_caption_texts(header + build_srt(source, "next")) == [expected, "next"]


def test_text_between_a_blank_line_and_the_next_timing_is_preserved():
    assert parse_caption_texts(
        "WEBVTT\n\n00:01.0 --> 00:02.0\n\none\n00:02.0 --> 00:03.0\ntwo"
    ) == ["one", "two"]


def test_voice_tag_names_the_speaker_on_change():
    assert parse_caption_texts(TEAMS) == [
        "Host: now open the billing",
        "settings page",
        "R&D: Done. Host: Good.",
    ]


@pytest.mark.parametrize("colon", [": ", "："])
def test_name_prefix_is_preserved_on_speaker_change(colon):
    zoom = build_srt(
        "Host: open\nthis: the billing", "Host: settings", "Guest 2: Done", "Host: Good"
    )
    expected = ["Host: open this: the billing", "settings", "Guest 2: Done", "Host: Good"]
    assert parse_caption_texts(zoom.replace(": ", colon)) == [
        text.replace(": ", colon) for text in expected
    ]


def test_colon_in_a_sentence_is_not_a_speaker_prefix():
    texts = ["Tip: save", "Tip: save often", "and then", "go on", "to the end"]
    assert parse_caption_texts(build_srt(*texts)) == texts


def test_rolling_line_appears_once_with_its_first_timestamp():
    assert [(passage.text, passage.start) for passage in parse_content(YOUTUBE, "captions")] == [
        ("say it", 0),
        ("again", 2),
        ("again", 4),
    ]


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_roll_up_captions_are_deduplicated(rows):
    rng = random.Random(rows)
    for _ in range(30):
        lines = rng.choices(["yes", "no", "well"], k=12)
        captions = ["\n".join(lines[max(0, n - rows) : n]) for n in range(1, 13)]
        assert parse_caption_texts(build_srt(*captions)) == lines


@pytest.mark.parametrize("texts", [["No."] * 4, ["row\nrow"], ["a\nb", "b\nc", "d", "e"]])
def test_repeated_speech_is_preserved(texts):
    assert parse_caption_texts(build_srt(*texts)) == [text.replace("\n", " ") for text in texts]


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
@pytest.mark.parametrize(
    ("timing", "start", "end"),
    [
        ("00:00:14 --> 00:00:15", 14, 15),
        ("00:14 --> 00:15", 14, 15),
        ("0:0:14,5-->0:0:15,04 X1:40 X2:600", 14.5, 15.04),
        ("00:00:14:500 --> 00:00:15:250", 14.5, 15.25),
        ("00:00:14.5000000 -- > 00:00:15.2500000", 14.5, 15.25),
        ("00: 00: 14,500 -> 00: 00: 15,250", 14.5, 15.25),
        ("00：00：14，500 --> 00：00：15，250", 14.5, 15.25),
        ("00:00:14,500 00:00:15,250", 14.5, 15.25),
        ("00:00:14,500 - 00:00:15,250", 14.5, 15.25),
        ("2 00:00:14,500 --> 00:00:15,250", 14.5, 15.25),
        ("00:00:14,500 --> 00:00:75,250", 14.5, 75.25),
        ("00:00:14,500 -->", 14.5, 14.5),
        ("00:00:14,500 --> 00:00:1x,250", 14.5, 14.5),
        # A cue with no valid start follows the previous one.
        ("00:00:1x,000 --> 00:00:15,250", 13, 15.25),
        ("O0:00:14,000 --> 00:00:15,250", 13, 15.25),
        ("--> 00:00:15,250", 13, 15.25),
    ],
)
def test_lax_or_malformed_timing_keeps_every_cue(header, timing, start, end):
    content = header + SRT.replace("00:00:13,000 --> 00:00:15,250", timing)
    assert parse_content(content, "captions") == [
        Passage("now open the billing", start=10, end=13),
        Passage("settings page", start=start, end=end),
        Passage("42", start=16, end=17),
    ]


def test_negative_time_is_zero():
    content = "-00:00:01,000 --> 00:00:02,000\nearly"
    assert parse_content(content, "captions") == [Passage("early", start=0, end=2)]


@pytest.mark.parametrize("text", ["more words", "Host: more"])
def test_text_on_a_timing_line_is_preserved(text):
    content = SRT.replace("00:00:15,250", f"00:00:15,250 {text}")
    assert parse_caption_texts(content)[1] == f"{text} settings page"


def test_text_before_the_first_cue_is_a_cue_at_time_zero():
    assert parse_content(f"A title\n\n{SRT}", "captions")[:2] == [
        Passage("A title", start=0, end=0),
        Passage("now open the billing", start=10, end=13),
    ]


@pytest.mark.parametrize("times", ["00:01:02 00:01:04", "00:01:02.000,00:01:04.000"])
def test_times_in_a_note_are_not_a_cue(times):
    vtt = f"WEBVTT\n\nNOTE cut\n{times}\nof the intro\n\n00:05.000 --> 00:06.000\nspeech"
    assert parse_content(vtt, "captions") == [Passage("speech", start=5, end=6)]


@pytest.mark.parametrize("content", ["secret", "WEBVTT\n\nsecret", "7", "10:30 -> 11:00 secret"])
def test_text_with_no_cue_is_rejected(content):
    with pytest.raises(UnreadableContent, match="no line has a cue's start and end") as raised:
        parse_caption_texts(content)
    assert "secret" not in str(raised.value)


def test_deleted_or_inserted_line_preserves_the_other_words():
    rng = random.Random(0)
    for _ in range(500):
        lines = (
            rng.choice(["", "WEBVTT\n\n"]) + build_srt(*(f"w{n}a\nw{n}b" for n in range(5)))
        ).split("\n")
        for _ in range(3):
            index = rng.randrange(len(lines))
            lines[index : index + rng.randrange(2)] = rng.choice([[], [""]])
        words = " ".join(parse_caption_texts("\n".join(lines))).split()
        assert [word for word in words if word[0] == "w"] == [
            word for word in lines if word[:1] == "w"
        ], lines


def test_segments_parse_as_a_list_or_as_whisper_output():
    segments = [
        {"id": 1, "start": 2.5, "end": 4, "text": " two\nlines <b>", "avg_logprob": float("nan")},
        {"start": 4, "end": 5, "text": " "},
        {"start": 0, "end": 2.5, "text": "打开\n设置"},
    ]
    expected = [Passage("打开设置", start=0, end=2.5), Passage("two lines <b>", start=2.5, end=4)]
    assert parse_content(json.dumps(segments), "segments") == expected
    assert (
        parse_content("\ufeff" + json.dumps({"text": "x", "segments": segments}), "segments")
        == expected
    )
    assert parse_content("[]", "segments") == []


@pytest.mark.parametrize("key", ["start", "end"])
@pytest.mark.parametrize(
    "value", ["NaN", "Infinity", "-1", "1e999", "9" * 400, "3600000", '"1"', "true", "null", "[1]"]
)
def test_invalid_time_is_rejected_with_its_segment_number(key, value):
    valid = '{"start": 1, "end": 1, "text": "a"}'
    invalid = valid.replace(f'"{key}": 1', f'"{key}": {value}')
    with pytest.raises(UnreadableContent, match=f'^Segment 2: "{key}" must be a number of seconds'):
        parse_content(f"[{valid}, {invalid}]", "segments")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('[\n{"text": secret}]', "JSON: expected value at line 2 column 10"),
        ("[" * 100_000, "JSON: recursion limit exceeded at line 1"),
        ('["\\ud800 secret"]', "JSON: .* at line 1"),
        ('{"text": "secret"}', "must be a list"),
        ('"secret"', "must be a list"),
        ('["secret"]', "Segment 1 must be an object"),
        ('[{"start": 0, "text": "secret"}]', 'Segment 1 has no "end"'),
        ('[{"start": 0, "end": 1, "text": ["secret"]}]', 'Segment 1: "text" must be a string'),
    ],
    ids=range(8),
)
def test_invalid_segments_are_rejected_with_the_cause(content, reason):
    with pytest.raises(UnreadableContent, match=reason) as raised:
        parse_content(content, "segments")
    assert "secret" not in str(raised.value)
