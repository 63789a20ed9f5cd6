"""Opens a PDF and its pages, and prepares each page so that PDFium returns all of its text."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import mode
from typing import IO, Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from sightline.content.passages import UnreadableContent
from sightline.extraction.pdf.text_page import TextPage

_TEXT_ANNOTATIONS = {raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP}
_INVISIBLE_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_COMB_FLAG = 1 << 24
_COMB_MASK = _COMB_FLAG | raw.FPDF_FORMFLAG_TEXT_PASSWORD
# PDFium omits a text object that is narrower than this, in points.
_MIN_OBJECT_WIDTH = 0.01
_ROTATION_SAMPLE_COUNT = 9


@contextmanager
def open_pdf(file: IO[bytes]) -> Iterator[Any]:
    """Yield the PDFium document of `file`. A PDFium error becomes `UnreadableContent`."""
    try:
        with closing(pdfium.PdfDocument(file)) as document:
            # This draws the value of a field that has no stored appearance.
            document.init_forms()
            yield document
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableContent("The PDF is encrypted. Save it without a password.") from None
        raise UnreadableContent("The PDF is damaged.") from None


@contextmanager
def open_page(document: Any, page_number: int) -> Iterator[tuple[Any, TextPage]]:
    """Yield a page and its text, which ends with its visible form fields and annotations."""
    page, annotations = document[page_number - 1], None
    has_text, comb_values = _prepare_annotations(document, page)
    if has_text and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        page = document[page_number - 1]
        annotations = raw.FPDFPage_GetObject(page, raw.FPDFPage_CountObjects(page) - 1)
    with closing(page):
        image_areas = _prepare_objects(page)
        # PDFium would interleave an annotation with a line at the same height.
        offset = page.get_width() + page.get_height()
        raw.FPDFPageObj_Transform(annotations, 1, 0, 0, 1, -offset, -offset)
        text_page = _load_upright_text(page)
        raw.FPDFPageObj_Transform(annotations, 1, 0, 0, 1, offset, offset)
        text_page.has_annotations, text_page.comb_values = bool(annotations), comb_values
        text_page.image_areas = image_areas
        yield page, text_page


def _prepare_annotations(document: Any, page: Any) -> tuple[bool, list[str]]:
    """Return whether an annotation of `page` may show text, and the values of its comb fields.

    Those fields are then hidden, since each of their characters would be read as a word.
    """
    has_text, comb_values = False, []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if raw.FPDFAnnot_GetSubtype(annotation) in _TEXT_ANNOTATIONS:
            has_text = True
            if _is_visible_comb_field(document.formenv, annotation):
                comb_values.append(_get_field_value(document.formenv, annotation))
                raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(annotation)
    return has_text, list(filter(None, comb_values))


def _is_visible_comb_field(form: Any, annotation: Any) -> bool:
    return bool(
        raw.FPDFAnnot_GetFormFieldType(form, annotation) == raw.FPDF_FORMFIELD_TEXTFIELD
        and raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & _COMB_MASK == _COMB_FLAG
        and not raw.FPDFAnnot_GetFlags(annotation) & _INVISIBLE_FLAGS
    )


def _get_field_value(form: Any, annotation: Any) -> str:
    size = raw.FPDFAnnot_GetFormFieldValue(form, annotation, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    raw.FPDFAnnot_GetFormFieldValue(form, annotation, buffer, size)
    return bytes(buffer).decode("utf-16-le", "ignore").rstrip("\0")


def iter_page_objects(page: Any) -> Iterator[tuple[Any, int, float]]:
    """Yield each object of `page`, its type, and the factor by which its forms scale its area."""
    return _iter_objects(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject, 1)


def _compute_area_scale(page_object: Any) -> float:
    """Return the factor by which `page_object` scales an area. An image is a unit square."""
    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(page_object, matrix)
    return float(abs(matrix.a * matrix.d - matrix.b * matrix.c))


def _iter_objects(
    container: Any, count_objects: Any, get_object: Any, scale: float
) -> Iterator[tuple[Any, int, float]]:
    for index in range(count_objects(container)):
        page_object = get_object(container, index)
        if (object_type := raw.FPDFPageObj_GetType(page_object)) == raw.FPDF_PAGEOBJ_FORM:
            form_scale = scale * _compute_area_scale(page_object)
            yield from _iter_objects(
                page_object, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject, form_scale
            )
        else:
            yield page_object, object_type, scale


def _prepare_objects(page: Any) -> list[float]:
    """Give a width to the empty text of `page`, and return its images' areas in square points.

    Text is empty if its font is neither embedded nor installed, as is usual for Chinese and
    Japanese on a server. Stroked text is as wide as its pen.
    """
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    image_areas = []
    for page_object, object_type, scale in iter_page_objects(page):
        if object_type == raw.FPDF_PAGEOBJ_IMAGE:
            image_areas.append(scale * _compute_area_scale(page_object))
        elif object_type == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFPageObj_GetBounds(page_object, left, bottom, right, top)
            if right.value - left.value < _MIN_OBJECT_WIDTH and not raw.FPDFFont_GetIsEmbedded(
                raw.FPDFTextObj_GetFont(page_object)
            ):
                render_mode = raw.FPDFTextObj_GetTextRenderMode(page_object)
                raw.FPDFTextObj_SetTextRenderMode(page_object, raw.FPDF_TEXTRENDERMODE_STROKE)
                raw.FPDFPageObj_SetStrokeWidth(page_object, 1)
                raw.FPDFPageObj_Transform(page_object, 1, 0, 0, 1, 0, 0)  # recomputes the bounds
                raw.FPDFTextObj_SetTextRenderMode(page_object, render_mode)
    return image_areas


def _load_upright_text(page: Any) -> TextPage:
    """Return the text of `page`. PDFium orders a line from the left of the rotated page."""
    text_page, rotation = TextPage(page.get_textpage()), page.get_rotation()
    step = len(text_page.text) // _ROTATION_SAMPLE_COUNT + 1
    axes = [
        text_page.get_axis_and_size(index)[0]
        for index in range(0, len(text_page.text), step)
        if not text_page.text[index].isspace()
    ]
    angles = [round(math.atan2(axis.sin, axis.cos) / (math.pi / 2)) % 4 * 90 for axis in axes]
    if angles and mode(angles) != rotation:
        page.set_rotation(mode(angles))
        text_page = TextPage(page.get_textpage())
        page.set_rotation(rotation)
    return text_page
