"""The tables of the PostgreSQL saver, and the functions that write a batch to them.

A batch is one statement, so it is one round trip, and a client that freezes holds no lock. The
server keeps a function's plans even behind a pooler. Callers sort a batch by thread id, so that
two batches cannot deadlock.

An append must follow the thread's last record, in case a failover has lost some. Only a whole
thread, which arrives with its status and may have been pruned, can start anywhere.
"""

NOW = "date_part('epoch', clock_timestamp())"
COLUMNS = f"""thread_id, epoch, seq, sealed, status, owner, owner != '' AND expires < {NOW},
    graph, metadata, due, created_at, updated_at"""

# A plan that is made while the tables are small must still be right when they are large.
_FUNCTION = "LANGUAGE plpgsql SET enable_seqscan = off"

_INSERT_ROWS = """
    INSERT INTO stepwell_records
    SELECT held, (r->0)::bigint, (r->2)::boolean, (r->3)::bigint, r->>1,
        substr(bodies, (r->4)::int, (r->5)::int)
    FROM jsonb_array_elements(item->'rows') r"""
_HELD = "thread_id = item->>'thread' AND owner = item->>'owner'"

TABLES = (
    # A step changes only `seq`. With room on its page, that touches none of the indexes.
    """CREATE TABLE stepwell_threads (
        thread_id text COLLATE "C" PRIMARY KEY,
        number bigint GENERATED ALWAYS AS IDENTITY,
        epoch text NOT NULL,
        seq bigint NOT NULL DEFAULT 0,
        sealed bigint NOT NULL DEFAULT 0,
        status text NOT NULL DEFAULT '',
        graph text NOT NULL DEFAULT '',
        metadata jsonb NOT NULL DEFAULT '{}',
        due float8,
        created_at float8 NOT NULL,
        updated_at float8 NOT NULL,
        owner text NOT NULL,
        expires float8 NOT NULL) WITH (fillfactor = 70)""",
    "CREATE INDEX stepwell_threads_updated ON stepwell_threads (updated_at)",
    "CREATE INDEX stepwell_threads_status ON stepwell_threads (status, updated_at)",
    "CREATE INDEX stepwell_threads_graph ON stepwell_threads (graph, updated_at)",
    "CREATE INDEX stepwell_threads_due ON stepwell_threads (due) WHERE due IS NOT NULL",
    "CREATE INDEX stepwell_threads_held ON stepwell_threads (updated_at) WHERE owner != ''",
    """CREATE INDEX stepwell_threads_metadata ON stepwell_threads
        USING gin (metadata jsonb_path_ops) WITH (fastupdate = off) WHERE metadata != '{}'""",
    """CREATE TABLE stepwell_records (
        number bigint NOT NULL,
        seq bigint NOT NULL,
        is_checkpoint boolean NOT NULL,
        checksum bigint NOT NULL,
        ns text COLLATE "C" NOT NULL,
        body bytea NOT NULL,
        PRIMARY KEY (number, seq))""",
    # A deeply nested namespace is too long for an index, and its end is what sets it apart.
    """CREATE INDEX stepwell_records_ns ON stepwell_records (number, right(ns, 100), seq)
        WHERE ns != ''""",
    "CREATE TABLE stepwell_shapes (key text PRIMARY KEY, body bytea NOT NULL)",
    f"""CREATE FUNCTION stepwell_claim(claims jsonb, lease float8) RETURNS SETOF stepwell_threads
    {_FUNCTION} AS $$
    DECLARE
        item jsonb;
        thread stepwell_threads;
        moment float8 := {NOW};
    BEGIN
        FOR item IN SELECT jsonb_array_elements(claims) LOOP
            LOOP
                UPDATE stepwell_threads
                SET owner = item->>'owner', expires = moment + lease,
                    status = CASE WHEN owner IN ('', item->>'owner') THEN status ELSE 'crashed' END
                WHERE thread_id = item->>'thread_id'
                    AND (owner IN ('', item->>'owner', item->>'replaces') OR expires < moment)
                RETURNING * INTO thread;
                EXIT WHEN FOUND;
                INSERT INTO stepwell_threads
                    (thread_id, epoch, owner, expires, created_at, updated_at)
                VALUES (item->>'thread_id', item->>'owner', item->>'owner',
                    moment + lease, moment, moment)
                ON CONFLICT DO NOTHING RETURNING * INTO thread;
                EXIT WHEN FOUND;
                SELECT * INTO thread FROM stepwell_threads WHERE thread_id = item->>'thread_id';
                EXIT WHEN thread.owner != '';
            END LOOP;
            RETURN NEXT thread;
        END LOOP;
    END $$""",
    f"""CREATE FUNCTION stepwell_renew(claims jsonb, lease float8) RETURNS void
    {_FUNCTION} AS $$
    DECLARE
        item jsonb;
    BEGIN
        FOR item IN SELECT jsonb_array_elements(claims) LOOP
            UPDATE stepwell_threads SET expires = {NOW} + lease
            WHERE thread_id = item->>'thread_id' AND owner = item->>'owner';
        END LOOP;
    END $$""",
    f"""CREATE FUNCTION stepwell_append(appends jsonb, bodies bytea, OUT refused text[])
    {_FUNCTION} AS $$
    DECLARE
        item jsonb;
        ending jsonb;
        held bigint;
        first_seq bigint;
        last_seq bigint;
        is_empty boolean;
    BEGIN
        refused := '{{}}';
        FOR item IN SELECT jsonb_array_elements(appends) LOOP
            first_seq := item->'rows'->0->0;
            last_seq := item->'rows'->-1->0;
            ending := item->'release';
            IF ending->>'status' IS NOT NULL THEN
                UPDATE stepwell_threads
                SET seq = coalesce(last_seq, seq), owner = '', sealed = (ending->'sealed')::bigint,
                    status = ending->>'status', graph = ending->>'graph', updated_at = {NOW},
                    metadata = metadata || (ending->'metadata'), due = (ending->>'due')::float8
                WHERE {_HELD} AND seq IN (0, coalesce(first_seq - 1, seq))
                RETURNING number, seq = 0 AND status = '' INTO held, is_empty;
            ELSE
                UPDATE stepwell_threads
                SET seq = coalesce(last_seq, seq),
                    owner = CASE WHEN ending = 'null' THEN owner ELSE '' END,
                    sealed = coalesce((ending->'sealed')::bigint, sealed)
                WHERE {_HELD} AND seq = coalesce(first_seq - 1, seq)
                RETURNING number, seq = 0 AND status = '' AND owner = '' INTO held, is_empty;
            END IF;
            IF NOT FOUND THEN
                refused := refused || (item->>'owner');
            ELSIF is_empty THEN
                DELETE FROM stepwell_threads WHERE thread_id = item->>'thread';
            ELSE
                {_INSERT_ROWS};
            END IF;
        END LOOP;
    END $$""",
    f"""CREATE FUNCTION stepwell_rewrite(item jsonb, bodies bytea) RETURNS boolean {_FUNCTION} AS $$
    DECLARE
        held bigint;
    BEGIN
        UPDATE stepwell_threads
        SET epoch = item->>'epoch', sealed = (item->'sealed')::bigint,
            seq = greatest(seq, (item->'rows'->-1->0)::bigint),
            metadata = item->'metadata'
        WHERE {_HELD} RETURNING number INTO held;
        IF FOUND THEN
            DELETE FROM stepwell_records WHERE number = held;
            {_INSERT_ROWS};
        END IF;
        RETURN held IS NOT NULL;
    END $$""",
)
