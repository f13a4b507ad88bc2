"""The manual's blocks of code, so that tests run what users read."""

import re

from tests.support.commands import REPOSITORY


def blocks(page):
    """Return the language and the text of each, with continued lines joined."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, re.sub(r"\\\n\s*", "", text)) for language, text in found]


def blocks_in(page, language):
    return [text for its_language, text in blocks(page) if its_language == language]


def block_with(page, containing):
    (text,) = [text for _, text in blocks(page) if containing in text]
    return text


def command_in(page, containing):
    lines = [line for text in blocks_in(page, "sh") for line in text.splitlines()]
    (line,) = [line for line in lines if containing in line]
    return line
