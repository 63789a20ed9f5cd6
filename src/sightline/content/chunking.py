"""Splits long content at three granularities.

A *chunk* is the unit of context: `within` returns one result for each. A *window* is a few
sentences, and has one vector. A *sentence* is the target of a citation.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from sightline.analysis.tokenizer import is_unspaced
from sightline.content.passages import Passage

_TEXT_CHUNK_TOKENS = range(350, 650)
_SPEECH_CHUNK_TOKENS = range(450, 700)
_SPEECH_OVERLAP_TOKENS = range(80, 120)
_WINDOW_TOKENS = 60
_MIN_BLOCK_TOKENS = 32
_SENTENCE_TOKENS = 40
# The pauses in speech that end a sentence and a section.
_SENTENCE_PAUSE_SECONDS, _SECTION_PAUSE_SECONDS = 3, 20
_BYTES_PER_TOKEN = 4.5

_SENTENCE_END = re.compile(r"""[.!?…؟।]["'”’»)]?\s++|[。！？]["”）」]?\s*+|\n\s*+""")
_SPACE = re.compile(r"\s+")

Span = tuple[int, int]  # a half-open range of indexes


class Window(NamedTuple):
    """A half-open range of sentence indexes, and the chunk in which it starts."""

    first_sentence: int
    end_sentence: int
    chunk_index: int


def estimate_tokens(text: str) -> float:
    """Estimate the token count without a tokenizer, so that boundaries do not depend on a model."""
    return len(text.encode()) / _BYTES_PER_TOKEN


class PassageText:
    """The `text` from `offset` of a document, and the offsets at which its `passages` start."""

    def __init__(
        self, text: str, passages: Sequence[Passage], passage_starts: list[int], offset: int = 0
    ) -> None:
        self.text = text
        self.passages = passages
        self.passage_starts = passage_starts
        self._offset = offset

    def get_text(self, start: int, end: int) -> str:
        """Return the document's characters from `start` to `end`."""
        return self.text[start - self._offset : end - self._offset]

    def get_passage_at(self, offset: int) -> Passage:
        """Return the passage that contains the document's character at `offset`."""
        return self.passages[bisect_right(self.passage_starts, offset) - 1]

    def build_model_input(self, start: int, end: int, context: Sequence[str]) -> str:
        """Return `context` and the headings at `start`, then the text from `start` to `end`."""
        section = self.get_passage_at(start).headings[-2:]
        prefix = " > ".join(dict.fromkeys(part[:200] for part in (*context, *section)))
        text = self.get_text(start, end).strip()
        return f"{prefix}\n{text}" if prefix and prefix != text else text


