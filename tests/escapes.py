"""Texts as protoc and babeltrace2 quote them."""

import re


def unescape(quoted: str) -> bytes:
    """babeltrace2 also escapes a question mark."""
    text = re.sub(r"\\(.)", lambda found: "?" if found[1] == "?" else found[0], quoted[1:-1])
    return text.encode().decode("unicode_escape").encode("latin-1")
