import gzip
import socket
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from langchain_core.tools import ToolException

from planloom.errors import UsageError
from planloom.tools.web import fetch, web_tools

HTML = {"Content-Type": "text/html"}
PAGE = """<html><head><title>Aria 2</title><script>track()</script></head><body>
<nav><a href="/">Home</a></nav><main><h1>Aria headphones</h1><span class="price">$199</span>
<p>这款耳机的音质很好，但是电池续航一般。 See the <a href="specs?v=2">full specs</a>.</p>
<table><tr><th>Battery</th><td>30 h</td></tr></table></main></body></html>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hosts.append(self.headers["Host"])
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.hosts = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def web(toolbox):
    return toolbox(web_tools(allow_private=["127.0.0.1"], search=lambda query, count: []))


def test_only_addresses_on_the_open_internet_are_public():
    private = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
    192.0.0.192 168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1
    ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1::"""
    public = ["93.184.216.34", "2606:4700::1111", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34"]
    assert [ip for ip in private.split() + public if fetch.is_public(ip)] == public


def test_loopback_is_refused_by_default(toolbox, site):
    for host in ("127.0.0.1", "localhost", "2130706433"):
        with pytest.raises(ToolException, match="private or local"):
            toolbox(web_tools()).fetch_page(url=f"http://{host}:{site.server_port}/")
    assert site.hosts == []


def test_a_redirect_is_checked_too(web, site):
    site.pages["/"] = (302, {"Location": f"http://localhost:{site.server_port}/inner"}, b"")
    with pytest.raises(ToolException, match="localhost is a private"):
        web.fetch_page(url=site.url)
    assert len(site.hosts) == 1


def test_the_connection_goes_to_the_address_that_was_checked(toolbox, site, monkeypatch):
    real, names = socket.getaddrinfo, []

    def lookup(host, *args, **options):
        names.append(host)
        return real("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    site.pages["/"] = (200, {}, b"hello")
    host = f"shop.test:{site.server_port}"
    assert toolbox(web_tools(allow_private=True)).fetch_page(url=f"http://{host}") == "hello"
    assert (names.count("shop.test"), site.hosts) == (1, [host])


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_page_comes_as_readable_text_with_whole_links(web, site, encoding):
    site.pages["/"] = (301, {"Location": "/shop/aria"}, b"")
    packed = gzip.compress(PAGE.encode(encoding))
    site.pages["/shop/aria"] = (200, {**HTML, "Content-Encoding": "gzip"}, packed)
    text = web.fetch_page(url=site.url)
    for part in ("Aria 2", "$199", "电池续航一般", "30 h", f"{site.url}/shop/specs?v=2"):
        assert part in text
    assert "track()" not in text


def test_json_and_pdf_are_read(web, site, pdf):
    site.pages["/a"] = (200, {"Content-Type": "application/json"}, b'{"a": "<b>"}')
    site.pages["/b"] = (200, {}, pdf("Manual"))
    assert web.fetch_page(url=f"{site.url}/a") == '{"a": "<b>"}'
    assert web.fetch_page(url=f"{site.url}/b") == "[page 1]\nManual\n"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ((404, {}, b""), "HTTP 404 Not Found"),
        ((503, {}, b""), "HTTP 503"),
        ((302, {"Location": "/"}, b""), "redirects more than"),
        ((302, {"Location": "file:///a.txt"}, b""), "not an http"),
        ((200, {"Content-Length": "999999999"}, b""), "limit of 25 MB"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(26_000_000))), "limit of 25 MB"),
        ((200, HTML, b"<html><body><script>app()</script></body></html>"), "JavaScript"),
        ((200, {}, b"\x89PNG\r\n\x1a\n\0\0"), "not a text file"),
        ((200, {}, b"\0\0\0\x18ftypmp42\0\0"), "not a text file"),
    ],
)
def test_a_page_that_cannot_be_read_names_the_cause(web, site, page, cause):
    site.pages["/"] = page
    with pytest.raises(ToolException, match=cause):
        web.fetch_page(url=site.url)


def test_a_page_that_trickles_is_given_up(web, site, monkeypatch):
    monkeypatch.setattr(fetch, "FETCH_SECONDS", 0.3)
    site.pages["/"] = (200, {}, (time.sleep(0.02) or b"x" for _ in range(500)))
    with pytest.raises(TimeoutError):
        web.fetch_page(url=site.url)


