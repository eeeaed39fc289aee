"""Notes on a ledger that cannot be read or written, or that has lost history."""

import time

from traces_core.ledger.quarantine import HistoryLoss
from traces_core.ledger.snapshot import SyncStatus
from traces_core.render.formatting import format_count

WRITE_ADVICE = "Check the free space and the permissions of its directory."


def list_missing_history_notes(status: SyncStatus, hides_paths: bool = False) -> list[str]:
    notes = []
    if status.read_error:
        notes.append(
            f"The ledger cannot be read ({status.read_error}), so this omits imports and the "
            "history of deleted transcripts. Check its permissions."
        )
    for path in status.unsalvaged_paths:
        name = "A damaged ledger" if hides_paths else f"The corrupt ledger {path}"
        notes.append(f"{name} has not been read yet, so this may be incomplete.")
    for path, loss in status.losses.items():
        name = "the file that `traces-client doctor` names" if hides_paths else path
        notes.append(
            f"{describe_loss(loss)} Restore that with `traces-client import BACKUP`, if you have "
            f"a backup. To dismiss this note, delete {name}."
        )
    return notes


def list_ledger_notes(status: SyncStatus, hides_paths: bool = False) -> list[str]:
    notes = list_missing_history_notes(status, hides_paths)
    if status.write_error and not status.read_error:
        notes.append(
            f"The ledger cannot be written ({status.write_error}), so new data is not saved. "
            + WRITE_ADVICE
        )
    return notes


def describe_loss(loss: HistoryLoss) -> str:
    counts = {"record": loss.record_count, "whole dispatch": loss.dispatch_count}
    amount = ", including ".join(format_count(n, noun) for noun, n in counts.items() if n)
    if not amount:
        amount = "an unknown number of records"
    elif not loss.is_exact:
        amount = f"at least {amount}"
    period = ""
    if loss.period:
        first, last = (time.strftime("%Y-%m-%d %H:%M", time.gmtime(ts)) for ts in loss.period)
        period = f", from {first} to {last} UTC"
    return f"The ledger was corrupt, and lost imported or deleted history: {amount}{period}."
