"""After any sequence of faults, no listed dispatch is lost, and no erased text is in our files."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import count

from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from examples.sandbox import wait_until
from examples.transcript import TranscriptBuilder
from tests.conftest import SandboxFixture
from tests.daemon.test_consistency import INGEST_STEPS, KILLED_DURING_INGEST
from tests.helpers.sessions import write_dispatch
from traces_client.api import Client, List
from traces_core.config.settings import Caller

PROJECTS = ("/proj/shop", "/proj/client")
INDEX = st.integers(0, 99)
FRACTION = st.floats(0, 1)


class LiveTranscript(TranscriptBuilder):
    """Stamps each record with the real time, which is what `forget` erases up to."""

    def write_record(self, type, **fields):
        self.at = time.time() - 1
        return super().write_record(type, **fields)

    def create_subagent(self, agent, prompt="Do it."):
        return LiveTranscript(self.projects, self.at, self.session, self.cwd, agent)


class HistoryMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.sandbox = self.stack.enter_context(SandboxFixture.create_temporary())
        self.sandbox.write_config()
        self.daemon = None
        self.serials = count()
        self.sessions = []
        self.older_copies = {}  # by path
        self.backups = []
        self.excluded_project = None
        self.projects_by_name = {}  # of every dispatch that was written
        self.listed_names = set()
        self.forgotten_names = set()

    def teardown(self):
        self.stack.close()

    def select_session(self, index):
        return self.sessions[index % len(self.sessions)]

    def add_session(self, project):
        name = f"session-{next(self.serials)}-end"
        self.sessions.append(LiveTranscript(self.sandbox.projects, 0, name, project))
        return self.sessions[-1]

    def read_transcript(self, session):
        return session.path.read_bytes() if session.path.exists() else b""

    def replace_transcript(self, session, content):
        session.path.parent.mkdir(parents=True, exist_ok=True)
        session.path.write_bytes(content)

    def list_names(self):
        # The client must be closed: reading the ledger's bytes would release its SQLite locks.
        with Client(caller=Caller(str(self.sandbox.home), self.sandbox.env)) as client:
            dispatches = client.ask(List(limit=0)).dispatches
        names = [each.task.removeprefix("title-").removesuffix(".") for each in dispatches]
        assert len(names) == len(set(names))
        return dict(zip(names, dispatches, strict=True))

    def stop_daemon(self, signal_number=signal.SIGKILL):
        if self.daemon:
            self.daemon.send_signal(signal_number)
            self.daemon.wait()
            self.daemon = None

    @initialize()
    def write_first_sessions(self):
        for index, project in enumerate(PROJECTS):
            self.add_session(project)
            self.append_dispatch(index)

    @rule(index=INDEX)
    def append_dispatch(self, index):
        session, name = self.select_session(index), f"n{next(self.serials)}"
        self.older_copies[session.path] = self.read_transcript(session)
        session.write_user("This line may be joined with one that was cut off.")
        write_dispatch(session, name)
        self.projects_by_name[name] = session.cwd

    @rule(index=INDEX)
    def delete_transcript(self, index):
        path = self.select_session(index).path
        path.unlink(missing_ok=True)
        shutil.rmtree(path.with_suffix(""), ignore_errors=True)

    @rule(index=INDEX, fraction=FRACTION)
    def truncate_transcript(self, index, fraction):
        content = self.read_transcript(session := self.select_session(index))
        self.replace_transcript(session, content[: int(len(content) * fraction)])

    @rule(index=INDEX)
    def restore_older_copy(self, index):
        session = self.select_session(index)
        self.replace_transcript(session, self.older_copies.get(session.path, b""))

    @rule(index=INDEX)
    def edit_out_prompts(self, index):
        content = self.read_transcript(session := self.select_session(index))
        self.replace_transcript(session, content.replace(b"prompt-", b"edited-"))

    @rule(index=INDEX)
    def create_fork(self, index):
        original = self.select_session(index)
        fork = self.add_session(original.cwd)
        content = self.read_transcript(original)
        self.replace_transcript(
            fork, content.replace(original.session.encode(), fork.session.encode())
        )

    @rule()
    def move_transcripts_away_and_back(self):
        self.sandbox.projects.rename(self.sandbox.home / "away")
        self.assert_invariants()
        (self.sandbox.home / "away").rename(self.sandbox.projects)

    @rule()
    def move_profile_behind_link(self):
        link = self.sandbox.projects.parent
        new_directory = link.resolve().rename(self.sandbox.home / f"moved-{next(self.serials)}")
        link.unlink(missing_ok=True)
        link.symlink_to(new_directory)

    @rule(project=st.sampled_from([None, *PROJECTS]))
    def set_exclusion(self, project):
        self.excluded_project = project
        self.sandbox.write_config(f'[transcripts]\nexclude = ["{project or "/none"}"]')

    @rule(index=INDEX)
    def forget_project(self, index):
        project = self.select_session(index).cwd
        self.sandbox.run_command("forget", "--project", project, "--yes")
        names = {name for name, each in self.projects_by_name.items() if each == project}
        self.mark_forgotten(names)

    @rule(index=INDEX)
    def forget_session(self, index):
        session = self.select_session(index)
        if session.cwd != self.excluded_project:
            names = {n for n, each in self.list_names().items() if each.session == session.session}
            self.sandbox.run_command("forget", "--session", session.session, "--yes")
            self.mark_forgotten(names)

    def mark_forgotten(self, names):
        """A dispatch that was never read, and is in no file, is unknown to `forget`."""
        source_bytes = self.read_source_bytes()
        self.forgotten_names |= {
            name
            for name in names
            if name in self.listed_names or f"title-{name}.".encode() in source_bytes
        }

    @rule()
    def export_backup(self):
        self.backups.append(self.sandbox.run_command("export", "--with-text").stdout.encode())

    @rule(index=INDEX)
    def import_backup(self, index):
        if self.backups:
            backup = self.backups[index % len(self.backups)]
            assert self.sandbox.run_command("import", "-", input=backup).returncode == 0

    @rule(index=INDEX)
    def query_on_full_disk(self, index):
        self.stop_daemon(signal.SIGTERM)
        self.append_dispatch(index)
        process = subprocess.run(
            ["traces-client", "list", "--limit", "0", "--json"],
            env=self.sandbox.env,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        )
        for name in self.list_expected_names():
            assert f"title-{name}.".encode() in process.stdout

    @rule(index=INDEX, step=st.sampled_from(INGEST_STEPS), should_delete=st.booleans())
    def kill_during_ingest(self, index, step, should_delete):
        self.stop_daemon()
        if should_delete:
            self.delete_transcript(index)
        self.append_dispatch(index)
        code = KILLED_DURING_INGEST.format(*step)
        process = self.sandbox.run_command("-c", code, "why", program=sys.executable)
        assert process.returncode == -signal.SIGKILL

    @rule()
    def restart_daemon(self):
        self.stop_daemon()
        self.daemon = self.sandbox.start_daemon()

    def read_source_bytes(self):
        walk = os.walk(self.sandbox.projects)
        paths = (os.path.join(root, name) for root, _, names in walk for name in names)
        return b"".join(self.sandbox.home.joinpath(path).read_bytes() for path in paths)

    def list_expected_names(self):
        names = self.listed_names - self.forgotten_names
        return {name for name in names if self.projects_by_name[name] != self.excluded_project}

    def list_erased_texts(self):
        source_bytes = self.read_source_bytes()
        for name, project in self.projects_by_name.items():
            is_hidden = name in self.forgotten_names or project == self.excluded_project
            for text in (f"prompt-{name}.", f"reason-{name}.", f"report-{name}."):
                if is_hidden or text.encode() not in source_bytes:
                    yield text
            if name in self.forgotten_names:
                yield f"title-{name}."

    def find_stored_texts(self, texts):
        stored_bytes = b"".join(self.sandbox.read_stored_files().values())
        return [text for text in texts if text.encode() in stored_bytes]

    @invariant()
    def assert_invariants(self):
        names = self.list_names().keys()
        assert self.list_expected_names() <= names
        assert not names & self.forgotten_names
        assert self.excluded_project not in map(self.projects_by_name.get, names)
        self.listed_names |= names
        erased_texts = list(self.list_erased_texts())
        if self.daemon:  # it rewrites the file when it is idle
            wait_until(lambda: not self.find_stored_texts(erased_texts))
        else:
            assert self.find_stored_texts(erased_texts) == []


def test_history_stays_and_erased_text_does_not_after_any_fault_sequence():
    """`--hypothesis-profile long` runs fifty times as many."""
    machine_settings = settings(
        max_examples=settings().max_examples // 20, stateful_step_count=30, phases=[Phase.generate]
    )
    run_state_machine_as_test(seed(20270108)(HistoryMachine), settings=machine_settings)
