import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def lint_imports(folder):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_each_layer_imports_only_those_below_it(tmp_path):
    assert (clean := lint_imports(ROOT)).returncode == 0, clean.stdout

    for package in ("apt_plugin", "riatig_plugin", "plugin_runs"):
        shutil.copytree(ROOT / package, tmp_path / package)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "riatig_plugin/trial/upward.py").write_text("import riatig_plugin.goal")
    assert "riatig_plugin.trial is not allowed to import riatig_plugin.goal" in lint_imports(tmp_path).stdout
