"""Write a healthy event log of any size, shaped like the real producer's.

Usage: python -m benchmarks.synthetic OUT --events N [--seed S] [--finalized SHARE]
"""

import argparse
import heapq
import itertools
import json
import random
import time

STACKS = [
    "python",
    "golang",
    "typescript",
    "rust",
    "kubernetes",
    "database",
    "terraform",
    "swift",
    "java",
    "shell",
]
AGENTS = [f"{stack}-{role}" for role in ("engineer", "reviewer", "planner") for stack in STACKS]
SKILLS = [
    f"{subject}-{activity}"
    for subject in ("test", "code", "schema", "release", "incident", "docs")
    for activity in ("review", "repair", "design", "cleanup", "checklist")
]
TASK_VERBS = [
    "Fix",
    "Review",
    "Speed up",
    "Add tests for",
    "Document",
    "Migrate",
    "Réparer",
    "重构",
]
TASK_OBJECTS = [
    "the invoice job",
    "the retry backoff",
    "the search index",
    "the login form",
    "the cache",
]
OUTCOME_WEIGHTS = {
    ("neutral", "neutral-new-topic"): 60,
    ("weak_success", "repeat-dispatch-no-failure"): 20,
    ("success", "acceptance"): 12,
    ("failure", "tool-errors"): 5,
    ("failure", "rejection"): 3,
}
CUMULATIVE_ZIPF_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, 31)))
MEAN_TURN_COUNT = 9  # per session


def generate_decision(rng, ts, session, agent, skill):
    task = f"{rng.choice(TASK_VERBS)} {rng.choice(TASK_OBJECTS)}"
    has_health = rng.random() < 0.3
    event = {
        "type": "decision",
        "ts": ts,
        "session": session,
        "request_snippet": ", then ".join([task] * rng.choice((1, 1, 1, 2, 6)))[:200],
        "agent": agent,
        "skill": skill,
        "complexity": rng.choice(("simple", "medium", "complex")),
        "health_at_decision": round(rng.uniform(0.4, 0.9), 2) if has_health else None,
        "n": rng.randrange(1, 80) if has_health else None,
        "failure": rng.randrange(3) if has_health else None,
        "action": "keep" if has_health else None,
        "alternates": [f"{rng.choice(AGENTS)}:{skill}"]
        if has_health and rng.random() < 0.4
        else None,
        "gate_inputs_present": True,
        "model": rng.choice(("sonnet", "opus", "opus@high")),
    }
    if rng.random() < 0.2:
        event["stack"] = rng.sample(SKILLS, 2)
    return event


def generate_session_events(rng, ts, finalized):
    session = "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}".format(
        *map(rng.getrandbits, (32, 16, 16, 16, 48))
    )
    agents, skills = (
        rng.choices(names, cum_weights=CUMULATIVE_ZIPF_WEIGHTS, k=3) for names in (AGENTS, SKILLS)
    )
    routes = list(zip(agents, skills, strict=True))
    for _ in range(rng.randrange(1, 2 * MEAN_TURN_COUNT)):
        turn = rng.choices(routes, k=rng.choice((1, 1, 1, 1, 2, 3)))
        for route in turn:
            ts += rng.uniform(0.1, 60)
            yield generate_decision(rng, ts, session, *route)
        ts += rng.uniform(30, 500)
        if rng.random() >= finalized:
            continue
        for agent, skill in turn:
            ts += 0.003
            ((outcome, reason),) = rng.choices(
                list(OUTCOME_WEIGHTS), list(OUTCOME_WEIGHTS.values())
            )
            header = {"type": "outcome", "ts": ts, "session": session, "key": f"{agent}:{skill}"}
            yield header | {"outcome": outcome, "reason": reason, "routing_relevant": True}


def generate_events(count, seed=1, finalized=0.7, end=None, days=365):
    """Yield `count` events of interleaved sessions, over `days` days up to 3 hours before `end`."""
    rng, end = random.Random(seed), (end or time.time()) - 3 * 3600
    pending = []  # a heap of (ts, tie-breaker, event)
    generated_count = 0
    order = itertools.count()
    while generated_count < count:
        start = end - days * 86400 * (1 - generated_count / count)
        while pending and pending[0][0] < start:
            yield heapq.heappop(pending)[2]
        for event in itertools.islice(
            generate_session_events(rng, start, finalized), count - generated_count
        ):
            heapq.heappush(pending, (event["ts"], next(order), event))
            generated_count += 1
    yield from (event for _, _, event in sorted(pending))


def encode_line(event):
    return json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out")
    parser.add_argument("--events", type=int, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--finalized", type=float, default=0.7, help="share of turns with outcomes")
    arguments = parser.parse_args()
    with open(arguments.out, "wb") as output_file:
        output_file.writelines(
            map(encode_line, generate_events(arguments.events, arguments.seed, arguments.finalized))
        )


if __name__ == "__main__":
    main()
