import random
import sqlite3
from pathlib import Path

import pytest

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import StorageError
from tests.checkpoint.support import counter, upto

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def files(url):
    return b"".join(file.read_bytes() for file in Path(url).parent.iterdir())


def test_a_full_disk_keeps_the_last_good_step(saver, connect):
    app = counter(saver)
    pages = saver.conn.execute("PRAGMA page_count").fetchone()[0]
    saver.conn.execute(f"PRAGMA max_page_count = {pages + 3}")
    with pytest.raises(StorageError, match="full"):
        app.invoke(upto(200), "t")
    assert 0 < counter(connect()).get_state("t").values["n"] < 200
    saver.conn.execute("PRAGMA max_page_count = 100000")
    assert app.invoke(None, "t")["seen"] == list(range(200))


def test_deleting_and_rewriting_leave_no_bytes_and_give_space_back(url, saver):
    rng, app = random.Random(1), counter(saver)
    for _ in range(600):
        number = rng.randrange(40)
        app.invoke({**upto(1), "note": f"<{number}>" * rng.randrange(1, 200)}, f"t{number}")
    before = len(files(url))
    for number in (gone := rng.sample(range(40), 36)):
        if number % 2:
            saver.delete_thread(f"t{number}")
        else:
            with saver.holding(f"t{number}") as session:
                saver.rewrite(session, [])
    assert len(files(url)) < before / 4
    saver.vacuum()
    stored = files(url)
    assert [number for number in gone if f"<{number}>".encode() in stored] == []


def test_a_reader_that_keeps_deleted_bytes_alive_is_reported(url, saver):
    counter(saver).invoke(upto(1) | {"note": "telltale"}, "t")
    reader = sqlite3.connect(url, isolation_level=None)
    reader.execute("BEGIN").execute("SELECT * FROM stepwell_records").fetchall()
    saver.delete_thread("t")
    with pytest.raises(StorageError, match="still on disk"):
        saver.vacuum()
    reader.close()
    saver.vacuum()
    assert b"telltale" not in files(url)


def test_open_saver(url, monkeypatch):
    monkeypatch.chdir(Path(url).parent)
    with pytest.raises(FileNotFoundError, match=r"threads\.db"):
        open_saver(url, create=False)
    assert files(url) == b""
    with open_saver(Path(url)) as saver:
        counter(saver).invoke(upto(1), "t")
    for spelling in f"sqlite:///{url}", "sqlite:///threads.db", "sqlite+aiosqlite:///threads.db":
        with open_saver(spelling, create=False) as saver:
            assert isinstance(saver, SqliteSaver)
            assert saver.thread("t").status == "completed"
    with pytest.raises(ValueError, match="postgresql://") as error:
        open_saver("mysql://user:hunter2@127.0.0.1/db")
    assert "hunter2" not in str(error.value)
