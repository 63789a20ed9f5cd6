"""Reads a PDF with PDFium.

`reader` opens each page with `pages`, reads its `lines`, and joins them in `paragraphs`. `glyphs`
and `vertical` correct PDFium's order and spacing, and `ocr` reads what has no usable text.
"""
