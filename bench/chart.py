"""The README's chart, as SVG."""

from statistics import median

from bench.report import Results
from bench.subjects import SUBJECTS, TRANSPORTS
from bench.workloads import WORKLOADS

# Against LiteLLM, which is a whole proxy, Envoy's share counts too.
PANELS = (("route-1k", False), ("route-256k", False), ("translate-1k", True), ("stream-translate", True))
PANEL_WIDTH, PANEL_HEIGHT = 430, 190
LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 160, 190, 23
OURS, OTHERS = "#2f6fde", "#9aa3ad"


def _panel(results: Results, workload: str, with_envoy: bool) -> str:
    names = ("cpu", "envoy_cpu") if with_envoy else ("cpu",)
    subjects = [subject for subject in results.rounds[workload] if subject not in ("envoy", "release")]
    costs = {subject: median(results.series(workload, subject, *names)) for subject in subjects}
    title = f"{WORKLOADS[workload].title}: CPU{', with Envoy' if with_envoy else ''}"
    parts = [f'<text x="14" y="26" font-weight="600">{title}</text>']
    for row, subject in enumerate(sorted(costs, key=costs.__getitem__)):
        top, width = 40 + row * ROW_HEIGHT, max(1, BAR_WIDTH * costs[subject] / max(costs.values()))
        colour = OURS if subject.startswith(TRANSPORTS) else OTHERS
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 13}" text-anchor="end">{SUBJECTS[subject]}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width:.1f}" height="17" rx="2" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + width + 6:.1f}" y="{top + 13}">{costs[subject]:,.0f} µs</text>',
        ]
    return "\n".join(parts)


def chart(results: Results) -> str:
    panels = [_panel(results, *panel) for panel in PANELS if panel[0] in results.rounds]
    width, height = 2 * PANEL_WIDTH, (len(panels) + 1) // 2 * PANEL_HEIGHT
    groups = "".join(
        f'<g transform="translate({number % 2 * PANEL_WIDTH} {number // 2 * PANEL_HEIGHT})">\n{panel}\n</g>\n'
        for number, panel in enumerate(panels)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">\n'
        "<title>CPU per request and per chunk. Shorter is better, and payload-processor is blue.</title>\n"
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>\n{groups}</svg>\n'
    )
