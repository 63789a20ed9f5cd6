"""Reads Word, PowerPoint, Excel, OpenDocument and EPUB files with anydoc.

`package` checks the archive, and applies the edits of `ooxml` and `opendocument` to its XML, so
that anydoc reads what a viewer shows. Those two also collect the text that anydoc cannot read.
`reader` converts anydoc's document to blocks, and `epub` reports the chapters that it lacks.
"""
