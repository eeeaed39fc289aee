"""Formats the fields of `why` that show the prompt, execution and cost of a dispatch."""

from collections.abc import Iterator

from traces_core.model.dispatch import Dispatch, Execution, Tokens, Transcript
from traces_core.render import formatting
from traces_core.render.terminal import Cell, Field

MAX_LISTED_CANDIDATES = 6
MAX_LISTED_FILES = 3
CONCERN_DESCRIPTIONS = {
    "empty-result": "it returned nothing",
    "model-mismatch": "it ran on a different model than requested",
    "recovered": "an earlier run failed, and it completed after being resumed",
    "truncated": "its own transcript ends without a final response",
    "never-delivered": "its result has not reached the agent that called it",
    "repeated": "the same agent had been given the same task and prompt in this session",
}


def list_concern_fields(dispatch: Dispatch) -> Iterator[Field]:
    execution = dispatch.execution
    for concern in dispatch.concerns:
        description = CONCERN_DESCRIPTIONS.get(concern, concern)
        if concern == "model-mismatch" and execution and len(execution.models) > 1:
            description = "its model changed while it ran"
        yield "Concern", (description, "warn")


def list_fields(dispatch: Dispatch) -> Iterator[Field]:
    execution, transcript = dispatch.execution, dispatch.transcript
    if dispatch.is_imported and not (transcript or dispatch.routing):
        skipped_ids = [
            candidate.id for candidate in dispatch.candidates if candidate.status == "skipped"
        ]
        yield "Offered", _format_candidates(dispatch)
        yield "Skipped", formatting.format_list(skipped_ids) or None
    if execution is None:
        return
    if execution.parent:
        parent_id = formatting.abbreviate_id(execution.parent)
        yield "Parent", f"{parent_id}; see `why --id {parent_id}`"
    if transcript:
        yield from _iter_prompt_fields(dispatch, transcript)
    if dispatch.kind == "skill":
        yield "Error", _quote_excerpt(transcript.error) if transcript else None
        label = "Called" if execution.status == "error" else "Loaded"
        is_user_command = transcript and transcript.typed
        yield label, "by the user, who typed it" if is_user_command else f"by {dispatch.agent}"
        return
    yield "Ran", _format_execution(dispatch, execution)
    if transcript:
        yield "Cost", _format_estimated_cost(execution)
        yield from _iter_result_fields(dispatch, execution, transcript)
    else:
        origin = "exported" if dispatch.is_imported else "recorded"
        yield "Cost", _format_reported_cost(execution, origin)


def _quote_excerpt(excerpt: str | None) -> str | None:
    return f'"{excerpt}"' if excerpt else excerpt


def _iter_prompt_fields(dispatch: Dispatch, transcript: Transcript) -> Iterator[Field]:
    """Yield what preceded the call: the user's prompt, the stated reason and the candidates."""
    yield "Prompt", _quote_excerpt(dispatch.asked)
    if dispatch.stated_reason:
        suffix = " (earlier in the turn)" if transcript.said_earlier else ""
        yield "Reason", f"{_quote_excerpt(dispatch.stated_reason)}{suffix}"
    elif not transcript.typed:
        if transcript.file:
            yield "Reason", ("none stated before the call", "dim")
        else:
            yield "Reason", ("erased, as its transcript has been deleted", "dim")
    yield "Offered", _format_candidates(dispatch)


def _iter_result_fields(
    dispatch: Dispatch, execution: Execution, transcript: Transcript
) -> Iterator[Field]:
    if dispatch.model and not (execution.model or dispatch.line):
        yield "Model", f"{dispatch.model} was requested"
    if execution.files_edited:
        edited_files = formatting.format_list(transcript.edited, MAX_LISTED_FILES)
        yield "Edited", edited_files or f"{execution.files_edited:,} files"
    final_status = execution.final_status
    output_label = "Returned" if final_status == "completed" else "Last message"
    yield output_label, _quote_excerpt(transcript.returned)
    error_label = "Error" if final_status == "error" else "Message"
    yield error_label, _quote_excerpt(transcript.error)
    if final_status != execution.status:
        yield "Runs", f"first {execution.status}; last {final_status}"
    if sessions := [formatting.format_session(session_id) for session_id in transcript.also_in]:
        yield "Copied", f"into the forked or resumed session {formatting.format_list(sessions)}"


def _format_candidates(dispatch: Dispatch) -> str | None:
    """List the candidates that were not skipped, starting with the picked one."""
    candidates = sorted(dispatch.candidates, key=lambda candidate: candidate.status != "picked")
    names = [candidate.id for candidate in candidates if candidate.status != "skipped"]
    return formatting.format_list(names, MAX_LISTED_CANDIDATES) or None


def _format_execution(dispatch: Dispatch, execution: Execution) -> str | None:
    """Summarize the duration, models and tool calls of `execution`."""
    phrases = []
    if execution.duration_ms is not None:
        phrases.append(formatting.format_milliseconds(execution.duration_ms))
    if execution.background and execution.reported_status:
        phrases.append("in the background")
    if execution.model:
        phrases.append(f"on {', then '.join(execution.models)}")
        if dispatch.model and "model-mismatch" in dispatch.concerns:
            phrases.append(f"(requested {dispatch.model})")
    counts = []
    if execution.tool_calls is not None:
        counts.append(formatting.format_count(execution.tool_calls, "tool call"))
    if execution.tool_errors:
        counts.append(formatting.format_count(execution.tool_errors, "error"))
    clauses = [" ".join(phrases), ", ".join(counts)]
    return "; ".join(filter(None, clauses)) or None


def _format_estimated_cost(execution: Execution) -> Cell | None:
    if not execution.tokens:
        if execution.status in ("completed", "killed") or execution.duration_ms is not None:
            return "not known, as the agent's own transcript is missing", "dim"
        return None
    cost = "no list price is known"
    if execution.cost_usd is not None:
        cost = f"{formatting.format_dollars(execution.cost_usd)}, estimated at list prices"
        if execution.cost_usd >= formatting.MIN_DISPLAYED_USD:
            cost = f"at least {cost}"  # the last output tokens are not always counted
    return f"{cost}; {_format_tokens(execution.tokens)}"


def _format_reported_cost(execution: Execution, origin: str) -> str | None:
    """Format a cost that was supplied with the dispatch. `origin` is "recorded" or "exported"."""
    cost = None
    if execution.cost_usd is not None:
        cost = f"{formatting.format_dollars(execution.cost_usd)}, as {origin}"
    if not execution.tokens:
        return cost
    cost = cost or f"none was {origin}"
    return f"{cost}; {_format_tokens(execution.tokens)}"


def _format_tokens(tokens: Tokens) -> str:
    return (
        f"tokens: {tokens.input:,} in, {tokens.output:,} out, "
        f"{tokens.cache_read:,} cache read, {tokens.cache_write:,} cache write"
    )
