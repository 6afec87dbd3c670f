"""Damages a file in ways that its format allows to get past the first check: wrong types, wild values, lost parts."""

import gzip
import json
import re
import sqlite3
from contextlib import closing, suppress

NUMBERS = [
    0,
    1,
    -1,
    2,
    7,
    255,
    10**6,
    10**9,
    -(10**9),
    2**31,
    2**32,
    10**12,
    10**15,
    3 * 10**16,
    2**53,
    2**62,
    -(2**62),
]
NUMBERS += [2**63 - 1, -(2**63), 2**64, 10**30, 10**400, 0.0, 0.5, -0.5, 1e-9, 1e-320, 1e18, 1e38, 1e308, -1e308]
NUMBERS += [float("nan"), float("inf"), float("-inf")]
TEXTS = [
    "",
    " ",
    "x",
    "0",
    "-1",
    "1e999",
    "nan",
    "²",
    "٣",
    "\0",
    "\ud800",
    "a\nb",
    "\x1b[31m",
    "[/red]",
    "<b>",
    "../..",
]
TEXTS += ["9" * 5000, "a(1): " * 3000, " " * 20_000, "a" * 20_000, "{0}%s", "input", "compute", "device", "telemetry"]
SHAPES = [None, True, False, [], {}, [[]], [None], [0], [[0, 0]], {"": None}, {"x": 1}]
CELLS = [
    "",
    "N/A",
    "-",
    "0",
    "-1",
    "100",
    "1e308",
    "1e-320",
    "nan",
    "inf",
    "9" * 19,
    "9" * 400,
    "9" * 5000,
    "0x" + "f" * 16,
]
CELLS += [
    "1,5",
    "1.2.3",
    "²",
    "٣",
    '"',
    ",",
    ";",
    "\t",
    "|",
    "#",
    ":",
    "\n",
    "\r",
    "\0",
    " " * 20_000,
    "0000",
    "9999",
    "60",
]
_TOKEN = re.compile(r"\d+|[A-Za-z_.]+|\s+|.", re.DOTALL)


def raw(content, random):
    """Knows no format."""
    at, other = (random.randint(0, len(content)) for _ in range(2))
    length = random.choice([1, 1, 2, 4, 8, 64, 1000])
    return random.choice(
        [
            content[:at],
            content[:at] + content[at + length :],
            content[:at] + random.randbytes(length) + content[at + length :],
            content[:at] + random.choice([b"\0", b"\xff", b"\x7f"]) * length + content[at + length :],
            content[:at] + content[other : other + length] + content[at:],
        ]
    )


def _places(node, route=()):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        own = (*route, key if isinstance(node, dict) else None)
        yield own, node, key
        yield from _places(child, own)