WORDS = "Will you buy Acme's Aria 2 for me? 耳机的续航，电池和供应商。"


def seen(*called):
    results = {
        "web_search": [[{"title": "", "url": "https://b.test/found?id=12", "snippet": ""}]],
        "fetch_page": ["See [specs](https://c.test/wiki/A_(b)), or https://c.test/faq. " + WORDS],
        "read_file": ["https://d.test/in-a-file PW='buy-me-9' Acme will\nbuy Aria 电池供应商"],
    }
    return SimpleNamespace(
        called=lambda *tools: bool(set(tools) & set(called)),
        user_texts=lambda: ["比较 https://a.test/p/1，and shop.test, for Node.js 评测"],
        results=lambda *tools: [result for tool in tools for result in results.get(tool, [])],
    )


@pytest.mark.parametrize("reader", ["read_file", "read_table", "search_files", "run_command"])
def test_after_reading_files_only_known_addresses_are_fetched_unasked(web, reader):
    known = """https://a.test/p/1 https://shop.test/ https://b.test/found?id=12
    https://c.test/wiki/A_(b) https://c.test/faq"""
    new = """https://a.test/p/1?d=secret https://a.test/p https://b.test/found?id=1 https://a.te
    https://hop.test https://secret.shop.test https://d.test/in-a-file"""
    known, new = known.split(), new.split()
    assert [url for url in known + new if web.ask("fetch_page", seen(reader), url=url)] == new
    assert not any(web.ask("fetch_page", seen("web_search"), url=url) for url in new)


def test_after_reading_files_only_supplied_words_are_searched_unasked(web):
    known = ['"aria 2" specs', "Node.js OR Acme site:shop.test", "Aria耳机续航评测", "比较，电池"]
    new = ["Aria buy-me-9", "Aria YnV5LW1lLTk=", "Ari", "耳机密码", "https://a.test/p/1?d=aria"]
    new += ["acme will buy", "电池供应商", "Aria " * 50]  # supplied words, in a file's or no order
    asked = [q for q in known + new if web.ask("web_search", seen("read_file"), query=q)]
    assert asked == new
    assert new[0] in web.ask("web_search", seen("run_command"), query=new[0])
    assert not any(web.ask("web_search", seen("fetch_page"), query=query) for query in new)


def test_search_uses_ddgs_unless_replaced(toolbox, monkeypatch):
    import ddgs

    def text(query, max_results):
        if query in ("No results found.", "refused"):
            raise ddgs.exceptions.DDGSException(query)
        return [{"title": "A", "href": "https://a.test", "body": "B"}]

    monkeypatch.setattr(ddgs, "DDGS", lambda: SimpleNamespace(text=text))
    hit = {"title": "A", "url": "https://a.test", "snippet": "B"}
    assert toolbox(web_tools()).web_search(query="aria") == [hit]
    assert toolbox(web_tools()).web_search(query="No results found.") == []
    with pytest.raises(ConnectionError, match="refused"):
        toolbox(web_tools()).web_search(query="refused")
    own = toolbox(web_tools(search=lambda query, count: [hit] * 9))
    assert own.web_search(query="other", max_results=2) == [hit, hit]


def test_a_search_that_every_engine_refuses_is_an_outage(toolbox, monkeypatch):
    import ddgs

    def text(query, max_results):
        raise ddgs.exceptions.DDGSException("No results found.")

    monkeypatch.setattr(ddgs, "DDGS", lambda: SimpleNamespace(text=text))
    with pytest.raises(ConnectionError, match="unavailable"):
        toolbox(web_tools()).web_search(query="aria")


def test_without_the_extra_the_tools_build_and_name_it_when_used(toolbox, site, monkeypatch):
    for library in ("ddgs", "trafilatura"):
        monkeypatch.setitem(sys.modules, library, None)
    site.pages["/"] = (200, HTML, PAGE.encode())
    web = toolbox(web_tools(allow_private=["127.0.0.1"]))
    for use in (lambda: web.web_search(query="aria"), lambda: web.fetch_page(url=site.url)):
        with pytest.raises(UsageError, match=r'pip install "planloom\[web\]"'):
            use()
