"""One self-contained HTML page. Every value is escaped, and the page can load and run nothing."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from plugin_runs.errors import require
from plugin_runs.files import write_atomically
from plugin_runs.folder import RunFolder
from plugin_runs.rates import Rate
from plugin_runs.showing import printable, without_secrets

THUMBNAIL_SIDE = 192
MAX_ILLUSTRATED = 200  # examples with pictures on one page, which keeps it under 20 MB
UNDATED = "date not recorded"


def thumbnail(picture: Image.Image) -> str:
    picture = picture.copy()
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=78)
    return embedded("image/jpeg", buffer.getvalue())


def embedded(kind: str, content: bytes) -> str:
    return Markup(f"data:{kind};base64,{base64.b64encode(content).decode()}")


@dataclass(frozen=True)
class Answer:
    """A page's first screen."""

    finding: str
    tested: str
    certainty: str
    advice: Sequence[str]
    warnings: Sequence[str] = ()


def describe_run(folder: RunFolder, config: Mapping[str, Any], missing: int) -> dict[str, Any]:
    """What every page says of its folder."""
    name, date = folder.path.resolve().name, config.get("started", UNDATED)
    return {"name": name, "date": date, "config": config, "missing": missing, "errors": folder.errors()}


def counted(number: int, thing: str, things: str = "") -> str:
    return f"{number:,} {thing if number == 1 else things or thing + 's'}"


def report_path(folders: Sequence[Path], out: str | Path | None) -> Path:
    if out is None:
        return folders[0] / "report.html" if len(folders) == 1 else Path("report.html")
    require(Path(out).suffix.lower() in (".html", ".htm"), f"the report's name must end in .html, unlike {out}")
    return Path(out)


def write_page(path: Path, package: str, template: str = "report.html", /, **values: Any) -> None:
    """Render one of the package's `templates/`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("plugin_runs")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, finalize=_shareable
    )
    environment.filters |= {"rate": _rate_cell, "counted": counted}
    write_atomically(path, environment.get_template(template).render(values).encode(errors="replace"))


def _shareable(value: Any) -> Any:
    """A page is sent to other people. Markup is ours, and its parts have passed through here."""
    return value if isinstance(value, Markup) else printable(without_secrets(str(value)))


def _rate_cell(value: Rate) -> Markup:
    if not value["interval"]:
        return Markup("nothing to count")
    low, high = value["interval"]
    share, details = f"{value['rate']:.0%}", f"{value['count']} of {value['total']}; likely {low:.0%} to {high:.0%}"
    return Markup('<b>{}</b> <span class="details">{}</span>').format(share, details)
