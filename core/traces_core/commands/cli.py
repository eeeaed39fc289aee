"""Parses command-line arguments into a typed command, and renders its answer as bytes."""

import argparse
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, NoReturn, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from traces_core import __version__
from traces_core.commands import load_command
from traces_core.model.errors import TracesError, UsageError
from traces_core.model.json_values import sanitize_json
from traces_core.query.base import Answer, Command, Query
from traces_core.query.context import Context
from traces_core.render.terminal import TerminalWriter, escape_control_characters

HELP_WIDTH = 80
PROGRAM = "traces-client"
PROGRAM_DESCRIPTION = (
    "Explain agent dispatches: why each agent was selected, the result, and the cost."
)
HELP_FOOTER = f"""Flags follow the command; `{PROGRAM} COMMAND --help` lists them.
Exit status: 0 success; 1 no match, or an error was found; 2 usage error;
3 a warning is firing."""
GROUP_DESCRIPTIONS = {
    "record": "Record your own router's decisions, or a verdict on any dispatch.",
    "db": "Run one of the toolkit's reports on learning.db and the recorder's data.",
}
COMMANDS_BY_HELP_HEADING = {
    "Recent activity:": [
        "why",
        "show",
        "timeline",
        "list",
        "failures",
        "watch",
        "tui",
        "overview",
    ],
    "Cost and statistics:": ["report", "cost", "agents", "stats", "compare"],
    "Unfinalized dispatches:": ["pending", "stale"],
    "Alerts and diagnostics:": [
        "alerts",
        "alerts mute",
        "alerts unmute",
        "alerts test",
        "doctor",
        "check",
        "status",
        "rebuild",
    ],
    "Data management:": ["record", "export", "import", "forget", "metrics"],
    "Integrations:": ["db", "runs", "mcp", "statusline", "completion"],
}


class UnknownCommandError(UsageError):
    pass


class HelpRequested(Exception):
    """Raised for --help and --version. The message is the text to print."""


class Invocation(Struct):
    command: Command
    json: bool
    no_daemon: bool


class Parser(argparse.ArgumentParser):
    """A parser that raises instead of printing or exiting, so the daemon can also use it."""

    def __init__(self, **options: Any) -> None:
        formatter = partial(
            argparse.RawDescriptionHelpFormatter, width=HELP_WIDTH, max_help_position=30
        )
        super().__init__(**options, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def print_help(self, file: object = None) -> NoReturn:
        raise HelpRequested(self.format_help())


class JoinWordsAction(argparse.Action):
    """Stores several positional arguments as one space-separated string."""

    def __call__(
        self, parser: object, namespace: object, values: Any, option_string: object = None
    ) -> None:
        setattr(namespace, self.dest, " ".join(values))


def parse_arguments(argv: Sequence[str], commands: Mapping[str, str]) -> Invocation:
    """Parse `argv`. `commands` maps each command name to the import path of its class."""
    argv = [sanitize_json(argument) for argument in argv]
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    word_count = _count_command_words(argv, commands)
    if not word_count:
        _raise_help_or_usage_error(argv, commands)
    name = " ".join(argv[:word_count])
    arguments = vars(_build_parser(name, commands[name]).parse_args(argv[word_count:]))
    as_json = arguments.pop("json")
    no_daemon = arguments.pop("no_daemon")
    command = build_command(load_command(commands[name]), arguments, name)
    return Invocation(command, as_json, no_daemon)


def _count_command_words(argv: Sequence[str], commands: Mapping[str, str]) -> int:
    """Return how many leading items of `argv` form a command name, or 0 if none do."""
    for word_count in (2, 1):
        if len(argv) >= word_count and " ".join(argv[:word_count]) in commands:
            return word_count
    return 0


def build_command(command_class: type[Command], arguments: Mapping[str, Any], name: str) -> Command:
    """Convert `arguments` to a `command_class`, or raise a UsageError for the command `name`."""
    try:
        return msgspec.convert(arguments, command_class, strict=False)
    except msgspec.ValidationError as error:
        message, _, field_path = str(error).partition(" - at `$.")
        message = re.sub(r"Expected `(int|float)`, got `str`", "Expected a number", message)
        message = re.sub(r"Expected `(int|float)` >= (\S+)", r"Expected \2 or more", message)
        if field_path:
            message = f"`{field_path}: {message}"  # field_path ends with the closing backtick
        raise UsageError(f"{message}. See `{PROGRAM} {name} --help`.") from None


def _raise_help_or_usage_error(argv: Sequence[str], commands: Mapping[str, str]) -> NoReturn:
    """Handle an `argv` that does not start with a command name."""
    from difflib import get_close_matches

    if argv and argv[0] == "--version":
        raise HelpRequested(f"{PROGRAM} {__version__}\n")
    group_prefix = ""
    if argv and argv[0] in GROUP_DESCRIPTIONS:
        group_prefix = f"{argv[0]} "
        argv = argv[1:]
    word = argv[0] if argv else "--help"
    paths_by_name = {
        name.removeprefix(group_prefix): path
        for name, path in commands.items()
        if name.startswith(group_prefix)
    }
    if word in ("-h", "--help"):
        raise HelpRequested(_format_command_list(group_prefix, paths_by_name))
    if word.startswith("-"):
        raise UsageError(f"Flags follow the command, as in `{PROGRAM} why --json`.")
    if matches := get_close_matches(word.lower(), paths_by_name, n=1):
        hint = f"Did you mean `{group_prefix}{matches[0]}`?"
    else:
        hint = f"See `{PROGRAM} {group_prefix}--help`."
    raise UnknownCommandError(f"There is no command `{group_prefix}{word}`. {hint}")


def _format_command_list(group_prefix: str, paths_by_name: Mapping[str, str]) -> str:
    """Return the help text of a command group, or of the program if `group_prefix` is empty."""
    sections = {"": list(paths_by_name)} if group_prefix else COMMANDS_BY_HELP_HEADING
    writer = TerminalWriter(HELP_WIDTH, use_colour=False, zone=None, now=0)
    for heading, names in sections.items():
        writer.write_blank_line()
        if heading:
            writer.write_paragraph(heading)
        writer.write_fields(
            (f"{name:13}", get_summary(name, paths_by_name.get(name, "")))
            for name in names
            if name in paths_by_name or name in GROUP_DESCRIPTIONS
        )
    usage = f"usage: {PROGRAM} {group_prefix}COMMAND [flags]"
    description = GROUP_DESCRIPTIONS.get(group_prefix.strip(), PROGRAM_DESCRIPTION)
    return f"{usage}\n\n{description}\n\n{writer}\n{HELP_FOOTER}\n"


def get_summary(name: str, path: str) -> str:
    """Return the one-line description of the group `name`, or else of the command at `path`."""
    if name in GROUP_DESCRIPTIONS:
        return GROUP_DESCRIPTIONS[name]
    description, _ = _parse_docstring(path)
    return description.partition("\n")[0]


def _parse_docstring(path: str) -> tuple[str, str]:
    """Return the help description and epilog of the command at `path`."""
    docstring = re.sub(r"\n +", "\n", load_command(path).__doc__ or "")
    description, _, example = docstring.partition("Example:")
    return description.strip(), f"example:\n {example.rstrip()}"


@cache
def _build_parser(name: str, path: str) -> Parser:
    return add_command_flags(Parser(prog=f"{PROGRAM} {name}"), path)


def add_command_flags(parser: Parser, path: str) -> Parser:
    """Add an argument to `parser` for each field of the command at `path`, common flags last."""
    parser.description, parser.epilog = _parse_docstring(path)
    fields = msgspec.structs.fields(load_command(path))
    for field in sorted(fields, key=lambda field: field.name in Query.__struct_fields__):
        _add_field_argument(parser, field)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--no-daemon", action="store_true", help="run in this process, without the daemon"
    )
    return parser


