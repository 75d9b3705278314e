"""The code in the docs, for the tests that apply it."""

import re

from tests.lab.network import ROOT


def block(page, language, having=""):
    blocks = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    return next(text for text in blocks if having in text)
