"""Downloading a page from a public address, within limits of size and time."""

import ipaddress
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache

import httpx
from langchain_core.tools import ToolException

from planloom.extras import from_extra
from planloom.tools.files.documents import document_text
from planloom.tools.files.text import MB, decode, with_newline

MAX_DOWNLOAD = 25 * MB
MAX_HTML = 10 * MB
MAX_REDIRECTS = 10
FETCH_SECONDS = 60
_SILENT_SECONDS = 20

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Clouds serve metadata from these, which not every Python counts as private.
_INTERNAL = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(ip.packed[12:]) if ip in _NAT64 else None
        if inner := inner or ip.ipv4_mapped or ip.sixtofour:
            return is_public(str(inner))
        if ip.is_site_local:
            return False
    special = ip.is_multicast or ip.is_reserved or any(ip in network for network in _INTERNAL)
    return ip.is_global and not special


def page_text(address: str, may_be_private: Callable[[str], bool]) -> str:
    deadline = time.monotonic() + FETCH_SECONDS
    try:
        url = httpx.URL(address if "://" in address else f"https://{address}")
        for _ in range(MAX_REDIRECTS + 1):
            # A client for each hop, since a pooled connection is known by its IP address alone.
            # No proxy either: it would look the name up again.
            with (
                httpx.Client(verify=_tls(), trust_env=False) as client,
                closing(_get(client, url, may_be_private, deadline)) as response,
            ):
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                    continue
                body = _body(response, url, deadline)
            return _readable(body, response, str(url))
    except (httpx.InvalidURL, httpx.DecodingError, UnicodeError) as error:
        raise ToolException(f"{address} cannot be fetched: {error}") from None
    except httpx.TimeoutException:
        raise TimeoutError(f"{address} timed out.") from None
    except httpx.TransportError as error:
        raise ConnectionError(f"{address} could not be fetched: {error}") from error
    raise ToolException(f"{address} redirects more than {MAX_REDIRECTS} times.")


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _checked_addresses(url: httpx.URL, may_be_private: Callable[[str], bool]) -> list[str]:
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise ToolException(f"{url} is not an http or https address.")
    try:
        found = socket.getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        kind = ConnectionError if error.errno == socket.EAI_AGAIN else ToolException
        raise kind(f"The host {url.host} was not found: {error.strerror}.") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not may_be_private(url.host) and not all(map(is_public, addresses)):
        raise ToolException(
            f"{url.host} is a private or local address, which is fetched only if the user allows "
            "it (allow_private)."
        )
    return addresses


def _get(
    client: httpx.Client, url: httpx.URL, may_be_private: Callable[[str], bool], deadline: float
) -> httpx.Response:
    def send(address: str) -> httpx.Response:
        if (left := deadline - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("out of time")
        request = client.build_request(
            "GET",
            url.copy_with(host=address),
            headers={
                "Host": url.netloc.decode(),
                "User-Agent": "Mozilla/5.0 (compatible; Planloom)",
                "Accept-Encoding": "gzip",
            },
            extensions={"sni_hostname": url.raw_host.decode()},  # the certificate must match this
            timeout=httpx.Timeout(min(left, _SILENT_SECONDS), connect=min(left, 10)),
        )
        return client.send(request, stream=True)

    *others, last = _checked_addresses(url, may_be_private)
    for address in others:
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return send(address)
    return send(last)


def _body(response: httpx.Response, url: httpx.URL, deadline: float) -> bytes:
    if not response.is_success:
        phrase = httpx.codes.get_reason_phrase(response.status_code)
        raise ToolException(f"HTTP {response.status_code} {phrase} from {url}")
    # Stacked or stronger compression could fill memory from one chunk, before it is counted.
    if response.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip"):
        raise ToolException(f"{url} came with a compression that was not asked for.")
    too_large = ToolException(f"{url} is over the limit of {MAX_DOWNLOAD // MB} MB.")
    length = response.headers.get("content-length", "")
    if length.isdigit() and int(length) > MAX_DOWNLOAD:
        raise too_large
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_DOWNLOAD:
            raise too_large
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("out of time")
    return bytes(body)


def _readable(body: bytes, response: httpx.Response, url: str) -> str:
    kind = response.headers.get("content-type", "").lower()
    if body.startswith(b"%PDF-") or (body.startswith(b"PK") and url.lower().endswith(".docx")):
        return document_text(body, url)
    try:
        text = with_newline(body.decode(response.charset_encoding or "unknown"), "\n")
    except (LookupError, UnicodeError):  # the server names no encoding, or a wrong one
        text = decode(body, url).text
    if "html" not in kind and (kind or "<html" not in text[:1000].lower()):
        return text.removeprefix("\ufeff")
    if len(body) > MAX_HTML:
        raise ToolException(f"{url} is over the limit of {MAX_HTML // MB} MB for HTML.")
    return _main_text(text, url)


def _main_text(html: str, url: str) -> str:
    with from_extra("web", "Reading a web page"):
        import trafilatura

    tree = trafilatura.load_html(html if "<html" in html[:5000].lower() else f"<html>{html}</html>")
    if tree is not None:
        title = " ".join((tree.findtext(".//title") or "").split())
        tree.make_links_absolute(url, handle_failures="discard")
        links = {a.get("href"): " ".join(a.text_content().split()) for a in tree.iter("a")}
        text = trafilatura.extract(
            tree, output_format="markdown", include_links=True, favor_recall=True
        )
        if text:
            if "](http" not in text:  # an index or a short page loses them all as navigation
                web = (link for link in links if link and link.startswith("http"))
                text += "".join(f"\n- [{links[link]}]({link})" for link in web)
            return text if title in text else f"{title}\n\n{text}"
    raise ToolException(f"{url} has no readable text. It may need JavaScript.")
