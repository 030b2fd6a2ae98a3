"""One HTML page that needs no other file, and runs no script."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from autotune.db.store import Store
from autotune.files import write_whole
from autotune.formats import format_config, format_seconds
from autotune.report.charts import convergence_chart, history_chart, sparkline
from autotune.report.facts import gather


def write_report(store: Store, path: Path, job: str | None = None) -> None:
    facts = gather(store, job)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "seconds": format_seconds,
        "config": format_config,
        "sparkline": sparkline,
    }
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    charts = {
        "convergence": convergence_chart(facts.standings),
        "history": history_chart(facts.history),
    }
    write_whole(path, template.render(vars(facts), charts=charts).encode(errors="replace"))
