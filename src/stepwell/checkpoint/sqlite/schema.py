"""The tables of the SQLite saver.

A record's key is its thread's number times 2**32 plus its seq. A thread's records so lie together
in the table's own tree, and a step writes to no index. Its kind is 0 for a note, 1 for a
checkpoint, and 2 for one that is idle.
"""

TABLES = (
    """CREATE TABLE stepwell_threads (
        number INTEGER PRIMARY KEY,
        thread_id TEXT NOT NULL,
        epoch TEXT NOT NULL,
        rewritten_at_seq INTEGER NOT NULL DEFAULT 0,
        sealed INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT '',
        graph TEXT NOT NULL DEFAULT '',
        metadata TEXT NOT NULL DEFAULT '{}',
        due REAL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        owner TEXT NOT NULL,
        expires REAL NOT NULL)""",
    "CREATE UNIQUE INDEX stepwell_threads_id ON stepwell_threads (thread_id)",
    "CREATE INDEX stepwell_threads_updated ON stepwell_threads (updated_at)",
    "CREATE INDEX stepwell_threads_status ON stepwell_threads (status, updated_at)",
    "CREATE INDEX stepwell_threads_graph ON stepwell_threads (graph, updated_at)",
    "CREATE INDEX stepwell_threads_due ON stepwell_threads (due) WHERE due IS NOT NULL",
    "CREATE INDEX stepwell_threads_held ON stepwell_threads (updated_at) WHERE owner != ''",
    """CREATE TABLE stepwell_labels (
        number INTEGER NOT NULL,
        name TEXT NOT NULL,
        label TEXT NOT NULL,
        updated_at REAL NOT NULL,
        PRIMARY KEY (number, name)) WITHOUT ROWID""",
    "CREATE INDEX stepwell_labels_label ON stepwell_labels (label, updated_at)",
    """CREATE TRIGGER stepwell_threads_updated AFTER UPDATE OF updated_at ON stepwell_threads
    WHEN old.metadata != '{}' BEGIN
        UPDATE stepwell_labels SET updated_at = new.updated_at WHERE number = new.number;
    END""",
    """CREATE TABLE stepwell_records (
        key INTEGER PRIMARY KEY,
        ns TEXT NOT NULL,
        kind INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX stepwell_records_ns ON stepwell_records (ns, key) WHERE ns != ''",
    "CREATE TABLE stepwell_shapes (key TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID",
    """CREATE TRIGGER stepwell_threads_deleted AFTER DELETE ON stepwell_threads BEGIN
        DELETE FROM stepwell_labels WHERE number = old.number;
        DELETE FROM stepwell_records
        WHERE key BETWEEN old.number << 32 AND (old.number << 32) + 0xFFFFFFFF;
    END""",
)
