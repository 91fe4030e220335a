"""Measure `select` on SQuAD-format data: python benchmarks/context.py FILE.json [FILE.json ...]

All paragraphs are joined into one document. A question counts if the whole sentence that holds
its answer is in the result. Even and odd articles are reported apart, so that one half can be
kept out of any tuning. The same text is then measured in other layouts, and repeated to 10 MB
for the timings.
"""

import argparse
import json
import re
import statistics
import textwrap
import time
import unicodedata
from pathlib import Path

from opencc import OpenCC

from stepwell.context import Index, select

# Deliberately not the splitter under test.
SENTENCE_END = re.compile(r"[。！？]|[.!?](?=\s+[A-Z\"“(]|\s*$)")
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
TO_TRADITIONAL, TO_SIMPLIFIED = OpenCC("s2t").convert, OpenCC("t2s").convert


def load(path):
    """The articles as (title, paragraphs), and the cases as (article, question, sentence)."""
    articles, cases = [], []
    for number, article in enumerate(json.loads(path.read_text(encoding="utf-8"))["data"]):
        articles.append((article.get("title", ""), [p["context"] for p in article["paragraphs"]]))
        for paragraph in article["paragraphs"]:
            text = paragraph["context"]
            ends = [0, *(match.end() for match in SENTENCE_END.finditer(text)), len(text)]
            for case in paragraph["qas"]:
                for answer in case["answers"][:1]:
                    at = answer["answer_start"]
                    start = max(end for end in ends if end <= at)
                    end = min(end for end in ends if end >= min(at + len(answer["text"]), ends[-1]))
                    cases.append((number, case["question"], text[start:end].strip()))
    return articles, cases


def layouts(articles):
    paragraphs = [paragraph for _, body in articles for paragraph in body]
    plain = "\n\n".join(paragraphs)
    yield "paragraphs", plain
    yield "no paragraph breaks", " ".join(paragraphs)
    yield "hard-wrapped", "\r\n\r\n".join("\r\n".join(textwrap.wrap(p, 60)) for p in paragraphs)
    yield "Markdown", "\n\n".join(f"## {title}\n\n" + "\n\n".join(body) for title, body in articles)
    yield "no full stops", SENTENCE_END.sub(",", plain)
    yield "full-width", plain.translate(FULL_WIDTH)
    if len(plain.encode()) > 2 * len(plain):
        yield "traditional", TO_TRADITIONAL(plain)


def letters(text):
    """What the layouts have in common."""
    return re.sub(r"\W", "", TO_SIMPLIFIED(unicodedata.normalize("NFKC", text)))


def recall(text, cases, same=letters, **options):
    """The percentage of questions served: on even articles, on odd articles, on all."""
    halves = [], []
    for article, question, sentence in cases:
        halves[article % 2].append(same(sentence) in same(select(question, text, **options)))
    return [100 * statistics.mean(hits or [0]) for hits in (*halves, halves[0] + halves[1])]


def report(name, figures):
    print(f"  {name:22} even {figures[0]:5.1f}%  odd {figures[1]:5.1f}%  all {figures[2]:5.1f}%")


def timings(text, cases):
    large = "\n\n".join([text] * (10_000_000 // len(text.encode()) + 1))
    started = time.perf_counter()
    index = Index(large)
    indexing = time.perf_counter() - started
    times = []
    for _, question, _ in cases[::4]:
        started = time.perf_counter()
        index.search(question)
        times.append(1000 * (time.perf_counter() - started))
    print(
        f"  {len(large.encode()) / 1e6:.1f} MB: indexed in {indexing:.1f} s into "
        f"{index.nbytes / 1e6:.0f} MB; a question takes {statistics.median(times):.1f} ms "
        f"(slowest {max(times):.1f} ms)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    data = {path: load(path) for path in parser.parse_args().files}
    plain = {path: next(layouts(articles))[1] for path, (articles, _) in data.items()}
    for path, (articles, cases) in data.items():
        print(f"{path.name}: {len(cases)} questions, {len(plain[path])} characters")
        for name, text in layouts(articles):
            report(name, recall(text, cases, str if text == plain[path] else letters))
        if len(data) > 1:
            report("all files as one text", recall("\n\n".join(plain.values()), cases, str))
        report("500 characters", recall(plain[path], cases, str, max_chars=500))
        timings(plain[path], cases)


if __name__ == "__main__":
    main()
