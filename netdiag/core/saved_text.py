"""Text as people save it, with a byte order mark, Windows line ends, or as UTF-16."""

import codecs

BOM = "\ufeff"
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_utf16(opening: bytes | str) -> bool:
    """Whether a file begins with the mark of UTF-16, in which PowerShell and Notepad save.

    A `str` holds the file's bytes as surrogate escapes.
    """
    if isinstance(opening, str):
        return opening[:2] in [mark.decode(errors="surrogateescape") for mark in UTF16_MARKS]
    return opening.startswith(UTF16_MARKS)


def without_boms(text: str, replacement: str = "") -> str:
    """Replace every byte order mark. Files joined with `cat` have them in the middle too."""
    return text.replace(BOM, replacement)


def as_plain_text(text: str) -> str:
    """The file as a Unix editor would have saved it."""
    if is_utf16(text):
        text = text.encode(errors="surrogateescape").decode("utf-16", errors="replace")
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")
