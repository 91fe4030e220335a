"""Findings that rest on passages. The model picks passages by number; the quotes are never its."""

from dataclasses import dataclass

from langchain_core.exceptions import OutputParserException
from pydantic import BaseModel, Field

from examples.common import App, note, say
from stepwell.context import Index, Passage
from stepwell.prebuilt import structured

INSTRUCTIONS = (
    "Say what the numbered passages tell about the question, in its language, and give the numbers "
    "of those that you used. If none answers it, give no numbers."
)


class Reading(BaseModel):
    finding: str = Field(description="At most three sentences.")
    passages: list[int] = Field(max_length=5)


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    quotes: dict[str, str]
    """From `source:line` to the document's own words."""


def search(app: App, index: Index, query: str) -> list[Passage]:
    # A Chinese character can count as two tokens, and the rest of the prompt needs room too.
    return index.search(query, max_chars=max(min(app.prompt_tokens // 4, 3000), 1))


def cite(app: App, topic: str, question: str, passages: list[Passage]) -> list[Finding]:
    """One finding, or none if the passages do not answer the question."""
    if not passages:
        return []
    offered = dict(enumerate(passages, 1))

    def check(reading: Reading) -> str | None:
        is_real = offered.keys() >= set(reading.passages)
        return None if is_real else f"The passages are numbered from 1 to {len(offered)}."

    documents = {number: f"{p.heading}\n{p.text}".strip() for number, p in offered.items()}
    prompt = app.prompt(INSTRUCTIONS, documents=documents, question=question)
    try:
        reading = structured(app.model, Reading, check=check).invoke(prompt)
    except OutputParserException:
        note(f"{topic}: left out, since the model gave no usable reading")
        return []
    used = [offered[number] for number in reading.passages]
    quotes = {f"{passage.source}:{passage.line}": passage.text for passage in used}
    return [Finding(topic, reading.finding, quotes)] if quotes else []


def numbered(findings: list[Finding]) -> dict[str, str]:
    return {f"[{number}] {one.topic}": one.text for number, one in enumerate(findings, 1)}


def show_sources(findings: list[Finding]) -> None:
    for (label, text), finding in zip(numbered(findings).items(), findings, strict=True):
        say(f"\n{label}: {text}")
        for place, quote in finding.quotes.items():
            say(f"    {place}  {' '.join(quote.split())}")
