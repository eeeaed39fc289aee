"""Handles `user` lines and queued commands: tool results, prompts, commands and messages."""

from traces_core.model.json_values import compute_digest
from traces_core.sources.claude_code import notifications, tool_results
from traces_core.sources.claude_code.assistant_lines import KINDS_BY_TOOL, TASK_TOOLS
from traces_core.sources.claude_code.context import ParserContext
from traces_core.sources.claude_code.schema import (
    ContentBlock,
    LazyJsonObject,
    Message,
    TranscriptLine,
    decode_string,
    join_text_blocks,
    parse_embedded_object,
)
from traces_core.sources.claude_code.user_messages import (
    TEAMMATE_MESSAGE,
    UserMessage,
    extract_attribute,
    extract_tag,
    hash_prompt,
    parse_user_message,
)
from traces_core.sources.sessions.decoding import parse_timestamp
from traces_core.sources.sessions.events import (
    AgentCall,
    SessionCleared,
    SubagentLink,
    ToolErrorEvent,
)
from traces_core.sources.sessions.excerpts import extract_start
from traces_core.sources.sessions.jsonl import LineSpan, parse_optional_timestamp


def handle_user_line(context: ParserContext, line: TranscriptLine) -> None:
    cursor, subagent_id = context.cursor, context.get_subagent_id(line)
    cursor.last_user_line = line.uuid or cursor.timestamp
    content = line.message.content if line.message else None
    has_tool_result = False
    for block in content if isinstance(content, list) else ():
        if block.type == "tool_result":
            has_tool_result = True
            if block.tool_use_id in cursor.pending_calls:
                _add_tool_result(context, line, block, subagent_id)
            if subagent_id and block.is_error:
                error = ToolErrorEvent(context.get_time(), subagent_id, block.tool_use_id)
                context.add_event(line, error)
    if not has_tool_result:
        handle_user_message(context, line, parse_user_message(line), subagent_id)
    elif context.path.subagent_id:  # a fork's prompt is in its placeholder result
        cursor.has_subagent_prompt = True


def handle_user_message(
    context: ParserContext, line: TranscriptLine, message: UserMessage, subagent_id: str
) -> None:
    if message.is_injected or message.origin:
        template = context.create_result(line, subagent_id, "message")
        for result in notifications.parse_message(template, message):
            context.add_result(line, result)
    if subagent_id:
        _handle_subagent_message(context, line, message, subagent_id)
    else:
        _handle_main_message(context, line, message)


def handle_system_line(context: ParserContext, line: TranscriptLine) -> None:
    """Handle the output of a typed command, which is how a typed forked skill is recorded."""
    command_span = context.cursor.command_span
    if not command_span or decode_string(line.subtype) != "local_command":
        return
    context.cursor.command_span = None
    output = decode_string(line.content)
    launch = parse_embedded_object(extract_tag(output, "forked-skill-launch"))
    is_tagged = parse_user_message(context.read_line(command_span)).tagged_command
    if is_tagged and not launch:  # a built-in command
        return
    call = _add_typed_call(context, command_span)
    result = context.create_result(line, "", "result", call.tool_id)
    result.is_forked_skill, result.is_background = True, bool(launch)
    if launch:
        result.status, result.reported_status = "launched", "forked"
        result.task_id = launch.get_string("agentId")
    else:
        call.is_tentative, result.reported_status = True, "completed"
        tool_results.parse_command_output(result, output)
    context.add_result(line, result)


def _add_tool_result(
    context: ParserContext, line: TranscriptLine, block: ContentBlock, subagent_id: str
) -> None:
    call = context.cursor.pending_calls.pop(block.tool_use_id)
    if call.tool in TASK_TOOLS:
        result = context.create_result(line, subagent_id, "tool")
        tool_results.parse_task_tool_result(result, line, call.tool)
        if result.status == "resumed" and result.task_id:
            result.tool_id = block.tool_use_id
    else:
        result = context.create_result(line, subagent_id, "result", block.tool_use_id)
        tool_results.parse_call_result(result, line, block, call.tool, call.is_background)
        if result.teammate_name:
            context.cursor.teammate_names.add(result.teammate_name)
    context.add_result(line, result)


