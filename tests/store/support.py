def letters(texts):
    """A scripted embedder: how often a text has "a", "b" and "c"."""
    return [[float(text.count(letter)) for letter in "abc"] for text in texts]


INDEX = {"dims": 3, "embed": letters, "fields": ["text"]}


def keys(items):
    return [item.key for item in items]
