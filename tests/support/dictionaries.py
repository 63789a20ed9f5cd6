"""Sample synonym entries and dictionary files."""

QUIZ = ["quiz", "test"]
PTO = ["pto", "paid leave"]
ROI = {"from": "roi", "to": ["return on investment"]}


def generate_words(count, prefix="w"):
    return [f"{prefix}{n}" for n in range(count)]


VALID_FILES = [
    [],
    [QUIZ, ROI],
    [{"from": "roi", "to": "return"}],
    [generate_words(50), {"from": "a", "to": generate_words(50)}],
    [["a" * 200, "two\nlines"]],
    {"tenant": None, "version": 3, "publishedAt": "2026-07-16T09:30:00Z", "entries": [QUIZ]},
]
