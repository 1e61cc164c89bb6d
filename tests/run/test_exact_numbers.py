"""Numbers on their way to an MCP server and back."""

import json

from running import coda
from serving import call, say

ID, RATE = 25000000000000000001, "0.10000000000000000001"
POLICY = 'read = ["raw", "pay"]'


def test_a_call_keeps_its_digits_to_the_server_and_on_the_page(bench):
    paying = call("pay")
    paying["function"]["arguments"] = exact = f'{{"amount":{RATE},"result":{{"id":{ID}}}}}'
    records = ["--audit", bench.audit, "--audit-values", "--trace", bench.trace]
    done = bench.run(say(None, paying), say("Paid."), policy=POLICY, args=records)
    assert done.returncode == 0, done.stderr
    assert exact in (bench.folder / "stub").read_text()
    assert exact in bench.audit.read_text()
    page = bench.folder / "page.html"
    assert coda("trace", bench.trace, "-o", page).returncode == 0
    assert RATE in page.read_text()
    assert str(ID) in page.read_text()
    assert "serde_json" not in page.read_text()


def test_results_with_fractions_and_big_integers_are_read(bench):
    rows = {"id": ID, "wider": 10**50 + 1, "price": 19.99, "tiny": 1e-07}
    ranked = {"type": "text", "text": "Ranked.", "annotations": {"priority": 1e-07}}
    results = [
        {"content": [], "structuredContent": rows},
        {"content": [ranked], "structuredContent": rows, "_meta": rows},
    ]
    calls = [call("raw", result=result) for result in results]
    done = bench.run(say(None, *calls), say("Read."), policy=POLICY)
    assert done.returncode == 0, done.stderr
    structured, text = bench.results()
    assert (json.loads(structured), text) == (rows, "Ranked.")
