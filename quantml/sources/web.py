"""Downloads: retries, time-outs, a size limit, each publisher's rate limit, and keys kept out of sight."""

import logging
import os
import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from quantml.errors import FetchError, InputError, UnknownNameError, suggest
from quantml.sources.offline import require_online

MAX_BYTES = 512 * 2**20
TIMEOUT: tuple[float, float] = (10, 120)  # seconds to connect, and to wait for more of the reply
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|!--|html|head|body)", re.IGNORECASE)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_secrets: set[str] = set()
_last_request: dict[str, float] = {}
_turn = threading.Lock()


class AbsentError(FetchError):
    """The publisher has no such file: it answered 404, or with a web page."""


@dataclass(frozen=True)
class Site:
    """A publisher's server. The environment variable `setting` overrides `url`.

    Requests are at least `interval` seconds apart. A server with a `patience` is given up after that many
    seconds of silence, with no second try. `routes` are other ways to its data, to be named on failure.
    """

    label: str
    setting: str
    url: str
    interval: float = 0.0
    patience: float | None = None
    routes: str = ""

    @property
    def base(self) -> str:
        """The address in force."""
        return (os.environ.get(self.setting) or self.url).rstrip("/")

    def get(self, path: str, params: Mapping[str, Any] | None = None, agent: str | None = None) -> bytes:
        """The whole body of a file under the base address. Some servers stall on any `agent` but none."""
        status, body = self.request(path, params, agent)
        where = f"{self.base}/{path}"
        if status == HTTPStatus.NOT_FOUND:
            raise AbsentError(
                self._with_routes(
                    f"{self.label} has no file {where}. Check the name, and {self.setting} if set."
                )
            )
        if status != HTTPStatus.OK:
            raise self.refusal(status)
        if _HTML.match(body):
            raise AbsentError(
                self._with_routes(
                    f"{self.label} sent a web page in place of {where}, so nothing was stored. Check the "
                    "name, and that no login page or proxy stands in the way; or try again later."
                )
            )
        return body

    def request(
        self, path: str, params: Mapping[str, Any] | None = None, agent: str | None = None
    ) -> tuple[int, bytes]:
        """The status and whole body of a reply, after any retries."""
        require_online(self.label)
        self._wait_for_turn()
        try:
            return self._receive(f"{self.base}/{path}", params, agent)
        except (requests.RequestException, ValueError) as error:
            cause = _cause(error)
        # Raised outside the handler, as the library's exception holds the address and so any key in it.
        raise FetchError(
            self._with_routes(
                f"The download from {self.label} ({self.base}) {cause}, so nothing was stored. "
                f"Check the connection, and {self.setting} if set, then try again."
            )
        )

    def refusal(self, status: int) -> FetchError:
        """The error for a status that retries did not cure."""
        remedy: dict[int, str] = {
            HTTPStatus.TOO_MANY_REQUESTS: "That is its rate limit: wait a few minutes.",
            HTTPStatus.FORBIDDEN: "Download the file in a browser and load it with `quantml import FILE`.",
        }
        advice = remedy.get(status, "Try again later.")
        return FetchError(
            self._with_routes(f"{self.label} answered with status {status}, so nothing was stored. {advice}")
        )

    def _with_routes(self, message: str) -> str:
        return f"{message} {self.routes}".rstrip()

    @contextmanager
    def parsing(self, what: str) -> Iterator[None]:
        """Blame the download, not the user, for a body that cannot be read."""
        try:
            yield
        except UnknownNameError:
            raise
        except InputError as error:
            raise FetchError(
                f"What {self.label} sent for {what} cannot be used, so nothing was stored; try again later. "
                f"{redact(str(error))}"
            ) from None

    def _wait_for_turn(self) -> None:
        with _turn:
            wait = _last_request.get(self.label, -self.interval) + self.interval - time.monotonic()
            if wait > 0:
                time.sleep(wait)
            _last_request[self.label] = time.monotonic()

    def _receive(self, url: str, params: Mapping[str, Any] | None, agent: str | None) -> tuple[int, bytes]:
        retry, timeout = _RETRY, TIMEOUT
        if self.patience is not None:
            retry, timeout = _BRIEF_RETRY, (TIMEOUT[0], min(TIMEOUT[1], self.patience))
        with requests.Session() as session:
            for scheme in ("https://", "http://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            headers = {"User-Agent": agent} if agent else {}
            with session.get(url, params=params, headers=headers, timeout=timeout, stream=True) as reply:
                self._require_size(int(reply.headers.get("Content-Length", 0)))
                body = bytearray()
                for chunk in reply.iter_content(2**16):
                    body += chunk
                    self._require_size(len(body))
                return reply.status_code, bytes(body)

    def _require_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise FetchError(
                f"The reply from {self.label} is over the limit of {MAX_BYTES // 2**20} MB, far more than "
                f"it publishes in one file. Check {self.setting}."
            )


@contextmanager
def well_formed(what: str, whose: str) -> Iterator[None]:
    """Report a reply that lacks the promised structure as bad input."""
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"{what} is cut short, or is not in {whose} form ({type(error).__name__}: {str(error)[:100]})."
        ) from None


def require_name(name: str, yielded: Collection[str]) -> None:
    """Refuse a download that holds neither `name` nor anything under it."""
    if not any(other == name or other.startswith(f"{name}/") for other in yielded):
        raise UnknownNameError(
            f"The publisher has no {name!r}.{suggest(name, yielded)} "
            f"Its names include: {', '.join(sorted(yielded, key=len)[:30])}."
        )


def keep_secret(secret: str) -> None:
    """Have `redact`, and so urllib3's logs, hide this text from now on."""
    _secrets.add(secret)


def redact(text: str) -> str:
    """The text without any secret."""
    for secret in tuple(_secrets):
        text = text.replace(secret, "<key>")
    return text


class _Retry(Retry):
    """urllib3's retries, but never at once, and never after more than `backoff_max` seconds."""

    def get_backoff_time(self) -> float:
        return max(super().get_backoff_time(), self.backoff_factor)

    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), self.backoff_max)


_RETRY = _Retry(
    total=4,
    connect=2,
    read=2,
    backoff_factor=1,
    status_forcelist=(423, 429, 500, 502, 503, 504),
    raise_on_status=False,
)
_BRIEF_RETRY = _RETRY.new(connect=0, read=0, backoff_max=5)


def _cause(error: Exception) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError | requests.exceptions.ContentDecodingError):
        return "was cut short"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "timed out"
    reason = getattr(error.args[0], "reason", error) if error.args else error
    return f"failed ({redact(str(reason))})"


def _redact_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if redact(message) != message:
        record.msg, record.args, record.exc_info = redact(message), (), None
    return True


# A logger's filters do not apply to its children, so each one that logs addresses is named.
for _logger in ("connection", "connectionpool", "poolmanager", "response", "util.retry"):
    logging.getLogger(f"urllib3.{_logger}").addFilter(_redact_record)
