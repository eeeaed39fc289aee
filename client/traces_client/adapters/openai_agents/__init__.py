"""Records the OpenAI Agents SDK's handoffs and agent tool calls. Call `install()` once."""

from traces_core.config import extras

try:
    from agents import add_trace_processor
except ImportError as error:
    raise ImportError(extras.describe_missing_extra("openai-agents") or error) from error

from traces_client.adapters.openai_agents.processor import SpanProcessor
from traces_client.adapters.openai_agents.runner import wrap_runner
from traces_client.adapters.openai_agents.runs import Run


def install(keep_text: bool = False) -> None:
    """Record each handoff, and each agent that is called as a tool, as a dispatch.

    With `keep_text`, also store error messages, which can quote a prompt.
    """
    Run.should_keep_text = keep_text
    SpanProcessor.active_instance = SpanProcessor()
    add_trace_processor(SpanProcessor.active_instance)
    wrap_runner()
