"""Matching cases for languages: stems, accents, compounds, spellings and clitics.

Each has the fields of a `Case` in tests/conformance/test_text_matching.py.
"""


def build_documents(language, *bodies):
    return [{"body": body, "language": language} for body in bodies]


# These run on a surface with `language = "german"`.
GERMAN_CASES = {
    "german_compound": (
        [
            "Die Stromrechnung ist bezahlt",
            "Die Rechnung ist bezahlt",
            "Jahresstromrechnungen",
            "Die Berechnung ist fertig",
            "Neue Krankenhäuser",
            "Die Haustür klemmt",
        ],
        {
            "Rechnung": "B>AC",
            "Rechnungen bezahlt": "AB",
            "Stromrechnung": "A>C",
            "Haus": "EF",
            "Tur klemmt": "F",
            '"Rechnung"': "B",
            "ist -Rechnung": "D",
        },
    ),
    "german_digraph": (
        ["Grüße aus Köln", "Gruesse aus Koeln", "Michael aus Köln", "Köln aus", "eine neue Quelle"],
        {
            '"aus Koeln"': "B>AC",
            '"aus Köln"': "AC>B",
            '"Michael aus Koeln"': "C",
            '"Grüße aus Köln"': "A>B",
            "aus -Koeln": "",
            '"neue Quelle"': "E",
        },
    ),
    "german_digraph_in_prefix": (
        ["Der Schluessel", "Der Schlüssel", "Die Schule"],
        {"Schlüs": "AB", "Schlues": "AB", "der Schlüs*": "AB"},
    ),
}
LANGUAGE_CASES = {
    "nordic_and_dutch_compound": (
        [
            *build_documents("nl", "de energierekening", "twee zeilboten"),
            *build_documents("sv", "betala elräkningen"),
            *build_documents("da", "betal telefonregningen"),
            *build_documents("nb", "ny strømregning"),
            *build_documents("en", "energierekening"),
            {"code": "energierekening", "language": "nl"},
        ],
        {"rekening": "A", "boot": "B", "räkning": "C", "regning": "DE", "strom ny": "E"},
    ),
    "digraph_in_document_language": (
        [
            *build_documents("da", "tog til Århus", "tog til Aarhus", "rejse til Køge"),
            *build_documents("it", "cielo blu"),
        ],
        {'"til Aarhus"': "B>A", '"til Århus"': "A>B", '"Koege"': "C", '"blue"': ""},
    ),
    "elision": (
        [
            *build_documents("fr", "Une école ferme", "L’école ferme", "Les écoles", "l'usine"),
            *build_documents("it", "storia e arte", "l'arte moderna"),
        ],
        {
            "l'école": "B>AC",
            "l'ecole ferme": "B>A",
            "d’école ferme": "AB",
            '"l\'école"': "B",
            "d'usi": "D",
            "dell'arte": "EF",
        },
    ),
    "hebrew_proclitic": (
        ["קראתי ספר", "קראתי את הספר", "ובספר כתוב", "כלב גדול", "לב גדול"],
        {"ספר": "A>BC", "הספר": "B>AC", "לב גדול": "E", "כלב גדול": "D", '"ספר"': "A"},
    ),
    "arabic_proclitic": (
        [
            *build_documents("ar", "كتاب جديد", "والكتاب هنا", "وبالمدرسة طلاب"),
            *build_documents("en", "قرأت الكتاب"),
        ],
        {"كتاب": "A>BD", "للكتاب": "ABD", "مدرسة": "C", "المدرسة": "C"},
    ),
    "korean_particle": (
        ["예산 검토 완료", "예산에서 제외", "예산을 승인", "책 추천", "API 문서", "회사 소개"],
        {
            "예산에서": "B>AC",
            "예산에서는 검토": "A",
            "책을": "D",
            "API를 문서": "E",
            "회의": "",
            '"예산에서"': "B",
        },
        {},
    ),
    "kana": (
        ["リンゴを買いました", "りんごを食べた", "サーバを再起動", "ﾘﾝｺﾞ"],
        {
            "りんご": "B>AD",
            "リンゴ": "AD>B",
            '"りんごを買いました"': "A",
            "サーバー": "C",
            "-りんご": "C",
        },
    ),
    "han": (
        ["明天開會討論預算", "明天开会讨论预算", "頭髮很長", "在房間裡", "澤村さん"],
        {
            "预算": "B>A",
            "預算": "A>B",
            "开会讨论": "B>A",
            '"讨论预算"': "B>A",
            "头发": "C",
            "房间里": "D",
            "沢村": "E",
            "明天 -预算": "",
        },
    ),
    "typed_accents": (
        ["cái bàn này", "bạn ơi", "bán nhà", "cái ban", "cái bạn"],
        {
            "bàn": "A>BCDE",
            "bán": "C>ABDE",
            "ban": "ABCDE",
            '"cái bàn"': "A>DE",
            "cái bạn": "E>AD",
            "-bàn": "",
        },
    ),
    "typed_accents_with_optional_words": (
        ["mua bàn gỗ", "mua bạn gỗ", "mua bán gỗ"],
        {"mua bàn gỗ": "A>BC", "mua bạn gỗ": "B>AC"},
        {},
    ),
    "typed_accents_that_a_stemmer_removes": (
        build_documents("de", "schön warm heute", "schon warm"),
        {"schön": "A>B"},
    ),
    "snowball_language": (
        [
            *build_documents("polish", "Nie mam kota", f"{'x ' * 9000} książki"),
            *build_documents("cs", "černá kočka"),
            *build_documents("uk", "з новою книгою"),
            *build_documents("id", "saya membaca"),
            *build_documents("en", "Nie mam kota"),
        ],
        {"koty": "A", "książka": "B", "kočkami": "C", "книгами": "D", "bacaan": "E"},
    ),
}
