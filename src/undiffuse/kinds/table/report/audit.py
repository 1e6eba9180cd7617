"""Report whether a table's samples obey its rules."""

import numpy as np

from undiffuse.kinds.table.messages import name_rows
from undiffuse.kinds.table.report.sets import RowSets
from undiffuse.report import page
from undiffuse.report.page import Section

CHECKED = 5000  # The number of samples that are checked against the rules.
NAMED_ROWS = 20


def rules(sets: RowSets) -> Section:
    """Count the samples and the real rows that break each rule, and name those rows."""
    data, marked = sets.values, dict[str, np.ndarray]()
    samples = sets.sample(sets.settings.n or CHECKED) if sets.model.codec.rules else sets.samples
    counts: dict[str, dict[str, int]] = {}
    for rule in sets.model.codec.rules:
        own = counts.setdefault(rule.text, {"samples": 0, "real": 0})
        own["samples"] += int(rule.broken(samples).sum())
        marked[rule.text] = rule.broken(data) | marked.get(rule.text, False)
        own["real"] = int(marked[rule.text].sum())
    where = {
        k: name_rows(rows, sets.places, NAMED_ROWS) for k, rows in marked.items() if rows.any()
    }
    broken = {name: sum(own[name] for own in counts.values()) for name in ("samples", "real")}
    header = ["Rule", f"Broken in {len(samples):,} samples", f"In {len(data):,} real rows", "Where"]
    table = page.Table(header, [[k, *own.values(), where.get(k, "")] for k, own in counts.items()])
    fault = None
    if worst := max(counts, key=lambda text: counts[text]["real"]) if broken["real"] else None:
        fault = (
            f"{counts[worst]['real']:,} of the given rows break the rule {worst!r}, which samples "
            f"keep: {where[worst]}. If they are right, train with them and --keep-outliers."
        )
    elements = [table] if counts else ["The model has no rules."]
    items = {text: np.flatnonzero(marked[text]).tolist() for text in where}
    figures = {"broken": broken, "each": counts, "items": items}
    return Section("rules", "Rules", figures, elements, fault)
