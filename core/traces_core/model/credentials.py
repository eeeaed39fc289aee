"""Finds and masks credentials in text.

A format's pattern is compiled and run only if the text has one of its keywords. Every pattern
takes linear time: a repetition is bounded, is consumed, or ends before the next match can start.
The recorder imports this module, so it imports only what `json` has already loaded.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

MASKING_VERSION = 1  # increment it when more is masked, so that stored records are masked again
MASK = "[masked]"
SHORT_MASK = "***"  # for a secret that is shorter than MASK, because text must never grow

MIN_TRUNCATED_TEXT_LENGTH = 40  # a shorter text is not the result of a truncation
MIN_SCAN_BYTES = 512  # less input is not worth compiling the keyword scanners
# The scan makes one pass for each of SCAN_CHARACTERS, and finds a keyword in the first pass whose
# character it has. FOLDED_CHARACTERS are rare in records, so they share one pass, as "/".
SCAN_CHARACTERS = "\\/kbga_-"
FOLDED_CHARACTERS = b"wjz="

Span = tuple[int, int]

# No group has a possessive quantifier, because Python 3.11.2 matches those incorrectly.
# A word boundary, which can also follow an escape such as `\n`, `%3D` or a terminal color.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[0-9\[]m)|(?<=\\u00\w\w))"
_END = r"(?=(?:…|\.\.\.)?\s{0,2}\Z)"
_ALNUM, _BASE64URL = "[A-Za-z0-9]", r"[\w-]"
_QUOTE = r"""\\{0,3}["'`]"""
_URL_USER = r""":\\?/\\?/[^\s/:@"'\[]{0,256}+:(?![0-9]+[/?#]|[$<{])"""
_PEM_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"


class _Format:
    """The secret is the last group that matches, or the whole match if there is no group."""

    def __init__(self, keywords: str, pattern: str, truncated_pattern: str = "") -> None:
        self.keywords = keywords.encode().split(b"|")  # in lower case; each match contains one
        self.pattern, self.truncated_pattern = pattern, truncated_pattern

    def find_spans(self, text: str) -> Iterator[Span]:
        patterns = [self.pattern]
        if self.truncated_pattern and len(text) >= MIN_TRUNCATED_TEXT_LENGTH:
            patterns.append(self.truncated_pattern + _END)
        for pattern in patterns:
            for match in _compile_pattern(pattern).finditer(text):
                if self.is_secret(match):
                    yield match.span(match.lastindex or 0)

    def is_secret(self, match: re.Match[str]) -> bool:
        return True


class _Token(_Format):
    """A `prefix` and at least `length` characters of `alphabet`, or fewer at a truncation."""

    def __init__(self, keywords: str, prefix: str, alphabet: str, length: int) -> None:
        has_digit_or_capital = rf"(?={alphabet}{{0,{length}}}[0-9A-Z])"
        super().__init__(
            keywords,
            rf"{_START}(?:{prefix}){alphabet}{{{length},}}",
            rf"{_START}(?<!/)(?:{prefix}){has_digit_or_capital}(?>{alphabet}{{4,{length}}})",
        )


class _LabelledValue(_Format):
    """A value that only its `label` marks as a secret, unless it is a placeholder or a name."""

    NON_SECRET = (
        r"(?i:true|false|none|null|undefined|required|string|bearer|basic)\W?"
        r"|\[masked\].*|[*.…]+|\$[A-Za-z_]+\W?|\$?[{(<].*[})>]\W?|\$?[{(<\[]+[\w.]*|%\w+%"
        r"|(?:~|\.\.?|/[a-z][a-z0-9._-]*|/Users|/Volumes|\$[A-Z_]+)/.*|/[a-z]+|[A-Z]:[\\/].*"
        r"|[A-Za-z_.]+[(\[](?:[\w.]*[)\]].*)?|[a-z_]+(?:\.[A-Za-z_]+)+\W?"
    )
    ROUTE = r"[a-z0-9:-]{1,200}:[a-z0-9]{1,15}(?:-[a-z0-9]{1,15}){0,9}"  # as `api-token:oauth2`
    PROSE = r"\W?(?:[A-Z]?[a-z]{1,14}(?:[-_/][a-z]{1,19})*|[A-Z]{1,19}(?:_[A-Z]+)*|.{0,5})\W?"

    def __init__(self, keywords: str, label: str) -> None:
        separator = rf"(?:{_QUOTE})?\]?[ \t]{{0,40}}+(?:=>|:=|=(?!=)|:(?!:))[ \t]{{0,40}}+"
        quoted = r"""\\{0,3}(?:"((?:[^"\\\n]|\\[^"\\n])+)|'([^'\n]++)|`([^`\n]++))"""
        bare = r"""((?:[^\s"'`;&,\\]|\\/|[;&,](?![\w ]{1,30}=|\s|\Z))+)"""
        super().__init__(keywords, rf"(?:(?:{label}){separator}|{_SECRET_FLAG})(?:{quoted}|{bare})")

    def is_secret(self, match: re.Match[str]) -> bool:
        start, end = match.span(match.lastindex or 0)
        value = match.string[start:end]
        if len(value) < 4 or _compile_pattern(self.NON_SECRET).fullmatch(value[:200]):
            return False
        if _compile_pattern(self.ROUTE).fullmatch(match.string):
            return False
        is_assignment = match.string[start - 1] in "=\"'"
        return is_assignment or not _compile_pattern(self.PROSE).fullmatch(value[:200])


_SECRET_FLAG = r"--(?:[a-z]{1,20}-)?(?:password|token|secret|api-key) "
_FORMATS = (
    _Token("ghp_|gho_|ghu_|ghs_|ghr_", "gh[pousr]_", _ALNUM, 20),  # GitHub
    _Token("b_pat_", "github_pat_", r"\w", 22),
    _Token("glpat-|gldt-|glrt-|glptt-|glcbt-", "gl(?:pat|dt|rt|ptt|cbt)-", r"(?:\.?[\w-])", 20),
    _Token("sk-", "sk-(?:ant|proj|svcacct|admin|or)-", _BASE64URL, 24),  # Anthropic, OpenAI
    _Token("sk-", "sk-", _ALNUM, 20),
    _Token("akia|asia", "AKIA|ASIA", "[A-Z0-9]", 16),  # AWS
    _Token("aiza|gocspx-", "AIza|GOCSPX-", _BASE64URL, 24),  # Google
    _Token("ya29.|1//0", r"ya29\.(?:[a-z]\.)?|1//0", _BASE64URL, 30),
    _Token("xox|xapp-", r"(?:xoxe\.)?xox[a-z]-|xapp-", "[A-Za-z0-9-]", 16),  # Slack
    _Token("k_live_|k_test_|whsec_", "[sr]k_(?:live|test)_|whsec_", "[A-Za-z0-9+]", 16),  # Stripe
    _Token("npm_|hf_|gsk_|lin_api_|ntn_", "npm_|hf_|gsk_|lin_api_|ntn_", _ALNUM, 30),
    _Token("xai-|pplx-", "xai-|pplx-", _ALNUM, 40),
    _Token("shpat_|shpss_|doo_v1_|dop_v1_|dor_v1_", "shp(?:at|ss)_|do[opr]_v1_", "[0-9a-f]", 32),
    _Token("dckr_pat_", "dckr_pat_", _BASE64URL, 20),
    _Token("pypi-", "pypi-(?=Ag)|pypi-(?=[A-Za-z0-9]{40})", _BASE64URL, 32),
    _Token("age-secret-key-", "AGE-SECRET-KEY-", "[A-Z0-9]", 40),
    _Token("sg.", r"SG\.(?=[\w-]{16}|[\w-]{0,16}…?\Z)", r"(?:\.?[\w-])", 40),  # SendGrid
    _Token("|".join(f"sk{digit:x}" for digit in range(16)), "SK", "[0-9a-fA-F]", 32),  # Twilio
    _Token("eyj", "eyJ", r"(?:\.{0,2}[\w-])", 30),  # JSON Web Token
    _Format(
        "hooks.slack.com|/webhooks",
        r"(?:hooks\.slack\.com\\?/[a-z]{1,20}|discord(?:app)?\.com\\?/api\\?/webhooks)"
        r"\\?/((?:\\?/|[\w-]){8,})",
    ),
    _Format(
        "private key",
        rf"-----BEGIN {_PEM_LABEL}(?=(?>(?:\s|\\{{1,2}}[nr])*)"
        r"(?:[\w+/]{16}|[\w-]+: |[\w+/]+…?\Z))"
        r"((?:[^-]++|-(?!----))+)",
    ),
    # An excerpt of the end of a text can start inside a key.
    _Format("private key", rf"\A…([\w+/=\s\\]++)-----END {_PEM_LABEL}"),
    _Format(
        "authoriz",
        rf"(?i:authorization(?:{_QUOTE})? ?[:=] ?(?:{_QUOTE})?(?:bearer|basic|token|bot) +)"
        r"(?![a-z]{1,12}(?![\w.~+/=-]))([\w.~+/=-]{6,}+)",
    ),
    _Format(
        "bearer ",
        r"(?i:bearer) (?=[\w.~+/-]{0,40}(?:[0-9]|[a-z][A-Z])|[A-Za-z]{24})([\w.~+/=-]{16,}+)",
        r"Bearer (?=[\w.~+/-]{0,15}[0-9])([\w.~+/=-]{6,16}+)",
    ),
    _Format(
        "basic ",
        r"Basic (?=[A-Za-z]{0,40}[0-9=])(?=\w{0,40}[a-z][A-Z])([A-Za-z0-9+/]{14,}+=*)(?![\w.-])",
    ),
    _Format(
        "://|\\/",
        rf"""{_URL_USER}(?:([^\s"`/]+)|([^\s"`@]{{1,128}}+))@""",
        rf"""{_URL_USER}(?![0-9]+(?:\W|\Z))([^\s"`/@…]{{4,}}+)""",
    ),
    _Format(
        " -u | --user ",
        r"""curl [^\n]{0,200}?(?<= )(?:-u|--user) ["']?[\w.@-]{0,100}+:([^\s"'$]++)""",
    ),
    _LabelledValue(
        "passw|pwd|passphrase|_pass|secret|token|_auth|_credential|sig=|"
        "_key|-key|api key|access key|apikey|accesskey|accountkey|privatekey",
        r"(?i:passw(?:or)?d|pwd|passphrase|_pass|secret(?:_key_base)?|token|_auth|_credentials?"
        r"|(?:api|access|secret|private|account|signing|encryption|master|license)[_-]?key"
        r"|(?:api|access|secret) key)|(?<=[A-Z])_KEY|(?<=[?&])sig",
    ),
)
# In JSON, these can hide a keyword: an escaped ASCII character, and a log line stored as base64.
_ENCODING_KEYWORDS = (*(b"\\u00%d" % digit for digit in range(2, 8)), b"damaged_text")
_TOKEN_COUNTS_KEY = b'"tokens":['  # in most session records, where it is not a credential's label
_KEYWORDS = sorted({*_ENCODING_KEYWORDS, *(word for each in _FORMATS for word in each.keywords)})
_FOLDING_TABLE = bytes(b"/"[0] if c in FOLDED_CHARACTERS else c for c in bytes(range(256)).lower())


def mask_text(text: str) -> str:
    """Return `text` with each credential replaced. The result is never longer than `text`."""
    return replace_spans(text, find_credentials(text))


def find_credentials(text: str) -> list[Span]:
    """Return the start and the end of each credential in `text`. They can overlap."""
    data = text.encode(errors="replace")
    if not has_keyword(data):
        return []
    data = data.lower()
    formats = (each for each in _FORMATS if any(map(data.__contains__, each.keywords)))
    return [span for each in formats for span in each.find_spans(text)]


def replace_spans(text: str, spans: list[Span]) -> str:
    """Return `text` with a mask for each run of overlapping `spans`."""
    parts: list[str] = []
    offset = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= offset:
            length = end - start
            parts += (text[offset:start], MASK if length >= len(MASK) else SHORT_MASK[:length])
        offset = max(offset, end)
    return "".join(parts) + text[offset:]


def has_keyword(data: bytes) -> bool:
    """Return False if `data`, which is text or JSON, certainly has no credential."""
    if len(data) < MIN_SCAN_BYTES:
        text = data.lower().decode("latin-1")  # `in` has less overhead for str than for bytes
        return any(map(text.__contains__, _decode_keywords()))
    data = data.translate(_FOLDING_TABLE)
    return any(scanner.search(data) for scanner in _compile_scanners())


def find_keyword_indexes(texts: Sequence[bytes]) -> list[int]:
    """Return the indexes of the `texts` that may have a credential, from one scan of them all."""
    data = b"\n".join(texts).replace(_TOKEN_COUNTS_KEY, b"0" * len(_TOKEN_COUNTS_KEY))
    if len(data) < MIN_SCAN_BYTES:
        return [i for i, text in enumerate(texts) if has_keyword(text)] if has_keyword(data) else []
    data = data.translate(_FOLDING_TABLE)
    offsets = [match.start() for each in _compile_scanners() for match in each.finditer(data)]
    indexes: list[int] = []
    index, end = -1, 0
    for offset in sorted(offsets):
        if offset >= end:
            while offset >= end:
                index += 1
                end += len(texts[index]) + 1
            indexes.append(index)
    return indexes


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


@cache
def _decode_keywords() -> list[str]:
    return [keyword.decode() for keyword in _KEYWORDS]


@cache
def _compile_scanners() -> list[re.Pattern[bytes]]:
    """Return patterns that find every keyword in text that _FOLDING_TABLE has translated.

    Each starts with one literal character, which `re` finds 20 times faster than an alternation.
    """
    keywords_by_character: dict[str, list[str]] = {}
    for keyword in (each.translate(_FOLDING_TABLE).decode() for each in _KEYWORDS):
        character = next(filter(keyword.__contains__, SCAN_CHARACTERS), keyword[0])
        keywords_by_character.setdefault(character, []).append(keyword)
    return [_compile_scanner(*item) for item in keywords_by_character.items()]


def _compile_scanner(character: str, keywords: list[str]) -> re.Pattern[bytes]:
    parts = [keyword.rpartition(character) for keyword in keywords]
    pattern = re.escape(character)
    if all(before for before, _, _ in parts):  # this rejects most positions in one step
        pattern += f"(?<=[{re.escape(''.join(before[-1] for before, _, _ in parts))}].)"
    branches = (f"{re.escape(each[2])}(?<={re.escape(''.join(each))})" for each in parts)
    # Every record of a model's response has the key "tokens".
    return re.compile(f'{pattern}(?:{"|".join(branches)})(?!s")'.encode())
