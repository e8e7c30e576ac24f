"""The comparison as one picture."""

from matplotlib import style
from matplotlib.figure import Figure

from benchmarks.peers.tables import times
from handrail._report.wording import duration

_OURS, _THEIRS, _FAINT = "#2f66b3", "#98a3af", "#e4e7eb"
_VERDICTS = {
    "right": ("right", "#8cc5b8"),
    "refused": ("refused, though it had one reading", _FAINT),
    "unsupported": ("schema unsupported", "#bcc5ce"),
    "wrong": ("silently wrong", "#ea8087"),
}
_PANELS = (
    ("call", "sync tool", "Call a sync tool"),
    ("call", "async tool", "Call an async tool"),
    ("parse", "clean", "Parse 1 KB, clean"),
    ("parse", "single quotes", "Parse 1 KB with single quotes"),
    ("stream", "many values", "Stream 20 KB of small values"),
    ("import", "first use", "Import and first use"),
)
_STYLE = {
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "ytick.major.size": 0,
    **{f"axes.spines.{side}": False for side in ("top", "right", "bottom", "left")},
}


def draw(figures, path):
    with style.context(_STYLE, after_reset=True):
        figure = Figure((10, 10), layout="constrained")
        above, below = figure.subfigures(2, height_ratios=(2.4, 7.6), hspace=0.03)
        _scores(above.subplots(), figures["replies"][0])
        panels = below.subplots(3, 2, height_ratios=(6, 7, 11), gridspec_kw={"hspace": 0.08}).flat
        for axes, (part, form, title) in zip(panels, _PANELS, strict=True):
            _times(axes, figures[part][form], title)
        note = "CPU time, and its ratio to handrail's. Left is faster; each scale is logarithmic."
        below.supxlabel(note, fontsize=9, color="#555")
        figure.savefig(path, dpi=110)


def _times(axes, column, title):
    seconds = {name: time for name, time in column.items() if isinstance(time, float)}
    names = [*sorted(seconds, key=seconds.get), *(name for name in column if name not in seconds)]
    least, most = min(seconds.values()), max(seconds.values())
    span = max(most / least, 10)
    left = least / span**0.06
    for row, name in enumerate(names):
        if name not in seconds:
            axes.text(left, row, column[name], va="center", color="#777", style="italic")
            continue
        time, colour = seconds[name], _OURS if name.startswith("handrail") else _THEIRS
        axes.plot([left, time], [row, row], color=_FAINT, linewidth=1.5)
        axes.plot(time, row, "o", color=colour, markersize=7)
        label = duration(time * 1000)
        if name != "handrail":
            label += f"  ({times(time / seconds['handrail'])})"
        axes.annotate(label, (time, row), (8, 0), textcoords="offset points", va="center")
    axes.set(title=title, xscale="log", xlim=(left, least * span**1.5), xticks=[])
    axes.minorticks_off()
    _name_rows(axes, names)


def _scores(axes, scores):
    names = sorted(scores, key=lambda name: scores[name].get("wrong", 0))
    ends = [0] * len(names)
    for verdict, (label, colour) in _VERDICTS.items():
        counts = [scores[name].get(verdict, 0) for name in names]
        bars = axes.barh(range(len(names)), counts, 0.78, ends, color=colour, label=label)
        axes.bar_label(bars, [count or "" for count in counts], label_type="center")
        ends = [end + count for end, count in zip(ends, counts, strict=True)]
    title = f"{ends[0]} hard replies, written to handrail's own rules"
    axes.set(title=title, xticks=[], xlim=(0, ends[0]))
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0.02), ncols=4, frameon=False)
    _name_rows(axes, names)


def _name_rows(axes, names):
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.6)
    for label in axes.get_yticklabels():
        if label.get_text().startswith("handrail"):
            label.set(color=_OURS, weight="bold")