def _changed(value, random, neighbours):
    if random.random() < 0.15:
        return json.loads(json.dumps(random.choice(random.choice([NUMBERS, TEXTS, SHAPES]))))
    if isinstance(value, bool):
        return not value
    if isinstance(value, (int, float)) and abs(value) < 1e300:
        return random.choice([random.choice(NUMBERS)] * 4 + [0, -value, value * 1000, value // 1000, value + 1])
    if isinstance(value, str):
        return random.choice([random.choice(TEXTS), value + random.choice(TEXTS), *neighbours])
    if isinstance(value, list):
        return json.loads(json.dumps(random.choice([[], value[:1], value[1:], value[:-1], value[::-1], value * 2])))
    return random.choice([None, {}, random.choice(NUMBERS)])


def tree(document, random):
    """Every field is as likely as any other, however often it occurs. It changes in one place, or in all."""
    fields = {}
    for route, parent, key in _places(document):
        fields.setdefault(route, []).append((parent, key))
    if not fields:
        return document
    places = random.choice(list(fields.values()))
    parent, key = random.choice(places)
    neighbours = [each[own] for each, own in random.choices(places, k=2)]
    value, action = _changed(parent[key], random, neighbours), random.random()
    chosen = random.choice([[(parent, key)], places, [place for place in places if place[1] == key]])
    for parent, key in reversed(chosen):
        if action < 0.12:
            del parent[key]
        elif action < 0.16 and isinstance(parent, dict):
            parent[random.choice(TEXTS)] = parent.pop(key)
        else:
            parent[key] = value
    return document


def document(content, random):
    return json.dumps(tree(json.loads(content), random)).encode()


def packed_document(content, random):
    return gzip.compress(document(gzip.decompress(content), random), 1, mtime=0)


def records(content, random):
    """JSON lines. Records of one kind are one list, so that a rare kind is changed as often as a common one."""
    rows, kinds = [json.loads(line) for line in content.splitlines()], {}
    for row in rows:
        kinds.setdefault(str((row.get("type"), row.get("key"))) if isinstance(row, dict) else "", []).append(row)
    if random.random() < 0.1:
        return lines(content, random)
    for kind in random.sample(list(kinds.values()), min(len(kinds), 1)):
        tree(kind, random)
    return b"".join(json.dumps(row, separators=(",", ":")).encode() + b"\n" for row in rows)


def lines(content, random):
    rows = content.splitlines(keepends=True)
    first, last = sorted(random.randint(0, len(rows)) for _ in range(2))
    middle = rows[first:last]
    middle = random.choice([[], middle[1:], middle * 2, middle[::-1], middle[:1] * 30, sorted(middle)])
    return b"".join(rows[:first] + middle + rows[last:])


def text(content, random):
    """One word or number changes: once, wherever it occurs, or in its column."""
    rows = [_TOKEN.findall(line) for line in content.decode(errors="replace").split("\n")]
    row = random.choice(rows)
    if not row or random.random() < 0.2:
        return lines(content, random)
    column = random.randrange(len(row))
    old, new = row[column], random.choice([random.choice(CELLS)] * 3 + [random.choice(random.choice(rows) or [""])])
    reach = random.choice(["once", "word", "column"])
    for each in [row] if reach == "once" else rows:
        for position, token in enumerate(each):
            if token == old if reach == "word" and len(new) < 100 else position == column and len(each) == len(row):
                each[position] = new
    return "\n".join(map("".join, rows)).encode()


def _varint(number):
    number %= 2**70 if number >= 0 else 2**64
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _decoded(data):
    """Protobuf as a tree: {field: [values]}. What is not a message is text."""
    message, rest = {}, iter(data)

    def number(byte):
        return byte if byte < 0x80 else byte & 0x7F | number(next(rest)) << 7

    for byte in rest:
        tag, value = number(byte), number(next(rest))
        if tag & 7 == 2:
            value = bytes([next(rest) for _ in range(value)])
            value = _decoded(value) if value[:1] in (b"\x08", b"\x0a") else value.decode(errors="replace")
        message.setdefault(str(tag >> 3), []).append(value)
    return message


def _encoded(value, field):
    if isinstance(value, list):
        return b"".join(_encoded(each, field) for each in value)
    if isinstance(value, int):
        return _varint(field << 3) + _varint(value)
    if isinstance(value, float) or value is None:
        return _varint(field << 3 | 1) + b"\xff" * 8
    content = _message(value) if isinstance(value, dict) else value.encode(errors="replace")
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _message(message):
    return b"".join(_encoded(value, int(key) if key in set("123456789") else 9) for key, value in message.items())


def protobuf(content, random):
    return _message(tree(_decoded(content), random))


def database(content, random):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.deserialize(content)
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        (table,) = random.choice(tables)
        column = random.choice(["rowid"] + [row[1] for row in connection.execute(f"PRAGMA table_info({table})")])
        value = random.choice(random.choice([NUMBERS, NUMBERS, TEXTS, [None, b"\xff\0", "a\x1fb"]]))
        rows = random.choice(["1", "rowid = 1", "rowid = 2", "rowid % 3 = 0"])
        statements = [(f"UPDATE {table} SET {column} = ? WHERE {rows}", value)] * 8 + [
            (f"UPDATE {table} SET {column} = {column} + ? WHERE {rows}", value),
            (f"DELETE FROM {table} WHERE {rows}",),
            (f"INSERT INTO {table} SELECT * FROM {table}",),
            (f"ALTER TABLE {table} DROP COLUMN {column}",),
            (f"DROP TABLE {table}",),
        ]
        statement, *values = random.choice(statements)
        with suppress(sqlite3.Error, OverflowError, UnicodeError):
            connection.execute(statement, values)
        return connection.serialize()
