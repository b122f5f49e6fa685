"""From a review as Amazon published it to plain text."""

import html
import re

from tipmi_cli.modalities.base import Preprocessing
from tipmi_cli.modalities.text import TextModality

# Tags are named one by one, because reviewers also write "<3" and "<sigh>".
TAG = re.compile(r"</?(?:a|b|br|div|em|i|li|ol|p|span|strong|u|ul)(?:\s*/|\s+[\w-]+=[^<>]*|\s*)>", re.IGNORECASE)


def clean_review(text: str, tokens: int | None = None) -> str:
    """Plain text with single spaces, cut to its first `tokens` words if that is given."""
    return " ".join(html.unescape(TAG.sub(" ", text)).split()[:tokens])


class Reviews(TextModality):
    """How a run on the reviews reads new ones."""

    def cleaned(self, text: str, preprocessing: Preprocessing) -> str:
        return clean_review(text, preprocessing.get("tokens"))
