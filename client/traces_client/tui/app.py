"""The TUI: a table and a detail view for the current pane. Queries run in worker threads."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rich.text import Text
from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Container, Horizontal, VerticalScroll
from textual.widgets import DataTable, Footer, Input, Select, Static, Tab, Tabs

from traces_client.api import Alert, Client, TracesError
from traces_client.tui.detail_screen import DetailScreen
from traces_client.tui.panes import PANES, Pane, TableRow
from traces_client.tui.running_agents import write_running_agents
from traces_client.tui.table_layout import render_table
from traces_core.commands.mute import Mute, Unmute
from traces_core.model.times import parse_period
from traces_core.query.base import A, Query
from traces_core.query.context import When
from traces_core.render.terminal import TerminalWriter, escape_control_characters

RELOAD_INTERVAL_SECONDS = 0.25  # limits the reload rate, however fast the log grows
POLL_INTERVAL_SECONDS = 1  # while an agent runs, because its steps cause no `watch` change


class RowTable(DataTable[Text]):
    BINDINGS = [Binding("enter", "select_cursor", "details")]  # the inherited one is hidden


class TracesApp(App[None]):
    TITLE = "route-traces"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "DataTable"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (240, "-wide")]
    BINDINGS = [
        *(
            Binding(str(number), f"show_pane('{name}')", name, show=False)
            for number, name in enumerate(PANES, 1)
        ),
        Binding("slash", "app.focus('search')", "search"),
        Binding("escape", "app.focus('rows')", show=False),
        Binding("f", "cycle_filter", "filter"),
        Binding("m", "toggle_mute", "mute"),
        Binding("q", "quit", "quit"),
    ]
    CSS = """
    #controls { height: 1; }
    #search { width: 1fr; }
    #filter { width: 20; }
    #about { height: auto; color: $text-muted; padding: 0 1; }
    #running { height: auto; padding: 0 1; border-bottom: solid $primary; display: none; }
    #rows { height: 1fr; overflow-x: hidden; scrollbar-gutter: stable; }
    #scroll { height: 1fr; border-top: solid $primary; padding: 0 1; scrollbar-gutter: stable; }
    .-wide #body { layout: horizontal; }
    .-wide #rows { width: 3fr; }
    .-wide #scroll { width: 2fr; border-top: none; border-left: solid $primary; }
    """

    def __init__(self, client: Client, now: When | None = None) -> None:
        super().__init__()
        self._client = client
        self._now = now
        self._pane: Pane[Any] = PANES["dispatches"]
        self._rows: list[TableRow] = []
        self._reload_requested = threading.Event()
        self._shutdown_requested = threading.Event()
        self._is_loading_rows = False
        self._displayed_table: object = None  # compared with the next one, to skip a redraw

    def compose(self) -> ComposeResult:
        numbered_panes = enumerate(PANES.items(), 1)
        yield Tabs(*(Tab(f"{n} {pane.title}", id=name) for n, (name, pane) in numbered_panes))
        yield Static(id="running", markup=False)
        with Horizontal(id="controls"):
            yield Input(placeholder="/ to search by name or task", id="search", compact=True)
            options = [(value, value) for value in self._pane.filter_values]
            yield Select(options, allow_blank=False, id="filter", compact=True)
        yield Static("Loading...", id="about", markup=False)
        with Container(id="body"):
            yield RowTable(id="rows", cursor_type="row")
            with VerticalScroll(id="scroll"):
                yield Static(id="detail", markup=False)
        yield Footer()

    def on_mount(self) -> None:
        # Timers and workers can run during shutdown, when a query no longer finds these widgets.
        self._table = self.query_one(RowTable)
        self._search_input = self.query_one(Input)
        self._filter_select = self.query_one(Select)
        self._running_panel = self.query_one("#running", Static)
        self._summary_panel = self.query_one("#about", Static)
        self._detail_panel = self.query_one("#detail", Static)
        self._detail_scroll = self.query_one("#scroll")
        threading.Thread(target=self._watch_changes, daemon=True).start()
        self.set_interval(RELOAD_INTERVAL_SECONDS, self._reload_rows_if_requested)
        self.set_interval(POLL_INTERVAL_SECONDS, self._poll_running_agents)

    def on_unmount(self) -> None:
        self._shutdown_requested.set()

    def on_resize(self) -> None:
        self._reload_requested.set()

    def _watch_changes(self) -> None:
        """Request a reload on each change. This runs in a background thread."""
        with suppress(TracesError):  # the next query displays the same error
            for index, change in enumerate(self._client.watch(now=self._now)):
                if self._shutdown_requested.is_set():
                    return
                if change.type != "heartbeat" or index == 0:
                    self._reload_requested.set()

    def _reload_rows_if_requested(self) -> None:
        if self.is_running and self._reload_requested.is_set() and not self._is_loading_rows:
            self._reload_requested.clear()
            self.load_rows()

    def _poll_running_agents(self) -> None:
        is_busy = any(worker.is_running for worker in self.workers)
        if self._running_panel.display and not is_busy:
            self._reload_requested.set()

    def _run_query(self, query: Query[A]) -> A:
        query.now = self._now
        return self._client.ask(query)

    def _create_writer(self, width: int) -> TerminalWriter:
        now_text = "now" if self._now is None else str(self._now)
        now = parse_period(now_text, time.time(), None)[0]
        return TerminalWriter(width, True, None, now)

    async def _render_text(self, width: int, write: Callable[[TerminalWriter], None]) -> Text:
        """Call `write` in a worker thread, and return its output or its error."""
        writer = self._create_writer(width)
        try:
            await asyncio.to_thread(write, writer)
        except TracesError as error:
            writer.write_paragraph(str(error))
        return Text.from_ansi(str(writer).rstrip("\n"))

    @property
    def _selected_row(self) -> TableRow | None:
        index = self._table.cursor_row
        return self._rows[index] if 0 <= index < len(self._rows) else None

    @on(Tabs.TabActivated)
    def _switch_pane(self, event: Tabs.TabActivated) -> None:
        self._pane = PANES[event.tab.id or ""]
        self._rows = []
        self._filter_select.set_options((value, value) for value in self._pane.filter_values)
        self._search_input.value = ""
        self.load_rows()

    @on(Input.Changed)
    @on(Select.Changed)
    def _apply_filter(self) -> None:
        self.load_rows()

    @on(Input.Submitted)
    def _move_focus_to_table(self) -> None:
        self._table.focus()

    @on(DataTable.RowHighlighted)
    def _show_highlighted_row(self) -> None:
        self.load_detail()

    @work(exclusive=True, group="rows")
    async def load_rows(self) -> None:
        search = self._search_input.value.strip()
        filter_value = str(self._filter_select.value)
        self._is_loading_rows = True
        try:
            rows, summary = await asyncio.to_thread(
                self._pane.query_rows, self._run_query, self._create_writer(0), search, filter_value
            )
        except TracesError as error:
            rows, summary = [], str(error)
        finally:
            self._is_loading_rows = False
        if not self.is_running:
            return
        self._replace_rows(rows)
        self._summary_panel.update(escape_control_characters(summary))
        self.load_detail()
        if isinstance(self.screen, DetailScreen):
            self.screen.load_details()
        await self._load_running_agents()

    async def _load_running_agents(self) -> None:
        panel = self._running_panel
        text = await self._render_text(
            self.size.width - panel.styles.gutter.width,
            lambda writer: write_running_agents(self._run_query, writer),
        )
        panel.update(text)
        panel.display = bool(text)

    def _replace_rows(self, rows: list[TableRow]) -> None:
        """Display `rows`. A cursor on the top row stays on top; otherwise it follows its row."""
        table = self._table
        selected_key = self._selected_row.key if table.cursor_row and self._selected_row else None
        self._rows = rows
        width = table.size.width - table.styles.scrollbar_size_vertical
        header, cells = render_table(
            self._pane.header, [row.cells for row in rows], width, self._pane.optional_titles
        )
        displayed_table = (header, cells, [row.key for row in rows])
        if displayed_table == self._displayed_table:
            return
        self._displayed_table = displayed_table
        table.clear(columns=True).add_columns(*header)
        table.add_rows(cells)
        cursor_index = next((index for index, row in enumerate(rows) if row.key == selected_key), 0)
        table.move_cursor(row=cursor_index)

    @work(exclusive=True, group="detail")
    async def load_detail(self) -> None:
        pane, row, search = self._pane, self._selected_row, self._search_input.value.strip()
        text = Text()
        if row and self.is_running:
            text = await self._render_text(
                self._detail_scroll.scrollable_content_region.width,
                lambda writer: pane.write_detail(self._run_query, writer, row.item, search),
            )
        self._detail_panel.update(text)

    @on(DataTable.RowSelected)
    def _open_details(self) -> None:
        pane, row, search = self._pane, self._selected_row, self._search_input.value.strip()
        if row is None:
            return

        async def render_details(width: int, is_full: bool) -> Text:
            def write_details(writer: TerminalWriter) -> None:
                pane.write_detail(self._run_query, writer, row.item, search)
                pane.write_content(self._run_query, writer, row.item, is_full)

            return await self._render_text(width, write_details)

        self.push_screen(DetailScreen(render_details, pane.has_content))

    def action_show_pane(self, name: str) -> None:
        self.query_one(Tabs).active = name

    def action_cycle_filter(self) -> None:
        select = self._filter_select
        filter_values = self._pane.filter_values
        next_index = (filter_values.index(str(select.value)) + 1) % len(filter_values)
        select.value = filter_values[next_index]

    async def action_toggle_mute(self) -> None:
        alert = self._selected_row.item if self._selected_row else None
        if not isinstance(alert, Alert):
            self.notify("Select an alert first: press 3.")
            return
        query = Unmute(rule=alert.rule) if alert.muted else Mute(rule=alert.rule)
        try:
            await asyncio.to_thread(self._run_query, query)
        except TracesError as error:
            self.notify(escape_control_characters(str(error)), severity="error", markup=False)
        self.load_rows()
