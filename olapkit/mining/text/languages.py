"""Each language's stop words and stemmer."""

from __future__ import annotations

from collections.abc import Callable, Collection

from olapkit.errors import require, suggest
from olapkit.mining.methods import bad_value

_LANGUAGES = """
    af:afrikaans ar:arabic bg:bulgarian bn:bengali ca:catalan cs:czech da:danish de:german el:greek
    en:english eo:esperanto es:spanish et:estonian eu:basque fa:persian fi:finnish fr:french
    ga:irish gu:gujarati he:hebrew hi:hindi hr:croatian hu:hungarian hy:armenian id:indonesian
    it:italian ja:japanese ko:korean lt:lithuanian lv:latvian mr:marathi ms:malay ne:nepali nl:dutch
    no:norwegian pl:polish pt:portuguese ro:romanian ru:russian sk:slovak sl:slovenian sr:serbian
    st:sesotho sv:swedish sw:swahili ta:tamil th:thai tl:tagalog tr:turkish uk:ukrainian ur:urdu
    vi:vietnamese yi:yiddish zh:chinese"""
_NAMES = {each[:2]: each[3:] for each in _LANGUAGES.split()}
_SNOWBALL_LISTS = ("da", "de", "es", "fr", "it", "nl", "no", "pt", "ru", "sv")

# Function words only. The usual English lists also drop words such as free, call, bill and problem.
_ENGLISH = """
    a an the this that these those some any each every all both either other such own same
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his
    himself she her hers herself it its itself they them their theirs themselves
    who whom whose which what when where why how there here then than
    am is are was were be been being have has had having do does did doing
    will would shall should can could may might must
    i'm i've i'd i'll we're we've we'd we'll you're you've you'd you'll he's he'd he'll she's she'd
    she'll it's they're they've they'd they'll that's there's here's what's who's let's
    and or but if because as so while until although though whether
    of to in on at by for with from into onto about over under up down out off through between
    during before after above below again also just very too only more most"""


def code_of(language: str) -> str:
    """The ISO 639-1 code of a language, from that code or its English name."""
    for code, name in _NAMES.items():
        if language.strip().lower() in (code, name):
            return code
    raise bad_value("language", language, suggest(language, _NAMES.values(), "languages"))


def stop_words(language: str) -> Collection[str]:
    """Snowball's short list where there is one: Stopwords ISO also has words for good or time."""
    code = code_of(language)
    if code == "en":
        return _ENGLISH.split()
    if code in _SNOWBALL_LISTS:
        return list(vars(require("bm25s.stopwords", "mining"))[f"STOPWORDS_{_NAMES[code].upper()}"])
    return list(require("stopwordsiso", "mining").stopwords(code))


def stemmer(language: str) -> Callable[[str], str]:
    """Snowball's stemmer. A word that it would wipe out stays as it is."""
    snowball, name = require("snowballstemmer", "mining"), _NAMES[code_of(language)]
    if name not in snowball.algorithms():
        raise bad_value("stem", True, f"leave it out: {name.title()} has no stemmer.")
    stem = snowball.stemmer(name).stemWord
    return lambda word: stem(word) or word
