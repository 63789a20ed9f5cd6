"""The SQL form of `source_text.compute_text_hash`."""

from collections.abc import Iterable

_SEPARATOR = "decode('00', 'hex')"


def build_text_digest_sql(values: Iterable[str | None]) -> str:
    """Return SQL for the SHA-256 whose first 8 bytes are the hash of the expressions `values`.

    None stands for a column that the surface lacks, which is hashed as an empty text.
    """
    operands = []
    for value in values:
        if value is not None:
            operands.append(f"convert_to(coalesce({value}, ''), 'UTF8')")
        operands.append(_SEPARATOR)
    return f"sha256({' || '.join(operands[:-1])})"
