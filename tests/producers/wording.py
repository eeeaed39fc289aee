"""Seeded texts and ids for the scenarios of Codex and OpenCode."""

import random
import string

SUBJECTS = [
    "invoice export",
    "login form",
    "cart total",
    "search index",
    "refund flow",
    "tax table",
    "order history",
    "coupon parser",
]
TEMPLATES = {
    "prompts": [
        "Check the {subject} before I merge.",
        "The {subject} is slow. Find out why, and use subagents.",
        "Add tests for the {subject}.",
    ],
    "reasons": [
        "The {subject} is independent of the rest, so I will delegate it.",
        "This touches the {subject}, so a second agent should review it.",
        "I will have a subagent trace the {subject} while I continue.",
    ],
    "thoughts": [
        "**Planning** The {subject} might be worth delegating.",
        "**Weighing options** I could inspect the {subject} myself.",
    ],
    "tasks": [
        "Review the {subject} and list any defects.",
        "Trace every caller of the {subject} and report the paths.",
        "Write unit tests for the {subject}.",
    ],
    "follow_ups": ["Also check the {subject}.", "Try again, and include the {subject}."],
    "answers": [
        "The {subject} has no defects.",
        "I found two unchecked inputs in the {subject}.",
        "The {subject} is covered by six tests now.",
    ],
    "error_mentions": ["Agent errored: is the prefix that the {subject} logs. It is harmless."],
}


class TextGenerator:
    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        # The mocks identify a child by its task, so each task needs a different subject.
        self.unused_subjects = self.random.sample(SUBJECTS, len(SUBJECTS))

    def generate_text(self, category: str, subject: str | None = None) -> str:
        subject = subject or self.random.choice(SUBJECTS)
        return self.random.choice(TEMPLATES[category]).format(subject=subject)

    def generate_id(self, prefix: str) -> str:
        return prefix + "".join(self.random.choices(string.ascii_letters + string.digits, k=24))
