import json
import string
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.credentials import generate_secret, generate_token
from traces_core.model.credentials import MASK, find_keyword_indexes, mask_text
from traces_core.model.json_masking import mask_json
from traces_core.sources.sessions.excerpts import extract_end, extract_start

HEX, UPPER = "0123456789abcdef", string.ascii_uppercase + "234567"
PEM_LABEL = "RSA PRIVATE" + " KEY-----"
# Each is a template, in which "|" only splits a prefix, and the secret for its "{}".
EXAMPLES = [
    (template.replace("|", ""), generate_secret(*arguments))
    for template, *arguments in [
        ("gh|p_{}", 36),
        ("github|_pat_{}", 82),
        ("gl|pat-{}", 20),
        ("sk|-ant-api03-{}", 95),
        ("sk|-proj-{}", 120),
        ("sk|-{}", 48),
        ("AK|IA{}", 16, UPPER),
        ("aws_secret_access_key = {}", 40),
        ("AI|za{}", 35),
        ("ya|29.{}", 80),
        ("xo|xb-1234-{}", 24),
        ("https://hooks.sl|ack.com/services/T01/B01/{}", 24),
        ("sk|_live_{}", 24),
        ("np|m_{}", 36),
        ("py|pi-AgEI{}", 70),
        ("h|f_{}", 34),
        ("S|G.abcdefghijklmnopqrstu1.{}", 43),
        ("S|K{}", 32, HEX),
        ("ey|JhbGciOiJIUzI1NiJ9.ey|JzdWIiOiIxIn0.{}", 43),
        (f"-----BEGIN {PEM_LABEL}\n{{}}\n-----END {PEM_LABEL}", 64),
        ("Authorization: Bearer {}", 30),
        ("Authorization: Basic {}==", 22),
        ("with Bearer {}", 30),
        ("postgres://app:{}@db.example/shop", 14),
        ("redis://:{}@p@localhost:6379", 14),
        ("Server=db;Password={};Encrypt=true", 14),
        ("curl -u app:{} localhost", 14),
        ("export API_KEY={}", 32, HEX),
        ('{{"client_secret": "{}"}}', 24),
        ("password: {}", 12),
        ("login --token {}", 24),
    ]
]
READABLE_TEXTS = [
    "reset-password:e2e-tests",
    f"Revert {generate_secret(40, HEX)}",
    f"cache_key={generate_secret(40, HEX)}",
    "session 2265b1f5-91b7-d8f1-cd61-1027c386bbc4",
    "/home/me/src/task-management-service-2024/sk-learn-pipeline-for-2025/hf_Model2",
    "PWD=/home/me/project OLDPWD=/tmp TOKEN=$GITHUB_TOKEN API_KEY=<your key> secret=${VALUE}",
    "Fix the token: validation fails. Basic authentication and Bearer authentication work.",
    "password = read_password() or os.environ['X']; token = self.token; max_tokens=4096",
    "http://localhost:8080/users/a@example.com ssh://git@example.com:22/a.git http://db:5432",
    "Set npm_config_registry and install hf_transfer, then import it with sk-learn",
    f"Reject a file that starts with -----BEGIN {PEM_LABEL} and report it",
]


def has_fragment(text, secret, length=8):
    return any(secret[i : i + length] in text for i in range(len(secret) - length + 1))


@pytest.mark.parametrize(("template", "secret"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_format_is_masked_in_text_in_json_and_at_every_cut(template, secret):
    credential = template.format(secret)
    masked = mask_text(f"Use {credential} today")
    assert (masked[:4], masked[-6:], has_fragment(masked, secret)) == ("Use ", " today", False)
    assert mask_text(masked) == masked

    text = f"{'é ' * 300}\n{credential}\ttoday"
    encoded = json.dumps({"task": text}).replace("/", "\\/").encode()
    assert find_keyword_indexes([b"{}", encoded, b"{}", text.encode()]) == [1, 3]
    assert json.loads(mask_json(encoded)) == {"task": mask_text(text)}

    for length in range(1, len(credential)):
        assert not has_fragment(mask_text(f"{'word ' * 10}{credential[:length]}"), secret)
        padding = "." * (299 - length)
        assert not has_fragment(extract_start(f"{padding}.{credential}"), secret, 4)
        assert not has_fragment(extract_end(f"{credential}\n{padding}"), secret, 4)


@pytest.mark.parametrize("text", READABLE_TEXTS)
def test_ordinary_text_is_unchanged(text):
    assert mask_text(text) == text


def test_json_key_labels_its_value_and_ids_are_kept():
    token, secret = generate_token(), generate_secret(20)
    escaped = "".join(f"\\u{ord(character):04x}" for character in token)
    data = f'{{"id":"{token}","a":{{"id":"{token}","apiKey":"{secret}","b":"{escaped}"}}}}'
    expected = {"id": token, "a": {"id": MASK, "apiKey": MASK, "b": MASK}}
    assert json.loads(mask_json(data.encode(), id_depth=1)) == expected


FRAGMENTS = [*"\"'\\\n {}:=@é😀", "password", "token=", "://a:", "abc123", generate_token()]


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join), st.booleans())
def test_masked_json_is_valid_and_no_longer(text, is_ascii):
    data = json.dumps({"a": text, "password": text, "b": 1}, ensure_ascii=is_ascii).encode()
    masked = mask_json(data)
    assert len(masked) <= len(data)
    assert (json.loads(masked)["a"], json.loads(masked)["b"]) == (mask_text(text), 1)


@pytest.mark.parametrize(
    "unit",
    [
        *("eyJ", "-eyJ.", "sk-", "://a:", "://:a", "token=", 'token="', "token:   ", "Bearer a"),
        *("Basic a", "curl -u ", f"-----BEGIN {PEM_LABEL}\n", "SG.", "\\", '"', "password=;"),
    ],
)
def test_repetitive_input_takes_linear_time(unit):
    text = "token " + unit * (200_000 // len(unit))
    started_at = time.process_time()
    mask_text(text)
    mask_json(text.encode())
    assert time.process_time() - started_at < 3  # quadratic time would be minutes
