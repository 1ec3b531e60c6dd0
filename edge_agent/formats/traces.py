"""How a trace writes class names and empty cells."""

from edge_agent.formats.escaping import escape_formula, unescape_formula

NO_VALUE = frozenset({"", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null"})
"""How other programs write an empty cell."""


def escape_name(name: str) -> str:
    """Keep a class name on one line, and from being taken for a formula or an empty cell."""
    name = " ".join(name.splitlines()).strip()
    return "'" + name if name.lstrip("'") in NO_VALUE else escape_formula(name)


def unescape_name(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'") in NO_VALUE else unescape_formula(cell)
