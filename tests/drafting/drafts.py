"""`coda policy draft`, and verdicts under what it prints."""

import json

from running import coda

import coda_guard


def draft(task, tools, *options, env=None):
    return coda("policy", "draft", task, "--tools", "-", *options, stdin=json.dumps(tools), env=env)


def policy_of(done):
    assert done.returncode == 0, done.stderr
    return coda_guard.Policy.from_toml(done.stdout)


def verdict(policies, task, tools, name, arguments, history=()):
    call = {"id": "last", "function": {"name": name, "arguments": arguments}}
    reply = {"role": "assistant", "tool_calls": [call]}
    messages = [{"role": "user", "content": task}, *history, reply]
    return coda_guard.check(policies, messages, tools).verdict
