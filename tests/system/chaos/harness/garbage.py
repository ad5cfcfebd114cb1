"""Messages that are not Rowcall's tasks."""

import json

import kombu

from rowcall.tasks.app import QUEUE

_JSON = {"content_type": "application/json", "content_encoding": "utf-8"}
_TASK = {"task": "rowcall.pump", "id": "garbled"}
_BODY = "[[0, 0], {}, {}]"

MESSAGES = {
    "unknown_task": {"body": _BODY, "headers": _TASK | {"task": "rowcall.unknown"}, **_JSON},
    "unknown_task_without_id": {"body": _BODY, "headers": {"task": "rowcall.unknown"}, **_JSON},
    "task_name_is_a_list": {"body": _BODY, "headers": _TASK | {"task": ["rowcall.pump"]}, **_JSON},
    "refused_content_type": {"body": _BODY, "headers": _TASK, **_JSON, "content_type": "application/x-yaml"},
    "no_task_header": {"body": _BODY, "headers": {}, **_JSON},
    "body_is_not_json": {"body": "{not", "headers": _TASK, **_JSON},
    "body_of_the_wrong_shape": {"body": "[1]", "headers": _TASK, **_JSON},
    "wrong_arguments": {"body": '[["one", 2, 3], {}, {}]', "headers": _TASK, **_JSON},
}

_PROPERTIES = {"body_encoding": "base64", "delivery_tag": "x", "delivery_info": {"exchange": "", "routing_key": QUEUE}}

# On Redis a message's envelope is only text in a list, so that can be damaged too.
ENTRIES = {
    "entry_is_not_json": b"{not",
    "entry_is_not_text": b"\xff\xfe",
    "entry_is_a_number": b"7",
    "entry_without_an_envelope": b'{"slice": 1}',
    "body_is_bad_base64": json.dumps({"body": "a", "headers": _TASK, "properties": _PROPERTIES}).encode(),
}


def names_for(broker_name):
    return [*MESSAGES, *(ENTRIES if broker_name == "redis" else ())]


def send(broker, name):
    if name in ENTRIES:
        with broker.client() as client:
            client.lpush(QUEUE, ENTRIES[name])
    else:
        with kombu.Connection(broker.url) as connection:
            connection.Producer().publish(routing_key=QUEUE, **MESSAGES[name])


def purge(broker):
    with kombu.Connection(broker.url) as connection:
        connection.default_channel.queue_purge(QUEUE)
