"""Static analysis of whether a shell command line would run a script. Nothing is executed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct

# A span that is part of one word whatever it contains: 'a b', "a b", \;, ${a}, $(a b) or `a b`.
QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\{[^}]*\}|\$\([^)]*\)|`[^`]*`"""
# A comment, a redirection, a run of operators, or a word.
TOKEN = re.compile(rf"#[^\n]*|\d*[<>]+&?|&>+|[;&|()\n]+|(?:{QUOTED}|[^\s;&|()<>])+", re.DOTALL)
WORD_PART = re.compile(rf"{QUOTED}|\$\w+|.", re.DOTALL)
DOUBLE_QUOTED_PART = re.compile(r"""\\[$`"\\]|\$\{[^}]*\}|\$\w+|.""", re.DOTALL)
# $NAME, ${NAME} or ${NAME:-default}.
VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?-(.*))?\}", re.DOTALL)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
COMMAND_FLAG = re.compile(r"-[a-z]*c[a-z]*")  # as in `bash -lc`
PYTHON = re.compile(r"python[\d.]*")
SHEBANG = re.compile(rb"#! *(?:\S*/env +(?:-\S+ +)*)?([^\s\0]+)")
UNKNOWN = "\0"  # placeholder for a part of a word whose value is known only at run time

KEYWORDS = {"if", "then", "elif", "else", "do", "{", "!", "exec", "command", "time", "export"}
NON_EXECUTING_COMMANDS = {"echo", "printf", "test", "[", "[[", ":", "true", "cat", "ls"}
# These execute the program that follows their options.
WRAPPER_COMMANDS = {"env", "nice", "nohup", "setsid", "stdbuf", "timeout"}
WRAPPER_OPTIONS_WITH_VALUE = ("-u", "-s", "-C")
MAX_INTERPRETER_DEPTH = 5  # Linux refuses a longer chain of scripts
SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}


class ShellInvocation(Struct):
    """The analysis of one command that refers to the script."""

    errors: list[str] = []  # reasons why the script certainly does not run
    unverified: list[str] = []  # conditions that static analysis cannot check
    variables: dict[str, str] = {}
    script_path: str | None = None


