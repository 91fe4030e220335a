import gc
import random
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

from stepwell.context import Index, select

ENGLISH = [f"Shelf {n} of the store holds {n * 7} crates. It is swept daily." for n in range(150)]
CHINESE = [f"第{n}号货架上有{n * 7}个箱子。每天都有人打扫。" for n in range(150)]


def hidden(needle, filler=ENGLISH, between="\n\n"):
    return between.join([*filler[:90], needle, *filler[90:]])


class Topics(Embeddings):
    """A scripted model that knows a car is an automobile."""

    batches = 0

    def embed_documents(self, texts):
        self.batches += 1
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [float("car" in text or "automobile" in text), 0.1]


@pytest.mark.parametrize("between", ["\n\n", "\n", "\r\n", " "])
@pytest.mark.parametrize(
    ("question", "needle", "filler"),
    [
        ("Who approves refunds?", "A refund is approved by Dr. Wu of the U.S. office.", ENGLISH),
        ("谁负责审批退款？", "退款由财务部经理审批。", CHINESE),
        ("发票怎么开？", "發票由財務部開具。", CHINESE),
        ("發票怎麼開？", "发票由财务部开具。", CHINESE),
        ("What is the VPN?", "远程办公须使用ＶＰＮ登录。", CHINESE),
        ("kubernetes 是谁管的", "运维组管理Kubernetes集群。", ENGLISH),
        ("Where is the cafe?", "Our café faces north.", ENGLISH),
        ("Where is the retry delay?", "def getRetryDelay(n): return 2**n", ENGLISH),
        ("Where is the retry delay?", "MAX_RETRY_DELAY = 30", ENGLISH),
        ("Кто утверждает возврат?", "Возврат утверждает директор.", ENGLISH),
    ],
)
def test_the_answering_sentence_is_kept(question, needle, filler, between):
    assert needle in select(question, hidden(needle, filler, between), 300)


@pytest.mark.parametrize(
    ("question", "sentence", "filler"),
    [
        ("Who signs travel claims?", "Travel claims over the limit go to Ann, who signs.", ENGLISH),
        (
            "差旅费谁签字？",
            "超过限额的差旅费报销单须交给所在部门的负责人签字之后才可以提交。",
            CHINESE,
        ),
    ],
)
def test_a_wrapped_sentence_stays_whole(question, sentence, filler):
    wrapped = textwrap.fill(sentence, 12)
    assert wrapped in select(question, hidden(wrapped, filler), 100)


def test_a_sentence_is_found_by_the_subject_of_the_one_before():
    others = [f"Depot {n} is small. It was opened in {1800 + n}." for n in range(100)]
    text = hidden("The Halden bridge is long. It was opened in 1999.", others)
    assert "opened in 1999" in select("When was the Halden bridge opened?", text, 100)


@pytest.mark.parametrize("heading", ["## {}", "第三章 {}"])
def test_a_sentence_is_found_by_its_heading(heading):
    body = "\n".join(CHINESE[:30])
    text = "\n".join(
        f"{heading.format(name)}\n{body}\n住宿上限为{limit}元。"
        for name, limit in [("销售部", 500), ("研发部", 400), ("法务部", 300)]
    )
    found = [p for p in Index(text).search("研发部的住宿上限", 40) if "住宿" in p.text]
    assert "400元" in found[0].text
    assert found[0].heading.endswith("研发部")


def test_a_comment_in_code_is_no_heading():
    assert Index({"run.py": "# fetch it\nreboot()"}).search("reboot")[0].heading == ""
    text = "# Guide\n## Setup\n```\n# fetch it\nmake all\n```\nThen reboot the router."
    assert Index(text).search("reboot", 25)[0].heading == "Guide > Setup"


@pytest.mark.parametrize("max_chars", [40, 300])
@pytest.mark.parametrize("padding", ["and so on ", "等等", "7,"])
def test_the_match_is_kept_from_an_endless_sentence(padding, max_chars):
    assert "zebra" in select("zebra", padding * 3001 + "zebra " + padding * 3000, max_chars)


