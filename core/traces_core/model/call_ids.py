"""Identifies a call of an agent in every copy of it: forks, exports and tombstones."""

import re

UNIQUE_TOOL_ID_PREFIX = "toolu_"  # a gateway can repeat an id of any other form
REPEATED_ID_SUFFIX = re.compile(r"~[0-9a-f]{8}$")


def get_tool_id(dispatch_id: str) -> str:
    """Remove the suffix of a repeated tool id, which depends on the other calls in a ledger."""
    return REPEATED_ID_SUFFIX.sub("", dispatch_id) if "~" in dispatch_id else dispatch_id


def compute_call_key(dispatch_id: str, ts: float) -> str:
    tool_id = get_tool_id(dispatch_id)
    return tool_id if tool_id.startswith(UNIQUE_TOOL_ID_PREFIX) else f"{tool_id} {ts}"
