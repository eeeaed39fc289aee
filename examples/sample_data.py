"""Synthetic weeks of Claude Code sessions, for tests."""

import random

from examples.transcript import OPUS, SONNET, TranscriptBuilder

DAY_SECONDS = 86400
# Each agent's selection weight and failure rate.
HEALTHY_AGENTS = {
    "general-purpose": (4, 0.05),
    "explore": (3, 0.05),
    "code-reviewer": (2, 0.05),
    "test-writer": (1, 0.05),
}


def write_sessions(projects, start, days, sessions, agents=HEALTHY_AGENTS, seed=0, offered=()):
    """Write `sessions` transcripts under `projects`, spread over `days` days from `start`.

    Each session scales the weights and failure rates in `agents` at random. Agents in `offered`
    are listed but never called.
    """
    rng = random.Random(seed)
    for number in range(sessions):
        started_at = start + days * DAY_SECONDS * (number + rng.random()) / (sessions + 1)
        session = TranscriptBuilder(projects, started_at, f"{rng.getrandbits(64):016x}")
        session.write_agent_listing(*agents, *offered)
        weights = [weight * rng.expovariate(1) for weight, _ in agents.values()]
        failure_multiplier = rng.choice([0.5, 0.5, 0.5, 2.5])
        for serial, name in enumerate(rng.choices(list(agents), weights, k=rng.randrange(2, 15))):
            call = session.write_agent_call(name, f"Task {serial}", model="sonnet")
            tokens = (100, rng.randrange(2000, 20_000), rng.randrange(190_000), 5000)
            session.create_subagent(call).write_assistant("Hm.", SONNET, None, tokens)
            has_failed = rng.random() < agents[name][1] * failure_multiplier
            duration_fields = {"totalDurationMs": rng.randrange(20_000, 400_000)}
            session.write_completion(
                call, "Prompt is too long" if has_failed else "Done.", call, **duration_fields
            )


def write_main_threads(projects, start, days, seed=0):
    """Write one session a day without dispatches. Its pauses let a 5-minute cache expire."""
    rng = random.Random(seed)
    for day in range(days):
        session = TranscriptBuilder(projects, start + day * DAY_SECONDS, f"main-thread-{day}")
        for _ in range(rng.randrange(2, 9)):
            session.write_user("Go on.")
            session.write_assistant("Hm.", OPUS, tokens=(100, 8000, 0, 150_000), stop="end_turn")
            session.at += rng.randrange(400, 1800)
