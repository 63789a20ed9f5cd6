"""The characters of a PDF page and their positions, from PDFium."""

import ctypes
import math
from functools import partial
from typing import Any, NamedTuple

import pypdfium2.raw as raw

# A pattern for a character of a script that has no spaces between words.
UNSPACED_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}、。，ー「」（）]"

_MAX_CODE_POINT = 0x10FFFF


class Line(NamedTuple):
    text: str
    width: float
    baseline: float  # decreases in reading order
    font_size: float


class Box(NamedTuple):
    x: float  # of the center
    y: float
    width: float
    height: float


class Axis(NamedTuple):
    """The unit vector of a baseline, which lets rotated text be measured like upright text."""

    cos: float
    sin: float

    def project(self, x: float, y: float) -> tuple[float, float]:
        """Return the coordinates of a point along the baseline, and across it."""
        return x * self.cos + y * self.sin, y * self.cos - x * self.sin

    def project_box(self, box: Box) -> tuple[float, float]:
        """Return the start and the end of `box` along the baseline."""
        center, _ = self.project(box.x, box.y)
        radius = (abs(box.width * self.cos) + abs(box.height * self.sin)) / 2
        return center - radius, center + radius


class TextPage:
    """Wraps a pypdfium2 text page. Each `index` is an offset in `text`."""

    def __init__(self, text_page: Any) -> None:
        self._text_page = text_page  # owns the handle
        self._handle = text_page.raw
        get_code_point = partial(raw.FPDFText_GetUnicode, self._handle)
        code_points = list(map(get_code_point, range(text_page.count_chars())))
        if max(code_points, default=0) > _MAX_CODE_POINT:
            code_points = [min(code_point, _MAX_CODE_POINT) for code_point in code_points]
        self.text = "".join(map(chr, code_points))
        self.has_annotations = False  # whether `text` ends with theirs
        self.image_areas: list[float] = []  # of the page's images, in square points
        self.comb_values: list[str] = []  # of the form fields that have a cell for each character

    def list_unmapped(self, step: int = 1) -> list[int]:
        """Return the indexes, among every `step`, at which `text` has a font's own code."""
        is_unmapped = partial(raw.FPDFText_HasUnicodeMapError, self._handle)
        return list(filter(is_unmapped, range(0, len(self.text), step)))

    def is_generated(self, index: int) -> bool:
        """Return whether PDFium inferred the whitespace at `index` from the layout."""
        return not self.get_object(index) or raw.FPDFText_IsGenerated(self._handle, index) == 1

    def get_object(self, index: int) -> Any:
        """Return the handle of the text object that draws `index`. It may be null."""
        return raw.FPDFText_GetTextObject(self._handle, index)

    def get_origin(self, index: int) -> tuple[float, float]:
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(self._handle, index, x, y)
        return x.value, y.value

    def get_box(self, index: int) -> Box:
        """Return the box that includes the glyph's advance and the font's height."""
        rectangle = raw.FS_RECTF()
        raw.FPDFText_GetLooseCharBox(self._handle, index, rectangle)
        return _to_box(rectangle.left, rectangle.right, rectangle.bottom, rectangle.top)

    def get_outline_box(self, index: int) -> Box:
        """Return the bounding box of the glyph's outline."""
        edges = [ctypes.c_double() for _ in range(4)]
        raw.FPDFText_GetCharBox(self._handle, index, *edges)
        return _to_box(*(edge.value for edge in edges))

    def get_axis_and_size(self, index: int) -> tuple[Axis, float]:
        """Return the baseline's direction and the font size, in the page's coordinates."""
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._handle, index, matrix)
        size = raw.FPDFText_GetFontSize(self._handle, index) * math.hypot(matrix.c, matrix.d)
        angle = math.atan2(matrix.b, matrix.a) + (math.pi if size < 0 else 0)
        return Axis(math.cos(angle), math.sin(angle)), abs(size) or 1


def _to_box(left: float, right: float, bottom: float, top: float) -> Box:
    return Box((left + right) / 2, (bottom + top) / 2, right - left, top - bottom)
