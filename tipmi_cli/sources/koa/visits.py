"""OAI's visits. One number names both the image releases (`1.C.2`) and the tables (`V01`) of a visit."""

import re
from dataclasses import dataclass

from tipmi_cli.errors import UserError

MONTHS = {0: 0, 1: 12, 3: 24, 5: 36, 6: 48, 8: 72, 10: 96}


@dataclass(frozen=True)
class Visit:
    number: int

    def __str__(self) -> str:
        return f"{self.code} ({MONTHS[self.number]} months)"

    @property
    def code(self) -> str:
        return f"V{self.number:02}"

    @property
    def grading_project(self) -> int:
        """The reading project that covers every knee; the others repeat some of them."""
        return 37 if MONTHS[self.number] >= 72 else 15


def parse_visit(text: str) -> Visit:
    """From a code such as `V01` or from months such as `12` or `12m`."""
    match = re.fullmatch(r"v(\d{1,2})|(\d{1,2}) ?(?:m|months)?", text.strip().lower().replace("baseline", "0"))
    for number, months in MONTHS.items():
        if match and (int(match[1]) == number if match[1] else int(match[2]) == months):
            return Visit(number)
    visits = ", ".join(str(Visit(number)) for number in MONTHS)
    raise UserError(f"--visit {text!r} is not a visit with knee X-rays. Give a code or months: {visits}.")
