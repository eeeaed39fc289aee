"""Helpers that write run files in cyberine's format."""

import json

ROUTING = {
    "version": 2,
    "kind": "code-small",
    "tier": "simple",
    "confidence": 0.8,
    "source": "deterministic",
    "recommendedMode": "single",
    "picked": ["alpha"],
    "failover": {"primary": ["alpha"], "chain": ["beta"], "reasons": [], "billing": {}},
    "candidates": [
        {"id": "alpha", "status": "picked", "rank": 1, "costModel": "flat", "reasons": ["fits"]},
        {"id": "beta", "status": "considered", "rank": None, "reasons": ["is metered"]},
        {"id": "gamma", "status": "skipped", "rank": None, "reasons": ["is cooling down"]},
    ],
    "generalReasons": ["a small edit"],
}


def write_run(sandbox, run_id="run-1", routing=ROUTING, runs_directory=".local/runs", **fields):
    path = sandbox.home / runs_directory / run_id / "run.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    run = {"runId": run_id, "createdAt": "2026-09-03T12:00:00.000Z"} | fields
    path.write_text(json.dumps(run | ({"routing": routing} if routing else {})))
    return path


def read_reference_snapshot(shared):
    """Return the example routing snapshot from cyberine's documentation."""
    text = next((shared / "seeds").glob("002_*")).read_text()
    return json.JSONDecoder().raw_decode(text, text.index('{\n  "version"'))[0]
