"""Parses the wrapper in which a subagent's report reaches its parent."""

import re

from msgspec import Struct

OPENING_TAG = re.compile(
    r'<(task|subagent) (?:id|sessionID)="([^"]{1,200})" state="([^"]{1,100})"(?: \w+="[^"]*")*>'
)
BODY_TAG = re.compile(r"<(task_result|task_error)>")
EMPTY_REPORT = "Subagent completed without a text response."


class Report(Struct, frozen=True):
    child_id: str  # "" if there is no wrapper
    state: str
    text: str


def parse_report(output: str) -> Report:
    text, child_id, state, tag = output.strip(), "", "", ""
    if opening := OPENING_TAG.match(text):
        tag, child_id, state = opening.groups()
        text = text[opening.end() :].removesuffix(f"</{tag}>").strip()
    if tag != "subagent" and (body := BODY_TAG.search(text)):
        text = text[body.end() :].removesuffix(f"</{body[1]}>").strip()
    return Report(child_id, state, "" if text == EMPTY_REPORT else text)
