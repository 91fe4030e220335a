"""Finding e-mail addresses and phone, card and ID numbers in text.

A value masked by mistake is restored later, while one that is missed is sent away for good, so
the patterns lean towards masking. They never use \\b, which sees no border next to Chinese.
"""

import re
from collections.abc import Iterator

# One character for one, so that places in the folded text are places in the original.
_FOLD = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_FOLD |= dict.fromkeys(map(ord, "\u3000\u00a0\u2009\u202f"), ord(" "))
_FOLD |= dict.fromkeys(range(0x2010, 0x2015), ord("-"))

_LATIN = "A-Za-z0-9\u00c0-\u024f"
_BIRTHDAY = r"\d\d[ -]?(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_ISSUER = r"(?:2[2-7]|[3-69]\d)"
_NO_DIGIT_BEFORE = r"(?<!\d)"
_NO_FRACTION = r"(?<!\d)(?<!\d\.)"
_AFTER_LABEL = (
    r"(?:号码?|號碼?|[ _]?(?:number|no\.?|#))?"
    r"""["']?[ ]?(?:is|是|为|為|[:=])?[ ]?["']?"""
)
_SHAPES = [
    (
        "EMAIL",
        rf"(?<![{_LATIN}])[{_LATIN}][{_LATIN}._%+'-]{{0,63}}"
        rf"@(?:[{_LATIN}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}",
    ),
    # Mainland China, with 18 digits or the old 15. A wrong check digit is still someone's number.
    ("ID", rf"{_NO_DIGIT_BEFORE}[1-9]\d{{5}}[ -]?(?:1[89]|20){_BIRTHDAY}[ -]?\d{{3}}[\dXx](?!\d)"),
    ("ID", rf"{_NO_FRACTION}[1-8]\d{{5}}{_BIRTHDAY}\d{{3}}(?!\d)"),
    # Chinese passports, Hong Kong and Taiwan identity cards, US social security numbers.
    ("ID", r"(?<![A-Za-z\d])(?:(?:[EG]\d|E[A-Z]|[A-Z][12]\d)\d{7}(?!\d)|[A-Z]{1,2}\d{6}\([\dA]\))"),
    ("ID", r"(?<![\d-])\d{3}([ -])\d\d\1\d{4}(?!-?\d)"),
    (
        "CARD",
        rf"{_NO_DIGIT_BEFORE}{_ISSUER}\d\d([ -])\d{{4}}\1\d{{4}}\1\d{{4}}(?:\1\d{{3}})?(?!\d)",
    ),
    ("CARD", rf"{_NO_DIGIT_BEFORE}(?:3\d{{3}}[ -]\d{{6}}[ -]\d{{4,5}}|62\d{{4}} \d{{13}})(?!\d)"),
    ("CARD", rf"{_NO_FRACTION}(?P<unspaced>{_ISSUER}\d{{11,17}})(?!\d)"),
    # Chinese mobiles and landlines, international numbers, North American and British ones.
    ("PHONE", rf"{_NO_DIGIT_BEFORE}(?:(?:\+|00)?86[ -]?)?1[3-9]\d(?:[ .-]?\d{{4}}){{2}}(?!\d)"),
    ("PHONE", rf"{_NO_DIGIT_BEFORE}1[3-9]\d\d[ -](?:\d{{3}}[ -]\d{{4}}|\d{{4}}[ -]\d{{3}})(?!\d)"),
    ("PHONE", r"(?<![\d+])\+(?!\d+\.\d+(?![\d.]))[1-9](?:[ .()-]{0,2}\d){7,14}(?!\d)"),
    ("PHONE", rf"{_NO_FRACTION}(?:\(0[1-9]\d\d?\)|0[1-9]\d\d?)[ -]?\d{{3,4}}[ -]?\d{{4}}(?!\d)"),
    ("PHONE", r"(?<![\d-])(?:1[ .-])?(?:\(\d{3}\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}(?!\d)"),
    ("PHONE", rf"{_NO_FRACTION}0(?:[17]\d{{3}} \d{{3}} ?|9\d\d-\d{{3}}-)\d{{3}}(?!\d)"),
    # Numbers of no telling shape count when a label says what they are.
    (
        "PHONE",
        rf"(?i:(?:电话|電話|手机|手機|座机|传真|phone|mobile|cell|tel\.?|fax|call me (?:at|on))"
        rf"{_AFTER_LABEL})(?P<value>\d(?:[ -]?\d){{6,14}})(?!\d)",
    ),
    ("CARD", rf"(?i:(?:卡|card){_AFTER_LABEL})(?P<value>\d(?:[ -]?\d){{12,18}})(?!\d)"),
    (
        "ID",
        rf"(?i:(?:身份[证證]|证件|證件|护照|護照|passport|ssn|social security){_AFTER_LABEL})"
        r"(?P<value>[A-Z]{0,2}\d{6,18}[A-Zx]?)(?!\d)",
    ),
]
_PATTERNS = [(kind, re.compile(shape)) for kind, shape in _SHAPES]
_WORTH_A_LOOK = re.compile(r"\d\d|[@＠]")


def find(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and kind of each personal value, in order and without overlap."""
    if not _WORTH_A_LOOK.search(text):
        return
    folded = text.translate(_FOLD)
    found = []
    for rank, (kind, pattern) in enumerate(_PATTERNS):
        for match in pattern.finditer(folded):
            if match.lastgroup != "unspaced" or _is_card(match[0]):
                start, end = match.span("value" if match.lastgroup == "value" else 0)
                found.append((start, rank, end, kind))
    covered = 0
    for start, _, end, kind in sorted(found):
        if start >= covered:
            yield start, end, kind
            covered = end


def _is_card(digits: str) -> bool:
    """Whether the Luhn check passes; some UnionPay cards, which start with 62, do not have it."""
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    luhn = (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
    return luhn or (digits.startswith("62") and len(digits) >= 16)
