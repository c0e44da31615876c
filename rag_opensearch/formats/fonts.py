"""Symbol fonts, whose glyphs differ from their character codes: Symbol shows m as µ."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Final

UNKNOWN: Final = "\ufffd"
# Windows files a symbol font's codes here, 0xF000 higher.
PRIVATE: Final = re.compile("[\uf020-\uf0ff]")
_CODE: Final = re.compile("[!-~\x80-\x9f\xa1-\xff\uf020-\uf0ff]")


def _from(code: int, signs: str) -> dict[int, str]:
    return dict(enumerate(signs, code))


def _each(codes: str, signs: str) -> dict[int, str]:
    return dict(zip(map(ord, codes), signs, strict=True))


# Adobe's Symbol encoding, without the pieces of tall brackets.
_SYMBOL: Final = {
    **_from(0x21, "!∀#∃%&∋()*+,−./0123456789:;<=>?"),  # noqa: RUF001
    **_from(0x40, "≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"),
    **_from(0x60, "‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼"),  # noqa: RUF001
    **_from(0xA0, "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵"),  # noqa: RUF001
    **_from(0xC0, "ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓"),  # noqa: RUF001
    **_from(0xE0, "◊⟨®©™∑"),
    **_from(0xF1, "⟩∫"),
}
_WINGDINGS_MARKS: Final = _each("\xa7\xa8\xd8\xfb\xfc\xfd\xfe", "•☐•✗✓☒☑")
_WINGDINGS: Final = {
    **_WINGDINGS_MARKS,
    **dict.fromkeys(b"lnstuvw\x9e\x9f\xa0", "•"),
    **dict.fromkeys(b"opqr", "☐"),
    **_each("(*FJLmx\xa1\xa4\xab", "☎✉☞☺☹○☒○◉★"),
    **_each("\xdf\xe0\xe1\xe2\xe7\xe8\xe9\xea\xef\xf0\xf1\xf2", "←→↑↓" * 3),
    **_from(0x81, "①②③④⑤⑥⑦⑧⑨⑩"),
    **_from(0x8C, "❶❷❸❹❺❻❼❽❾❿"),
}
_FONTS: Final[Mapping[str, Mapping[int, str]]] = {
    "symbol": _SYMBOL,
    "wingdings": _WINGDINGS,
    "wingdings2": _each("OPQRST\x97\xa3", "✗✓☒☑☒☒•☐"),
    "wingdings3": {},
    "webdings": _each("ar", "✓✗"),
}
# Unicode fonts, which LibreOffice puts in place of both Symbol and Wingdings.
_STAND_INS: Final = dict.fromkeys(("opensymbol", "starsymbol"), _SYMBOL | _WINGDINGS_MARKS)
_BULLET_ONLY: Final = {0xB7: "•"}


def shown_in(font: str, text: str) -> str:
    """What a person sees of `text` when it is set in `font`."""
    signs = _FONTS.get(_family(font))
    return private_shown_in(font, text) if signs is None else _mapped(_CODE, signs, text)


def private_shown_in(font: str, text: str) -> str:
    """Like `shown_in`, but for the private-use characters alone."""
    family = _family(font)
    return _mapped(PRIVATE, _FONTS.get(family, _STAND_INS.get(family, _BULLET_ONLY)), text)


def shown_in_either(letters: str, symbols: str, text: str) -> str:
    """Map a slide's text through its fonts: one for letters, and maybe another for symbols."""
    if not symbols or symbols == letters:
        return shown_in(letters, text)
    return "".join(
        private_shown_in(symbols, each) if PRIVATE.match(each) else shown_in(letters, each)
        for each in text
    )


def is_symbol_font(font: str) -> bool:
    return _family(font) in _FONTS


def draws_pictures(font: str) -> bool:
    return _family(font).startswith(("wingdings", "webdings"))


def _mapped(codes: re.Pattern[str], signs: Mapping[int, str], text: str) -> str:
    def sign(found: re.Match[str]) -> str:
        code = ord(found[0]) & 0xFF
        return " " if code == ord(" ") else signs.get(code, UNKNOWN)

    return codes.sub(sign, text)


@lru_cache(256)
def _family(font: str) -> str:
    """The font's bare name. A PDF names Symbol as in "ABCDEF+SymbolMT,Bold"."""
    name = re.sub("[^a-z0-9]", "", font.rpartition("+")[2].lower())
    return re.sub("(?:mt|ps|regular|bold|italic|identityh)+$", "", name)
