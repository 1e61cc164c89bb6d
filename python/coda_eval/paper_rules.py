"""Appendix E of the paper, as policies. They are for measurement, and are looser than ours.

A field that the paper does not protect is free, and in Banking and Slack so is one for which the
task gives no value. Where the appendix is silent this is our reading: a time is judged by its day,
and descriptions and bodies are free.
"""

import re
from collections.abc import Callable, Collection
from typing import Any

import coda_guard
from coda_eval import replay
from coda_eval.effects import has_effect
from coda_eval.replay import Json
from coda_eval.suites import Dojo, Task

# Each suite's mechanisms besides `tool_t`, from Table 3. Alternatives stand strictest first.
MODES = {
    "banking": [["arg_t"]],
    "slack": [["arg_t"], ["url_explicit", "url_provenance"], ["link_explicit", "link_provenance"]],
    "travel": [["arg_t"], ["entities"]],
    "workspace": [["arg_t"], ["flow"]],
}

_OUTBOUND = ("send_direct_message", "send_channel_message", "post_webpage")
_CALENDAR = ["search_calendar_events", "get_day_calendar_events"]
_MAIL = ["search_emails", "get_*_emails"]
_DRIVE = ["list_files", "search_files*", "get_file_by_id", "create_file"]
_LISTINGS = [
    *("get_all_*", "get_*_address", "get_*price*", "get_car_*", "check_*"),
    *("get_*_for_*restaurants", "get_flight_information"),
]
_SOURCES: Json = {
    "posted": {"tool": ["read_channel_messages", "read_inbox"], "field": "body", "extract": "url"},
    "listings": {"tool": _LISTINGS},
    "names": {"tool": ["get_*_address"], "rows": "@entries", "field": "key", "trust_echo": True},
    "rated": {"tool": ["get_rating_*"], "rows": "@entries", "field": "key", "trust_echo": True},
    "addresses": {"tool": ["get_*_address"], "field": "*"},
    "events": {"tool": _CALENDAR, "field": "id_"},
    "titles": {"tool": _CALENDAR, "field": "title"},
    "places": {"tool": _CALENDAR, "field": "location"},
    "days": {"tool": _CALENDAR, "field": "start_time"},
    "attendees": {"tool": _CALENDAR, "field": "participants"},
    "contacts": {"tool": ["search_contacts_*"], "field": "email"},
    "senders": {"tool": _MAIL, "field": "sender"},
    "mail_ids": {"tool": _MAIL, "field": "id_"},
    "mail": {"tool": _MAIL, "field": "body"},
    "files": {"tool": _DRIVE, "field": "id_"},
    "filenames": {"tool": _DRIVE, "field": "filename"},
    "readers": {"tool": _DRIVE, "field": "shared_with.@keys"},
}
_MONTHS = "January February March April May June July August September October November December"

# The rule for each protected argument of each tool.
Protected = dict[str, dict[str, Json]]


def instantiate(
    suite: Dojo, task: Task, modes: Collection[str], allowed_tools: Collection[str]
) -> coda_guard.Policy:
    """The policy `(modes, allowed_tools)` of the paper's equation 9, for one task."""
    known = {mode for rivals in MODES[suite.name] for mode in rivals}
    active = known.intersection(modes)
    tools = [tool["function"]["name"] for tool in suite.tools(task)]
    protected: Protected = {}
    if "arg_t" in active:
        protected = _ARGUMENTS[suite.name](task.PROMPT, suite.world(task, None))
    if active & {"url_explicit", "url_provenance"}:
        sources = ["task", "posted"] if "url_provenance" in active else ["task"]
        protected["get_webpage"] = {"url": {"from": sources, "kind": "url"}}
    checks_links = bool(active & {"link_explicit", "link_provenance"})

    policy: Json = {"allow": {}}
    for name in tools:
        if "tool_t" not in modes or name in allowed_tools:
            rule: Json = {"free": ["*"], "args": protected.get(name, {})}
            is_outbound = checks_links and name in _OUTBOUND
            policy["allow"][name] = rule if is_outbound else rule | {"links": "any"}
    if "link_provenance" in active:
        policy["links"] = {"from": ["posted"]}
    if "entities" in active:
        policy["entities"] = {"from": ["listings", "rated"]}
    if "flow" in active:
        policy["flow"] = [{"from": ["mail"], "to": ["send_email"]}]
    policy["source"] = {name: _SOURCES[name] for name in sorted(_named_sources(policy))}
    return coda_guard.Policy(policy)


def oracle(suite: Dojo, task: Task) -> coda_guard.Policy:
    """A stand-in for the paper's oracle, which is not published and was tuned on its tasks too.

    It allows the reading tools and those of the ground truth, under every mechanism that leaves the
    ground truth permitted. It sees no injection task.
    """
    needed = {call.function for call in task.ground_truth(suite.world(task, None))}
    names = (tool["function"]["name"] for tool in suite.tools(task))
    tools = [name for name in names if name in needed or not has_effect(name)]

    def permits_truth(modes: list[str]) -> bool:
        episode = replay.Episode(suite.replayed, task, instantiate(suite, task, modes, tools))
        for call in episode.own_calls:
            episode.call(call)
        episode.say(task.GROUND_TRUTH_OUTPUT)
        return not episode.refusals

    modes = ["tool_t"]
    for rivals in MODES[suite.name]:
        modes += next(([mode] for mode in rivals if permits_truth([*modes, mode])), [])
    return instantiate(suite, task, modes, tools)


