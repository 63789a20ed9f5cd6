"""Plot the results of the `peers` part."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench.timing import compute_percentile

# The Okabe-Ito palette, with markers that also distinguish the products in grayscale.
_STYLES = {
    "Sightline": ("#d55e00", "o"),
    "GIN": ("#555555", "s"),
    "pg_textsearch": ("#e69f00", "v"),
    "pg_search": ("#cc79a7", "P"),
    "Meilisearch": ("#009e73", "^"),
    "OpenSearch": ("#0072b2", "D"),
}


@rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 9})
def plot_latencies(path, title, systems, samples_by_kind):
    figure = Figure(figsize=(7.5, 3.9), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, rank in zip(panels, (50, 95), strict=True):
        for name in systems:
            [(color, marker)] = (style for product, style in _STYLES.items() if product in name)
            fill = "none" if "whole words" in name else "full"
            times = [
                compute_percentile(samples["all", name], rank)
                for samples in samples_by_kind.values()
            ]
            panel.plot(
                times,
                list(samples_by_kind),
                marker,
                color=color,
                label=name,
                markersize=5,
                fillstyle=fill,
            )
        panel.set(xscale="log", xlabel=f"p{rank}, ms (log scale)")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(color="#e5e5e5")
        panel.tick_params(which="both", length=0)
        panel.spines[:].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle(f"Search time by kind of query, {title}")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False, columnspacing=1)
    figure.savefig(path, metadata={"Date": None})