def test_a_text_that_fits_is_untouched():
    assert select("anything", "  One.\n\n\nTwo. ") == "  One.\n\n\nTwo. "


def test_every_cut_is_marked_and_order_is_kept():
    text = "\n\n".join([*ENGLISH[:50], "Yaks graze.", *ENGLISH[50:], "Zebras run.", *ENGLISH])
    assert select("zebras run, yaks", text, 32) == "…\nYaks graze.\n…\nZebras run.\n…"


@pytest.mark.parametrize("question", ["", "?", "xylophone"])
def test_with_no_match_the_start_is_kept(question):
    text = "\n\n".join(ENGLISH)
    result = select(question, text, 200)
    assert result.startswith(ENGLISH[0])
    assert result.endswith("…")
    assert Index(text).search(question) == []


def test_repeated_boilerplate_does_not_crowd_out_the_answer():
    text = hidden("Claims take nine days.", ["See the refund claims page."] * 3000)
    assert "nine days" in select("refund claims", text, 200)


PIECES = [
    "a",
    "Bc ",
    "退",
    "款",
    "。",
    ". ",
    "\n",
    "\n\n",
    "# ",
    "- ",
    "```",
    "\0",
    "\ud800",
    "ﷺ",
    " ",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "😀", "\U0010ffff", "x" * 300]), max_size=80).map(
    "".join
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TEXTS, TEXTS, st.integers(0, 120))
def test_results_are_verbatim_and_within_the_limit(question, text, max_chars):
    result = select(question, text, max_chars)
    assert len(result) <= max_chars
    assert all(part.strip("\n") in text for part in result.split("…"))
    passages = Index({"one": text, "two": text}).search(question, max_chars)
    assert sum(len(passage.text) for passage in passages) <= max_chars
    for passage in passages:
        assert passage.text == text[passage.start : passage.end]
        assert passage.line == text.count("\n", 0, passage.start) + 1


def test_passages_keep_their_source():
    index = Index(
        [
            Document("Parking is free.", metadata={"source": "site.pdf", "page": 3}),
            Document(""),
            "Intro.\n\nLunch is at noon.",
        ]
    )
    [parking] = index.search("parking")
    assert (parking.source, parking.metadata["page"]) == ("site.pdf", 3)
    [lunch] = index.search("lunch", 20)
    assert (lunch.source, lunch.line, lunch.text) == ("3", 3, "Lunch is at noon.")
    assert Index([]).search("lunch") == []


def test_a_large_index_serves_threads():
    rng = random.Random(1)
    codes = ["".join(rng.choices("bcdfghjklmnp", k=9)) for _ in range(21_000)]
    index = Index(" ".join(f"Part {code} is stocked." for code in codes))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda code: index.search(code, 60)[0].text, codes[::300])
    assert all(code in text for code, text in zip(codes[::300], found, strict=True))


def test_embeddings_add_meaning_and_keep_exact_matches():
    text = hidden("An automobile needs a permit.\n\nGate K9 closes early.")
    assert "automobile" not in select("car", text, 100)
    result = select("car K9", text, 100, embeddings=Topics())
    assert "automobile" in result
    assert "Gate K9" in result


def test_a_text_is_indexed_once_and_not_kept_for_ever():
    model = Topics()
    for question in ("car", "shelf"):
        select(question, hidden("An automobile."), embeddings=model)
    assert model.batches == 1
    alive = weakref.ref(model)
    del model
    for number in range(200):
        select("a", f"Text {number}. More.", 5)
    gc.collect()
    assert alive() is None


def test_bad_arguments_name_the_fix(tmp_path):
    with pytest.raises(ValueError, match="max_chars"):
        select("a", "b", -1)
    with pytest.raises(TypeError, match="use Index"):
        select("a", ["b"])
    with pytest.raises(TypeError, match="question"):
        select(None, "b")
    with pytest.raises(TypeError, match="read_text"):
        Index([tmp_path])


def test_searching_does_not_load_langchain():
    program = "import sys, stepwell.context; sys.exit('langchain_core' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