def _add_field_argument(parser: Parser, field: msgspec.structs.FieldInfo) -> None:
    value_type, *annotations = get_args(field.type)
    meta: Meta = annotations[-1]
    extra = meta.extra or {}
    help_text = meta.description
    if field.default not in (None, False, msgspec.NODEFAULT):
        help_text = f"{help_text} (default: {field.default})"
    options: dict[str, Any] = {"help": help_text, "default": argparse.SUPPRESS}
    if value_type is bool:
        options["action"] = "store_true"
    elif choices := _list_choices(value_type):
        options |= {"choices": choices, "type": partial(_normalize_choice, choices)}
    else:
        options["metavar"] = extra["metavar"]

    flag = f"--{field.encode_name.replace('_', '-')}"
    if extra.get("has_flag_alias"):  # an optional positional argument that is also a flag
        group = parser.add_mutually_exclusive_group()
        group.add_argument(field.encode_name, nargs="?", **options)
        options["help"] = f"the same as {extra['metavar']}"
        group.add_argument(flag, **options)
        return
    if not extra["positional"]:
        parser.add_argument(flag, required=field.required, **options)
        return
    if extra["words"]:
        options |= {"nargs": "*", "action": JoinWordsAction}
    elif get_origin(value_type) is list:
        options["nargs"] = "+"
    elif not field.required:
        options["nargs"] = "?"
    parser.add_argument(field.encode_name, **options)


def _list_choices(value_type: object) -> list[str]:
    """Return the values of `value_type` if it is a Literal, or a union that contains one."""
    return [
        choice
        for member_type in (value_type, *get_args(value_type))
        if get_origin(member_type) is Literal
        for choice in get_args(member_type)
    ]


def _normalize_choice(choices: list[str], argument: str) -> str:
    """Match `argument` to one of `choices`, ignoring case and treating `_` as `-`."""
    choices_by_key = {choice.replace("_", "-"): choice for choice in choices}
    return choices_by_key.get(argument.lower().replace("_", "-"), argument)


def format_error(error: TracesError) -> bytes:
    return f"{PROGRAM}: {escape_control_characters(str(error))}\n".encode()


def render_answer(
    answer: Answer, context: Context, as_json: bool, width: int, use_colour: bool
) -> bytes:
    if as_json:
        return b"".join(answer.iter_json_chunks())
    writer = TerminalWriter(width, use_colour, context.zone, context.now)
    answer.write_text(writer)
    return str(writer).encode()
