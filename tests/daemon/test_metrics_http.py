from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection

from tests.helpers.http_servers import find_free_port


def test_malformed_host_header_is_forbidden(sandbox):
    port = find_free_port()
    sandbox.write_config(f"[metrics]\nport = {port}")
    sandbox.start_daemon()
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics", headers={"Host": "[::1"})
        assert connection.getresponse().status == HTTPStatus.FORBIDDEN
