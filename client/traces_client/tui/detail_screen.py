"""The full-screen details of one row."""

from collections.abc import Awaitable, Callable

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Static

DetailRenderer = Callable[[int, bool], Awaitable[Text]]  # takes the width and `is_full`


class DetailScreen(ModalScreen[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS = [
        Binding("escape,q", "dismiss", "close"),
        Binding("f", "toggle_full", "full text"),
    ]
    CSS = """
    DetailScreen { background: $background; }
    DetailScreen VerticalScroll { padding: 0 1; scrollbar-gutter: stable; }
    """

    def __init__(self, render_details: DetailRenderer, has_full_text: bool) -> None:
        super().__init__()
        self._render_details = render_details
        self._has_full_text = has_full_text
        self._is_full = False

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            yield Static(id="full-detail", markup=False)
        yield Footer()

    def on_resize(self) -> None:
        self.call_after_refresh(self.load_details)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "toggle_full" or self._has_full_text

    def action_toggle_full(self) -> None:
        self._is_full = not self._is_full
        self.load_details()

    @work(exclusive=True)
    async def load_details(self) -> None:
        view = self.query_one("#full-detail", Static)
        width = self.query_one(VerticalScroll).scrollable_content_region.width
        text = await self._render_details(width, self._is_full)
        if text != view.content:
            view.update(text)
