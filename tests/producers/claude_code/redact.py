"""Copies transcripts, with Claude Code's system prompts and tool descriptions replaced.

Line numbers, record types, tool results and notifications are preserved.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from tests.producers.truth_format import Json

PLACEHOLDER = "[cut]"
# Attachment types of which only `type` is kept.
REDACTED_ATTACHMENTS = {
    "deferred_tools_delta",
    "deferred_tools_record",
    "environment",
    "prompt_snapshot",
    "remote_session_change",
    "session_context",
}
# Keys whose values are replaced, by record type or attachment type.
REDACTED_KEYS = {
    "api-request": ("cacheControl", "tail"),
    "api-request-shape": ("shape",),
    "model": ("text",),
    "skill_listing": ("digests",),
}
FORK_INSTRUCTIONS = re.compile(r"(?<=<fork-boilerplate>).*?(?=</fork-boilerplate>)")


def redact_listing(lines: list[str]) -> list[str]:
    """Keep the name of each `- name: description` line."""
    matches = (re.match(r"- \S+", line) for line in lines)
    return [f"{match[0]} {PLACEHOLDER}" for match in matches if match]


def redact_record(record: Json) -> Json:
    fields: dict[str, Any] = record.get("attachment", record)
    for key in fields.keys() & REDACTED_KEYS.get(fields.get("type", ""), ()):
        fields[key] = PLACEHOLDER
    if fields.get("type") in REDACTED_ATTACHMENTS:
        record["attachment"] = {"type": fields["type"], "content": PLACEHOLDER}
    if fields.get("type") == "api-request":
        record["params"] = {"model": record["params"]["model"]}
    if "rendered" in record:
        record["rendered"] = PLACEHOLDER
    if fields.get("type") == "skill_listing":
        fields["content"] = "\n".join(redact_listing(fields["content"].splitlines()))
    if fields.get("type") == "agent_listing_delta":
        fields["addedLines"] = redact_listing(fields["addedLines"])
    if record.get("type") == "api-request-blob" or record.get("agentId") == "model-calls":
        record.get("message", {})["content"] = PLACEHOLDER
    return record


def copy_redacted(source_directory: Path, target_directory: Path) -> None:
    for source in source_directory.rglob("*.json*"):
        text = source.read_text()
        if ".jsonl" in source.suffixes:
            records = (redact_record(json.loads(line)) for line in text.split("\n") if line)
            lines = (
                json.dumps(each, ensure_ascii=False, separators=(",", ":")) for each in records
            )
            text = "".join(FORK_INSTRUCTIONS.sub(PLACEHOLDER, line) + "\n" for line in lines)
        target = target_directory / source.relative_to(source_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
