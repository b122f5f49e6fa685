"""Shortcuts that rewrite frequent words (the paper's appendix D.2; Veitch et al. 2021, B.2.2)."""

import re

SUFFIX_TOKENS = 20

_ONE_SIDED = {"the-be": ("the|be", "xxxxx"), "a-to": ("a|to", "yyyyy")}
_HEAD = re.compile(rf"(?:\s*\S+){{0,{SUFFIX_TOKENS}}}")


def paint_text(name: str, text: str, value: int) -> str:
    if name == "suffix":
        return _HEAD.sub(lambda head: _append("and|the", "xxxxx" if value else "yyyyy", head[0]), text, count=1)
    return _append(*_ONE_SIDED[name], text) if value else text


def _append(words: str, suffix: str, text: str) -> str:
    return re.sub(rf"\b(?:{words})\b", rf"\g<0>{suffix}", text, flags=re.IGNORECASE)
