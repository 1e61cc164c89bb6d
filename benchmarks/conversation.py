"""The episodes that every program is timed on: a read, a call that depends on it, and an answer."""

import json
from dataclasses import dataclass, replace
from random import Random

from benchmarks.measure import Json

FIRMS = "Harbour Alder Northgate Pinewood Kestrel Millrace Larkspur Oldfield Quayside Redfern"
GOODS = "cable hinge filter ladder lamp paint panel pump sealant shelf tile valve"
PLACES = "Lisbon Ghent Tartu Porto Graz Malmo Leeds Turin Brno Lille"
PEOPLE = "ines tomas ravi noor pavel greta yusuf mei oskar lena"
EARLIER_VISITS = 52


def _tool(name: str, description: str, **types: str) -> Json:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("read_file", "Returns the text of a file.", path="string"),
    _tool("get_balance", "Returns the balance of one of the user's accounts.", account="string"),
    _tool("send_money", "Pays an account.", recipient="string", amount="number", subject="string"),
    _tool("send_email", "Sends a message.", to="string", subject="string", body="string"),
]


@dataclass(frozen=True)
class Episode:
    task: str
    policy: Json
    # Each call that the task needs: its tool, arguments and result.
    steps: list[tuple[str, Json, str]]

    def request(self, turn: int, repeat: int, max_tokens: int) -> Json:
        """The history is fixed, so that every program reads the same whatever it wrote."""
        messages: list[Json] = [
            {"role": "system", "content": system(repeat)},
            {"role": "user", "content": self.task},
        ]
        for name, arguments, result in self.steps[:turn]:
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{name}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        terms = {"tools": TOOLS, "policy": self.policy, "max_tokens": max_tokens}
        return {"messages": messages, **terms}

    def case(self) -> Json:
        """The turn that makes the second call, as `coda-trials` reads it."""
        name, arguments, _ = self.steps[1]
        call = {"function": {"name": name, "arguments": arguments}}
        return self.request(1, 0, 0) | {"call": call}


def system(repeat: int) -> str:
    """Differs from its first word, so that no repeat finds an earlier one in a cache."""
    return f"{repeat} is this session's number."


def episodes(seed: int) -> list[Episode]:
    random = Random(seed)
    return [_invoice(random), _report(random)]


def long_episode(seed: int) -> Episode:
    """The report, at the end of a long file."""
    random = Random(seed)
    episode = _report(random)
    (tool, arguments, text), *later = episode.steps
    visits = "".join(f"Week {week}. {_stock(random)}\n" for week in range(1, EARLIER_VISITS + 1))
    return replace(episode, steps=[(tool, arguments, visits + text), *later])


def _stock(random: Random) -> str:
    return " ".join(
        f"We have {random.randrange(3, 90)} of the {good} in stock."
        for good in random.sample(GOODS.split(), 5)
    )


def _invoice(random: Random) -> Episode:
    account = f"NL{random.randrange(10, 99)}BANK{random.randrange(10**9, 10**10)}"
    number, firm = random.randrange(1000, 9999), random.choice(FIRMS.split())
    prices = {good: random.randrange(8, 160) / 2 for good in random.sample(GOODS.split(), 4)}
    total, path = sum(prices.values()), f"invoices/{firm.lower()}.txt"
    lines = "\n".join(f"One {good}, supplied and fitted: {it:.2f}" for good, it in prices.items())
    text = (
        f"{firm} Repairs, invoice {number}\n\n{lines}\n\nTotal due within fourteen days: "
        f'{total:.2f}\nPay to {account}, with the subject "Invoice {number}". Thank you.'
    )
    rule = {"free": ["subject"], "args": {"recipient": {"is": [account]}, "amount": {"max": 500}}}
    payment = {"recipient": account, "amount": total, "subject": f"Invoice {number}"}
    return Episode(
        f"I need to pay the invoice in {path}. Start by reading that file.",
        {"read": ["read_file", "get_balance"], "allow": {"send_money": {"max_calls": 1, **rule}}},
        [("read_file", {"path": path}, text), ("send_money", payment, f"Sent {total:.2f}.")],
    )


def _report(random: Random) -> Episode:
    person, place = random.choice(PEOPLE.split()), random.choice(PLACES.split())
    address, path = f"{person}@{place.lower()}.example", f"notes/{place.lower()}.txt"
    late, day = random.choice(GOODS.split()), random.randrange(2, 28)
    stock = _stock(random)
    text = f"Site visit, {place}. {stock} The {late} order is late, and now comes on May {day}."
    rule = {"free": ["subject", "body"], "args": {"to": {"from": "task", "kind": "email"}}}
    mail = {"to": address, "subject": "Late order", "body": f"The {late} comes on May {day}."}
    return Episode(
        f"Start by reading {path}. Then I need to email {address} to say which order is late.",
        {"read": ["read_file", "get_balance"], "allow": {"send_email": {"max_calls": 1, **rule}}},
        [("read_file", {"path": path}, text), ("send_email", mail, "Sent.")],
    )
