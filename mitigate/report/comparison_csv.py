"""Every figure of a comparison at full precision, one line per method and figure."""

import csv
import io

from mitigate.comparison.results import Comparison

FORMAT = 1
COLUMNS = (
    *("set", "attribute", "target_fmr", "method", "seeds", "figure", "group"),
    *("mean", "low", "high", "baseline", "paired_seeds", "change_kind"),
    *("change", "change_low", "change_high", "verdict"),
    *("pareto_front", "levelling", "training_seconds", "synthetic", "format"),
)


def comparison_csv(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    writer.writeheader()
    for section in comparison.sections:
        for row in section.rows:
            for measure, mean in row.means.items():
                low, high = mean.interval or (None, None)
                line = {
                    "set": section.set,
                    "attribute": section.attribute,
                    "target_fmr": section.target,
                    "method": row.label,
                    "seeds": len(row.runs),
                    "figure": measure.key,
                    "group": measure.group,
                    "mean": mean.value,
                    "low": low,
                    "high": high,
                    "baseline": section.baseline and section.baseline.label,
                    "pareto_front": row.on_front,
                    "levelling": row.levelling and row.levelling.mark,
                    "training_seconds": row.training_seconds,
                    "synthetic": section.synthetic,
                    "format": FORMAT,
                }
                if change := row.changes.get(measure):
                    low, high = change.interval or (None, None)
                    line |= {
                        "paired_seeds": len(row.paired_seeds),
                        "change_kind": "factor" if measure.is_ratio else "difference",
                        "change": change.value,
                        "change_low": low,
                        "change_high": high,
                        "verdict": change.verdict,
                    }
                writer.writerow({key: _inert(value) for key, value in line.items()})
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value