def _handle_subagent_message(
    context: ParserContext, line: TranscriptLine, message: UserMessage, subagent_id: str
) -> None:
    cursor = context.cursor
    is_first = subagent_id == line.uuid or (
        context.path.subagent_id and not cursor.has_subagent_prompt
    )
    cursor.has_subagent_prompt = True
    if is_first and message.origin_kind != "coordinator":
        context.add_event(line, _create_prompt_link(context, line, subagent_id))
    elif _is_new_task(message) and not context.path.workflow_agent_id:
        result = context.create_result(line, subagent_id, "message")
        result.status, result.task_id = "resumed", subagent_id
        context.add_result(line, result)


def _create_prompt_link(
    context: ParserContext, line: TranscriptLine, subagent_id: str
) -> SubagentLink:
    prompt = join_text_blocks((line.message or Message()).content)
    link = SubagentLink(context.get_time(), subagent_id, prompt_digest=hash_prompt(prompt))
    link.is_skill = bool(line.is_meta) and not LazyJsonObject(line.origin)
    if wrapper := TEAMMATE_MESSAGE.match(prompt):
        title = extract_start(extract_attribute(wrapper[1], "summary"))
        link.title_digest = compute_digest(title.encode())
    return link


def _is_new_task(message: UserMessage) -> bool:
    """Return whether `message` starts a run if the subagent that receives it has finished."""
    if message.is_from_teammate:
        return notifications.has_teammate_task(message.text)
    return bool(message.origin_kind) or message.is_notification


def _handle_main_message(
    context: ParserContext, line: TranscriptLine, message: UserMessage
) -> None:
    cursor = context.cursor
    command_span, cursor.command_span = cursor.command_span, None
    if line.is_compact_summary:
        cursor.set_idle_cause("")
    elif message.is_typed and line.type == "user":  # a queued prompt did not end the wait
        cursor.set_idle_cause("idle-user")
    if message.is_typed and message.tagged_command:
        cursor.command_span = context.span
        if message.tagged_command == "clear":
            context.add_event(line, SessionCleared(context.get_time(), ""))
    elif message.is_typed:
        _set_prompt(context, line, context.span)
        if message.plain_command:
            cursor.command_span = context.span
    elif command_span and _is_command_body(context, line, message, command_span):
        _set_prompt(context, line, command_span)
        _add_typed_call(context, command_span)


def _is_command_body(
    context: ParserContext, line: TranscriptLine, message: UserMessage, command_span: LineSpan
) -> bool:
    """Return whether `message` is the expansion of a typed skill or of a command file."""
    if message.is_injected or message.tagged_command or line.source_tool_use_id:
        return False
    return bool(parse_user_message(context.read_line(command_span)).tagged_command)


def _set_prompt(context: ParserContext, line: TranscriptLine, span: LineSpan) -> None:
    cursor = context.cursor
    cursor.prompt_span, cursor.reason_span = span, None
    context.add_prompt(line, span)
    if line.type != "user":  # a queued prompt arrives while calls are still running
        return
    for tool_id, call in cursor.pending_calls.items():
        if call.tool in KINDS_BY_TOOL and not call.is_abandoned:
            call.is_abandoned = True
            result = context.create_result(line, "", "result", tool_id)
            result.status = "abandoned"
            context.add_event(line, result)


def _add_typed_call(context: ParserContext, command_span: LineSpan) -> AgentCall:
    line = context.read_line(command_span)
    message = parse_user_message(line)
    call = context.create_call(
        line, "", "", "skill", message.tagged_command or message.plain_command
    )
    call.offset = command_span[0]
    call.is_typed, call.user_prompt = True, extract_start(message.typed_text)
    call.prompt_ts = parse_optional_timestamp(line.timestamp)
    if line.timestamp and message.plain_command:  # its output is written when the skill has ended
        call.ts = parse_timestamp(line.timestamp)
    context.add_event(line, call)
    return call
