import base64
from pathlib import Path

import pytest
from msgspec.structs import replace

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.rows import EncryptionKeyError
from stepwell.errors import CorruptRecordError
from stepwell.types import Command
from tests.checkpoint.support import asker, counter, sql, upto
from tests.checkpoint.test_conformance import ids, leave

pytestmark = pytest.mark.parametrize("url", ["sqlite", "postgres", "redis"], indirect=True)

OLD, NEW = bytes(range(32)), base64.b64encode(bytes(range(200, 232))).decode()


def everything_in(url):
    if url.startswith("postgres"):
        bodies = sql(url, "SELECT body FROM stepwell_records")
        threads = sql(url, "SELECT convert_to(t::text, 'UTF8') FROM stepwell_threads t")
        return b"".join(row[0] for row in bodies + threads)
    if url.startswith("redis"):
        import redis

        with redis.Redis.from_url(url) as client:
            parts = client.keys() + client.hvals("stepwell:journal:threads")
            sets = client.scan_iter(_type="zset")
            return b"".join(parts + [m for key in sets for m in client.zrange(key, 0, -1)])
    return b"".join(file.read_bytes() for file in Path(url).parent.iterdir())


def fill(saver):
    asker(saver).invoke({"note": "身份证号"}, "t", actor="王经理")
    leave(saver, "m", metadata={"customer": "张三"})


def readable(url):
    stored = everything_in(url)
    return [text.encode() in stored for text in ("身份证号", "王经理", "批准吗", "张三")]


def test_turning_encryption_on_leaves_no_plaintext(url, saver, connect):
    fill(saver)
    assert all(readable(url))
    with pytest.raises(EncryptionKeyError, match="not encrypted"):
        asker(connect(encryption_key=OLD)).get_state("t")
    assert connect(encryption_key=[OLD, None]).reencrypt() == []
    assert not any(readable(url))
    assert asker(connect(encryption_key=OLD)).get_state("t").values["note"] == "身份证号"


def test_an_erased_field_leaves_no_bytes(url, saver):
    fill(saver)
    saver.erase_field("t", "note")
    assert readable(url) == [False, True, True, True]


@pytest.mark.filterwarnings("error::DeprecationWarning:stepwell")
def test_a_key_may_be_in_either_alphabet_of_base64(connect):
    key = b"\xfb\xff" * 16
    fill(connect(encryption_key=key))
    for spell in base64.b64encode, base64.urlsafe_b64encode:
        saver = connect(encryption_key=f"{spell(key).decode()}\n")
        assert asker(saver).get_state("t").values["note"] == "身份证号"


def test_a_wrong_key_is_named_and_harms_nothing(url, connect):
    fill(connect(encryption_key=OLD))
    assert not any(readable(url))
    for key in NEW, None:
        with pytest.raises(EncryptionKeyError, match="right key"):
            asker(connect(encryption_key=key)).invoke(Command(resume=1), "t")
    assert connect(encryption_key=OLD).thread("t").status == "waiting"


def test_rotation(connect):
    fill(connect(encryption_key=OLD))
    both = connect(encryption_key=[NEW, OLD])
    leave(both, "m", metadata={"tier": 1})
    assert ids(both.threads(metadata={"customer": "张三", "tier": 1})) == ["m"]
    before = both.threads()
    assert both.reencrypt() == []
    new = connect(encryption_key=NEW)
    assert new.threads() == before
    assert ids(new.threads(metadata={"customer": "张三"})) == ["m"]
    new.copy_thread("t", "u")
    assert asker(new).invoke(Command(resume="是"), "u")["note"] == "是"
    with pytest.raises(EncryptionKeyError):
        asker(connect(encryption_key=OLD)).get_state("t")


@pytest.mark.parametrize(("thread_id", "shift"), [("u", 0), ("t", 1)])
def test_a_record_cannot_be_moved(connect, thread_id, shift):
    saver = connect(encryption_key=OLD)
    counter(saver).invoke(upto(1), "t")
    rows = [replace(r, seq=r.seq + shift) for r in saver.backend.read("t", "", 0, 9, 9, False)]
    with saver.holding(thread_id) as session:
        saver.backend.rewrite(session.claim, rows, 0, {})
    with pytest.raises(CorruptRecordError, match="moved"):
        counter(saver).get_state(thread_id)


def test_a_weak_key_is_refused(url):
    for key in "password", "密码", b"short", "", [], [OLD, 7]:
        with pytest.raises(ValueError, match="openssl rand"):
            open_saver(url, encryption_key=key)
