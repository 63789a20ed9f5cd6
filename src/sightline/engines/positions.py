"""Extends the positions of `postgres.ranking_columns` to the time and the tiebreak."""

from sightline.engines.protocols import MISSING_TIME

MAX_SUFFIX_LENGTH = 34


def encode_suffix(time: int, tiebreak: int) -> str:
    """Return hexadecimal digits that ascend with `time`, and then with `tiebreak`.

    A position followed by them is unique, and descends in the order of the results.
    """
    return _encode_integer(time) + _encode_integer(tiebreak)


def compute_reverse_position(time: int, tiebreak: int) -> str:
    """Return the position in the order that ascends by `time`, and then by `tiebreak`."""
    return encode_suffix(~time, ~tiebreak)


def _encode_integer(value: int) -> str:
    """Encode the signed 64-bit `value`. Usual keys and times are short, and leave room for more."""
    if value < 0:
        return "1" if value == MISSING_TIME else f"2{value - MISSING_TIME:016x}"
    if value < 2**32:
        return f"3{value:08x}"
    return f"4{value:013x}" if value < 2**52 else f"5{value:016x}"
