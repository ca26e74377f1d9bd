"""A report's main tables as a LaTeX document, which needs no package."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from xcaps_keras.core.report.folds import MAIN_METRICS, fold_rows
from xcaps_keras.core.report.labels import LABELS
from xcaps_keras.core.report.pages import number

_SIGNS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "|": r"\textbar{}", "`": r"\`{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", '"': "''", "±": r"$\pm$", "ß": r"\ss{}"},
    **{"[": "{[}", "*": "{*}", "-": "-{}"},  # after \\ or another hyphen, these would be commands
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}

Rows = Mapping[str, Mapping[str, Any]]


def latex_text(text: str) -> str:
    """A letter that plain LaTeX lacks is written as its code point."""

    def written(letter: str) -> str:
        if letter in _SIGNS or " " <= letter <= "~":
            return _SIGNS.get(letter, letter)
        parts = unicodedata.normalize("NFD", letter)
        if parts[0].isascii() and parts[1:] in _ACCENTS:
            return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
        return f"(U+{ord(letter):04X})"

    return "".join(map(written, unicodedata.normalize("NFC", text)))


def latex_tables(metrics: Mapping[str, Any]) -> str:
    tables = [_table(caption, rows) for caption, rows in _tables(metrics) if rows]
    methods = [f"{run['name']}: {run['methods']}" for run in metrics["runs"]]
    paragraphs = [*map(latex_text, [metrics["disclaimer"], *methods]), *tables]
    opening = "\\documentclass{article}\n\\oddsidemargin=0pt \\textwidth=16.5cm\n\\begin{document}"
    return "\n\n".join([opening, *paragraphs, "\\end{document}\n"])


def _tables(metrics: Mapping[str, Any]) -> Iterator[tuple[str, Rows]]:
    intervals = "with 95% bootstrap intervals"
    if comparison := metrics["comparison"]:
        cases = "the same cases" if comparison["same_cases"] else "different cases"
        main = ("auc", "mae", "miou")
        rows = {run: _labelled(scores, main) for run, scores in comparison["summary"].items()}
        yield f"The runs, on {cases}, {intervals}.", rows
    for group in metrics["over_seeds"]:
        caption = f"Mean ± SD over the seeds of {', '.join(group['runs'])}."
        yield caption, _turned({"Mean ± SD": _labelled(group["summary"])})
    for run in metrics["runs"]:
        name, folds = run["name"], fold_rows(run)
        summary = {LABELS[who]: _labelled(scores) for who, scores in run["summary"].items()}
        yield f"{name} beside its baselines, {intervals}.", _turned(summary)
        columns = {f"Fold {fold}": _labelled(row) for fold, row in folds.items()}
        columns["Mean ± SD"] = _labelled(run["over_folds"])
        yield f"{name}, by fold.", _turned(columns) if len(folds) > 1 else {}
        for key, metric in (("attributes", "mae"), ("findings", "auc")):
            rows = {
                row: {
                    LABELS[who]: scores[metric]
                    for who, scores in predictors.items()
                    if who in run["summary"]
                }
                for row, predictors in run.get(key, {}).items()
            }
            yield f"{name}: {LABELS[metric]} of the {key}, {intervals}.", rows


def _labelled(scores: Mapping[str, Any], names: tuple[str, ...] = MAIN_METRICS) -> dict[str, Any]:
    return {LABELS[name]: scores[name] for name in names if name in scores}


def _turned(columns: Rows) -> Rows:
    rows: dict[str, dict[str, Any]] = {}
    for column, cells in columns.items():
        for row, cell in cells.items():
            rows.setdefault(row, {})[column] = cell
    return rows


def _table(caption: str, rows: Rows) -> str:
    columns = list(_turned(rows))
    cells = [["", *columns]]
    cells += [[name, *(_cell(row.get(key)) for key in columns)] for name, row in rows.items()]
    head, *body = (" & ".join(map(latex_text, line)) + r" \\" for line in cells)
    return "\n".join(
        [
            rf"\begin{{table}}[!htp]\centering\footnotesize\caption{{{latex_text(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * len(columns)}}}\hline",
            *(head, r"\hline", *body),
            r"\hline\end{tabular}\end{table}",
        ]
    )


def _cell(cell: Any) -> str:
    if not isinstance(cell, Mapping):
        return "" if cell is None else number(cell)
    if "sd" in cell:
        return f"{number(cell['mean'])} ± {number(cell['sd'])}"
    value, low, high = (number(cell[key]) for key in ("value", "low", "high"))
    return value if low == high else f"{value} ({low}, {high})"