class ShellAnalyzer:
    """Tracks the variables and the working directory across the commands of one command line.

    An empty `working_directory` means that it is unknown. `scripts_directory` is where a wrapper
    is assumed to find a script that is passed by name only.
    """

    def __init__(
        self, variables: Mapping[str, str], working_directory: str, scripts_directory: str
    ) -> None:
        self._variables = dict(variables)
        self._working_directory = working_directory
        self._scripts_directory = scripts_directory

    def find_invocations(
        self, command_line: str, script_name: str, arguments: Sequence[str] = ()
    ) -> Iterator[ShellInvocation]:
        """Yield an analysis of each command in `command_line` that refers to `script_name`.

        With `arguments`, `command_line` is a single program that is executed without a shell.
        """
        if arguments:
            argv = [self._expand_word(f'"{word}"') for word in (command_line, *arguments)]
            yield from self._inspect_command(argv, script_name)
        else:
            for raw_argv in self._iter_commands(command_line):
                argv = [self._expand_word(word) for word in raw_argv]
                yield from self._inspect_command(argv, script_name, raw_argv)

    def find_files(self, command_line: str) -> Iterator[str]:
        """Yield the existing files whose paths appear in `command_line`."""
        for raw_argv in self._iter_commands(command_line):
            argv = [self._expand_word(word) for word in raw_argv]
            if argv[:1] == ["cd"]:
                self._change_directory(argv)
            for path in map(self._resolve_path, argv):
                if path and os.path.isfile(path):
                    yield path

    def _iter_commands(self, command_line: str) -> Iterator[list[str]]:
        """Yield each simple command. The end of a subshell restores the state from its start."""
        saved_states: list[tuple[dict[str, str], str]] = []
        for raw_argv in _split_commands(command_line):
            if raw_argv == ["("]:
                saved_states.append((dict(self._variables), self._working_directory))
            elif raw_argv != [")"]:
                yield raw_argv
            elif saved_states:  # a `case` pattern has no opening parenthesis
                self._variables, self._working_directory = saved_states.pop()

    def _change_directory(self, argv: list[str]) -> None:
        """Apply the `cd` command `argv`."""
        target = argv[-1] if len(argv) > 1 else self._variables.get("HOME", UNKNOWN)
        self._working_directory = "" if target == "-" else self._resolve_path(target) or ""

    def _inspect_command(
        self, argv: list[str], script_name: str, raw_argv: Sequence[str] = ()
    ) -> Iterator[ShellInvocation]:
        """Analyze one simple command. `raw_argv` is `argv` before expansion."""
        invocation = ShellInvocation()
        variables, working_directory = dict(self._variables), self._working_directory
        argv = self._consume_prefix(argv, invocation)
        program = os.path.basename(argv[0]) if argv else ""
        if program == "cd":
            self._change_directory(argv)
        elif program in (".", "source", "eval"):
            self._variables["PATH"] = UNKNOWN
        elif program:
            if program not in NON_EXECUTING_COMMANDS:
                yield from self._inspect_program(argv, script_name, raw_argv, invocation)
            # What a prefix or a nested shell has changed applies to this command only.
            self._variables, self._working_directory = variables, working_directory

    def _inspect_program(
        self,
        argv: list[str],
        script_name: str,
        raw_argv: Sequence[str],
        invocation: ShellInvocation,
    ) -> Iterator[ShellInvocation]:
        """Analyze a command that starts a process. `argv` has no prefix."""
        program = os.path.basename(argv[0])
        command_flag = next((word for word in argv[1:-1] if COMMAND_FLAG.fullmatch(word)), None)
        stem = script_name.removesuffix(".py")
        script_word = next(
            (word for word in argv if os.path.basename(word) in (script_name, stem)), None
        )
        if program in SHELLS and command_flag:
            self._check_program(argv[0], invocation)
            for nested_invocation in self._inspect_nested_shell(argv, command_flag, script_name):
                nested_invocation.errors += invocation.errors
                yield nested_invocation
        elif script_word:
            self._check_script_command(argv, script_word, script_name, invocation)
            invocation.variables = dict(self._variables)
            yield invocation
        elif any(stem in word for word in (*argv, *raw_argv)):
            yield ShellInvocation(unverified=["its command cannot be analyzed statically"])

    def _inspect_nested_shell(
        self, argv: list[str], command_flag: str, script_name: str
    ) -> Iterator[ShellInvocation]:
        """Analyze the command line that follows `command_flag`, as in `bash -lc LINE ARG...`."""
        if {"l", "i"} & set(command_flag) or {"-l", "--login"} & set(argv):
            self._variables["PATH"] = UNKNOWN  # a shell startup file may set it
        command_line, *arguments = argv[argv.index(command_flag) + 1 :]
        self._variables |= {str(index): word for index, word in enumerate(arguments)}
        yield from self.find_invocations(command_line, script_name)

    def _consume_prefix(self, argv: list[str], invocation: ShellInvocation) -> list[str]:
        """Process the leading assignments, keywords and wrappers, and return the rest of `argv`."""
        has_wrapper = False
        while argv:
            word = argv[0]
            if assignment := ASSIGNMENT.fullmatch(word):
                self._variables[assignment[1]] = assignment[2]
            elif os.path.basename(word) in WRAPPER_COMMANDS:
                self._check_program(word, invocation)
                has_wrapper = True
            elif has_wrapper and word in WRAPPER_OPTIONS_WITH_VALUE:
                argv = argv[1:]
                if word == "-C" and argv:
                    self._working_directory = self._resolve_path(argv[0]) or ""
            elif word not in KEYWORDS and not (has_wrapper and re.match(r"[-\d]", word)):
                break
            argv = argv[1:]
        return argv

    def _check_script_command(
        self, argv: list[str], script_word: str, script_name: str, invocation: ShellInvocation
    ) -> None:
        """Check the program, any wrapper script, and the script, which is `script_word` in argv."""
        program, *arguments = argv[: argv.index(script_word) + 1]
        program_path = self._check_program(program, invocation)
        if not arguments:
            invocation.script_path = program_path
            return
        first_operand = next(
            word
            for previous, word in pairwise([program, *arguments])
            if word == script_word or not (word.startswith("-") or previous in ("-X", "-W"))
        )
        program_name = os.path.basename(program)
        is_interpreter = program_name in SHELLS or bool(PYTHON.fullmatch(program_name))
        is_run_directly = is_interpreter and first_operand == script_word
        if is_interpreter and not is_run_directly and "/" in first_operand:
            self._check_file(first_operand, invocation)
        if "/" not in script_word and not is_run_directly:
            script_word = f"{self._scripts_directory}/{script_name}"
        invocation.script_path = self._check_file(script_word, invocation)

    def _check_file(self, word: str, invocation: ShellInvocation) -> str | None:
        """Return the path of the file `word`, or add the reason to `invocation` and return None."""
        path = self._resolve_path(word)
        name = os.path.basename(word).replace(UNKNOWN, "") or "a program"
        if path is None:
            invocation.unverified.append(f"only Claude Code can resolve the path of {name}")
        elif not os.path.isfile(path):
            problem = "a dangling link" if os.path.islink(path) else "missing"
            invocation.errors.append(f"{name} is {problem}")
            return None
        return path

    def _check_program(self, word: str, invocation: ShellInvocation, depth: int = 0) -> str | None:
        """Return the path of the program `word`, if found. Add any problems to `invocation`.

        `depth` is the number of shebang lines that led to it.
        """
        if "/" in word or UNKNOWN in word:
            path = self._check_file(word, invocation)
            if path and not os.access(path, os.X_OK):
                invocation.errors.append(f"{os.path.basename(word)} is not executable")
            elif path and (interpreter := _read_interpreter(path)):
                if depth < MAX_INTERPRETER_DEPTH:
                    self._check_program(interpreter, invocation, depth + 1)
                else:
                    invocation.errors.append(f"{os.path.basename(word)} has a shebang loop")
            return path
        from shutil import which  # shutil is slow to import

        search_path = self._variables.get("PATH", UNKNOWN)
        if path := which(word, path=search_path.replace(UNKNOWN, os.defpath)):
            return path
        if UNKNOWN in search_path:
            invocation.unverified.append(
                f"only the hook's shell can determine whether {word} is on the PATH"
            )
        else:
            invocation.errors.append(f"{word} is not installed")
        return None

    def _resolve_path(self, word: str) -> str | None:
        """Return `word` as an absolute path, or None if that depends on an unknown value."""
        path = os.path.join(self._working_directory, word)
        return path if os.path.isabs(path) and UNKNOWN not in path else None

    def _expand_word(self, word: str) -> str:
        """Apply tilde expansion, variable expansion and quote removal to `word`."""
        word = re.sub(r"^(\w+=)?~(?=/|$)", r'\1"$HOME"', word)
        return "".join(map(self._expand_part, WORD_PART.findall(word)))

    def _expand_part(self, part: str) -> str:
        if len(part) == 1:
            return UNKNOWN if part in "$`*?" else part
        if part[0] == "'":
            return part[1:-1]
        if part[0] == "\\":
            return part[1]
        if part[0] == '"':  # glob characters are literal inside double quotes
            return "".join(
                inner_part if inner_part in "*?" else self._expand_part(inner_part)
                for inner_part in DOUBLE_QUOTED_PART.findall(part[1:-1])
            )
        if variable := VARIABLE.fullmatch(part):
            name, default = variable[1] or variable[2], variable[3] or ""
            return self._variables.get(name, UNKNOWN) or self._expand_word(default)
        return UNKNOWN


def _split_commands(command_line: str) -> Iterator[list[str]]:
    """Yield the unexpanded words of each simple command, without comments and redirections.

    Each parenthesis of a subshell is yielded as a separate command.
    """
    argv: list[str] = []
    tokens = iter(TOKEN.findall(command_line.replace("\\\n", "")))
    for token in tokens:
        if re.match(r"\d*[<>]|&>", token):
            next(tokens, None)  # skip the redirection's target
        elif token[0] in ";&|()\n":
            yield argv
            yield from ([character] for character in token if character in "()")
            argv = []
        elif token[0] != "#":
            argv.append(token)
    yield argv


def _read_interpreter(path: str) -> str | None:
    """Return the interpreter in the shebang line of the file at `path`, if it has one."""
    try:
        with open(path, "rb") as file:
            match = SHEBANG.match(file.readline(256))
    except OSError:
        return None
    if match is None:
        return None
    return os.fsdecode(match[1])
