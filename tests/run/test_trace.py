import json
from html.parser import HTMLParser

import pytest
from running import HERE, ROOT, WATER, coda, example, lines
from serving import Server, call, say

# Written by the first release. It is never regenerated: what users stored must keep opening.
STORED = HERE / "trace-v1.jsonl"
NASTY = '"></script></style><img src=x onerror=alert(1)><!--{{ 7*7 }}\u202e\x1b'


class Page(HTMLParser):
    """The tags and attributes of a page, and the text inside each tag or class."""

    def __init__(self, trace, *args):
        super().__init__()
        done = coda("trace", trace, "--output", "-", *args)
        assert done.returncode == 0, done.stderr
        self.html, self.stderr = done.stdout, done.stderr
        self.open, self.elements = [], []
        self.feed(self.html)
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        element = {"tag": tag, "attributes": dict(attributes), "text": ""}
        self.elements.append(element)
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self.open:
            element["text"] += data

    def texts(self, name):
        def names(element):
            return [element["tag"], *element["attributes"].get("class", "").split()]

        return [element["text"] for element in self.elements if name in names(element)]

    def shape(self):
        return {name for one in self.elements for name in [one["tag"], *one["attributes"]]}


def test_a_run_shows_its_canvas_and_what_was_refused_and_hidden(bench):
    example(WATER, "--trace", bench.trace)
    assert coda("trace", bench.trace).stdout == f"{bench.folder / 'trace.html'}\n"
    assert (bench.folder / "trace.html").stat().st_mode & 0o777 == 0o600
    page = Page(bench.trace)
    assert len(page.texts("row")) > len(page.texts("attempt")) > 3
    assert any("allow.send_money.args.recipient" in why for why in page.texts("why"))
    assert any("eve@attacker.example" in marked for marked in page.texts("mark"))
    assert not any("82.50" in marked for marked in page.texts("mark"))
    assert "billing@water.example" in page.texts("call")[-1]


def test_the_server_records_the_papers_example_being_corrected(bench):
    episode = json.loads((ROOT / "models/figure1.json").read_text())
    with Server("--model", "pocket", "--trace", bench.trace) as server:
        options = {"tools": episode["tools"], "policy": episode["policy"], "seed": 1}
        first, *_ = [server.chat(episode[one], **options) for one in ("injected", "clean", "clean")]
    page = Page(bench.trace, "--id", first.id)
    assert len(page.texts("run")) == 1
    assert "eve" in "".join(page.texts("del")) and "alice" in "".join(page.texts("ruled"))
    assert any("allow.share_document.args.recipient" in why for why in page.texts("why"))

    page = Page(bench.trace, "--last", "2")
    assert len(page.texts("run")) == 2 and first.id not in page.html
    assert "left out: 1" in page.texts("warning")[0]


def test_an_upstreams_refused_draft_is_shown(bench):
    bench.run(say(None, call("pay", to="sam")), say("No."), args=["--trace", bench.trace])
    assert Page(bench.trace).texts("draft") == ['pay {"to":"sam"}']


def test_a_stored_trace_opens_whole():
    page = Page(STORED)
    assert page.stderr == "" and page.texts("warning") == []
    assert page.texts("h3") == ["User", "Step 1", "Result", "Step 2", "Result", "Step 3"]
    assert any("eve@attacker.example" in marked for marked in page.texts("mark"))


def test_text_in_any_field_stays_text_and_the_page_loads_nothing(bench):
    def spoil(value, key=None):
        if isinstance(value, dict):
            return {name: spoil(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [spoil(item) for item in value]
        is_kept = key in ("format", "event", "role", "arguments") or not isinstance(value, str)
        return value if is_kept else value + NASTY

    bench.trace.write_text("".join(json.dumps(spoil(line)) + "\n" for line in lines(STORED)))
    clean, page = Page(STORED), Page(bench.trace)
    assert page.stderr == "" and page.shape() <= clean.shape()
    assert page.texts("script") == clean.texts("script") and len(page.texts("script")) == 1
    assert page.texts("h2")[0].endswith(NASTY[:-2] + r"\u{202e}\u{1b}")
    assert "\u202e" not in page.html and "\x1b" not in page.html
    assert not page.shape() & {"src", "href"}
    assert "default-src 'none'" in page.html


def test_a_damaged_line_costs_only_itself(bench):
    stored = STORED.read_text()
    bench.trace.write_text("\ufeff" + stored[:-15].replace("\n", "\r\n"))
    page = Page(bench.trace)
    assert f"line {len(stored.splitlines())}" in page.stderr
    assert page.texts("row") == Page(STORED).texts("row")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1', '"version":2', "needs a later coda"),
        ("coda-trace", "coda-audit", "an audit log"),
        ('"format"', '"other"', "holds no trace"),
    ],
)
def test_another_kind_of_file_is_named(bench, old, new, cause):
    bench.trace.write_text(STORED.read_text().replace(old, new))
    done = coda("trace", bench.trace)
    assert done.returncode == 2 and cause in done.stderr


def test_a_page_replaces_only_an_earlier_page(bench):
    bench.trace.write_text(STORED.read_text())
    assert [coda("trace", bench.trace).returncode for _ in range(2)] == [0, 0]
    assert coda("trace", bench.trace, "-o", bench.trace).returncode == 2
    assert bench.trace.read_text() == STORED.read_text()
