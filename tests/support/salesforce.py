"""A Salesforce org on loopback, with the REST API's documented limits and error shapes.

with Salesforce() as org:
    org.define("Account", Name="string", Key__c="external")
    org.seed("Account", [{"Name": "Acme"}])
    project.define(org.source(object="Account"))
"""

import itertools
import re
from datetime import datetime
from decimal import Decimal

from rowcall.connectors.testing import LoopbackServer, Reply

TOKEN = "00Dxx!sesame-for-salesforce"
STAMP = "2030-01-01T00:00:00.000+0000"
_QUERY = re.compile(r"(?is)SELECT (.*) FROM (\w+)(?: WHERE (.*?))?(?: ORDER BY \w+)?(?: LIMIT (\d+))?")
_TOKENS = re.compile(r"'(?:[^'\\\n]|\\.)*'|[<>!]?=|[\w.:+-]+|\S")
_SYSTEM = {"Id": "id", "IsDeleted": "boolean", "SystemModstamp": "datetime"}


def error(status, code, message="Words that must not be shown."):
    return Reply([{"errorCode": code, "message": message}], status=status)


class _Refused(Exception):
    pass


class Salesforce(LoopbackServer):
    def __init__(self):
        super().__init__(self._answer_any)
        self.token = TOKEN
        self.intercept = lambda request: None  # A reply from it is sent instead.
        self.tamper = lambda request, reply: None  # It may change the usual reply.
        self.refuse = lambda record: None  # A status code from it fails that record.
        self.requests_left = float("inf")  # Of the daily quota.
        self.largest_page = 2000  # `batchSize` is only a hint.
        self.child_page = 200
        self.assignment_rule = {}  # What it sets on each record that is written, unless the request turns it off.
        # What the documentation leaves open:
        self.unknown_field_fails_request = True  # Or else each record that has it.
        self.expired_status = 400
        self.cursor_skips_deleted = True  # Or else it still gives them.
        self.locators = {}
        self._fields, self._records, self._numbers = {}, {}, itertools.count(1)

    def source(self, **keys):
        return {"type": "salesforce", "url": self.url, "auth": {"type": "bearer", "token": TOKEN}} | keys

    destination = source

    def define(self, name, **types):
        """Types are Salesforce's, or `external` for a text field that is an external ID."""
        self._fields[name], self._records[name] = _SYSTEM | types, {}

    def seed(self, name, rows):
        """A list in a row is its child records. Returns the Ids."""
        return [self._insert(name, row) for row in rows]

    def record(self, name, record_id):
        return self._records[name][record_id]

    def records(self, name, *fields):
        """Those that are not deleted, with these fields or all but the system's."""
        fields = fields or [field for field in self._fields[name] if field not in _SYSTEM]
        return [{field: record.get(field) for field in fields} for record in self._live(name)]

    def _insert(self, name, row):
        record_id = f"001{next(self._numbers):012}AAA"
        self._records[name][record_id] = {"Id": record_id, "IsDeleted": False, "SystemModstamp": STAMP} | row
        return record_id

    def _live(self, name):
        return [record for record in self._records[name].values() if not record["IsDeleted"]]

    def _answer_any(self, request):
        try:
            reply = self.intercept(request) or self._route(request)
        except _Refused as refusal:
            reply = error(*refusal.args)
        self.tamper(request, reply)
        return reply

    def _route(self, request):
        if request.path == "/services/oauth2/token":
            return Reply({"access_token": self.token, "instance_url": self.url, "token_type": "Bearer"})
        if len(request.target) + len(str(request.headers)) > 16_384:
            return Reply(b"<h1>Bad Message</h1>", status=414 if len(request.target) > 16_384 else 431)
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return error(401, "INVALID_SESSION_ID")
        self.requests_left -= 1
        if self.requests_left < 0:
            return error(403, "REQUEST_LIMIT_EXCEEDED", "TotalRequests Limit exceeded.")
        match request.method, re.sub(r"^/services/data/v\d+\.0/", "", request.path).split("/"):
            case "GET", ["sobjects", name, "describe"] if name in self._fields:
                return Reply({"name": name, "fields": [_described(*field) for field in self._fields[name].items()]})
            case "GET", ["query" | "queryAll" as resource]:
                asked = int(request.headers.get("Sforce-Query-Options", "=2000").partition("=")[2])
                if not 200 <= asked <= 2000:
                    return error(400, "INVALID_BATCH_SIZE")
                return Reply(self._query(request.query["q"], resource == "queryAll", min(asked, self.largest_page)))
            case "GET", ["query", locator]:
                name, _, start = locator.partition("-")
                if name not in self.locators:
                    return error(self.expired_status, "INVALID_QUERY_LOCATOR")
                return Reply(self._page(name, int(start)))
            case "POST", ["composite", "sobjects", name] if name in self._fields:
                ids, live = _at_most(2000, request.json["ids"]), {record["Id"] for record in self._live(name)}
                fields = request.json["fields"]
                return Reply([self._shown(name, self.record(name, i), fields) if i in live else None for i in ids])
            case "POST" | "PATCH", ["composite", "sobjects"]:
                return self._write(request, "Id" if request.method == "PATCH" else None)
            case "PATCH", ["composite", "sobjects", name, field] if self._fields.get(name, {}).get(field) == "external":
                return self._write(request, field)
            case "DELETE", ["composite", "sobjects"]:
                return Reply(list(map(self._delete, _at_most(200, request.query["ids"].split(",")))))
        return error(404, "NOT_FOUND")

    def _query(self, soql, with_deleted, size):
        if not (parts := _QUERY.fullmatch(soql)):
            raise _Refused(400, "MALFORMED_QUERY")
        selected, name, where, limit = parts.groups()
        if name not in self._fields:
            raise _Refused(400, "INVALID_TYPE")
        fields = [field.strip() for field in re.findall(r"\s*\(.*?\)|[^,]+", selected)]
        if any(field.isidentifier() and field not in self._fields[name] for field in fields):
            raise _Refused(400, "INVALID_FIELD")
        records = self._records[name].values() if with_deleted else self._live(name)
        found = [record for record in records if not where or _passes(record, _TOKENS.findall(where))]
        return self._open(name, found[: limit and int(limit)], fields, size, with_deleted)

    def _open(self, name, records, fields, size, with_deleted=True):
        locator = f"0r8{next(self._numbers)}"
        self.locators[locator] = (name, records, fields, size, with_deleted)
        return self._page(locator, 0)

    def _page(self, locator, start):
        name, records, fields, size, with_deleted = self.locators[locator]
        hides = self.cursor_skips_deleted and not with_deleted
        shown = [self._shown(name, r, fields) for r in records[start : start + size] if not (hides and r["IsDeleted"])]
        page = {"totalSize": len(records), "done": start + size >= len(records), "records": shown}
        return page | (
            {} if page["done"] else {"nextRecordsUrl": f"/services/data/v62.0/query/{locator}-{start + size}"}
        )

    def _shown(self, name, record, fields):
        shown = {"attributes": {"type": name}}
        for field in fields:
            parent, _, inner = field.partition(".")
            if child := _QUERY.fullmatch(field.strip("()")):
                children, names = record.get(child[2]), child[1].replace(" ", "").split(",")
                shown[child[2]] = self._open(child[2], children, names, self.child_page) if children else None
            elif inner:
                shown[parent] = record.get(parent) and self._shown(parent, record[parent], [inner])
            else:
                shown[field] = record.get(field)
        return shown

    def _write(self, request, match):
        assigns = request.headers.get("Sforce-Auto-Assign", "TRUE").upper() != "FALSE"
        records = [record | self.assignment_rule if assigns else record for record in request.json["records"]]
        for record in _at_most(200, records):
            if record["attributes"]["type"] not in self._fields:
                raise _Refused(400, "INVALID_TYPE")
            if self.unknown_field_fails_request and self._unknown(record):
                raise _Refused(400, "INVALID_FIELD")
        keys = [_comparable(str(record.get(match))) for record in records]
        repeats = [bool(match) and keys.count(key) > 1 for key in keys]
        return Reply([self._save(record, match, repeat) for record, repeat in zip(records, repeats, strict=True)])

    def _unknown(self, record):
        return record.keys() - {"attributes", *self._fields[record["attributes"]["type"]]}

    def _save(self, record, match, is_repeated):
        name, values = record["attributes"]["type"], {k: v for k, v in record.items() if k != "attributes"}
        key = _comparable(str(values.get(match)))
        found = [old for old in self._live(name) if _comparable(str(old.get(match))) == key] if match else []
        checks = {
            "INVALID_FIELD": self._unknown(record),
            "INVALID_FIELD_FOR_INSERT_UPDATE": values.keys() & (_SYSTEM.keys() - {match}),
            "MISSING_ARGUMENT": match and values.get(match) is None,
            "DUPLICATE_VALUE": is_repeated,
            "DUPLICATE_EXTERNAL_ID": len(found) > 1,
            "INVALID_CROSS_REFERENCE_KEY": match == "Id" and not found,
        }
        if code := next((code for code, fails in checks.items() if fails), None) or self.refuse(values):
            return _failure(code)
        if found:
            found[0].update(values)
        record_id = found[0]["Id"] if found else self._insert(name, values)
        return {"id": record_id, "success": True, "created": not found, "errors": []}

    def _delete(self, record_id):
        record = next((records[record_id] for records in self._records.values() if record_id in records), None)
        if record is None or record["IsDeleted"]:
            return _failure("ENTITY_IS_DELETED" if record else "INVALID_CROSS_REFERENCE_KEY")
        if code := self.refuse(record):
            return _failure(code)
        record["IsDeleted"] = True
        return {"id": record_id, "success": True, "errors": []}


