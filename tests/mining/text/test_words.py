import unicodedata

import pytest

from olapkit import OlapError, mining
from olapkit.mining.text import languages
from olapkit.mining.text.summaries import split
from olapkit.mining.text.words import Analyzer

ALL = Analyzer(keep_stop_words=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don\u2019t pay £1,000.50, e-mail us!", "don't pay £ 1,000.50 e mail us"),
        ("STRASSE Straße ﬁn \uff21\uff22", "strasse strasse fin ab"),
        (unicodedata.normalize("NFD", "CAFÉ Việt"), "café việt"),
        ("हिन्दी में किताबें। क्\u200dष", "हिन्दी में किताबें क्ष"),
        ("தமிழ் மொழி", "தமிழ் மொழி"),
        ("ПРИВЕТ, Київ", "привет київ"),
        ("كتـاب، جديد", "كتاب جديد"),
        ("كِتَاب שָׁלוֹם", "كتاب שלום"),
        ("한국어 문장", "한국어 문장"),
        ("iPhone很好用。猫", "iphone 很 很好 好 好用 用 猫"),
        ("ｺｰﾋｰを", "コー ーヒ ヒー ーを"),
        ("น้ำดี\u200bมาก", "น้ำ ำดี มา าก"),
        ("co\u00adop ❤\ufe0f👍🏽 Acme™", "coop ❤ 👍 acme"),
        ("... \u0301", ""),
    ],
)
def test_tokens_in_each_script(text, expected):
    assert ALL.tokens(text) == expected.split()


def test_letter_case_makes_no_difference():
    assert ALL.tokens("ΟΔΟΣ İstanbul") == ALL.tokens("οδος istanbul")
    assert Analyzer("tr").tokens("ISPARTA İZMİR") == ["\u0131sparta", "izmir"]


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("english", "The free calls were not running", "free call not run"),
        ("DE", "Die Katzen und die Katze", "katz katz"),
        ("german", "Die Zeit war nicht gut", "zeit nicht gut"),
        ("french", "L\u2019hôtel qu'il aime aujourd'hui", "hôtel aim aujourd'hui"),
        ("russian", "книги и книга", "книг книг"),
        ("hindi", "किताबें और किताबों", "किताब किताब"),
    ],
)
def test_stop_words_and_stems_follow_the_language(language, text, expected):
    assert Analyzer(language, stem=True).tokens(text) == expected.split()


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("fr", "L'eau n'est pas bonne", "eau pas bonne"),
        ("it", "dell'acqua e l'acqua", "acqua acqua"),
        ("es", "El tiempo no es bueno", "tiempo no bueno"),
        ("zh", "不 好 的", "不 好"),
    ],
)
def test_elided_words_are_dropped_and_negations_kept(language, text, expected):
    assert Analyzer(language).tokens(text) == expected.split()


def test_every_language_has_stop_words_or_a_stemmer():
    for code in languages._NAMES:
        assert languages.stop_words(code) or languages.stemmer(code)


@pytest.mark.parametrize("options", [{"language": "elvish"}, {"language": "thai", "stem": True}])
def test_what_a_language_lacks_is_refused(options):
    with pytest.raises(OlapError):
        Analyzer(**options)


@pytest.mark.parametrize(
    ("texts", "word"),
    [
        (["天气很好", "我喜欢喝咖啡", "他去北京"], "咖啡"),
        (["天气很好", "我的猫很可爱", "他去北京"], "猫"),
        (["วันนี้อากาศดี", "ฉันชอบดื่มกาแฟร้อน", "เขาไปโรงเรียน"], "กาแฟ"),
        (["यह कमल है", "वह कोमल है", "कमाल का काम"], "कोमल"),
    ],
)
def test_a_word_finds_its_text(cube_from, texts, word):
    found = mining.similar_documents(cube_from({"t": texts}), text="t", like=word, top=1)
    assert found.to_arrow()["text"].to_pylist() == [texts[1]]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid 3.50, e.g. for tea. ", '"Really?!" ', "Yes\n", "It wraps\nhere"],
        ["今天下雨。", "「明天呢\uff1f」", "不知道"],
        ["यह किताब है। ", "वह कलम है।"],
        ["วันนี้อากาศดี ", "ฉันไปตลาด"],
    ],
)
def test_sentences_end_in_each_script(sentences):
    assert split("".join(sentences)) == [" ".join(each.split()) for each in sentences]
