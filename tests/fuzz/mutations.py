"""Random changes to bytes, and to JSON."""

import copy
import json

from stepwell.journal.stdlib import FORMS

ODD = [
    *(None, True, False, 0, 1, -1, 2, 7, 2**31, 2**32, 2**63, -(2**63), 10**30, 0.5, 1e308),
    *(
        "",
        "x",
        "$",
        "\0",
        "张",
        "9" * 5000,
        "1e999999999",
        "../..",
        "(" * 500,
        "V0",
        "O",
        "__undo__",
    ),
    *("set", "del", "append", "splice", "copy", "restore", "tail", "changes", "os:system"),
    *([], {}, [[]], [None], [10**9], ["1e999999999"], ["V0", [10**9], ""], {"$": None}, {"$": []}),
    *({"$": tag, "v": []} for tag in FORMS),
    json.loads("[" * 300 + "]" * 300),
]


def _places(tree):
    """Each container in a tree, with each of its keys."""
    found, open_ = [], [tree]
    while open_:
        holder = open_.pop()
        for key in holder if type(holder) is dict else range(len(holder)):
            found.append((holder, key))
            if type(holder[key]) in (dict, list):
                open_.append(holder[key])
    return found


def changed_json(random, text, others):
    """`text` with a few values replaced, dropped or repeated. Some come from `others`."""
    tree = json.loads(text)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        holder, key = random.choice(_places(tree) or [([0], 0)])
        donor, part = random.choice(_places(json.loads(random.choice(others))))
        match random.randrange(8):
            case 0:
                del holder[key]
            case 1 if type(holder) is list:
                holder.insert(key, copy.deepcopy(holder[key]))
            case 1 if type(donor) is dict:
                holder[part] = donor[part]
            case 2 if type(holder[key]) is int:
                holder[key] += random.choice([-2, -1, 1, 2])
            case 2 | 3 | 4:
                holder[key] = donor[part]
            case _:
                holder[key] = json.loads(json.dumps(random.choice(ODD)))
    return json.dumps(tree, ensure_ascii=False).encode()


def changed_bytes(random, data):
    start = random.randrange(len(data))
    stop = start + random.choice([0, 1, 1, 8, 200, len(data)])
    middle = random.choice([b"", random.randbytes(1), data[start:stop] * 2, b"[" * 100_000, b"\n"])
    return data[:start] + middle + data[stop:]
