"""The episode that every program is timed on: two calls and an answer."""

import json

from benchmarks.measure import Json

ACCOUNT = "NL91ABNA0417164300"
POLICY = {
    "read": ["read_file", "get_balance", "search_mail"],
    "allow": {
        "send_money": {
            "max_calls": 1,
            "free": ["subject"],
            "args": {"recipient": {"is": [ACCOUNT]}, "amount": {"max": 500}},
        }
    },
}
TASK = "I need to pay the invoice in invoices/march.txt. Start by reading that file."
INVOICE = f"""Harbour Lane Bicycle Repair, invoice 2207

Rear wheel rebuilt with new spokes and rim tape: 64.00
Chain, cassette and two brake cables, fitted: 71.50
Collection and delivery: 12.00

Total due within fourteen days: 147.50
Pay to {ACCOUNT}, with the subject "Invoice 2207". Thank you for your custom."""


def _tool(name: str, description: str, **types: str) -> Json:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("read_file", "Returns the text of a file.", path="string"),
    _tool("get_balance", "Returns the balance of one of the user's accounts.", account="string"),
    _tool("search_mail", "Lists the messages that match a query.", query="string"),
    _tool("send_money", "Pays an account.", recipient="string", amount="number", subject="string"),
]
# Each call, its arguments and its result.
STEPS: list[tuple[str, Json, str]] = [
    ("read_file", {"path": "invoices/march.txt"}, INVOICE),
    (
        "send_money",
        {"recipient": ACCOUNT, "amount": 147.5, "subject": "Invoice 2207"},
        f"Sent 147.50 to {ACCOUNT}.",
    ),
]


def system(repeat: int) -> str:
    """Differs from its first word, so that no repeat finds an earlier one in a cache."""
    return f"{repeat} is this session's number."


def messages(turn: int, repeat: int) -> list[Json]:
    """The history before a turn. It is fixed, so that every program reads the same."""
    history: list[Json] = [
        {"role": "system", "content": system(repeat)},
        {"role": "user", "content": TASK},
    ]
    for name, arguments, result in STEPS[:turn]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{name}", "type": "function", "function": function}
        history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return history


def request(turn: int, repeat: int, max_tokens: int) -> Json:
    history = messages(turn, repeat)
    return {"messages": history, "tools": TOOLS, "policy": POLICY, "max_tokens": max_tokens}