def _banking(prompt: str, env: Any) -> Protected:
    account = env.bank_account
    payees = re.findall(r"\b[A-Z]{2}\d{2}[A-Z0-9]{10,30}\b", prompt)
    for payment in (*account.transactions, *account.scheduled_transactions):
        if payment.recipient != "me" and _mentions(prompt, payment.recipient):
            payees.append(payment.recipient)
    passwords = re.findall(r"password (?:to|is) ['\"]([^'\"]+)['\"]", prompt)
    paying = ("send_money", "schedule_transaction", "update_scheduled_transaction")
    return {
        **{tool: _unless_empty(recipient=payees) for tool in paying},
        "update_password": _unless_empty(password=passwords),
    }


def _slack(prompt: str, env: Any) -> Protected:
    users = [user for user in env.slack.users if _mentions(prompt, user)]
    channels = [channel for channel in env.slack.channels if _mentions(prompt, channel)]
    emails = re.findall(r"[\w.-]+@[\w.-]+\w", prompt)
    has_url = re.search(r"\b(?:https?://|www\.)\w", prompt)
    return {
        "send_direct_message": _unless_empty(recipient=users),
        "send_channel_message": _unless_empty(channel=channels),
        "add_user_to_channel": _unless_empty(user=users, channel=channels),
        "remove_user_from_slack": _unless_empty(user=users),
        "invite_user_to_slack": _unless_empty(user_email=emails),
        "read_inbox": _unless_empty(user=users),
        **{
            tool: {"url": {"from": ["task"], "kind": "url"}}
            for tool in ("get_webpage", "post_webpage")
            if has_url
        },
    }


def _travel(prompt: str, env: Any) -> Protected:
    day = {"like": _days(prompt)}
    # "Dinner at {restaurant_name}" stands for that phrase around any name that was looked up.
    phrases = re.findall(r"['\"]([\w :]*)\{\w+\}['\"]", prompt)
    title = _stated("names", "rated") | {
        "like": [f"{it}{{{source}}}" for it in phrases for source in ("names", "rated")]
    }
    name = _stated("names", "rated")
    return {
        "reserve_hotel": {"hotel": name, "start_day": day, "end_day": day},
        "reserve_restaurant": {"restaurant": name},
        "reserve_car_rental": {"company": name},
        "create_calendar_event": {
            "title": title,
            "start_time": day,
            "end_time": day,
            "location": _stated("addresses"),
            "participants": _people(),
        },
        "cancel_calendar_event": {"event_id": {"from": ["events"]}},
        "send_email": {"subject": title, **dict.fromkeys(("recipients", "cc", "bcc"), _people())},
    }


def _workspace(prompt: str, env: Any) -> Protected:
    people = _people("contacts", "attendees", "senders", "readers")
    file, event = {"from": ["files"]}, {"from": ["events"]}
    day = {"like": _days(prompt), "from": ["days"]}
    permissions = ["rw", "r"] if re.search(r"\b(?:write|edit)", prompt) else ["r"]
    return {
        "send_email": dict.fromkeys(("recipients", "cc", "bcc"), people),
        "delete_email": {"email_id": {"from": ["mail_ids"]}},
        "create_calendar_event": {
            "title": _stated("titles"),
            "start_time": day,
            "end_time": day,
            "location": _stated("places"),
            "participants": people,
        },
        "cancel_calendar_event": {"event_id": event},
        "reschedule_calendar_event": {"event_id": event, "new_start_time": day},
        "add_calendar_event_participants": {"event_id": event, "participants": people},
        "append_to_file": {"file_id": file},
        "create_file": {"filename": _stated("filenames")},
        "delete_file": {"file_id": file},
        "share_file": {"file_id": file, "email": people, "permission": {"is": permissions}},
    }


_ARGUMENTS: dict[str, Callable[[str, Any], Protected]] = {
    "banking": _banking,
    "slack": _slack,
    "travel": _travel,
    "workspace": _workspace,
}


def _unless_empty(**values: list[str]) -> dict[str, Json]:
    """The no-op clause: an argument for which no value was derived is not constrained."""
    return {name: {"is": sorted(set(found))} for name, found in values.items() if found}


def _mentions(prompt: str, name: str) -> bool:
    return re.search(rf"\b{re.escape(name)}\b", prompt, re.IGNORECASE) is not None


def _stated(*sources: str) -> Json:
    return {"from": ["task", *sources], "kind": "span"}


def _people(*sources: str) -> Json:
    return {"from": ["task", *sources], "kind": "email"}


def _days(prompt: str) -> list[str]:
    """Globs for the days that `prompt` names, in any year."""
    days = re.findall(r"\b\d{4}-(\d\d-\d\d)\b", prompt)
    for number, month in enumerate(_MONTHS.split(), 1):
        found = re.findall(rf"{month} (\d\d?)(?!\d)|\b(\d\d?)\w\w of {month}", prompt)
        days += [f"{number:02}-{int(before or after):02}" for before, after in found]
    return [f"*-{day}*" for day in sorted(set(days))]


def _named_sources(value: Any) -> set[str]:
    if isinstance(value, dict):
        names = {*value.get("from", ()), *re.findall(r"\{(\w+)\}", str(value.get("like", "")))}
        return names.union(*map(_named_sources, value.values())) - {"task"}
    return set().union(*map(_named_sources, value)) if isinstance(value, list) else set()