class ChunkedText(PassageText):
    """The joined `text` of `passages`, with its chunks and windows as ranges of sentences."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        texts = _append_separators(passages)
        super().__init__("".join(texts), passages, [0, *accumulate(map(len, texts))])
        # The start of each sentence in `text`, then the length of `text`.
        self.sentence_offsets = [0]
        self.chunks: list[Span] = []
        self.windows: list[Window] = []
        self._cumulative_tokens = [0.0]
        for first, end in _split_sections(passages):
            if passages[first].start is None:
                self._add_text_section(first, end)
            else:
                self._add_speech_section(first, end)

    def build_embedding_inputs(self, context: Sequence[str]) -> list[str]:
        """Return the text to embed for each window."""
        offsets = self.sentence_offsets
        return [
            self.build_model_input(offsets[first], offsets[end], context)
            for first, end, _ in self.windows
        ]

    def _add_text_section(self, first: int, end: int) -> None:
        """Add the written passages from `first` to `end`.

        A window crosses only the end of a very short paragraph, so an edit changes only the vectors
        of its own paragraph.
        """
        blocks: list[Span] = []
        for start, stop in pairwise(self.passage_starts[first : end + 1]):
            first_sentence = len(self.sentence_offsets) - 1
            self._add_sentences(start, stop, ())
            if blocks and self._count_tokens(*blocks[-1]) < _MIN_BLOCK_TOKENS:
                first_sentence = blocks.pop()[0]
            blocks.append((first_sentence, len(self.sentence_offsets) - 1))
        parts = [
            part
            for block in blocks
            for part in self._split_evenly(*block, _TEXT_CHUNK_TOKENS, range(0))
        ]
        for index, (start, stop) in enumerate(parts):
            if index and self._count_tokens(self.chunks[-1][0], stop) <= _TEXT_CHUNK_TOKENS.stop:
                self.chunks[-1] = self.chunks[-1][0], stop
            else:
                self.chunks.append((start, stop))
            self.windows += (
                Window(*window, len(self.chunks) - 1) for window in self._iter_windows(start, stop)
            )

    def _add_speech_section(self, first: int, end: int) -> None:
        """Add the timed passages from `first` to `end`, as overlapping chunks."""
        first_sentence = len(self.sentence_offsets) - 1
        starts = self.passage_starts
        pauses = [
            index
            for index in range(first + 1, end)
            if _measure_pause_before(self.passages, index) >= _SENTENCE_PAUSE_SECONDS
        ]
        for run_start, run_end in pairwise([first, *pauses, end]):
            self._add_sentences(starts[run_start], starts[run_end], starts[run_start + 1 : run_end])
        end_sentence = len(self.sentence_offsets) - 1
        chunks = list(
            self._split_evenly(
                first_sentence, end_sentence, _SPEECH_CHUNK_TOKENS, _SPEECH_OVERLAP_TOKENS
            )
        )
        chunk_starts = [start for start, _ in chunks]
        for start, stop in self._iter_windows(first_sentence, end_sentence):
            chunk_index = len(self.chunks) + bisect_right(chunk_starts, start) - 1
            self.windows.append(Window(start, stop, chunk_index))
        self.chunks += chunks

    def _add_sentences(self, start: int, end: int, cue_offsets: Sequence[int]) -> None:
        """Split `text[start:end]` into sentences, and record their offsets and token counts."""
        text, offsets, totals = self.text, self.sentence_offsets, self._cumulative_tokens
        ends = [match.end() for match in _SENTENCE_END.finditer(text, start, end - 1)]
        for stop in (*ends, end):
            token_count = estimate_tokens(text[offsets[-1] : stop])
            if token_count > _SENTENCE_TOKENS:
                for offset in self._split_long_sentence(offsets[-1], stop, cue_offsets):
                    totals.append(totals[-1] + estimate_tokens(text[offsets[-1] : offset]))
                    offsets.append(offset)
                token_count = estimate_tokens(text[offsets[-1] : stop])
            totals.append(totals[-1] + token_count)
            offsets.append(stop)

    def _split_long_sentence(self, start: int, end: int, cue_offsets: Sequence[int]) -> list[int]:
        """Return split offsets for an overlong sentence, such as unpunctuated speech.

        Each is at a nearby cue boundary if there is one, and otherwise at a space.
        """
        part_count = int(estimate_tokens(self.text[start:end]) / _SENTENCE_TOKENS + 0.5)
        breaks = []
        for part_index in range(1, part_count):
            ideal_offset, max_shift = (
                start + (end - start) * part_index // part_count,
                (end - start) // part_count // 2,
            )
            cue_index = bisect_right(cue_offsets, ideal_offset - max_shift)
            if cue_index < len(cue_offsets) and cue_offsets[cue_index] < ideal_offset + max_shift:
                breaks.append(cue_offsets[cue_index])
            else:
                space = _SPACE.search(self.text, ideal_offset, ideal_offset + max_shift)
                breaks.append(space.end() if space else ideal_offset)
        return breaks

    def _count_tokens(self, first: int, end: int) -> float:
        """Return the estimated tokens in the sentences from `first` to `end`."""
        return self._cumulative_tokens[end] - self._cumulative_tokens[first]

    def _find_end_within(self, first: int, max_tokens: float, end: int) -> int:
        """Return the end of the longest run from `first` within `max_tokens`: at least one
        sentence.
        """
        totals = self._cumulative_tokens
        last_fitting = bisect_right(totals, totals[first] + max_tokens) - 1
        return max(first + 1, min(end, last_fitting))

    def _split_evenly(
        self, first: int, end: int, token_range: range, overlap: range
    ) -> Iterator[Span]:
        """Yield sentence ranges of similar size within `token_range`, so that the last is not
        tiny.
        """
        max_stride = token_range.stop - overlap.stop
        while (remaining_tokens := self._count_tokens(first, end) - overlap.stop) > max_stride:
            part_count = -(-remaining_tokens // max_stride)
            even_tokens = remaining_tokens / part_count + overlap.stop
            min_tokens = token_range.start + _SENTENCE_TOKENS
            target_tokens = min(token_range.stop, max(min_tokens, even_tokens))
            yield first, (stop := self._find_end_within(first, target_tokens, end))
            overlap_start = self._cumulative_tokens[stop] - overlap.stop
            first = (
                max(first + 1, bisect_right(self._cumulative_tokens, overlap_start))
                if overlap
                else stop
            )
            if self._count_tokens(first, stop) < overlap.start:
                first -= 1
        yield first, end

    def _iter_windows(self, first: int, end: int) -> Iterator[Span]:
        """Yield the sentence range of each window. Each overlaps the next by about half."""
        covered_end = first
        while covered_end < end:
            if (stop := self._find_end_within(first, _WINDOW_TOKENS, end)) > covered_end:
                yield first, (covered_end := stop)
            first = min(covered_end, self._find_end_within(first, _WINDOW_TOKENS / 2, end))


def join_passages(passages: Sequence[Passage]) -> str:
    """Return the same string as `ChunkedText(passages).text`, without chunking it."""
    return "".join(_append_separators(passages))


def _append_separators(passages: Sequence[Passage]) -> list[str]:
    separated_texts = [
        previous.text + _choose_separator(previous, following)
        for previous, following in pairwise(passages)
    ]
    return separated_texts + [passage.text for passage in passages[-1:]]


def _choose_separator(previous: Passage, following: Passage) -> str:
    """Return the text between two passages. Cues get no line break, so a phrase can span them."""
    if previous.start is None or following.start is None:
        return "\n"
    return "" if is_unspaced(previous.text[-1]) and is_unspaced(following.text[0]) else " "


def _measure_pause_before(passages: Sequence[Passage], index: int) -> float:
    """Return the seconds of silence before `passages[index]`."""
    return (passages[index].start or 0) - (passages[index - 1].end or 0)


def _split_sections(passages: Sequence[Passage]) -> Iterator[Span]:
    """Return the ranges of `passages` that no chunk crosses. A heading joins what follows it."""

    def is_section_start(index: int) -> bool:
        previous, current = passages[index - 1], passages[index]
        if current.start is not None and previous.start is not None:
            return _measure_pause_before(passages, index) >= _SECTION_PAUSE_SECONDS
        has_new_context = current.is_heading or (current.headings, current.page) != (
            previous.headings,
            previous.page,
        )
        return (current.start is None) != (previous.start is None) or (
            has_new_context and not previous.is_heading
        )

    starts = [index for index in range(len(passages)) if index == 0 or is_section_start(index)]
    return pairwise([*starts, len(passages)])
