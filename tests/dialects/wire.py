"""Holds a converted tool to the mock providers' rules, and sends calls through it."""

import json

import jsonschema

from callgate.providers.dialects import offer
from tests.mock_providers import (
    MODELS,
    Request,
    anthropic_messages,
    gemini,
    openai_chat,
    openai_responses,
)
from tests.mock_providers.values import with_nulls

QUESTION = [{"role": "user", "content": "Hi"}]
SERVERS = {
    "openai_chat": (openai_chat, {"messages": QUESTION}),
    "openai_responses": (openai_responses, {"input": QUESTION}),
    "anthropic_messages": (anthropic_messages, {"messages": QUESTION, "max_tokens": 9}),
    "gemini": (gemini, {"contents": [{"parts": [{"text": "Hi"}]}]}),
}


def accepted(offered, model=None, **fields):
    """The request as the API understood it. Raises if the API would refuse it."""
    server, body = SERVERS[offered.api]
    tools = json.loads(offered.encoded)
    assert tools == offered.definitions
    body = {**body, "tools": tools, **fields}
    request = Request(offered.api, model or MODELS[offered.api], body, False)
    server.check(request, {})
    return request


def through(offered, request, tool, arguments):
    """What reaches the gate when a model, held to the wire schema, means these arguments."""
    name = offered.wire_name(tool.name)
    schema = request.schemas[name]
    if offered.api == "anthropic_messages":
        renamed = {
            offered.restore(tool.name, {key: 0}).popitem()[0]: key for key in schema["properties"]
        }
        arguments = {renamed.get(key, key): value for key, value in arguments.items()}
    sent = with_nulls(arguments, schema) if name in request.strict else arguments
    errors = [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(sent)]
    assert not errors, f"{offered.api} cannot express {sent} with {schema}"
    restored = offered.restore(offered.tool_name(name), sent)
    assert json.loads(offered.restore(tool.name, json.dumps(sent))) == restored
    return restored


def means_the_same(restored, meant, schema):
    """Equal, but for a null where the schema says that null is the default."""
    if isinstance(meant, list):
        return len(restored) == len(meant) and all(
            map(means_the_same, restored, meant, [schema] * len(meant))
        )
    if not isinstance(meant, dict):
        return restored == meant and type(restored) is type(meant)
    added = restored.keys() - meant.keys()
    return all(restored[key] is None and key in null_defaults(schema) for key in added) and all(
        key in restored and means_the_same(restored[key], meant[key], schema) for key in meant
    )


def null_defaults(node):
    if isinstance(node, list):
        return {name for each in node for name in null_defaults(each)}
    if not isinstance(node, dict):
        return set()
    own = {key for key, each in node.items() if '"default": null' in json.dumps(each)}
    return own | null_defaults(list(node.values()))


def alone(tool, api, **options):
    offered = offer([tool], api, **options)
    return offered, accepted(offered)