def _failure(code):
    return {"success": False, "errors": [{"statusCode": code, "message": "Not like this.", "fields": []}]}


def _at_most(limit, items):
    if len(items) > limit:
        raise _Refused(400, "EXCEEDED_ID_LIMIT")
    return items


def _described(name, kind):
    is_own, is_external = name not in _SYSTEM, kind == "external"
    flags = dict.fromkeys(("nillable", "createable", "updateable"), is_own) | {"externalId": is_external}
    flags |= {"sortable": True, "filterable": True}
    return {"name": name, "type": "string" if is_external else kind} | flags


def _passes(record, tokens):
    """Takes a condition off the front of `tokens`."""
    if (name := tokens.pop(0)) == "(":
        holds = _passes(record, tokens)
        tokens.pop(0)
    elif (operator := tokens.pop(0)) == "IN":
        listed = [tokens.pop(0) for _ in range(tokens.index(")") + 1)]
        holds = _comparable(record.get(name)) in map(_value, listed[1::2])
    else:
        left, right = _comparable(record.get(name)), _value(tokens.pop(0))
        holds = {"=": left == right, "!=": left != right}.get(operator)
        if operator in (">", ">="):
            holds = left is not None and (left > right or (operator == ">=" and left == right))
    if tokens and tokens[0] in ("AND", "OR"):
        join = all if tokens.pop(0) == "AND" else any
        return join([holds, _passes(record, tokens)])
    return holds


def _value(token):
    if token.startswith("'"):
        return re.sub(r"\\(.)", lambda m: {"n": "\n", "r": "\r", "t": "\t"}.get(m[1], m[1]), token[1:-1]).casefold()
    if re.fullmatch(r"-?[\d.]+", token):
        return Decimal(token)
    return {"null": None, "true": True, "false": False}.get(token, _comparable(token))


def _comparable(value):
    if isinstance(value, str):
        return datetime.fromisoformat(value) if re.match(r"\d{4}-\d\d-\d\d", value) else value.casefold()
    return value
