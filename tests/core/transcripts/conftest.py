import pytest

from examples.current_transcript import CurrentTranscriptBuilder
from tests.helpers.log_events import T0


@pytest.fixture
def session(sandbox):
    """A session in the current format, with one typed prompt."""
    transcript = CurrentTranscriptBuilder(sandbox.projects, T0)
    transcript.write_user("check the export")
    return transcript


@pytest.fixture
def list_dispatches(sandbox):
    return lambda **filters: sandbox.list_dispatches(now=T0 + 3600, **filters)


@pytest.fixture
def get_dispatch(list_dispatches):
    def get_only_dispatch(**filters):
        (dispatch,) = list_dispatches(**filters)
        return dispatch

    return get_only_dispatch
