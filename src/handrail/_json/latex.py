r"""Recognizes LaTeX in the written text of a JSON string, whose escapes it collides with.

`\times` is also a tab and "imes", and `\\` is both a row's end and one escaped backslash.
"""

from __future__ import annotations

import re

_WORD_END = "(?![A-Za-z])"
# JSON reads these commands as a control character and then letters that are no word.
_NEVER_TEXT = (
    r"(?:times|theta|tfrac|tbinom|therefore|tilde|triangle[a-z]*|text(?:bf|it|rm|sf|tt|style)"
    rf"|right[a-z]*|nabla|notin|nsubseteq){_WORD_END}|text\{{"
)
# These could be a control character and a word, so they count only inside a formula.
_IN_A_FORMULA = (
    "(?:to|tanh?|tau|top|tag|text|rho|rm|rangle|rceil|rfloor|rvert|rbrace"
    f"|ne[gq]|n[lg]eq|nmid|nsim|ncong|nexists|nparallel|newline){_WORD_END}"
)
# These could also be a displayed formula's new line and a variable.
_IN_AN_INLINE_FORMULA = f"(?:n[eiu]|not){_WORD_END}"
# Matches what follows the backslash of every escape that `has_command_as_escape` can object to.
COMMAND_AS_ESCAPE = f"{_NEVER_TEXT}|{_IN_A_FORMULA}|{_IN_AN_INLINE_FORMULA}"
# In a string that is known to be unescaped LaTeX, these are commands and not line breaks.
N_COMMAND = f"n(?:eq|abla|otin|mid|[lg]eq){_WORD_END}"

_COMMANDS = """
    alpha beta gamma delta epsilon zeta eta theta kappa lambda mu xi pi rho sigma tau phi psi omega
    Gamma Delta Theta Lambda Sigma Phi Omega frac dfrac tfrac sqrt binom boxed sum prod int lim
    infty partial nabla sin cos tan cot log ln exp gcd pmod cdot cdots dots ldots times div pm mp
    leq geq neq approx equiv to mapsto implies iff rightarrow Rightarrow notin subset cup cap left
    right lfloor rfloor lceil rceil quad qquad text textbf mathbb mathbf mathrm mathcal overline
    underline hat vec circ angle triangle
"""
_COMMAND = f"(?:{'|'.join(_COMMANDS.split())}){_WORD_END}"
# The patterns below are for a text in which this character stands for each `\\`.
_PAIR = "\ue000"
# A closing dollar sign has no letter or digit after it, which rules out prices and variables.
_INLINE = rf"(?<![$\w])\$(?!\$)[^$]{{1,400}}+\$(?![$\w{{(])|{_PAIR}\([^$]{{1,400}}?{_PAIR}\)"
_DISPLAYED = rf"\$\$[^$]{{1,2000}}+\$\$|{_PAIR}\[[^$]{{1,400}}?{_PAIR}\]"
# Matches such a command with no formula around it: alone, or between operands as in `x \to 0`.
_SYMBOL = rf"\\(?:to|tau|rho|n[lg]?eq|nmid|ncong){_WORD_END}"
_LONE = rf"\A{_SYMBOL}\Z|(?:(?<!\\)\S |(?<![\w\\])[A-Za-z]){_SYMBOL} ?(?:[\w({_PAIR}-]|\Z)"
# Matches `\neq` between a number or a closing bracket and an operand, as in `2\neq 3`.
_AFTER_A_NUMBER = rf"(?:(?<!\w)\d++|[)}}])\\neq(?: ?-?\d++(?![\w:]| ?=)| (?:[A-Za-z]\b|{_PAIR}))"
_ROWS = r"begin\{|substack|matrix"


def has_command_as_escape(body: str) -> bool:
    r"""Return whether a well-formed string has LaTeX that JSON would change, as in `$a \to b$`."""
    text = _marked(body)
    if not re.search(rf"\\(?:{COMMAND_AS_ESCAPE})", text):
        return False
    inline = " ".join(re.findall(_INLINE, text))
    formulas = " ".join([inline, *re.findall(_DISPLAYED, text)])
    return bool(
        re.search(rf"\\(?:{_NEVER_TEXT})|{_LONE}|{_AFTER_A_NUMBER}", text)
        or re.search(rf"\\{_IN_A_FORMULA}", formulas)
        or re.search(rf"\\{_IN_AN_INLINE_FORMULA}", inline)
    )


def meaning_of_pairs(body: str) -> str | None:
    r"""Return what every `\\` in a string of unescaped LaTeX stands for, or `None` if unclear.

    With no table or matrix, a pair before a command or a formula's bracket is one backslash. Inside
    an environment, a pair ends a row, provided that no command in the string is escaped.
    """
    text = _marked(body)
    if not re.search(rf"[\\{_PAIR}](?:{_COMMAND}|begin\{{)", text):
        return None
    escaped = len(re.findall(rf"{_PAIR}(?:{_COMMAND}|[][()])", text))
    if not re.search(_ROWS, text):
        return "\\" if escaped == text.count(_PAIR) else None
    start, end = text.find(r"\begin{"), text.rfind(r"\end{")
    is_inside = 0 <= start < text.find(_PAIR) and text.rfind(_PAIR) < end
    has_other_use = escaped or re.search(rf"{_PAIR}(?:[{_PAIR}\\]|begin|end)", text)
    return "\\\\" if is_inside and not has_other_use else None


def _marked(body: str) -> str:
    return body.replace("\\\\", _PAIR)
