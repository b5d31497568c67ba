"""Turns the runs into a table and a chart."""

import statistics
from collections.abc import Iterator
from html import escape

from benchmarks.workloads import EMBEDDED_TARGET, Entry, Workload


def rates(entry: Entry) -> list[float]:
    return [entry.count / run["seconds"] for run in entry.runs]


def rate(entry: Entry) -> float:
    return statistics.median(rates(entry))


def latency_ms(entry: Entry, percentile: int) -> float:
    return 1000 * statistics.median(statistics.quantiles(run["latencies"], n=100)[percentile - 1] for run in entry.runs)


def verdict(workload: Workload, entry: Entry) -> str:
    if entry.contender != "ours":
        return ""
    if entry.on_embedded_broker:
        on_activemq = next(each for each in workload.entries if each.method == entry.method)
        return _judged([rate(entry) / rate(on_activemq)], EMBEDDED_TARGET, "ActiveMQ")
    bar = max((each for each in workload.entries if each.contender in workload.judged_against), key=rate)
    if workload.name == "request":
        return _judged([latency_ms(bar, p) / latency_ms(entry, p) for p in (50, 99)], workload.target, bar.label)
    return _judged([rate(entry) / rate(bar)], workload.target, bar.label)


def _judged(ratios: list[float], target: float, bar: str) -> str:
    outcome = "met" if min(ratios) >= target else "**missed**"
    return f"{' and '.join(f'{ratio:.2f}' for ratio in ratios)} × {bar}; target {target:g}, {outcome}"


def table(workload: Workload) -> Iterator[str]:
    has_latency = workload.name == "request"
    latency = " Median, p99 |" * has_latency
    yield f"| {workload.title} | Messages/s | Slowest to fastest | CPU µs each |{latency} Ratio |"
    yield f"|---|--:|--:|--:|{'--:|' * has_latency}---|"
    for entry in workload.entries:
        cpu = statistics.median(run["cpu"] for run in entry.runs) / entry.count * 1e6
        cells = [
            entry.label,
            _round(rate(entry)),
            f"{_round(min(rates(entry)))} to {_round(max(rates(entry)))}",
            f"{cpu:.0f}",
        ]
        if has_latency:
            cells.append(f"{latency_ms(entry, 50):.2f} ms, {latency_ms(entry, 99):.2f} ms")
        yield f"| {' | '.join([*cells, verdict(workload, entry)])} |"


def _round(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}"


def chart(workloads: list[Workload]) -> str:
    """An SVG of bars, each workload to its own scale."""
    shapes, y = [], 8
    for workload in workloads:
        entries = [entry for entry in workload.entries if not entry.on_embedded_broker]
        shapes.append(
            f'<text x="12" y="{y + 20}" font-weight="bold">{escape(workload.title)}: messages a second</text>'
        )
        y += 30
        for entry in entries:
            width = 420 * rate(entry) / max(map(rate, entries))
            colour = "#2457d6" if entry.contender == "ours" else "#aab2c0"
            shapes += [
                f'<text x="212" y="{y + 12}" text-anchor="end">{escape(entry.label)}</text>',
                f'<rect x="220" y="{y}" width="{width:.0f}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{226 + width:.0f}" y="{y + 12}">{_round(rate(entry))}</text>',
            ]
            y += 19
    frame = f'width="710" height="{y + 12}" font-family="system-ui, sans-serif" font-size="13" fill="#1c2330"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *shapes, "</svg>", ""])
