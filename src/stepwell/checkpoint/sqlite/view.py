"""The view `stepwell_checkpoints`, which folds records into states with SQLite's own functions.

It goes back from a checkpoint to its base, and from a subgraph's "copy" to the checkpoint copied
from. `place` puts the changes that it finds in order. Each field is folded from its last "set",
inside a list of one, so that a change to the whole field has a path too.
"""

from stepwell.checkpoint.sql import IS_USERS, SUMMARY, TOO_LONG, readable


def _doc(body: str) -> str:
    text = f"CAST({body} AS TEXT)"
    return f"iif(json_valid({text}), {readable(text)}, NULL)"


def _seq(checkpoint_id: str) -> str:
    digit = "((instr('0123456789abcdef', substr({}, {}, 1)) - 1) << {})"
    return " + ".join(digit.format(checkpoint_id, i + 1, 28 - 4 * i) for i in range(8))


def _text_at(json: str, path: str) -> str:
    """The JSON text of a part. With the `->` operator, SQLite 3.37 could not open the file."""
    pair = f"json_extract({json}, {path}, '$[#]')"
    return f"substr({pair}, 2, length({pair}) - 7)"


def _step(seq: str) -> str:
    key = f"(t.number << 32) + {seq}"
    return f"{seq}, (SELECT {_doc('p.body')} FROM stepwell_records p WHERE p.key = {key})"


_OLD = _text_at("value", "path")
_ITEMS = _text_at("change", "'$[#-1]'")
_START, _STOP = "json_extract(change, '$[2]')", "json_extract(change, '$[3]')"
_VERB = "json_extract(change, '$[0]')"
_NEW = f"""CASE
    WHEN {_VERB} = 'set' THEN {_ITEMS}
    WHEN json_type(change, '$[#-1]') = 'text' THEN json_quote(iif({_VERB} = 'append',
        json_extract(value, path) || json_extract(change, '$[#-1]'),
        substr(json_extract(value, path), 1, {_START}) || json_extract(change, '$[#-1]')
            || substr(json_extract(value, path), {_STOP} + 1)))
    WHEN json_array_length(value, path) = 0 THEN {_ITEMS}
    WHEN {_VERB} = 'append' THEN
        substr({_OLD}, 1, length({_OLD}) - 1)
        || iif(json_array_length(change, '$[#-1]'), ',', '') || substr({_ITEMS}, 2)
    ELSE (SELECT json_group_array(json(item)) FROM (
        SELECT 2 * (key >= {_STOP}) AS part, key,
            {_text_at("fold.value", "fold.path || '[' || key || ']'")} AS item
        FROM json_each(fold.value, fold.path) WHERE key < {_START} OR key >= {_STOP}
        UNION ALL
        SELECT 1, key, {_text_at("change", "'$[#-1][' || key || ']'")}
        FROM json_each(change, '$[#-1]')
        ORDER BY 1, 2))
    END"""

# A path cannot name a key that JSON has to escape. Such a field ends as a summary.
_PATH = """(
    SELECT iif(max(json_quote(value) != '"' || value || '"' AND type = 'text'), NULL,
        '$[0]' || coalesce(
            group_concat(iif(type = 'text', '."' || value || '"', '[' || value || ']'), ''), ''))
    FROM json_each(change, '$[1]') WHERE key > 0)"""

_PARENT, _SOURCE = _seq("json_extract(w.doc, '$.parent')"), _seq("json_extract(c.value, '$[3]')")
_PLACE = "w.place || printf('%08x%08x', w.seq, c.key)"
# SQLite works out a correlated table afresh at each use, so the fold carries its changes along.
_STATE = f"""
WITH RECURSIVE walk(seq, doc, place, field) AS (
    SELECT r.key & 0xFFFFFFFF, r.doc, '', NULL
    UNION ALL
    SELECT {_step(_PARENT)}, w.place, w.field
    FROM walk w WHERE json_extract(w.doc, '$.base') != w.seq AND {_PARENT} < w.seq
    UNION ALL
    SELECT {_step(_SOURCE)}, {_PLACE}, name.value
    FROM walk w, json_each(w.doc, '$.changes') c, json_each(c.value, '$[1]') name
    WHERE json_extract(c.value, '$[0]') = 'copy' AND coalesce(w.field = name.value, 1)
        AND {_SOURCE} < w.seq
), changes AS (
    SELECT json_extract(c.value, '$[1][0]') AS field, {_PLACE} AS place, c.value AS change,
        json_extract(c.value, '$[0]') AS verb, json_array_length(c.value, '$[1]') AS depth
    FROM walk w, json_each(w.doc, '$.changes') c
    WHERE verb != 'copy' AND coalesce(w.field = json_extract(c.value, '$[1][0]'), 1)
), since AS (
    SELECT *, max(iif(depth = 1 AND verb IN ('set', 'del'), place, '')) OVER (PARTITION BY field)
        AS start
    FROM changes WHERE {IS_USERS}
), numbered AS (
    SELECT field, change, length(change) AS size,
        row_number() OVER (PARTITION BY field ORDER BY place) AS n
    FROM since WHERE place >= start AND NOT (depth = 1 AND verb = 'del')
), fields AS (
    SELECT field, count(*) AS total, {TOO_LONG} AS is_long, {SUMMARY} AS summary,
        json_group_object(n, json_array({_PATH}, '' || change)) AS steps
    FROM numbered GROUP BY field
), fold(field, summary, steps, n, total, value, path, change) AS (
    SELECT field, summary, steps, 0, iif(is_long, -1, total), NULL, NULL, NULL FROM fields
    UNION ALL
    SELECT field, summary, steps, n + 1, total, CASE
        WHEN n = 0 THEN '[null]'
        WHEN path IS NULL THEN NULL
        WHEN {_VERB} = 'del' THEN json_remove(value, path)
        ELSE json_set(value, path, json({_NEW})) END,
        json_extract(steps, '$.' || (n + 1) || '[0]'), json_extract(steps, '$.' || (n + 1) || '[1]')
    FROM fold WHERE n <= total
), facts AS (
    SELECT max(doc IS NULL) AS is_broken, json_group_array(s.value) AS secrets
    FROM walk LEFT JOIN json_each(doc, '$.secret') s
)
SELECT iif(max(is_broken), NULL, json_group_object(field, json(CASE
    WHEN field IN (SELECT value FROM json_each(secrets)) THEN '"***"'
    ELSE coalesce({_text_at("value", "'$[0]'")}, json_object('$summary', summary)) END))
    FILTER (WHERE field IS NOT NULL))
FROM facts LEFT JOIN fold ON n > total"""

VIEW = f"""
CREATE VIEW stepwell_checkpoints AS
SELECT t.thread_id, r.ns AS checkpoint_ns, r.key & 0xFFFFFFFF AS seq,
    json_extract(r.doc, '$.id') AS checkpoint_id,
    json_extract(r.doc, '$.parent') AS parent_checkpoint_id,
    json_extract(r.doc, '$.step') AS step,
    iif(r.doc IS NULL, NULL, coalesce(json_extract(r.doc, '$.nodes'), '[]')) AS nodes,
    json_extract(r.doc, '$.actor') AS actor,
    strftime('%Y-%m-%d %H:%M:%f', json_extract(r.doc, '$.at') / 1e6, 'unixepoch') AS created_at,
    ({_STATE}) AS state
FROM stepwell_threads t
CROSS JOIN (SELECT key, ns, {_doc("body")} AS doc FROM stepwell_records WHERE kind) r
    ON r.key BETWEEN t.number << 32 AND (t.number << 32) + 0xFFFFFFFF"""
