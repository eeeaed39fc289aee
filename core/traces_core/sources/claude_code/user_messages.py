"""Tells the text that a person typed from the messages that Claude Code injects as user records."""

import re

from msgspec import Struct

from traces_core.model.json_values import compute_digest
from traces_core.sources.claude_code.schema import (
    LazyJsonObject,
    TranscriptLine,
    decode_string,
    join_text_blocks,
)

NOTIFICATION_TAG = "<task-notification>"
NOTIFICATION_PREFIXES = (NOTIFICATION_TAG, "[SYSTEM NOTIFICATION")
INJECTED_PREFIXES = (
    *NOTIFICATION_PREFIXES,
    "<agent-message",
    "<bash-",
    "<ci-monitor-event>",
    "<local-command-",
    "<system-reminder>",
    "<system_instruction>",
    "Another Claude session sent a message:",
    "Caveat: The messages below",
    "[Request interrupted",
)
# Blocks that an editor or a host application puts before the prompt.
PREAMBLE = re.compile(
    r"(?>(?:\s*<(ide_\w+|system-reminder|system_instruction)>.*?</\1>)*)\s*", re.S
)
TEAMMATE_TAG = "<teammate-message"
TEAMMATE_MESSAGE = re.compile(r"^<teammate-message([^>]*)>(.*?)</teammate-message>", re.S | re.M)
PLAIN_COMMAND = re.compile(r"/([\w:.-]+)(?:\s|$)")


class UserMessage(Struct, gc=False):
    """A user record or a queued command that holds no tool result."""

    text: str  # without its preamble
    origin: LazyJsonObject
    origin_kind: str
    is_meta: bool
    is_generated: bool  # a structured field other than `is_meta` says that no person typed it

    @property
    def is_typed(self) -> bool:
        return not self.is_meta and not self.is_injected

    @property
    def is_injected(self) -> bool:
        return self.is_generated or self.text.startswith(INJECTED_PREFIXES) or self.is_from_teammate

    @property
    def is_from_teammate(self) -> bool:
        if self.origin_kind == "human":
            return False
        return self.text.startswith(TEAMMATE_TAG) or f"\n{TEAMMATE_TAG}" in self.text[:500]

    @property
    def is_notification(self) -> bool:
        if self.origin_kind:
            return self.origin_kind == "task-notification"
        return self.text.startswith(NOTIFICATION_PREFIXES)

    @property
    def tagged_command(self) -> str:
        """The command's name without its slash, or "" if the message is no tagged command."""
        if not self.text.startswith("<command-"):
            return ""
        return extract_tag(self.text, "command-name").lstrip("/")

    @property
    def plain_command(self) -> str:
        """The name in a text such as `/name arguments`, or ""."""
        match = PLAIN_COMMAND.match(self.text)
        return match[1] if match else ""

    @property
    def typed_text(self) -> str:
        if name := self.tagged_command:
            return f"/{name} {extract_tag(self.text, 'command-args')}"
        return self.text


def parse_user_message(line: TranscriptLine) -> UserMessage:
    if attachment := line.attachment:
        full_text = join_text_blocks(attachment.prompt)
        origin, is_meta = LazyJsonObject(attachment.origin), attachment.is_meta or line.is_meta
        origin = origin or LazyJsonObject(line.origin)
    else:
        full_text = join_text_blocks(line.message.content if line.message else None)
        origin, is_meta = LazyJsonObject(line.origin), line.is_meta
    preamble = PREAMBLE.match(full_text)
    text = full_text[preamble.end() :] if preamble else full_text
    origin_kind = origin.get_string("kind")
    is_generated = (
        origin_kind not in ("", "human")
        or bool(line.is_compact_summary)
        or decode_string(line.prompt_source) == "system"
        or (not text and bool(full_text.strip()))
    )
    return UserMessage(text, origin, origin_kind, bool(is_meta), is_generated)


def extract_tag(text: str, tag: str) -> str:
    """Return the content of the first `tag` element. `text` need not be valid XML."""
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def extract_attribute(attributes: str, name: str) -> str:
    return attributes.partition(f' {name}="')[2].partition('"')[0]


def hash_prompt(prompt: str) -> str:
    """Return a digest that is equal for a call's prompt and its subagent's first message."""
    wrapper = TEAMMATE_MESSAGE.match(prompt)
    return compute_digest((wrapper[2] if wrapper else prompt).strip().encode())
