"""Turns the runs into tables and a chart."""

import statistics
from collections.abc import Iterator
from html import escape

from benchmarks.workloads import Entry, Workload


def rates(entry: Entry, size: int) -> list[float]:
    return [run["count"] / run["seconds"] for run in entry.runs[size]]


def rate(entry: Entry, size: int) -> float:
    return statistics.median(rates(entry, size))


def best(workload: Workload, size: int, *, ours: bool) -> Entry:
    entries = [each for each in workload.entries if each.is_ours == ours and not each.on_embedded_broker]
    return max(entries, key=lambda entry: rate(entry, size))


def details(workload: Workload, size: int) -> Iterator[str]:
    yield f"| {workload.title}, {_bytes(size)} | Messages/s | Slowest to fastest | CPU µs each |"
    yield "|---|--:|--:|--:|"
    for entry in workload.entries:
        cpu = statistics.median(run["cpu"] / run["count"] for run in entry.runs[size]) * 1e6
        spread = f"{_round(min(rates(entry, size)))} to {_round(max(rates(entry, size)))}"
        yield f"| {entry.label} | {_round(rate(entry, size))} | {spread} | {cpu:.0f} |"


def summary(workloads: list[Workload], sizes: list[int]) -> Iterator[str]:
    """Rates at the first size, and our ratio to the fastest peer at each."""
    yield f"| Workload | Messages/s | Fastest peer | Its messages/s | {' | '.join(map(_bytes, sizes))} |"
    yield f"|---|--:|---|--:|{'--:|' * len(sizes)}"
    for workload in workloads:
        pairs = [(best(workload, size, ours=True), best(workload, size, ours=False), size) for size in sizes]
        ours, peer, size = pairs[0]
        ratios = [f"{rate(ours, size) / rate(peer, size):.2f} ×" for ours, peer, size in pairs]
        cells = [workload.title, _round(rate(ours, size)), peer.label, _round(rate(peer, size)), *ratios]
        yield f"| {' | '.join(cells)} |"


def unmatched(workloads: list[Workload], sizes: list[int]) -> Iterator[str]:
    """Our rate at each size, where there is no peer."""
    yield f"| Messages/s | {' | '.join(map(_bytes, sizes))} |"
    yield f"|---|{'--:|' * len(sizes)}"
    for workload in workloads:
        cells = [_round(rate(best(workload, size, ours=True), size)) for size in sizes]
        yield f"| {workload.title} | {' | '.join(cells)} |"


def _bytes(size: int) -> str:
    return f"{size} B" if size < 1000 else f"{size // 1000} KB"


def _round(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}"


def chart(workloads: list[Workload], size: int) -> str:
    """An SVG of bars: us and the fastest peer, each workload to its own scale."""
    shapes, y = [], 4
    for workload in workloads:
        entries = [best(workload, size, ours=True), best(workload, size, ours=False)]
        shapes.append(f'<text x="12" y="{y + 18}" font-weight="bold">{escape(workload.title.replace("`", ""))}</text>')
        y += 24
        for entry in entries:
            width = 400 * rate(entry, size) / max(rate(each, size) for each in entries)
            colour = "#2457d6" if entry.is_ours else "#aab2c0"
            shapes += [
                f'<text x="212" y="{y + 12}" text-anchor="end">{escape(entry.label)}</text>',
                f'<rect x="220" y="{y}" width="{width:.0f}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{226 + width:.0f}" y="{y + 12}">{_round(rate(entry, size))}/s</text>',
            ]
            y += 18
    frame = f'width="710" height="{y + 12}" font-family="system-ui, sans-serif" font-size="13" fill="#1c2330"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *shapes, "</svg>", ""])
