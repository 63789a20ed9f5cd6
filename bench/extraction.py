"""Time the extraction of the files in a directory, in processor seconds, by file extension.

The time includes starting each file's child process. Only a PDF's pages are counted.
"""

import argparse
import resource
import threading
from collections import Counter, defaultdict
from pathlib import Path

import pypdfium2 as pdfium

from sightline import Files, Limits
from sightline.content.passages import UnreadableContent
from sightline.extraction.extractor import Extractor


def get_processor_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_file(extractor, path):
    """Return the counts and the time for `path`. A refused file adds no time."""
    content, start = path.read_bytes(), get_processor_seconds()
    try:
        extractor.extract(content, "file", threading.Event(), Limits().document_characters)
    except UnreadableContent:
        return {"refused": 1}
    seconds = get_processor_seconds() - start
    page_count = len(pdfium.PdfDocument(content)) if path.suffix.lower() == ".pdf" else 0
    return {"read": 1, "pages": page_count, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--no-ocr", action="store_true", help="leave scanned pages unread")
    options = parser.parse_args()
    extractor = Extractor(Files(ocr_languages=()) if options.no_ocr else Files())
    totals = defaultdict(Counter)
    for path in sorted(filter(Path.is_file, options.directory.rglob("*"))):
        totals[path.suffix.lower()].update(measure_file(extractor, path))
    print("| Extension | Read | Refused | Pages | Seconds | Files a second | Pages a second |")
    print("|---" * 7 + "|")
    for extension, total in sorted(totals.items()):
        seconds = total["seconds"]
        rates = [
            f"{total[name] / seconds:.1f}" if total[name] else "" for name in ("read", "pages")
        ]
        cells = [extension, total["read"], total["refused"], total["pages"] or "", f"{seconds:.2f}"]
        print(f"| {' | '.join(map(str, cells + rates))} |")


if __name__ == "__main__":
    main()
