"""A table as LaTeX, for the booktabs package."""

from multiq.reporting.contents import Table

ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    # The default font has other signs in these places.
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, they would be read as an argument of the line break before.
    | {"[": "{[}", "*": "{*}"}
)


def as_latex(table: Table) -> str:
    heading, *rows = (
        " & ".join(cell.translate(ESCAPES) for cell in row) + r" \\"
        for row in (table.headings, *table.rows)
    )
    columns = table.alignments.translate(str.maketrans("<>", "lr"))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", heading, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
