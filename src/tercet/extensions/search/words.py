"""Ranks texts by their words, with BM25F. A query has no syntax: it is split as the texts are."""

import math
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from Stemmer import Stemmer  # type: ignore[import-not-found]

_SATURATION, _LENGTH_PENALTY = 1.2, 0.75  # BM25's usual k1 and b
_LESSER = 0.3
"""What it adds to have a word in the same form, or one that begins alike, where a stem adds 1."""
_BEGINNING = 5
"""So many letters stand in for a stemmer in other languages."""

_STOP_WORDS = """
a about also am an and any are as at be been but by can could d did do does for from had has have
he her his how i if in into is it its just like ll m may me might my need of on or our please re s
she should so some t than that the their them then there these they this those to us ve want was we
were what when where which who why will with would you your
"""
_STOP = frozenset(_STOP_WORDS.split())

_ACCENT = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0652]")  # Hebrew and Arabic vowels too
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # whose vowel signs are no letters to `re`
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]+|[{_INDIC}])+)")
# Two small letters must follow an acronym, so that "IDs" stays whole.
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def spaced(name: str) -> str:
    """`getHTTPStatus` or `get_http_status`, as the words that a person would write."""
    return re.sub(r"[\W_]+", " ", _HUMP.sub(" ", name)).strip()


def words_in(text: str) -> list[str]:
    """In lower case, with no accents. A camelCase word counts both whole and in parts."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    found: list[str] = []
    for run, word in _WORD.findall(text):
        if run:  # nothing shows where its words end, so take each character and each pair
            found += [*run, *map(str.__add__, run, run[1:])]
        elif word.islower() or len(parts := _HUMP.split(word)) == 1:
            found.append(word.casefold())
        else:
            found += map(str.casefold, (word, *parts))
    return found


def _terms(word: str, stemmer: Stemmer) -> list[tuple[str, float]]:
    terms = [(f"={word}", _LESSER)]
    if word not in _STOP:
        terms.append((stemmer.stemWord(word), 1.0))
        if len(word) >= _BEGINNING:
            terms.append((f"{word[:_BEGINNING]}*", _LESSER))
    return terms


class WordIndex:
    """Each document is a row of fields, of which the first is its name."""

    def __init__(self, documents: Sequence[Sequence[str]], weights: Sequence[float]) -> None:
        self._size = len(documents)
        stemmer = Stemmer("english")
        terms_of = cache(lambda word: [term for term, _ in _terms(word, stemmer)])
        counts: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for field, weight in enumerate(weights):
            # In a name, even the smallest word tells: turn_on, get_me.
            skipped = _STOP if field else frozenset()
            texts = [Counter(w for w in words_in(d[field]) if w not in skipped) for d in documents]
            usual = sum(text.total() for text in texts) / (self._size or 1) or 1
            for number, text in enumerate(texts):
                worth = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * text.total() / usual)
                for word, count in text.items():
                    for term in terms_of(word):
                        counts[term][number] += count * worth
        self._postings = {
            term: (
                list(found),
                array("f", [each / (each + _SATURATION) for each in found.values()]),
            )
            for term, found in counts.items()
        }

    def scores(self, query: str) -> list[float]:
        """One for each document, which is 0 if it has none of the words."""
        scores, stemmer = [0.0] * self._size, Stemmer("english")  # a stemmer serves one thread
        words = words_in(query)
        for term, weight in dict(each for word in words for each in _terms(word, stemmer)).items():
            numbers, strengths = self._postings.get(term, ((), ()))
            rarity = weight * math.log(1 + (self._size - len(numbers) + 0.5) / (len(numbers) + 0.5))
            for number, strength in zip(numbers, strengths, strict=True):
                scores[number] += rarity * strength
        return scores
