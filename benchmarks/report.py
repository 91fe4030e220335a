"""Turns rows into Markdown."""

import statistics

from benchmarks.sample import FLOORS, SIZES

PEERS = {"burr": "Burr", "pydantic_graph": "pydantic-graph", "dbos": "DBOS"}


def duration(cost):
    if cost is None:
        return ""
    scale, unit = (1e6, "µs") if cost.each < 1e-3 else (1e3, "ms")
    value = cost.each * scale
    mark = " Δ" if cost.contender.endswith("+delta") else ""
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}{mark}"


def times(ratio):
    if ratio is None:
        return ""
    return f"**{ratio:.2f}x**" if ratio < 1 else f"{ratio:,.{0 if ratio >= 20 else 1}f}x"


def markdown(head, lines, left=1):
    rule = ["---"] * left + ["--:"] * (len(head) - left)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, rule, *lines]) if lines else ""


def sizes_in(rows):
    return [size for size in SIZES if any(row.costs[size] for row in rows)]


def growth(row):
    return "" if row.growth() is None else f"{row.growth():.1f}{' **!**' * row.outgrows_job()}"


def peaks(row, size):
    costs = row.cost(size, "langgraph"), row.cost(size)
    return "/".join(f"{cost.peak_mb:,.0f}" for cost in costs if cost)


def table(rows):
    """Times are of the usual size, if that was run."""
    sizes = sizes_in(rows)
    shown = "usual" if "usual" in sizes else sizes[-1]
    head = ["Workload", "Size", "Time of one", "LangGraph", "Stepwell"]
    head += [*(size.title() for size in sizes), "Growth", "Peak MB"]
    lines = [
        [
            f"`{row.name}`",
            f"{row.load.size(shown):,} {row.load.of}",
            row.unit,
            duration(row.cost(shown, "langgraph")),
            duration(row.cost(shown)),
            *(times(row.ratio(size)) for size in sizes),
            growth(row),
            ", ".join(peaks(row, size) for size in sizes),
        ]
        for row in rows
    ]
    return markdown(head, lines, left=3)


def mean_ratio(rows, size):
    ratios = [ratio for row in rows if (ratio := row.ratio(size))]
    return statistics.geometric_mean(ratios) if ratios else None


def by_group(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row.load.group, []).append(row)
    return groups


def means(rows):
    sizes = sizes_in(rows)
    compared = [row for row in rows if any(map(row.ratio, sizes))]
    groups = by_group(compared) | {
        "**All but stores**": [row for row in compared if row.load.group != "stores"],
        "**All**": compared,
    }
    lines = [
        [name, str(len(members)), *(times(mean_ratio(members, size)) for size in sizes)]
        for name, members in groups.items()
        if members
    ]
    return markdown(["Geometric mean", "Rows", *(size.title() for size in sizes)], lines)


def other_peers(rows):
    sizes = sizes_in(rows)
    shown = "usual" if "usual" in sizes else sizes[-1]
    lines = [
        [f"`{row.name}`", title, duration(cost), *(times(row.ratio(size, peer)) for size in sizes)]
        for row in rows
        for peer, title in PEERS.items()
        if (cost := row.cost(shown, peer))
    ]
    return markdown(["Workload", "Peer", "Its time", *(size.title() for size in sizes)], lines, 2)


def floors(rows):
    lines = [
        [
            f"`{row.name}`",
            FLOORS[row.load.name].__doc__,
            duration(row.cost("usual", "floor")),
            f"{share:.0%}",
        ]
        for row in rows
        if (share := row.ratio("usual", "floor"))
    ]
    return markdown(["Workload", "With no runtime", "Its time", "Of Stepwell's"], lines, left=2)


def shortfalls(rows):
    """Name the rows that miss a goal, at whichever sizes they do."""

    def within(low, high):
        for row in rows:
            for peer, title in {"langgraph": "", **PEERS}.items():
                ratios = {size: ratio for size in SIZES if (ratio := row.ratio(size, peer))}
                if ratios and low <= min(ratios.values()) < high:
                    sizes = [size for size, ratio in ratios.items() if ratio < high]
                    notes = [title] * bool(title) + sizes * (len(sizes) < len(ratios))
                    yield f"`{row.name}`" + f" ({', '.join(notes)})" * bool(notes)

    lists = {
        "A peer is faster": within(0, 1),
        "Stepwell is faster, but not twice as fast": within(1, 2),
        "Time grows faster than the job": (f"`{row.name}`" for row in rows if row.outgrows_job()),
    }
    return "\n".join(
        f"- **{what}:** {', '.join(names) or 'none'}." for what, names in lists.items()
    )


def failures(samples):
    lines = (
        f"- `{one['workload']}`, {one['size']}, on {one['contender']}: {one['error']}"
        for one in samples
        if "error" in one
    )
    return "\n".join(dict.fromkeys(lines))


def worst_first(rows):
    return sorted(rows, key=lambda row: min(filter(None, map(row.ratio, SIZES)), default=1e9))


def summary(rows, samples):
    parts = [table(worst_first(rows)), means(rows), other_peers(rows), floors(rows)] if rows else []
    return "\n\n".join(filter(None, [*parts, failures(samples)]))
