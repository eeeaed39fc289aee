"""The events that a source for an agent CLI parses, and the ledger stores.

The tags and the field names are a stored format: change neither without a migration.
"""

from traces_core.sources.sessions.events.base import PositionedEvent
from traces_core.sources.sessions.events.calls import (
    UNRECOGNIZED_CAUSE,
    AgentCall,
    AgentResult,
    Channel,
    EndingStatus,
)
from traces_core.sources.sessions.events.responses import (
    NO_TOKENS,
    REDACTED_PATH_PREFIX,
    AgentResponse,
    BilledEvent,
    ExtraUsage,
    MainRequest,
    ToolErrorEvent,
    redact_path,
)
from traces_core.sources.sessions.events.threads import (
    CLEAR_SECONDS,
    AgentFile,
    AgentListing,
    SessionActivity,
    SessionCleared,
    SessionEnd,
    SessionTotal,
    SubagentLink,
    UnrecognizedRecord,
    UserPrompt,
)

__all__ = [
    "CLEAR_SECONDS",
    "NO_TOKENS",
    "REDACTED_PATH_PREFIX",
    "UNRECOGNIZED_CAUSE",
    "AgentCall",
    "AgentFile",
    "AgentListing",
    "AgentResponse",
    "AgentResult",
    "AnyEvent",
    "BilledEvent",
    "Channel",
    "EndingStatus",
    "ExtraUsage",
    "MainRequest",
    "PositionedEvent",
    "SessionActivity",
    "SessionCleared",
    "SessionEnd",
    "SessionTotal",
    "SubagentLink",
    "ToolErrorEvent",
    "UnrecognizedRecord",
    "UserPrompt",
    "redact_path",
]

AnyEvent = (
    AgentCall
    | AgentResult
    | AgentResponse
    | MainRequest
    | ToolErrorEvent
    | SubagentLink
    | AgentFile
    | UserPrompt
    | AgentListing
    | SessionActivity
    | SessionEnd
    | SessionTotal
    | SessionCleared
    | UnrecognizedRecord
)
