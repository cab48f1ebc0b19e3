"""Keeping passwords and keys out of prompts, questions, reports and saved plans."""

import re
from typing import Any

REDACTED = "[redacted]"

_SECRET_WORD = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|signature|authorization|cookie"
    r"|(?:api|access|secret|private|account|app|auth|subscription|signing|license)[_ -]?key"
)
_KEY_SHAPES = re.compile(
    r"(?<![A-Za-z0-9_-])(?:"
    r"(?:sk|gsk|xai|pplx|tvly|glpat|hf|npm|pypi|lsv2|whsec|rk)[-_](?=[\w-]{0,60}[\dA-Z])[\w-]{16,}"
    r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[abeprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|LTAI[A-Za-z0-9]{12,}|AKID[A-Za-z0-9]{13,}|AIza[\w-]{30,}|ya29\.[\w-]{20,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,20}KEY-----|\Z)",
    re.ASCII,
)
_VALUE = r"""(?:"[^"\n]{1,500}"|'[^'\n]{1,500}'|\{[^}\n]{1,200}\}|[^\s"'&;,，；]+)"""
# Each keeps its first group and loses the rest.
_LABELLED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^\s:/@]{0,200}:)(?!\d+(?:/|\s))[^\s\"']{1,200}(?=@)",
        r"(://)[\w-]{20,200}(?=@)",
        r"(:)[^\s:@]{1,200}(?=@(?:tcp|unix)\()",
        r"""(authorization["']?\s{0,3}[:=]\s{0,3}["']?(?:bearer|basic|token|bot) )[^\s"',;]+""",
        r"(\bbearer )(?=[\w.~+/=-]{0,80}[\d_.-]\w)[\w.~+/=-]{6,}",
        rf"((?:{_SECRET_WORD}|\bkey|\bsig|\bpass|[_-]pass|密码|密钥|令牌)=){_VALUE}",
        rf"""((?:{_SECRET_WORD})["']?\s{{0,3}}[:=]\s{{0,3}})(?=["'])"""
        rf"(?!.(?:bearer|basic) ){_VALUE}",
        # Without quotes it may be prose ("invalid token: expired"), so it must not be a word.
        rf"((?:{_SECRET_WORD})\s{{0,3}}[:=]\s{{0,3}})(?=[^\s]{{0,80}}[\d_@#$%!+/-]){_VALUE}",
        rf"((?:password|passwd|密码|密钥)\s{{0,3}}[:=：]\s{{0,3}})(?=[!-~]){_VALUE}",
        r"((?:password|passphrase|api[_ -]?key|token) is |(?:密码|密钥|口令)[是为] ?)"
        r"(?=[!-~]{0,80}[\d_@#$%])[!-~]*[^\W\u0080-\U0010ffff]",
        rf"(--(?:password|token|api-key|secret) ){_VALUE}",
        r"(hooks\.slack\.com/services/|/api/webhooks/|/bot/v2/hook/|/bot\d{5,}:)[\w/-]+",
    )
]
_SECRET_NAME = re.compile(
    rf"(?<!page_)(?<!next_)(?:{_SECRET_WORD}|(?:^|_)(?:pass|pin|auth))$|密码|密钥|口令|令牌"
)


def redact(text: str) -> str:
    """The text without the secrets that can be told by their label or their form."""
    text = _KEY_SHAPES.sub(REDACTED, text)
    for pattern in _LABELLED:
        text = pattern.sub(rf"\g<1>{REDACTED}", text)
    return text


def is_secret(name: str, value: Any) -> bool:
    """Whether an input is or holds a secret, by its name or by the form of its value."""
    if isinstance(value, dict):
        return any(is_secret(f"{name}_{key}", each) for key, each in value.items()) or (
            bool(value) and is_secret(name, 0)
        )
    if isinstance(value, list | tuple | set):
        return any(is_secret(name, each) for each in value)
    if value is None or isinstance(value, bool) or value == "":
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", name).lower()
    return bool(_SECRET_NAME.search(words)) or (isinstance(value, str) and redact(value) != value)
