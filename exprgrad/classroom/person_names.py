"""People's names, reduced to what survives a keyboard, a file system and a course platform."""

import re
import unicodedata

_LETTERS = str.maketrans({"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th", "ð": "d", "ı": "i"})
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"  # scripts with no spaces between words


def slug(text: str) -> str:
    """Lower-case letters and digits, with hyphens between words. Accents go, since systems store them differently."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in unicodedata.normalize("NFC", plain))
    return "-".join("".join(kept).split())


def words_of(text: str) -> tuple[str, ...]:
    """The words as typed on an English keyboard: Łukasz O'Brien gives lukasz and obrien. 李明 gives 李 and 明."""
    plain = "".join(map(_unmarked, slug(re.sub("['’ʼ`]", "", text)).translate(_LETTERS)))
    return tuple(re.findall(f"[{_UNSPACED}]|[^-{_UNSPACED}]+", plain))


def is_unspaced(word: str) -> bool:
    return bool(re.fullmatch(f"[{_UNSPACED}]", word))


def _unmarked(char: str) -> str:
    """A stroke, unlike an accent, is no character of its own. Only the letter's name tells that ł is an l."""
    letter = re.fullmatch(r"LATIN SMALL LETTER (\w) WITH .*", "" if char.isascii() else unicodedata.name(char, ""))
    return letter[1].lower() if letter else char


def spellings(name: str) -> set[str]:
    """The name without spaces, starting from each of its words, as platforms put the surname first or last."""
    composed = unicodedata.normalize("NFC", name).lower()
    forms = (words_of(name), words_of(composed.translate(_UMLAUTS)), words_of(re.sub(r"[^\0-\x7f]", "", composed)))
    kept = forms if len("".join(forms[2])) > len("".join(forms[0])) / 2 else forms[:2]  # Canvas may drop ł altogether
    return {"".join(words[at:] + words[:at]) for words in kept for at in range(len(words))}


def is_same_person(one: str, other: str) -> bool:
    """Whether they may be one name, of which one has more: a middle name, or an id."""
    a, b = set(words_of(one)), set(words_of(other))
    return a <= b or b <= a or bool(spellings(one) & spellings(other))
