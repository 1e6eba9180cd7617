"""The report's section on whether a table's samples keep its rules."""

from undiffuse.report import page
from undiffuse.report.page import Section
from undiffuse.report.sets import Sets

CHECKED = 5000  # Samples, against the rules.


def rules(sets: Sets) -> Section:
    """How many of the samples, and of the given rows, break each rule."""
    data = sets.cutter.items.arrays
    samples = sets.sample(sets.settings.n or CHECKED) if sets.model.codec.rules else sets.samples
    counts: dict[str, dict[str, int]] = {}
    for rule in sets.model.codec.rules:
        own = counts.setdefault(rule.text, {"samples": 0, "real": 0})
        own["samples"] += int(rule.broken(samples).sum())
        own["real"] += int(rule.broken(data).sum())
    broken = {name: sum(own[name] for own in counts.values()) for name in ("samples", "real")}
    header = ["Rule", f"Broken in {len(samples):,} samples", f"In {len(data):,} real rows"]
    table = page.Table(header, [[text, *own.values()] for text, own in counts.items()])
    fault = None
    if worst := max(counts, key=lambda text: counts[text]["real"]) if broken["real"] else None:
        fault = (
            f"{counts[worst]['real']:,} of the given rows break the rule {worst!r}, which samples "
            "keep. If they are right, train with them, or with --no-rules."
        )
    elements = [table] if counts else ["The model has no rules."]
    return Section("rules", "Rules", {"broken": broken, "each": counts}, elements, fault)
