"""The report's tables as Markdown, CSV and LaTeX. Users' names stay text in each."""

import re
import unicodedata
from collections.abc import Sequence

from hiddenprobe.reports.csv_files import to_csv
from hiddenprobe.reports.pages import TextTable
from stages.report.config import ReportConfig
from stages.report.fits import ReportedFit, by_method, mean_and_error
from stages.report.tables import Intervals

CSV_COLUMNS = "method label mode study study_value seeds split metric value standard_error low high"
LATEX_CHARACTERS = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # which mean something after "\\", "!" or "?"
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    "²": r"$^2$",
    "\u00d7": r"$\times$",
    "\u2013": "--",
    "\u2014": "---",
    "\u2019": "'",
}
# Letters that LaTeX's default fonts have: these, and any ASCII one with one of these accents.
LATEX_LETTERS = "ßæÆøØœŒłŁ"
LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
GREEK = {
    "\u03b1": "alpha",
    "\u03b2": "beta",
    "\u03b3": "gamma",
    "\u03b4": "delta",
    "\u03b5": "epsilon",
    "\u03b7": "eta",
    "\u03b8": "theta",
    "\u03bb": "lambda",
    "\u03bc": "mu",
    "\u03c0": "pi",
    "\u03c1": "rho",
    "\u03c3": "sigma",
    "\u03c4": "tau",
    "\u03c6": "phi",
    "\u03c9": "omega",
    "\u0394": "Delta",
}
LATEX_START = r"""% This file compiles by itself. It can also be \input into a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\hiddenprobeend{}
\else
  \documentclass{article}
  \usepackage{booktabs}
  \usepackage[landscape, margin=1cm]{geometry}
  \def\hiddenprobeend{\end{document}}
  \begin{document}
\fi"""
NOT_FOR_PAPERS = ("mode", "seeds", "validation", "training")
TEXT_COLUMNS = ("method", "target")


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(text.split()))


def markdown(heading: str, table: TextTable, notes: Sequence[str]) -> str:
    rows = [f"| {' | '.join(map(escape_markdown, row))} |" for row in table]
    rows.insert(1, "|" + "---|" * len(table[0]))
    return "\n\n".join([heading, "\n".join(rows), *map(escape_markdown, notes)]) + "\n"


def csv(config: ReportConfig, fits: Sequence[ReportedFit], intervals: Intervals) -> bytes:
    """Return a row for each method, split and metric, with the mean over seeds."""
    rows: list[Sequence[object]] = [CSV_COLUMNS.split()]
    for case in config.cases:
        for label, method_fits in by_method(fits, case).items():
            first = method_fits[0].summary
            about = first.method, label, first.mode, config.studied, case.value, len(method_fits)
            for split, scores in method_fits[0].scores.items():
                for metric in scores:
                    is_headline = (split, metric) == ("test", first.metric)
                    interval = (intervals[case.value, first.method] if is_headline else None) or (None, None)
                    score = mean_and_error(method_fits, split, metric)
                    rows.append([*about, split, metric, *score, *interval])
    return to_csv(rows, 9)


def escape_latex(text: str) -> str:
    """Return what any LaTeX sets as this text. A character that its fonts lack becomes "[U+4E2D]"."""

    def escaped(character: str) -> str:
        letter, *accents = list(unicodedata.normalize("NFD", character))
        if character in LATEX_CHARACTERS:
            return LATEX_CHARACTERS[character]
        if character in GREEK:
            return f"$\\{GREEK[character]}$"
        if character in LATEX_LETTERS or (character.isascii() and character.isprintable()):
            return character
        if letter.isascii() and len(accents) == 1 and accents[0] in LATEX_ACCENTS:
            return f"\\{LATEX_ACCENTS[accents[0]]}{{{letter}}}"
        return f"{{[}}U+{ord(character):04X}{{]}}"

    spaced = unicodedata.normalize("NFC", " ".join(text.split())).replace("--", "-\0-")
    return "{}".join("".join(map(escaped, part)) for part in spaced.split("\0"))


def latex(tables: Sequence[TextTable], caption: Sequence[str]) -> str:
    """Return a booktabs table for each of `tables`. The first has the caption."""
    lines = [LATEX_START]
    for number, table in enumerate(tables):
        kept = [index for index, name in enumerate(table[0]) if name not in NOT_FOR_PAPERS]
        header, *rows = (" & ".join(_latex_cell(row[index]) for index in kept) + r" \\" for row in table)
        alignment = "".join("l" if table[0][index] in TEXT_COLUMNS else "r" for index in kept)
        text = "Test scores for each target." if number else " ".join(map(escape_latex, caption))
        lines += [
            r"\begin{table}[htbp]",
            r"\centering",
            f"\\caption{{{text}}}",
            r"\smallskip\scriptsize\setlength{\tabcolsep}{3pt}",
        ]
        lines += [
            f"\\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
        ]
        lines += [r"\end{tabular}", r"\end{table}"]
    return "\n".join([*lines, r"\hiddenprobeend", ""])


def _latex_cell(text: str) -> str:
    is_score = re.fullmatch(r"-?\d+\.\d+( (±|to) -?\d+\.\d+)?", text)
    return escape_latex(text).replace("-", "$-$") if is_score else escape_latex(text)
