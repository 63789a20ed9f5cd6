"""Matching cases for what people type and paste: spacing, codes, wildcards, links, tags and titles.

Each has the fields of a `Case` in tests/conformance/test_text_matching.py.
"""

DEFAULT_MATCH, MATCH_ALL = {}, {"match": "all"}
FAQ = "https://example.net/faq"

TYPED_FORM_CASES = {
    "joined_word": (
        ["buy more ice cream", "the log in page", "cream and ice", "a dish washer", "the icecream"],
        {"icecream": "E>A", "login": "B", "login page": "B", "dishwasher": "D", '"login"': ""},
        MATCH_ALL,
        {"icecream": "E"},
    ),
    "split_word": (
        ["the bar stool", "a barstool", "two barstools", "the login page", "stoolbar"],
        {"bar stool": "A>BC", "log in page": "D", '"bar stool"': "A", "stool -bar": "E"},
        MATCH_ALL,
        {"bar stool": "A"},
    ),
    "spacing_with_default_match": (
        ["red bar stool", "red barstool", "red", "the login", "a long walk"],
        {"red bar stool": "A>B>C", "red barstool sale": "B>A>C", "log in": "D"},
        DEFAULT_MATCH,
    ),
    "spacing_without_typos": (
        ["ice cream", "icecream", "202 555 0143"],
        {"icecream": "B", "ice cream": "A", "2025550143": "C"},
        {"typos": False},
    ),
    "invisible_separators": (
        ["ice\u200bcream", "ice\xadcream", "ice\u2060cream", "dish\u200bwash\u200ber"],
        {"icecream": "ABC", "ice cream": "ABC", "ice\u200bcream": "ABC", "dishwasher": "D"},
    ),
    "phone_number": (
        [
            "call 202-555-0143",
            "call 2025550143",
            "call (202) 555 0143",
            "call +1 202.555.0143 x2",
            "call 20 25 55 01 43",
            "call 202-555-0144",
            "0143 555 202",
        ],
        {"2025550143": "B>ACDE", "202-555-0143": "ACD>BE", '"2025550143"': "B"},
    ),
    "phone_number_typed_with_spaces": (
        ["call 2025550178", "call 020 7946 0958", "call 2025550179"],
        {"(202) 555-0178": "A", "202 555 0178": "A", "0207 946 0958": "B"},
    ),
    "country_code": (["call 2025550178"], {"+1 202 555 0178": "A"}, DEFAULT_MATCH),
    "code": (
        [
            "filter AB-77",
            "valve ZX4410",
            "part QT 9/B",
            "isbn 978-0-306-40615-7",
            "iban DE89 3704 0044 0532 0130 00",
            "filter AB77",
        ],
        {
            "AB77": "F>A",
            "ab-77": "A>F",
            "ZX-4410": "B",
            "zx 4410": "B",
            "ZX/44.10": "B",
            "qt9b": "C",
            "9780306406157": "D",
            "DE89370400440532013000": "E",
            "filter -ab77": "",
        },
    ),
    "most_segmentations": (
        [{"title": "call 44 20 7946 0950"}],
        {" ".join(f"44207946095{n} {'abcdef'[n]}ntidisestablishmentarist" for n in range(6)): "A"},
        DEFAULT_MATCH,
    ),
    "meaningful_separators": (
        ["pages 10-20", "host 10.0.12.5", "host 192.168.101.2", "app v12.0", "paid 123.456"],
        {"1020 pages": "", "10.0.1.25": "", "192.168.10.12": "", "v1.20": "", "1234.56": ""},
    ),
    "substring": (
        [
            {"phone": "8841207733"},
            {"phone": "sam@acmecorp.example"},
            {"phone": "884-120 77/33"},
            {"body": "8841207733 acmecorp"},
            {"phone": "207733"},
            {"phone": "x2077\n0773y"},
            {"phone": "Müller"},
        ],
        {
            "207733": "E>AC",
            "20773": "ACE",
            "41-20-77": "AC",
            "4120 7733": "AC",
            "corp.example": "B",
            "ULLE": "G",
            "207734": "",
            '"41207"': "",
        },
    ),
    "prefix_on_any_word": (
        ["Jonathan Whitaker", "Jonathan Smith", "Samuel Whitaker", "Sam Whitman", "Mary Jo Baker"],
        {"jon whit": "A", "j whitaker": "A", "sam whit": "D", "ma j bak": "E", '"jon" whit': ""},
    ),
    "wildcard": (
        ["deployment failed", "deplo failed", "deployment passed", "theory failed"],
        {"deplo* failed": "AB", 'deplo* "passed"': "C", "failed -deploy*": "BD", '"deploym*"': ""},
    ),
    "wildcard_with_default_match": (
        ["deployment failed", "theory failed", "deployment"],
        {"the* failed": "B", "zebra deplo* yak": "AC"},
        DEFAULT_MATCH,
    ),
    "and_operator": (
        ["deployment failed today", "deployment failed", "deployment passed"],
        {"deployment AND failed": "AB", "deployment AND failed AND today": "A"},
        DEFAULT_MATCH,
    ),
    "and_operator_is_no_word": (
        ["deployment failed", "this AND that"],
        {"deployment AND failed": "A", '"AND" this': "B", "AND": "B"},
    ),
    "ampersand": (
        ["Health & Safety", "health and safety", "safety or health", "R&D", "r and d"],
        {
            "health and safety": "B>A",
            "health & safety": "ABC",
            '"health & safety"': "A>B",
            "R&D": "D>E",
            "r and d": "E>D",
        },
    ),
    "pasted_link": (
        [
            "see http://example.net/faq",
            f"see {FAQ}",
            "see www.example.net/faq/",
            "see https://example.net/other",
            "see https://example.net/wiki/Caf%C3%A9_(drink)",
        ],
        {
            FAQ: "B>AC",
            "<http://www.example.net/faq/>": "ABC",
            f"{FAQ}?utm_source=mail#billing": "ABC",
            f"{FAQ}?id=7": "",
            "https://example.net/wiki/Café_(drink)": "E",
        },
    ),
    "link_target": (
        [
            {"markdown": f"read the [guide]({FAQ})"},
            {"html": '<a href="http://www.example.net/faq/billing?utm_source=x">this</a>'},
            {"markdown": f"the address is {FAQ}"},
            {"markdown": "[guide](https://example.net/faqs) or [write](mailto:sam@example.net)"},
            {"html": f"<!-- {FAQ} -->"},
        ],
        {
            FAQ: "C>AB",
            "example.net/faq/billing": "B",
            "example.net guide": "AD",
            "sam@example.net": "D",
            "billing": "",
        },
    ),
    "hashtag_and_mention": (
        [
            "the #release notes are longer than the others",
            "release notes",
            "ask @sam about the other thing today",
            "sam",
            "mail me@sam",
        ],
        {"#release": "A>B", "#Release notes": "A>B", "@sam": "C>DE", "sam": "D>CE", "0": ""},
    ),
    "tag_in_partial_match": (
        ["@sam", "sam broke the nightly build", "so @sam broke the nightly build once again"],
        {"@sam broke nightly build": "C>B>A"},
        DEFAULT_MATCH,
    ),
    "exact_title": (
        [
            {"title": "Sync settings", "body": "Open the menu."},
            {"title": "Sync settings troubleshooting", "body": "sync settings " * 9},
            {"title": "Terms & café rules"},
            {"title": "Terms and cafe rules explained", "body": "terms and cafe rules " * 9},
            {"title": "Sync", "body": "Nothing else."},
            {"title": "Sync sync", "body": "sync " * 9},
        ],
        {"Sync settings": "A>B", "sync": "E>ABF", "terms and cafe rules": "C>D", "0": ""},
        DEFAULT_MATCH,
    ),
}
