"""The view `stepwell_checkpoints`, which folds records into states in SQL.

It goes back from a checkpoint to its base, and from a subgraph's "copy" to the checkpoint copied
from. `place` puts the changes that it finds in order. Each field is folded from its last "set".
The functions read no table, so a role needs rights on the view alone.
"""

from stepwell.checkpoint.sql import IS_USERS, SUMMARY, TOO_LONG, readable

_PARSE = f"""
CREATE FUNCTION stepwell_json(body bytea) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN {readable("convert_from(body, 'UTF8')")}::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END $$"""

_FOLD = """
CREATE FUNCTION stepwell_fold(changes jsonb[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    state jsonb := '{}';
    change jsonb;
    path text[];
    part jsonb;
    items jsonb;
BEGIN
    FOREACH change IN ARRAY changes LOOP
        path := ARRAY(SELECT jsonb_array_elements_text(change->1));
        part := state #> path;
        items := change->-1;
        IF change->>0 = 'set' THEN
            part := items;
        ELSIF change->>0 = 'append' AND jsonb_typeof(items) = 'array' THEN
            part := part || items;
        ELSIF change->>0 = 'append' THEN
            part := to_jsonb((part #>> '{}') || (items #>> '{}'));
        ELSIF change->>0 = 'splice' AND jsonb_typeof(items) = 'array' THEN
            SELECT coalesce(jsonb_agg(e ORDER BY n) FILTER (WHERE n <= (change->2)::int), '[]')
                || items
                || coalesce(jsonb_agg(e ORDER BY n) FILTER (WHERE n > (change->3)::int), '[]')
            INTO part FROM jsonb_array_elements(part) WITH ORDINALITY AS each(e, n);
        ELSIF change->>0 = 'splice' THEN
            part := to_jsonb(left(part #>> '{}', (change->2)::int) || (items #>> '{}')
                || substr(part #>> '{}', (change->3)::int + 1));
        END IF;
        state := CASE change->>0 WHEN 'del' THEN state #- path
            ELSE jsonb_set(state, path, part) END;
    END LOOP;
    RETURN state->(changes[1]->1->>0);
END $$"""

# Told that they give few rows, the planner does not spend seconds on compiling the query.
_ITEMS = """
CREATE FUNCTION stepwell_items(list jsonb) RETURNS TABLE (item jsonb, n int)
LANGUAGE plpgsql IMMUTABLE STRICT COST 1 ROWS 1 AS $$
BEGIN
    FOR i IN 1..jsonb_array_length(list) LOOP
        item := list->(i - 1);
        n := i;
        RETURN NEXT;
    END LOOP;
END $$"""


def _seq(checkpoint_id: str) -> str:
    return f"('x' || lpad(left({checkpoint_id}, 8), 16, '0'))::bit(64)::bigint"


_STATE = f"""
WITH RECURSIVE walk(seq, doc, place, field) AS (
    SELECT r.seq, own.doc, ARRAY[]::bigint[], NULL::text
    UNION ALL
    SELECT link.seq,
        (SELECT stepwell_json(body) FROM stepwell_records
            WHERE number = t.number AND seq = link.seq),
        link.place, link.field
    FROM walk w, LATERAL (
        SELECT {_seq("w.doc->>'parent'")}, w.place, w.field WHERE (w.doc->'base')::bigint != w.seq
        UNION ALL
        SELECT {_seq("c.item->>3")}, w.place || w.seq || c.n::bigint, name.item #>> '{{}}'
        FROM stepwell_items(w.doc->'changes') c,
            stepwell_items(CASE c.item->>0 WHEN 'copy' THEN c.item->1 END) name
        WHERE coalesce(w.field = name.item #>> '{{}}', true)
    ) link(seq, place, field)
    WHERE link.seq < w.seq
), changes AS (
    SELECT c.item->1->>0 AS field, w.place || w.seq || c.n::bigint AS place, c.item AS change,
        c.item->>0 IN ('set', 'del') AND jsonb_array_length(c.item->1) = 1 AS is_whole
    FROM walk w, stepwell_items(w.doc->'changes') c
    WHERE c.item->>0 != 'copy' AND coalesce(w.field = c.item->1->>0, true)
), since AS (
    SELECT *, pg_column_size(change) AS size,
        max(place) FILTER (WHERE is_whole) OVER (PARTITION BY field) AS start
    FROM changes WHERE {IS_USERS}
), fields AS (
    SELECT field, CASE
        WHEN EXISTS (SELECT FROM walk WHERE doc->'secret' ? since.field) THEN '"***"'
        WHEN {TOO_LONG} THEN jsonb_build_object('$summary', {SUMMARY})
        ELSE stepwell_fold(array_agg(change ORDER BY place)) END AS value
    FROM since WHERE place >= start
    GROUP BY field HAVING NOT bool_and(change->>0 = 'del')
)
SELECT coalesce(jsonb_object_agg(field, value), '{{}}') FROM fields
HAVING NOT EXISTS (SELECT FROM walk WHERE doc IS NULL)"""

_VIEW = f"""
CREATE VIEW stepwell_checkpoints AS
SELECT t.thread_id, r.ns AS checkpoint_ns, r.seq,
    doc->>'id' AS checkpoint_id,
    doc->>'parent' AS parent_checkpoint_id,
    (doc->'step')::bigint AS step,
    CASE WHEN doc IS NOT NULL THEN coalesce(doc->'nodes', '[]') END AS nodes,
    doc->>'actor' AS actor,
    to_timestamp((doc->'at')::float8 / 1e6) AS created_at,
    ({_STATE}) AS state
FROM stepwell_threads t JOIN stepwell_records r USING (number), stepwell_json(r.body) own(doc)
WHERE r.is_checkpoint"""

VIEW = (_PARSE, _FOLD, _ITEMS, _VIEW)
